"""Running weighted statistics of a stream's terms and target."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from downslope.matrices.basis import Basis
from downslope.matrices.conditioning import compute_nonzero_median
from downslope.matrices.held import HeldMatrix
from downslope.matrices.rows import rows_of
from downslope.models.streaming.layout import LayoutChange
from downslope.models.training import Training
from downslope.support.arrays import Array
from downslope.support.indexing import take_or_fill
from downslope.tables.terms import Terms, expanded

_ROUNDING = 1e-14
_MAX_SCALE_RATIO = 2.0
_MAX_SHIFT = 0.5  # In standard deviations.
_EXTREME_DEVIATIONS, _REPLACEMENT_DEVIATIONS = 50.0, 5.0
_MIN_ROWS_FOR_MEDIAN = 8


@dataclass(frozen=True)
class ColumnStatistics:
    """Weighted means and standard deviations. A constant column's deviation is exactly zero."""

    mean: Array
    deviation: Array

    def merge_statistics(self, other: ColumnStatistics, share: float) -> ColumnStatistics:
        """Pool with `other`, whose rows have `share` of the total weight."""
        offset, rest = other.mean - self.mean, 1 - share
        within = np.hypot(rest**0.5 * self.deviation, share**0.5 * other.deviation)
        deviation = np.hypot(within, (share * rest) ** 0.5 * offset)
        mean = self.mean + share * offset
        deviation[deviation <= _ROUNDING * np.abs(mean)] = 0.0
        return ColumnStatistics(mean, deviation)

    def take_first(self, count: int) -> ColumnStatistics:
        return ColumnStatistics(self.mean[:count], self.deviation[:count])

    def compute_rms(self, centre: Array) -> Array:
        """Return the root mean square about `centre`."""
        return np.asarray(np.hypot(self.deviation, self.mean - centre))

    def compute_outdated_fraction(self, reference: ColumnStatistics) -> float:
        """Return the fraction of columns that a scaling learned from `reference` does not suit."""
        is_wider = self.deviation > _MAX_SCALE_RATIO * reference.deviation
        is_narrower = _MAX_SCALE_RATIO * self.deviation < reference.deviation
        is_shifted = np.abs(self.mean - reference.mean) > _MAX_SHIFT * self.deviation
        is_outdated = is_wider | is_narrower | (is_shifted & (self.deviation > 0))
        return np.count_nonzero(is_outdated) / max(len(is_outdated), 1)

    def remap_layout(self, change: LayoutChange) -> ColumnStatistics:
        """Return statistics of all the new terms, even if these cover only the first few."""
        indices = change.term_indices[1:] - 1
        indices[(indices < 0) | (indices >= len(self.mean))] = -1
        mean = take_or_fill(self.mean, indices, change.earlier_values[1:])
        return ColumnStatistics(mean, take_or_fill(self.deviation, indices))


@dataclass(frozen=True)
class StreamStatistics:
    weight: float
    """The rows' total, in the caller's units."""
    terms: ColumnStatistics
    """Without the intercept, and before the model's basis."""
    target: ColumnStatistics
    """The target, and then an indicator of each class."""
    extremes: Array | None
    """Each term's minimum and maximum, as two columns, if the scaling needs them."""

    @classmethod
    def from_rows(cls, terms: Terms, rows: Training, with_extremes: bool) -> StreamStatistics:
        storage = expanded(rows.storage, terms.encoding, terms.polynomial)
        basis = Basis.suiting(storage, centre=True)
        matrix = HeldMatrix(rows_of(storage, basis), rows.target, rows.weights)
        mean, deviation = matrix.spread.mean[1:].copy(), np.sqrt(matrix.spread.variance[1:])
        dense = slice(storage.n_dense)
        mean[dense] = basis.shift + mean[dense] / basis.unit
        deviation[dense] /= basis.unit
        extremes = np.column_stack(storage.extremes()) if with_extremes else None
        target = _compute_target_statistics(matrix, rows.classes)
        return cls(rows.total_weight, ColumnStatistics(mean, deviation), target, extremes)

    def merge_statistics(self, other: StreamStatistics) -> StreamStatistics:
        weight, extremes = self.weight + other.weight, other.extremes
        if extremes is not None and self.extremes is not None:
            both = np.hstack([self.extremes, extremes])
            extremes = np.column_stack([both.min(axis=1), both.max(axis=1)])
        share = other.weight / weight
        terms, target = (
            self.terms.merge_statistics(other.terms, share),
            self.target.merge_statistics(other.target, share),
        )
        return StreamStatistics(weight, terms, target, extremes)

    def take_first(self, term_count: int) -> StreamStatistics:
        return replace(self, terms=self.terms.take_first(term_count), extremes=None)

    def remap_layout(self, change: LayoutChange) -> StreamStatistics:
        extremes = self.extremes
        if extremes is not None:
            indices = np.maximum(change.term_indices[1:] - 1, -1)
            extremes = take_or_fill(extremes, indices, change.earlier_values[1:, None])
        return replace(self, terms=self.terms.remap_layout(change), extremes=extremes)


def replace_extreme_targets(target: Array, earlier: StreamStatistics | None) -> Array:
    """Return `target` with extreme values moved inward, so that they cannot set the step size.

    A batch too small for a reliable median is compared with the `earlier` rows instead.
    """
    is_small = len(target) < _MIN_ROWS_FOR_MEDIAN
    if is_small and earlier is not None and earlier.weight and earlier.target.deviation[0]:
        center, deviation = earlier.target.mean[0], earlier.target.deviation[0]
    else:
        center = np.median(target)
        deviation = compute_nonzero_median(target - center)
    offsets = target - center
    replacements = center + np.sign(offsets) * _REPLACEMENT_DEVIATIONS * deviation
    return np.where(np.abs(offsets) > _EXTREME_DEVIATIONS * deviation, replacements, target)


def _compute_target_statistics(matrix: HeldMatrix, classes: Array | None) -> ColumnStatistics:
    offsets = matrix.target - matrix.target[0]
    mean = matrix.mean(offsets)
    shares = np.empty(0)
    if classes is not None:
        totals = matrix.class_totals(len(classes))
        shares = totals / totals.sum()
    variances = np.append(matrix.mean((offsets - mean) ** 2), shares * (1 - shares))
    return ColumnStatistics(np.append(matrix.target[0] + mean, shares), np.sqrt(variances))
