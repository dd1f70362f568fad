"""The linear system of an interior-point step, factored on its smaller side.

The changes to the coefficients x and to the rows' slopes u satisfy
`stiffness * x + Z'u = -imbalance` and `u = give * (Z x + push)`.
"""

import numpy as np

from downslope.matrices.conditioning import estimate_term_scales
from downslope.matrices.held import HeldMatrix
from downslope.solvers.factor import Cholesky
from downslope.solvers.objective import Objective
from downslope.solvers.qr_factor import QRFactor
from downslope.support.arrays import Array

_FLOOR_SHARE = 1e-6
_REGULARIZATION = 1e-15
_MAX_QR_VALUE_COUNT = 1 << 26


class TermSystem:
    """With the slopes solved out."""

    def __init__(self, objective: Objective, matrix: HeldMatrix) -> None:
        self._objective, self._rows = objective, matrix.rows

    def factor(self, give: Array, stiffness: Array) -> None:
        free, normal = self._objective.problem.free, self._rows.gram(give)
        if len(free) < len(normal):
            normal = normal.take(free, axis=0).take(free, axis=1)
        normal.flat[:: len(free) + 1] += stiffness
        floor = _FLOOR_SHARE * float(give.min()) * self._objective.variance
        self._give, self._factor = give, Cholesky.nudged(normal, lambda: floor)

    def solve(self, imbalance: Array, push: Array) -> tuple[Array, Array]:
        pushed = self._objective.flat(self._rows.transposed_times(self._give * push))
        x = -self._factor.solve(imbalance + pushed)
        return x, self._give * (self._rows.times(self._objective.coef(x)) + push)


class RowSystem:
    """With the coefficients solved out. Those with no stiffness are found in a second stage."""

    def __init__(self, objective: Objective, matrix: HeldMatrix) -> None:
        self._columns = matrix.written_out(objective.problem.free)

    def factor(self, give: Array, stiffness: Array) -> None:
        self._give, self._loose = give, stiffness == 0
        self._ease = 1 / np.where(self._loose, np.inf, stiffness)
        rooted, loose = self._columns * np.sqrt(self._ease), self._columns[:, self._loose]
        kernel = rooted @ rooted.T
        kernel.flat[:: len(give) + 1] += 1 / give
        # Any ease for the loose terms cancels out, and this one keeps the kernel's rank full.
        self._ease[self._loose] = kernel.diagonal().min() / (loose**2).mean(axis=0)
        kernel += (loose * self._ease[self._loose]) @ loose.T
        self._kernel = Cholesky.nudged(kernel, kernel.diagonal)
        self._response = self._kernel.solve(loose)
        among_loose = loose.T @ self._response
        self._among_loose = Cholesky.nudged(among_loose, among_loose.diagonal)

    def solve(self, imbalance: Array, push: Array) -> tuple[Array, Array]:
        """Solved twice, since coefficients with little stiffness magnify the slopes' rounding."""
        x, slope = self._roughly(imbalance, push)
        missed = self._columns @ x + push - slope / self._give
        more_x, more_slope = self._roughly(np.zeros(len(x)), missed)
        return x + more_x, slope + more_slope

    def _roughly(self, imbalance: Array, push: Array) -> tuple[Array, Array]:
        push = push - self._columns @ (self._ease * imbalance)
        loose_x = -self._among_loose.solve(imbalance[self._loose] + push @ self._response)
        slope = self._kernel.solve(push) + self._response @ loose_x
        x = -self._ease * (imbalance + slope @ self._columns)
        x[self._loose] = loose_x
        return x, slope


class QRSystem:
    """Solved as a least-squares problem, which does not square the condition number."""

    def __init__(self, objective: Objective, matrix: HeldMatrix) -> None:
        problem = objective.problem
        self._columns = matrix.written_out(problem.free)
        self._scales = estimate_term_scales(problem.matrix, problem.free)

    @staticmethod
    def is_affordable(objective: Objective, matrix: HeldMatrix) -> bool:
        size = objective.problem.size
        return (matrix.n_rows + size) * size <= _MAX_QR_VALUE_COUNT

    def compute_row_norms(self) -> Array:
        """Return each row's largest value, in units of a typical row's."""
        return np.asarray(np.abs(self._columns / self._scales).max(axis=1))

    def factor(self, give: Array, stiffness: Array) -> None:
        self._roots = np.sqrt(give)
        floor = _REGULARIZATION * self._roots.min() * self._scales
        ridge = np.diag(np.maximum(np.sqrt(stiffness), floor))
        self._factor = QRFactor(np.vstack([self._columns * self._roots[:, None], ridge]))

    def solve(self, imbalance: Array, push: Array) -> tuple[Array, Array]:
        residual = np.concatenate([self._roots * push, np.zeros(len(imbalance))])
        x, change = self._factor.minimize_quadratic(imbalance, residual)
        # Iterative refinement, which restores the relative accuracy of an extreme row's slope.
        residual += change
        correction, change = self._factor.minimize_quadratic(imbalance, residual)
        return x + correction, self._roots * (residual + change)[: len(push)]


def system_for(objective: Objective, matrix: HeldMatrix) -> TermSystem | RowSystem:
    """The rows' side is the more accurate where the fit can pass through every row."""
    n_rows, size = matrix.n_rows, objective.problem.size
    work_on_terms = n_rows * matrix.values_per_row**2 + size**3 / 3
    work_on_rows = n_rows**2 * (size + n_rows / 3)
    on_rows = n_rows <= size and work_on_rows < 2 * work_on_terms
    return RowSystem(objective, matrix) if on_rows else TermSystem(objective, matrix)
