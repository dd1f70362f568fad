"""Filling a gap in a number column from the rest of its row.

Filling with the mean biases the coefficients of every correlated column. Filling with the linear
prediction from the other columns does not, because what it misses is uncorrelated with them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from downslope.matrices.device_numbers import host_form
from downslope.matrices.joining import joined_storage
from downslope.matrices.storage import ColumnList, Storage
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy

# So small that columns which add up exactly still do after filling.
_SMALLEST_EIGENVALUE = 1e-13
_WHOLE_ROWS_PER_COLUMN = 5
_ROUNDS = 8
_NOISE = 1e-11
_SOLVED_VALUES = 1 << 20


class FilledColumns(ColumnList):
    """`gaps` says which rows were filled, for each column that had any."""

    def __init__(self, columns: list[Array] | Array, n_rows: int, gaps: dict[int, Array]) -> None:
        super().__init__(columns, n_rows)
        self.gaps = gaps


def gaps_in(storage: Storage) -> dict[int, Array]:
    """For each dense column that had gaps, which of these rows they were in."""
    dense = host_form(storage.dense)
    gaps = dense.gaps if isinstance(dense, FilledColumns) else {}
    return {column: rows[storage.locate(slice(None))] for column, rows in gaps.items()}


def joined_with_gaps(storages: Sequence[Storage]) -> Storage:
    """`joined_storage`, which remembers where the gaps were."""
    joined, gaps = joined_storage(storages), list(map(gaps_in, storages))
    if not (gappy := {column for own in gaps for column, rows in own.items() if rows.any()}):
        return joined
    nowhere = [np.zeros(storage.n_rows, dtype=bool) for storage in storages]
    merged = {c: np.concatenate([*map(dict.get, gaps, repeat(c), nowhere)]) for c in sorted(gappy)}
    columns = np.ascontiguousarray(joined.dense_rows().T, np.float64)
    return Storage(FilledColumns(columns, joined.n_rows, merged), joined.sparse)


def whole_rows(storage: Storage) -> Array:
    """Whether each row came without gaps in its numbers."""
    is_whole = np.ones(storage.n_rows, dtype=bool)
    for is_gap in gaps_in(storage).values():
        is_whole &= ~is_gap
    return is_whole


@dataclass(frozen=True)
class GapFiller:
    """The columns' means and deviations, and the inverse of their correlation matrix."""

    mean: Array
    deviation: Array
    precision: Array

    @classmethod
    def learn(cls, values: Array, weights: Array | None) -> GapFiller:
        """`values` has NaN for its gaps."""
        weights = np.ones(len(values)) if weights is None else weights
        gaps = np.isnan(values)
        is_whole = ~gaps.any(axis=1)
        crowding = values.shape[1] / max(int(is_whole.sum()), 1)
        if _WHOLE_ROWS_PER_COLUMN * crowding <= 1:
            return cls._from_whole(values.T.compress(is_whole, axis=1).T, weights[is_whole], 0.0)
        # Too few rows are whole: fill, learn from the filled rows, and repeat.
        seen = weights @ ~gaps
        filled = np.where(gaps, weights @ np.nan_to_num(values) / np.where(seen, seen, 1.0), values)
        for _ in range(_ROUNDS if gaps.any() else 1):
            filler = cls._from_whole(filled, weights, 0.01 + values.shape[1] / len(values))
            filled = filler.fill(values)
        return filler

    @classmethod
    def _from_whole(cls, values: Array, weights: Array, caution: float) -> GapFiller:
        shares = weights / weights.sum()
        offsets = values - values[0]
        size = np.abs(offsets).max(axis=0)
        offsets /= np.where(size, size, 1.0)
        centre = shares @ offsets
        offsets -= centre
        covariance = (offsets.T * shares) @ offsets
        deviation = np.sqrt(covariance.diagonal())
        divisor = np.where(deviation, deviation, 1.0)
        correlation = covariance / divisor / divisor[:, None]
        np.fill_diagonal(correlation, 1.0 + caution)
        strengths, directions = np.linalg.eigh(correlation)
        # An exact relation's weight would magnify rounding noise in columns that are no part of it.
        directions[(np.abs(directions) < _NOISE) & (strengths < _SMALLEST_EIGENVALUE)] = 0.0
        precision = directions / np.maximum(strengths, _SMALLEST_EIGENVALUE) @ directions.T
        return cls(values[0] + centre * size, deviation * size, precision)

    def fill(self, values: Array) -> Array:
        """A copy of `values` with each NaN replaced."""
        gaps = np.isnan(values)
        scores = (values - self.mean) / np.where(self.deviation, self.deviation, np.inf)
        scores[gaps] = 0.0
        for rows, missing, among in self._patterns(gaps):
            pull = np.take_along_axis(scores[rows] @ self.precision, missing, axis=1)
            scores[rows[:, None], missing] = -np.linalg.solve(among, pull[..., None])[..., 0]
        return np.where(gaps, self.mean + scores * self.deviation, values)

    @lazy
    def doubt(self) -> Array:
        """Each column's deviation when all the others are known, but never too small a step."""
        return np.asarray(self.deviation * np.maximum(self.precision.diagonal() ** -0.5, 0.05))

    def variance_of(self, slopes: Array) -> Array:
        """Of each row's sum of its gaps times `slopes`, which is NaN where a value is known."""
        variance, scaled = np.zeros(len(slopes)), slopes * self.deviation
        for rows, missing, among in self._patterns(~np.isnan(slopes)):
            own = scaled[rows[:, None], missing]
            variance[rows] = (own * np.linalg.solve(among, own[..., None])[..., 0]).sum(axis=1)
        return variance.clip(0)

    def _patterns(self, gaps: Array) -> Iterator[tuple[Index, Index, Array]]:
        """Rows with equally many gaps, the columns of those, and the precision among them."""
        counts = gaps.sum(axis=1)
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(alike, 1 + len(alike) * count**2 // _SOLVED_VALUES):
                missing = np.nonzero(gaps[rows])[1].reshape(-1, count)
                yield rows, missing, self.precision[missing[:, :, None], missing[:, None, :]]
