"""Extends a table's encoding with the levels and columns that only later batches show."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.tables.encoding import MISSING_LEVEL, CategoryColumn, Encoding, NumberColumn
from downslope.tables.frames import Column, Computed, Levels, Table
from downslope.tables.imputer_updates import ImputerSample
from downslope.tables.label_counts import MAX_ROWS_PER_LABEL, LabelCounts
from downslope.tables.learning import EMPTY_REASON, learn_column
from downslope.tables.profiles import MOST_LEVELS, NumberProfile
from downslope.tables.seasons import SAMPLED_ROWS, DatePart, find_new_parts, with_date_parts

_MIN_ROWS_TO_ADMIT = 12
_MIN_VALUES_FOR_MEAN = 30
_PENDING_REASON = "has too few values so far"


@dataclass(frozen=True)
class SchemaState:
    """What the earlier batches showed beyond the encoding itself."""

    row_count: int = 0
    label_counts: Mapping[str, LabelCounts] = field(default_factory=dict)
    pending_values: Mapping[str, Array] = field(default_factory=dict)
    """The first values of number columns that began empty."""
    imputer_sample: ImputerSample = field(default_factory=ImputerSample)
    date_samples: Mapping[str, Array] | None = field(default_factory=dict)
    """Some values of each date column, or `None` if `fit` has chosen the calendar terms."""

    @classmethod
    def from_encoding(cls, encoding: Encoding, row_count: int) -> SchemaState:
        """Return the state for an encoding that `fit` learned from `row_count` rows."""
        saturated = (0.0,) * MAX_ROWS_PER_LABEL
        counts = {
            column.name: LabelCounts(row_count, 0, dict.fromkeys(column.levels, saturated))
            for column in encoding.categories
        }
        for name, reason in encoding.left_out.items():
            if reason not in (EMPTY_REASON, _PENDING_REASON):
                counts[name] = LabelCounts(row_count, row_count)
        return cls(row_count, counts, {}, ImputerSample(refit_row_count=None), date_samples=None)


def extend_encoding(
    encoding: Encoding, state: SchemaState, table: Table, target: Array, with_season: bool
) -> tuple[Encoding, SchemaState]:
    """Return an encoding that covers `table` too, and the next state. The inputs are unchanged."""
    computed = encoding.add_computed_columns(table)
    parts, date_samples = _find_date_parts(encoding, state, computed, with_season)
    if parts:  # They are then admitted like columns that began empty.
        names = [part.name for part in parts]
        encoding = replace(
            encoding,
            inputs=[*encoding.inputs, *names],
            left_out=encoding.left_out | dict.fromkeys(names, EMPTY_REASON),
            date_parts=[*encoding.date_parts, *parts],
        )
    extension = _Extension(encoding, state, with_date_parts(computed, parts), target)
    columns: list[NumberColumn | CategoryColumn] = [
        *extension.update_numbers(),
        *map(extension.extend_levels, encoding.categories),
    ]
    left_out = {}
    for name, reason in encoding.left_out.items():
        if isinstance(outcome := extension.reconsider_column(name, reason), str):
            left_out[name] = outcome
        else:
            columns.append(outcome)
    columns.sort(key=lambda column: column.position)
    extended = replace(
        encoding,
        numbers=[column for column in columns if isinstance(column, NumberColumn)],
        categories=[column for column in columns if isinstance(column, CategoryColumn)],
        left_out=left_out,
    )
    filler, sample = state.imputer_sample.update_imputer(encoding, extended, table)
    row_count = state.row_count + table.n_rows
    next_state = SchemaState(
        row_count, extension.label_counts, extension.pending_values, sample, date_samples
    )
    return replace(extended, filler=filler), next_state


def _find_date_parts(
    encoding: Encoding, state: SchemaState, table: Table, with_season: bool
) -> tuple[list[DatePart], dict[str, Array] | None]:
    """Return the calendar terms that the dates so far newly support, and the next samples."""
    if state.date_samples is None:
        return [], None
    parts, samples = [], {}
    for name in (column.name for column in encoding.numbers if column.kind == "date"):
        days = np.append(state.date_samples.get(name, ()), table[name].numbers())
        days = days[np.isfinite(days)]
        samples[name] = days = days[:: 1 + len(days) // SAMPLED_ROWS].copy()
        if state.row_count:
            parts += find_new_parts(name, days, with_season, table)
    return parts, samples


class _Extension:
    """The decisions about one batch's columns."""

    def __init__(self, encoding: Encoding, state: SchemaState, table: Table, target: Array) -> None:
        self._encoding, self._table, self._earlier_rows = encoding, table, state.row_count
        self._numbers = numbers = encoding.numbers_of(table, {})
        self._get_fingerprints = cache(lambda: sum(map(np.nan_to_num, numbers), start=target))
        self.label_counts = dict(state.label_counts)
        self.pending_values = dict(state.pending_values)

    def update_numbers(self) -> list[NumberColumn]:
        columns = self._encoding.numbers
        if not self._earlier_rows:  # The encoding was learned from this batch.
            return columns
        return list(map(self._update_number, columns, self._numbers))

    def extend_levels(self, column: CategoryColumn) -> CategoryColumn:
        """While the column looks like an identifier, its new labels count as missing."""
        found = self._table[column.name].levels()
        is_category = found.is_ordered or not self._count_labels(column.name, found).is_identifier
        new_codes = np.unique(found.codes[column.codes(found) < 0]).tolist()
        labels = [found.labels[code] if code >= 0 else MISSING_LEVEL for code in new_codes]
        if labels and not (is_category or self._is_derived(column.name)):
            labels = [MISSING_LEVEL]
        return _add_levels(column, labels)

    def reconsider_column(self, name: str, reason: str) -> NumberColumn | CategoryColumn | str:
        """Return the column that a left-out input has become, or why it is still left out."""
        if name not in self._table.names:
            return reason
        column, position = self._table[name], self._encoding.inputs.index(name)
        if column.gaps().all():
            return reason
        was_empty = reason in (EMPTY_REASON, _PENDING_REASON)
        if was_empty and column.kind != "category":
            return self._admit_number(name, position, column)
        counts = self._count_labels(name, column.levels())
        has_repeats = counts.row_count >= _MIN_ROWS_TO_ADMIT and not counts.is_identifier
        if not (was_empty or (has_repeats and self._earlier_rows)):
            return reason
        outcome = learn_column(name, position, column, not was_empty or self._is_derived(name))
        if isinstance(outcome, CategoryColumn):
            return _add_levels(outcome, [MISSING_LEVEL])  # The level of the earlier rows.
        return outcome

    def _admit_number(self, name: str, position: int, column: Column) -> NumberColumn | str:
        """The earlier rows are imputed with the mean for good, so it needs enough values."""
        values = column.numbers()
        NumberProfile.of(name, column.kind, values)  # Rejects infinity.
        values = np.append(self.pending_values.pop(name, ()), values[~np.isnan(values)])
        if len(values) < min(_MIN_VALUES_FOR_MEAN, self._earlier_rows):
            self.pending_values[name] = values
            return _PENDING_REASON
        outcome = learn_column(name, position, Computed(values, None), self._is_derived(name))
        if not isinstance(outcome, NumberColumn):
            return str(outcome)
        gap_count = self._earlier_rows + self._table.n_rows - len(values)
        if any(part.name == name for part in self._encoding.date_parts):
            outcome = replace(outcome, mean=0.0, low=-1.0, high=1.0)  # A wave over a whole year.
        return replace(outcome, kind=column.kind, n_gaps=gap_count)

    def _update_number(self, column: NumberColumn, values: Array) -> NumberColumn:
        batch = NumberProfile.of(column.name, column.kind, values)
        share = batch.n_values / max(self._earlier_rows - column.n_gaps + batch.n_values, 1)
        return replace(
            column,
            mean=column.mean + share * (batch.mean - column.mean),
            n_gaps=column.n_gaps + batch.n_gaps,
            low=min(column.low, batch.low),
            high=max(column.high, batch.high),
        )

    def _count_labels(self, name: str, levels: Levels) -> LabelCounts:
        counts = self.label_counts.get(name, LabelCounts())
        self.label_counts[name] = counts.add_rows(levels, self._get_fingerprints)
        return self.label_counts[name]

    def _is_derived(self, name: str) -> bool:
        return name in self._encoding.added


def _add_levels(column: CategoryColumn, labels: list[str]) -> CategoryColumn:
    """Sorted levels stay sorted, as `fit` would have them, and `MISSING_LEVEL` stays last."""
    if not labels or not (new := set(labels).difference(column.levels)):
        return column
    known = [level for level in column.levels if level != MISSING_LEVEL]
    levels = known + sorted(new - {MISSING_LEVEL})
    if len(levels) > MOST_LEVELS:
        raise InputError(f"Column {column.name!r} would have over {MOST_LEVELS:,} levels.")
    if known == sorted(known):
        levels.sort()
    has_missing = MISSING_LEVEL in new or len(known) < len(column.levels)
    return replace(column, levels=levels + [MISSING_LEVEL] * has_missing)
