"""The caller's rows with their targets and weights checked: the first step of every fit."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope.matrices.joining import joined_storage, joined_values
from downslope.matrices.storage import Storage
from downslope.models import targets
from downslope.models.settings import Settings
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError, listed
from downslope.tables.arrays import array_storage, check_some_weight, finite_vector, weights_of_part
from downslope.tables.frames import Column, Table

_ROW_NUMBER = re.compile(r"(?<=row )\d+(?=(, column \d+)? \(counting from 0\))")


class Tally(NamedTuple):
    """For each class, or once for a regression: its rows' total weight, and the heaviest."""

    totals: Array
    heaviest: Array


class Weighing(NamedTuple):
    """What each class's row weights are multiplied by, so that the heaviest row weighs 1."""

    factors: Array
    is_present: Array
    unit: float
    """What the heaviest row weighed."""

    @classmethod
    def of(cls, settings: Settings, classes: Array | None, tally: Tally) -> Weighing:
        factors = np.ones(len(tally.totals))
        if settings.class_weight is not None and classes is not None:
            factors = targets.class_weights(settings.class_weight, classes, tally.totals)
        heaviest = factors * tally.heaviest
        check_some_weight(heaviest)
        return cls(factors / heaviest.max(), heaviest > 0, float(heaviest.max()))


@dataclass(frozen=True)
class Given:
    """Each step looks at these rows alone, so they may be one part of many."""

    source: Table | Storage
    target: Array
    """For classes, positions in `classes`."""
    weights: Array | None
    classes: Array | None
    kept: Index | None
    """Which of the caller's rows these are, if not all, counted from `first_row`."""
    first_row: int = 0
    weight_unit: float = 1.0
    n_given: int = 0
    """How many rows the caller passed, if these are all that count."""

    @classmethod
    def of(cls, settings: Settings, source: Table | Storage, y: Any, weight: Any) -> Given:
        """Without the rows whose target, if it is a named column, is empty."""
        kept, is_number = None, settings.task == "regression"
        if isinstance(y, str) or isinstance(weight, str):
            source, y, weight, kept = _named(source, y, weight)
        if not source.n_rows:
            return cls(source, np.empty(0), None, None, kept)
        weights = None if weight is None else weights_of_part(weight, source.n_rows)
        if is_number:
            values = y.numbers() if isinstance(y, _Named) else y
            return cls(source, finite_vector(values, "y", source.n_rows), weights, None, kept)
        classes, codes = (
            y.classes() if isinstance(y, _Named) else targets.class_codes(y, source.n_rows)
        )
        return cls(source, codes, weights, classes, kept)

    @classmethod
    def joined(cls, runs: Sequence[Given]) -> Given:
        sources: list[Any] = [run.source for run in runs]
        source = (Table.joined if isinstance(sources[0], Table) else joined_storage)(sources)
        values = (joined_values([getattr(r, name) for r in runs]) for name in ("target", "weights"))
        return cls(source, next(values), next(values), runs[0].classes, None)

    @property
    def n_rows(self) -> int:
        return len(self.target)

    def take(self, rows: Index) -> Given:
        return replace(
            self,
            source=self.source.take(rows),
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            kept=rows if self.kept is None else self.kept[rows],
        )

    def among(self, classes: Array) -> Given:
        """With the target as positions in these classes."""
        assert self.classes is not None
        places = {label: place for place, label in enumerate(classes.tolist())}
        if unknown := [label for label in self.classes.tolist() if label not in places]:
            raise InputError(f"y has {listed(unknown)}, but the classes are {listed(places)}.")
        positions = np.array([places[label] for label in self.classes.tolist()])
        return replace(self, classes=classes, target=positions[self.target.astype(np.intp)])

    def tally(self) -> Tally:
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        if self.classes is None:
            return Tally(weights.sum(keepdims=True), weights.max(keepdims=True))
        codes, heaviest = self.target.astype(np.intp), np.zeros(len(self.classes))
        np.maximum.at(heaviest, codes, weights)
        return Tally(np.bincount(codes, weights, len(heaviest)), heaviest)

    def weighed(self, weighing: Weighing, keeps_classes: bool) -> Given:
        """Without the rows that weigh nothing or, unless they are kept, the classes so emptied."""
        codes = 0 if self.classes is None else self.target.astype(np.intp)
        weights = weighing.factors[codes] * (1.0 if self.weights is None else self.weights)
        given = replace(self, weights=weights, weight_unit=weighing.unit)
        if not weights.all():
            if isinstance(self.source, Storage):
                self.source.check_finite()
            given = given.take(np.flatnonzero(weights))
        if self.classes is None or keeps_classes or weighing.is_present.all():
            return given
        positions = np.cumsum(weighing.is_present)[given.target.astype(np.intp)] - 1
        return replace(given, classes=self.classes[weighing.is_present], target=positions)

    def fitted_target(self, settings: Settings) -> Array:
        """As floats, on the scale that the fit works on."""
        if settings.loss == "poisson":
            targets.check_not_negative(self.target)
        elif settings.log_target:
            return targets.logarithm(self.target, self.kept)
        return self.target.astype(np.float64, copy=False)

    def renumbering(self) -> Any:
        return counting_rows_from(self.first_row)


