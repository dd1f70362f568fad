"""Scales, centers and row weights that extreme rows and extreme weights do not distort."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from downslope.matrices.basis import Basis
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix
from downslope.support.arrays import Array, Index

_SAMPLE_ROW_COUNT = 64
_EXTREME_SQUARE_RATIO = 1e6
_MIN_RECENTERED_WEIGHT_RATIO = 1e3
_MAX_OFFSET_IN_DEVIATIONS = 10.0
_MAX_RECENTERING_COUNT = 3
_PROJECTION_COUNT = 4


def sample_values(values: Array) -> Array:
    return values[:: max(len(values) // _SAMPLE_ROW_COUNT, 1)]


def compute_nonzero_median(values: Array) -> Array:
    """Return the median magnitude of each column's nonzero entries, or 0 if it has none."""
    magnitudes = np.sort(np.abs(values), axis=0)
    middle = len(values) - 1 - np.count_nonzero(magnitudes, axis=0) // 2
    return np.asarray(np.take_along_axis(magnitudes, np.expand_dims(middle, 0), axis=0)[0])


def estimate_target_scale(matrix: Matrix) -> tuple[float, float]:
    """Return a sample's median target, and its median nonzero deviation from that."""
    sample = np.sort(sample_values(matrix.at_hand().target))
    median = float(sample[len(sample) // 2])
    return median, float(compute_nonzero_median(sample - median))


def estimate_term_scales(matrix: Matrix, terms: Index) -> Array:
    """Return the magnitude of a typical nonzero value of each of `terms`."""
    medians = compute_nonzero_median(matrix.at_hand().sample(_SAMPLE_ROW_COUNT).written_out(terms))
    return np.where(medians > 0, medians, np.sqrt(matrix.spread.mean_square[terms]))


def estimate_weight_ratio(matrix: Matrix) -> float:
    """Return the largest weight, which is at least 1, divided by a sample's median weight."""
    weights = matrix.at_hand().weights
    if weights is None:
        return 1.0
    return float(max(weights.max(), 1.0) / (compute_nonzero_median(sample_values(weights)) or 1.0))


def build_centered_matrix(
    build_matrix: Callable[[Basis], Matrix], basis: Basis, center: bool
) -> tuple[Matrix, Basis]:
    """Return the matrix, and `basis` with its shift moved to the weighted mean where necessary.

    A shift far from the heavily weighted rows makes a column's variance cancel to zero.
    """
    matrix, dense = build_matrix(basis), slice(1, 1 + len(basis.shift))
    if not center or estimate_weight_ratio(matrix) < _MIN_RECENTERED_WEIGHT_RATIO:
        return matrix, basis
    for _ in range(_MAX_RECENTERING_COUNT):
        mean, variance = matrix.spread.mean[dense], matrix.spread.variance[dense]
        is_off_center = np.abs(mean) > _MAX_OFFSET_IN_DEVIATIONS * np.sqrt(variance)
        if not is_off_center.any():
            break
        basis = Basis(basis.shift + is_off_center * mean / basis.unit, basis.unit)
        matrix = build_matrix(basis)
    return matrix, basis


def has_extreme_rows(matrix: Matrix, terms: Index) -> bool:
    """Whether a few rows dominate the sums of `terms`, through their values or their weights."""
    if estimate_weight_ratio(matrix) > _EXTREME_SQUARE_RATIO:
        return True
    limits = _EXTREME_SQUARE_RATIO * estimate_term_scales(matrix, terms) ** 2
    return bool((matrix.spread.mean_square[terms] > limits).any())


def equilibrate_rows(matrix: Matrix, terms: Index) -> Matrix:
    """Return `matrix` with weights under which no row dominates `terms`."""
    scales = estimate_term_scales(matrix, terms)
    projections = np.zeros((matrix.n_terms, _PROJECTION_COUNT))
    draws = np.random.default_rng(0).standard_normal((len(terms), _PROJECTION_COUNT))
    projections[terms] = draws / np.where(scales > 0, scales, np.inf)[:, None]
    return matrix.changed(partial(_weight_by_inverse_norm, projections))


def _weight_by_inverse_norm(projections: Array, partition: HeldMatrix) -> HeldMatrix:
    """Random projections estimate the row norms without densifying sparse rows."""
    squared_norms = np.sum(partition.rows.times(projections) ** 2, axis=1)
    weights = (partition.row_weights > 0) / np.maximum(squared_norms, 1.0)
    return HeldMatrix(partition.rows, partition.target, weights)
