"""Clipping extreme targets, for losses with linear tails.

Such a loss depends on a distant target only through its sign, so clipping leaves the optimum
unchanged. It removes a constant from the objective that would hide all the other rows' loss.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from downslope.formulas.losses import Huber, Loss, Pinball
from downslope.matrices.conditioning import estimate_target_scale
from downslope.matrices.held import HeldMatrix
from downslope.solvers.problem import Problem, Solution
from downslope.support.arrays import Array

_LIMIT_IN_DEVIATIONS = 300.0
_MAX_MEAN_TO_MEDIAN_DEVIATION = 30.0
_MAX_ATTEMPT_COUNT = 6


@dataclass(frozen=True)
class TargetClipper:
    """Clips targets to `center` plus or minus `limit`, unless a previous fit came near them."""

    center: float
    limit: float
    previous_coefs: tuple[Array, ...] = ()

    def clip_targets(self, partition: HeldMatrix) -> HeldMatrix:
        clipped = partition.target.clip(self.center - self.limit, self.center + self.limit)
        for coef in self.previous_coefs:
            clipped = np.where(
                self._is_reached(coef, partition, clipped), partition.target, clipped
            )
        return partition.with_target(clipped)

    def count_reached_rows(self, coef: Array, partition: HeldMatrix) -> int:
        """Count the clipped rows that are not safely on the linear tail of the loss."""
        clipped = self.clip_targets(partition).target
        return int(np.count_nonzero(self._is_reached(coef, partition, clipped)))

    def sum_removed_loss(self, loss: Loss, partition: HeldMatrix) -> float:
        clipped = self.clip_targets(partition).target
        removed = loss.value(self.center, partition.target) - loss.value(self.center, clipped)
        return float(removed @ partition.row_weights)

    def _is_reached(self, coef: Array, partition: HeldMatrix, clipped: Array) -> Array:
        offsets = (partition.rows.times(coef) - self.center) * np.sign(partition.target - clipped)
        return np.asarray(offsets > self.limit / 2)


def build_clipper(problem: Problem) -> TargetClipper | None:
    """Return a clipper if extreme targets dominate the objective."""
    if not isinstance(loss := problem.loss, Huber | Pinball):
        return None
    center, deviation = estimate_target_scale(problem.matrix)
    mean_deviation = problem.matrix.mean_target(lambda target: np.abs(target - center))
    if not 0 < _MAX_MEAN_TO_MEDIAN_DEVIATION * deviation < mean_deviation:
        return None
    limit = _LIMIT_IN_DEVIATIONS * deviation
    return TargetClipper(center, max(limit, 2 * loss.delta) if isinstance(loss, Huber) else limit)


def clip_problem(problem: Problem, clipper: TargetClipper) -> tuple[Problem, float]:
    """Return `problem` with clipped targets, and the constant that its objective lost."""
    matrix = problem.matrix
    offset = matrix.total(partial(clipper.sum_removed_loss, problem.loss)) / matrix.total_weight
    return replace(problem, matrix=matrix.changed(clipper.clip_targets)), offset


def solve_with_clipped_targets(
    problem: Problem,
    clipper: TargetClipper,
    alphas: Sequence[float],
    solve_path: Callable[[Problem, Sequence[float]], Iterator[Solution]],
) -> Iterator[Solution]:
    """Yield the solution at each of `alphas`. Its gap excludes the loss that clipping removed."""
    matrix = problem.matrix
    while alphas and len(clipper.previous_coefs) < _MAX_ATTEMPT_COUNT:
        clipped, offset = clip_problem(problem, clipper)
        for solution in solve_path(clipped, alphas):
            if matrix.total(partial(clipper.count_reached_rows, solution.coef)):
                clipper = replace(clipper, previous_coefs=(*clipper.previous_coefs, solution.coef))
                break
            alphas, history = alphas[1:], [value + offset for value in solution.history]
            objective = solution.objective + offset
            yield replace(solution, objective=objective, history=history, constant_loss=offset)
    if alphas:
        yield from solve_path(problem, alphas)
