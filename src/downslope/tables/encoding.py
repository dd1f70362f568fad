"""From a table's columns to numbers and category codes, the same way at every call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from downslope.matrices.storage import Codes, ColumnList, Storage, is_worth_stacking
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy
from downslope.tables.derived import Derivation
from downslope.tables.frames import Kind, Levels, Table, loosely
from downslope.tables.gaps import FilledColumns, GapFiller
from downslope.tables.profiles import gappy_columns
from downslope.tables.seasons import DatePart, with_date_parts

Columns: TypeAlias = list[Array] | Array
"""Each number column, or all in one array of columns by rows."""

MISSING_LEVEL = "(missing)"
_MOST_FILLING_COLUMNS = 400
_FILLING_LEVELS = 64


@dataclass(frozen=True)
class NumberColumn:
    name: str
    position: int
    """Among the table's columns, the target aside."""
    kind: Kind
    mean: float
    n_gaps: int
    low: float = -np.inf
    high: float = np.inf

    @property
    def typical_deviation(self) -> float:
        """The standard deviation of a uniform distribution over the column's range."""
        return float((self.high - self.low) / 12**0.5)


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    position: int
    levels: list[str]
    """In the table's declared order or else sorted, with `MISSING_LEVEL` last if it had gaps."""

    @lazy
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @lazy
    def _loose(self) -> dict[str, int]:
        return {loosely(level): code for level, code in reversed(self._exact.items())}

    def codes(self, found: Levels) -> Array:
        """Each row's level, or -1 for one that training never saw."""
        lookup = [
            self._exact[label] if label in self._exact else self._loose.get(loosely(label), -1)
            for label in [*found.labels, MISSING_LEVEL]
        ]
        codes: Array = np.array(lookup, np.min_scalar_type(-1 - len(self.levels))).take(found.codes)
        return codes