@contextmanager
def counting_rows_from(first_row: int) -> Iterator[None]:
    """Have errors about one part name its rows by their places among all the rows."""
    try:
        yield
    except InputError as problem:
        # A new error raised here would form a cycle, which keeps the cache until a collection.
        problem.args = (_ROW_NUMBER.sub(lambda row: str(first_row + int(row[0])), str(problem)),)
        raise


def counting_from(work: Callable[[Any], Any], part: Any, first_row: int | None) -> Any:
    """`work(part)`, with `counting_rows_from` its first row, where that is known."""
    try:
        with counting_rows_from(first_row or 0):
            return work(part)
    except InputError as problem:
        if first_row is None and "(counting from 0)" in str(problem):
            raise InputError(f"{problem} That is the row's place in its partition.") from None
        raise


def source_of(X: Any) -> Table | Storage:
    return Table.of(X) or array_storage(X)


class _Named(NamedTuple):
    """A table's target column."""

    table: Table
    name: str

    @property
    def column(self) -> Column:
        return self.table[self.name]

    def numbers(self) -> Array:
        return self.column.numbers()

    def classes(self) -> tuple[Array, Array]:
        if self.column.kind != "category":
            return targets.class_codes(self.column.values(), self.table.n_rows)
        # One row of each level stands for it, which spares making an object of every label.
        levels = self.column.levels()
        rows = np.full(len(levels.labels), -1)
        rows[levels.codes] = np.arange(len(levels.codes))
        used = np.flatnonzero(rows >= 0)
        labels = self.table.take(rows[used])[self.name].values()
        classes, rows[used] = targets.class_codes(labels, len(used))
        return classes, rows[levels.codes]


def _named(table: Table | Storage, y: Any, weight: Any) -> tuple[Table, Any, Any, Index | None]:
    if not isinstance(table, Table):
        raise InputError("Only a table has named columns: with an array, pass the values.")
    names, kept = [name for name in (y, weight) if isinstance(name, str)], None
    if isinstance(y, str):
        if (gaps := table[y].gaps()).any():
            kept = np.flatnonzero(~gaps)
            if not isinstance(weight, str | None):
                weight = weights_of_part(weight, table.n_rows)[kept]
            table = table.take(kept)
        y = _Named(table, y)
    if isinstance(weight, str) and table.n_rows:
        weight = weights_of_part(table[weight].numbers(), table.n_rows, f"Column {weight!r}")
    return table.without(names), y, weight, kept


def named_columns(
    table: Table | Storage, y: Any, weight: Any, is_number: bool
) -> tuple[Table, Any, Any, Index | None]:
    """Take the target and the weights out of the table, and drop the rows that have no target."""
    table, y, weight, kept = _named(table, y, weight)
    if isinstance(weight, np.ndarray):
        check_some_weight(weight)
    if isinstance(y, _Named):
        y = y.numbers() if is_number else y.column.values()
    return table, y, weight, kept
