"""Quadratic minimization from a square root of the Hessian, for ill-conditioned problems."""

import numpy as np
from scipy.linalg import qr, solve_triangular

from downslope.matrices.hessian_root import sort_rows_by_norm
from downslope.support.arrays import Array
from downslope.support.threads import stop_if_abandoned

_MIN_VIOLATION = 1e-9


class QRFactor:
    """The factorization of a matrix A with full column rank."""

    def __init__(self, matrix: Array) -> None:
        order = sort_rows_by_norm(matrix)
        orthogonal, self._upper, self._pivots = qr(
            matrix[order], mode="economic", pivoting=True, check_finite=False
        )
        self._orthogonal = orthogonal[np.argsort(order)]

    def minimize_quadratic(self, linear: Array, residual: Array) -> tuple[Array, Array]:
        """Return the x that minimizes `|A x + residual|^2 / 2 + linear' x`, and `A x`."""
        upper, x = self._upper, np.empty(len(linear))
        rotated = solve_triangular(upper, linear[self._pivots], trans="T", check_finite=False)
        rotated += residual @ self._orthogonal
        x[self._pivots] = -solve_triangular(upper, rotated, check_finite=False)
        return x, -self._orthogonal @ rotated

    def compute_leverage(self, rows: Array) -> float:
        """Return the sum of `row' inv(A'A) row` over `rows`."""
        pivoted = rows[:, self._pivots].T
        return float(np.sum(solve_triangular(self._upper, pivoted, "T", check_finite=False) ** 2))


def compute_proximal_step(root: Array, gradient: Array, l1: Array, x: Array) -> tuple[Array, float]:
    """Return the d that minimizes `gradient' d + |root d|^2 / 2 + l1' |x + d|`, and the decrease.

    This is an active-set method. `root @ d` is updated from the orthogonal factor, since
    recomputing it from d would lose the digits that decide which coefficient enters.
    """
    step, residual, decrease = np.zeros(len(x)), np.zeros(len(root)), 0.0
    signs, is_blocked = np.sign(x) * (l1 > 0), np.zeros(len(x), bool)
    for _ in range(10 * len(x) + 50):
        stop_if_abandoned()
        active = np.flatnonzero((signs != 0) | (l1 == 0))
        if active.size:
            factor, linear = QRFactor(root[:, active]), (gradient + l1 * signs)[active]
            change, residual_change = factor.minimize_quadratic(linear, residual)
            is_shrinking = change * signs[active] < 0
            limits = np.full(len(active), np.inf)
            limits[is_shrinking] = np.abs((x + step)[active] / change)[is_shrinking]
            length = min(float(limits.min()), 1.0)
            step[active] += length * change
            residual += length * residual_change
            decrease += length * (1 - length / 2) * float(residual_change @ residual_change)
            if length < 1:
                leaving = active[limits.argmin()]
                # A coefficient that leaves at once entered because of rounding error.
                step[leaving], signs[leaving], is_blocked[leaving] = -x[leaving], 0.0, not length
                continue
            residual += factor.minimize_quadratic(linear, residual)[
                1
            ]  # One step of iterative refinement.
        slopes = gradient + residual @ root
        may_enter = (signs == 0) & (l1 > 0) & ~is_blocked
        violations = np.where(may_enter, np.abs(slopes) / np.where(may_enter, l1, 1.0) - 1, 0.0)
        if not violations[entering := violations.argmax()] > _MIN_VIOLATION:
            return step, decrease
        signs[entering] = -np.sign(slopes[entering])
    return step, np.inf