@dataclass(frozen=True)
class Encoding:
    """Number columns become dense terms, and each level of a category an indicator after them."""

    inputs: list[str]
    """The table's own columns, then those that were added."""
    numbers: list[NumberColumn]
    categories: list[CategoryColumn]
    left_out: dict[str, str]
    """The reason for each input that is not used."""
    filler: GapFiller | None = None
    derivation: Derivation | None = None
    date_parts: list[DatePart] = field(default_factory=list)

    def encode(self, table: Table) -> Storage:
        """Each category has one more indicator, after all the others, for unseen levels."""
        values, codes = self.columns_of(table)
        gappy = gappy_columns(self.number_names, values)
        return self._storage(values, codes, gappy, table.n_rows, len(codes))

    def encode_training(self, table: Table) -> Storage:
        """For some of the rows that this was learnt from, which hold no surprises."""
        return self.training_storage(*self.columns_of(table), table.n_rows)

    def training_storage(self, values: Columns, codes: list[Array], n_rows: int) -> Storage:
        gappy = [at for at, column in enumerate(self.numbers) if column.n_gaps]
        return self._storage(values, codes, gappy, n_rows, spare_levels=0)

    def columns_of(self, table: Table) -> tuple[Columns, list[Array]]:
        """The numbers with their gaps, and the categories' codes."""
        table = self.add_computed_columns(table)
        values = self.numbers_of(table, {})
        return values, [column.codes(table[column.name].levels()) for column in self.categories]

    def add_computed_columns(self, table: Table) -> Table:
        table = table if self.derivation is None else self.derivation.added_to(table)
        return with_date_parts(table, self.date_parts)

    def has_unseen_levels(self, storage: Storage) -> bool:
        codes = storage.sparse
        return isinstance(codes, Codes) and bool((codes.columns >= self.level_starts[-1]).any())

    def numbers_of(self, table: Table, read: Mapping[str, Array]) -> Columns:
        """`read` has any that need not be converted again."""
        names = self.number_names
        if (stacked := table.stacked(names)) is not None:
            return stacked
        return [read[name] if name in read else table[name].numbers() for name in names]

    @lazy
    def number_names(self) -> list[str]:
        return [column.name for column in self.numbers]

    def without_spare_levels(self, storage: Storage, as_missing: bool) -> Storage:
        """Encoded rows in the form that training takes, which has no place for a new level.

        One stands as its category's first level or, with `as_missing`, as its last.
        """
        if not isinstance(storage.sparse, Codes):
            return storage
        columns, starts = storage.sparse.columns, np.array(self.level_starts, np.uint32)
        columns = np.where(
            columns < starts[-1], columns, starts[1:] - 1 if as_missing else starts[:-1]
        )
        return replace(storage, sparse=Codes(columns, self.level_starts[-1]))

    @property
    def added(self) -> list[str]:
        formulas = {} if self.derivation is None else self.derivation.formulas
        derived = [name for name in formulas if name in self.inputs]
        return [*derived, *(part.name for part in self.date_parts)]

    @property
    def needed(self) -> dict[str, Kind]:
        """The columns that new rows must have."""
        kinds: dict[str, Kind] = {column.name: column.kind for column in self.numbers}
        kinds |= {column.name: "category" for column in self.categories}
        kinds |= {} if self.derivation is None else self.derivation.sources
        added = set(self.added)
        return {name: kind for name, kind in kinds.items() if name not in added}

    @lazy
    def level_starts(self) -> list[int]:
        """Where each category's indicators begin among all of them, and where the last ends."""
        return np.cumsum([0, *(len(column.levels) for column in self.categories)]).tolist()  # type: ignore[no-any-return]

    @lazy
    def filling_widths(self) -> list[int]:
        """How many indicators of each category help to fill gaps."""
        room, widths = _MOST_FILLING_COLUMNS, []
        for column in self.categories:
            fits = len(column.levels) <= min(_FILLING_LEVELS, room)
            widths.append((len(column.levels) - 1) * fits)
            room -= widths[-1]
        return widths

    @property
    def filling_width(self) -> int:
        """How many columns a gap is filled from. With none, it gets its column's mean."""
        is_affordable = 0 < len(self.numbers) <= _MOST_FILLING_COLUMNS
        return len(self.numbers) + sum(self.filling_widths) if is_affordable else 0

    def filling_values(self, values: Columns, codes: Sequence[Array], rows: Index) -> Array:
        parts = [ColumnList(values, 0)[rows].T]
        for column_codes, width in zip(codes, self.filling_widths, strict=True):
            picked = column_codes[rows]
            parts.append(np.where(picked < 0, np.nan, picked == np.arange(1, width + 1)[:, None]))
        return np.concatenate(parts).T

    def _filled(self, values: Columns, codes: Sequence[Array], gappy: list[int]) -> list[Array]:
        filled = list(values)
        for at in gappy:
            filled[at] = np.nan_to_num(values[at].astype(np.float64), nan=self.numbers[at].mean)
        if self.filler is not None:
            rows = np.flatnonzero(np.logical_or.reduce([np.isnan(values[at]) for at in gappy]))
            for part in np.array_split(rows, 1 + len(rows) * len(self.filler.mean) // 2**20):
                guesses = self.filler.fill(self.filling_values(values, codes, part))
                for at in gappy:
                    filled[at][part] = guesses[:, at]
        return filled

    def _storage(
        self,
        values: Columns,
        codes: list[Array],
        gappy: list[int],
        n_rows: int,
        spare_levels: int,
    ) -> Storage:
        gaps = {at: np.isnan(values[at]) for at in gappy}
        values = self._filled(values, codes, gappy) if gappy else values
        if isinstance(values, list) and is_worth_stacking(n_rows, len(values)):
            values = np.array(values, np.float64).reshape(len(values), n_rows)
        dense = FilledColumns(values, n_rows, gaps)
        if not codes:
            return Storage(dense)
        columns, n_levels = np.empty((n_rows, len(codes)), np.uint32), self.level_starts[-1]
        for at, column_codes in enumerate(codes):
            np.add(
                column_codes, np.int64(self.level_starts[at]), out=columns[:, at], casting="unsafe"
            )
            if spare_levels:
                columns[column_codes < 0, at] = n_levels + at
        return Storage(dense, Codes(columns, n_levels + spare_levels))
