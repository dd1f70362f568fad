"""Least squares and ridge with more terms than rows, solved on the rows' side."""

from collections.abc import Iterator, Sequence

import numpy as np

from downslope.solvers.factor import Cholesky
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.problem import NEGLIGIBLE, Accuracy, Problem, Solution
from downslope.solvers.row_space import NULL_BELOW, TRUSTED_CONDITION, RowSpace
from downslope.support.arrays import Array

_FEW_ALPHAS = 8  # So many factors cost about as much as the eigenvectors, which serve any number.
_MAX_SVD_CONDITION = 1e7


def follow(problem: Problem, alphas: Sequence[float], accuracy: Accuracy) -> Iterator[Solution]:
    """For alphas that are all positive or all zero."""
    space = RowSpace(problem, alphas[0] > 0, np.sqrt(problem.matrix.gathered().shares))
    return (_solve(space, alpha, len(alphas) <= _FEW_ALPHAS) for alpha in alphas)


def _dual(space: RowSpace, alpha: float, target: Array, is_one_of_few: bool) -> Array:
    if is_one_of_few and (factor := Cholesky.of(space.kernel + alpha * np.eye(len(target)))):
        return factor.solve(target)
    squares, vectors = space.kernel_spectrum
    return np.asarray(vectors @ (target @ vectors / (squares + alpha)))


def _solve(space: RowSpace, alpha: float, is_one_of_few: bool) -> Solution:
    problem, matrix = space.problem, space.matrix
    coef, target = problem.zeros(), space.projected(space.roots * matrix.target)
    is_resolved = True
    limit = TRUSTED_CONDITION * alpha  # On the largest eigenvalue, which the trace bounds.
    if alpha and (space.kernel.trace() < limit or space.kernel_spectrum[0][-1] < limit):
        dual = space.projected(_dual(space, alpha, target, is_one_of_few))
        coef[space.held] = space.held_coef(dual)
        expected_errors = alpha * dual
    else:
        # The kernel has squared the condition number, which this alpha does not tame.
        vectors, values, right = space.singular_spectrum
        is_real = values > (0.0 if alpha else NULL_BELOW * values.max(initial=0.0))
        # Each singular value's error is a fraction of the largest, which can swamp the others.
        smallest = max(values[is_real].min(initial=np.inf), alpha**0.5)
        is_resolved = (
            values.max(initial=0.0) < _MAX_SVD_CONDITION * smallest
            if alpha
            else space.is_rank_reliable
        )
        gain = np.where(is_real, values / (values**2 + alpha), 0.0) * (target @ vectors)
        coef[space.held] = right @ gain * space.stretch[space.held]
        expected_errors = target - vectors @ (values * gain)
    errors = space.roots * (matrix.target - matrix.rows.times(coef))
    coef[space.loose] = space.loose_coef(errors)
    errors = space.projected(errors)
    objective = 0.5 * float(errors @ errors) + problem.penalty_value(coef, alpha)
    # The duality gap is half the squared distance between the two sides' errors.
    distance = 0.5 * float(np.sum((errors - expected_errors) ** 2))
    scale = GapScale(problem, NEGLIGIBLE, 0.5 * float(target @ target))
    gap = scale.compute_gap(distance if is_resolved else objective, objective)
    return Solution(coef, objective, gap, "row space")
