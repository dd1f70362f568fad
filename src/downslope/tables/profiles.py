"""What must be known of a column to encode it. The profiles of a table's parts add up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.threads import parallel_map
from downslope.tables.frames import Column, Kind, Levels
from downslope.tables.identifiers import names_an_identifier

MOST_LEVELS = 1_000_000
_CACHED_VALUES = 1 << 16
_AVERAGED_ROWS = 10_000
_LOWEST_VALUES = 4096


@dataclass(frozen=True)
class NumberProfile:
    kind: Kind
    n_values: int
    n_gaps: int
    mean: float = 0.0
    """Of a sample, unless there are gaps for it to fill."""
    low: float = np.inf
    high: float = -np.inf
    lowest: Array | None = None
    """The lowest values in order, if the name is an identifier's and no value is seen twice."""

    @classmethod
    def of(cls, name: str, kind: Kind, values: Array) -> NumberProfile:
        low, high = _extremes(values)
        n_gaps = 0 if -np.inf < low <= high < np.inf else _count_gaps(name, values)
        if n_gaps == len(values):
            return cls(kind, 0, n_gaps)
        present = values[~np.isnan(values)] if n_gaps else values
        sample = present if n_gaps else _to_average(values)
        low, high = _extremes(present) if n_gaps else (low, high)
        lowest = None
        if kind == "number" and names_an_identifier(name):
            ordered = np.sort(present.astype(np.float64))
            if (np.diff(ordered) > 0).all() and (ordered == np.floor(ordered)).all():
                lowest = ordered[:_LOWEST_VALUES].copy()
        mean = float(np.add.reduce(sample, dtype=np.float64)) / len(sample)
        return cls(kind, len(present), n_gaps, mean, low, high, lowest)

    @classmethod
    def of_each(cls, names: Sequence[str], columns: Array) -> list[NumberProfile]:
        """All at once. Only a column with gaps, or that may number the rows, gets its own look."""
        n_rows, sample = columns.shape[1], _to_average(columns)
        with np.errstate(all="ignore"):
            facts = np.array([sample.mean(axis=1), columns.min(axis=1), columns.max(axis=1)])
        return [
            cls("number", n_rows, 0, mean, low, high)
            if math.isfinite(high - low) and not (low.is_integer() and names_an_identifier(name))
            else cls.of(name, "number", columns[at])
            for at, (name, (mean, low, high)) in enumerate(
                zip(names, facts.T.tolist(), strict=True)
            )
        ]

    def merged(self, other: NumberProfile) -> NumberProfile:
        n_values, lowest = self.n_values + other.n_values, None
        if self.lowest is not None and other.lowest is not None:
            ordered = np.sort(np.concatenate([self.lowest, other.lowest]))[:_LOWEST_VALUES]
            lowest = ordered if np.diff(ordered).all() else None
        mean = self.mean + (other.mean - self.mean) * other.n_values / n_values
        ends = min(self.low, other.low), max(self.high, other.high)
        return NumberProfile(self.kind, n_values, self.n_gaps + other.n_gaps, mean, *ends, lowest)


@dataclass(frozen=True)
class LevelProfile:
    n_values: int
    n_gaps: int
    n_alone: int
    """The rows whose level no other row has. Past `MOST_LEVELS`, no other row of their part."""
    counts: dict[str, int] | None
    """The rows of each level, unless there are more than `MOST_LEVELS`."""
    is_ordered: bool
    kind: Kind = "category"

    @classmethod
    def of(cls, found: Levels) -> LevelProfile:
        rows = np.bincount(found.codes.astype(np.intp) + 1, minlength=len(found.labels) + 1)
        counts = None
        if np.count_nonzero(rows[1:]) <= MOST_LEVELS:
            counts = dict(zip(found.labels, rows[1:].tolist(), strict=True))
            if len(counts) < len(found.labels):  # Such as 3 and "3".
                counts = Counter()
                for label, count in zip(found.labels, rows[1:].tolist(), strict=True):
                    counts[label] += count
        n_gaps, n_alone = int(rows[0]), int(np.count_nonzero(rows[1:] == 1))
        return cls(len(found.codes) - n_gaps, n_gaps, n_alone, counts, found.is_ordered)

    def merged(self, other: LevelProfile) -> LevelProfile:
        """This uses up `self`."""
        counts, n_alone = self.counts, self.n_alone + other.n_alone
        is_ordered = self.is_ordered and other.is_ordered
        if counts is not None and other.counts is not None:
            is_ordered = is_ordered and list(counts) == list(other.counts)
            for label, more in other.counts.items():
                counts[label] = (before := counts.get(label, 0)) + more
                n_alone -= (before == 1) + (more == 1) if before and more else 0
        if other.counts is None or len(counts or ()) > MOST_LEVELS:
            counts = None
        totals = self.n_values + other.n_values, self.n_gaps + other.n_gaps
        return LevelProfile(*totals, n_alone, counts, is_ordered)


Profile: TypeAlias = NumberProfile | LevelProfile


def profiled(name: str, column: Column) -> tuple[Profile, Array | Levels]:
    """The profile, and the values or levels that it was made from."""
    if (kind := column.kind) == "category":
        found = column.levels()
        return LevelProfile.of(found), found
    values = column.numbers()
    return NumberProfile.of(name, kind, values), values


def merged(name: str, first: Profile, second: Profile) -> Profile:
    if not (first.n_values and second.n_values):  # An empty part shows nothing of the kind.
        filled = first if first.n_values else second
        return replace(filled, n_gaps=first.n_gaps + second.n_gaps)
    if first.kind != second.kind:
        raise InputError(
            f"Column {name!r} is a {first.kind} in one part of the table and a {second.kind} in "
            "another. Give it one type."
        )
    return first.merged(second)  # type: ignore[arg-type]


def gappy_columns(names: Sequence[str], columns: list[Array] | Array) -> list[int]:
    """The places of the columns with gaps. An infinity is refused."""
    if len(columns) and len(columns[0]) > _CACHED_VALUES:
        with np.errstate(all="ignore"):  # A sum of squares is the quickest way to read them.
            are_finite = np.isfinite(parallel_map(lambda column: column @ column, list(columns)))
    elif isinstance(columns, np.ndarray):
        are_finite = np.asarray(np.isfinite(columns).all(axis=1))
    else:
        are_finite = np.zeros(len(columns), dtype=bool)
    return [
        at for at in np.flatnonzero(~are_finite).tolist() if _count_gaps(names[at], columns[at])
    ]


def _count_gaps(name: str, values: Array) -> int:
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise InputError(f"Column {name!r} has infinity at row {row} (counting from 0).")
    return int(np.count_nonzero(np.isnan(values)))


def _to_average(values: Array) -> Array:
    return values[..., :: 1 + values.shape[-1] // _AVERAGED_ROWS]


def _extremes(values: Array) -> tuple[float, float]:
    """From one read of memory. Any gap makes both NaN."""
    if len(values) <= _CACHED_VALUES:
        return float(np.minimum.reduce(values)), float(np.maximum.reduce(values))
    runs = (values[at : at + _CACHED_VALUES] for at in range(0, len(values), _CACHED_VALUES))
    ends = np.array([(run.min(), run.max()) for run in runs], dtype=np.float64)
    return float(ends.min()), float(ends.max())
