"""Which exact solver suits a loss, a penalty and a shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from downslope.formulas.losses import Huber, Loss, Squared, SquaredHinge, is_kinked
from downslope.matrices.matrix import Matrix
from downslope.matrices.summed import SummedMatrix
from downslope.solvers import (
    kinked,
    lasso,
    least_squares,
    many_kinked,
    row_space,
    wide_ridge,
    working_set,
)
from downslope.solvers.collinearity import null_directions, shortest, without_repeats, without_terms
from downslope.solvers.extreme_targets import build_clipper, solve_with_clipped_targets
from downslope.solvers.gram_check import GramCheck
from downslope.solvers.newton import MOST_STEPS, Newton, is_direct
from downslope.solvers.problem import DIRECT_UP_TO, STANDARD, Accuracy, Problem, Solution
from downslope.solvers.row_space import RowSpace
from downslope.solvers.starting import if_promising, null_model
from downslope.support.arrays import Array

GRAM_UP_TO = 6000
"""The most terms for which least squares forms the Gram matrix, and rows for its row kernel."""

_WORKING_SET_ABOVE = 256
_STEPS_BEFORE_FALLBACK = 20


def suited(matrix: Matrix, loss: Loss, has_intercept: bool) -> Matrix:
    """The matrix in the form that this loss is solved fastest on."""
    is_narrow = matrix.n_terms <= GRAM_UP_TO and not _is_wide(matrix)
    return (
        SummedMatrix(matrix, has_intercept) if isinstance(loss, Squared) and is_narrow else matrix
    )


def _is_wide(matrix: Matrix) -> bool:
    """More terms than rows, and so few zeros that writing columns out wastes little."""
    is_dense = matrix.n_terms <= 20 * matrix.values_per_row + 1000
    return matrix.n_rows < matrix.n_terms > 128 and is_dense and matrix.can_gather(matrix.n_rows)


def minimise(
    problem: Problem, alpha: float, accuracy: Accuracy, start: Array | None = None
) -> Solution:
    return next(_follow_alike(problem, [alpha], accuracy, start))


def follow(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array | None = None
) -> Iterator[Solution]:
    """The solution at each of the falling `alphas`, each started from the one before."""
    for _, alike in groupby(alphas, key=bool):
        yield from _follow_alike(problem, list(alike), accuracy, start)


def _follow_alike(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array | None
) -> Iterator[Solution]:
    """For alphas that are all positive or all zero."""
    if problem.is_one_against_rest:
        return _follow_each_class(problem, alphas, accuracy, start)
    if (clipper := build_clipper(problem)) is not None:
        solve_path = partial(_solve_path, accuracy=accuracy, start=start)
        return solve_with_clipped_targets(problem, clipper, alphas, solve_path)
    solutions = _solve_path(problem, alphas, accuracy, start)
    return _verify_on_rows(problem, alphas, accuracy, solutions)


def _verify_on_rows(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, solutions: Iterator[Solution]
) -> Iterator[Solution]:
    """Solve again without the Gram matrix wherever its rounding error may have mattered."""
    matrix = problem.matrix
    if not (isinstance(matrix, SummedMatrix) and matrix.has_rows and accuracy.requires_certificate):
        yield from solutions
        return
    check = GramCheck(problem)
    for alpha, solution in zip(alphas, solutions, strict=True):
        if not (_has_converged(solution, accuracy) and check.is_reliable(solution, alpha)):
            on_rows = replace(problem, matrix=matrix.source)
            start = if_promising(on_rows, solution.coef)
            solution = next(_solve_iteratively(on_rows, [alpha], accuracy, start, _follow_smooth))
        yield solution


def _has_converged(solution: Solution, accuracy: Accuracy) -> bool:
    return solution.gap <= max(accuracy.gap, STANDARD.gap)


def _needs_retry(solution: Solution, accuracy: Accuracy) -> bool:
    is_settled = solution.is_error_free or _has_converged(solution, accuracy)
    return accuracy.requires_certificate and not is_settled


def _solve_path(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array | None
) -> Iterator[Solution]:
    matrix = problem.matrix
    if isinstance(problem.loss, Squared) and not problem.has_l1(alphas[0]):
        if isinstance(matrix, SummedMatrix):
            return least_squares.follow(problem, alphas, accuracy)
        if _is_wide(matrix) and matrix.n_rows <= GRAM_UP_TO:
            return _solve_wide_ridge(problem, alphas, accuracy)
    return _solve_iteratively(problem, alphas, accuracy, start, _follow_full_rank)


def _solve_wide_ridge(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy
) -> Iterator[Solution]:
    for index, solution in enumerate(wide_ridge.follow(problem, alphas, accuracy)):
        if alphas[0] and _needs_retry(solution, accuracy):
            space = RowSpace(problem, is_penalised=True)
            yield from row_space.follow(space, alphas[index:], accuracy, _follow_smooth)
            return
        yield solution


def _solve_iteratively(
    problem: Problem,
    alphas: Sequence[float],
    accuracy: Accuracy,
    start: Array | None,
    solve_full_rank: Callable[
        [Problem, Sequence[float], Accuracy, Array | None], Iterator[Solution]
    ],
) -> Iterator[Solution]:
    """Remove the unpenalized terms that are collinear, and call `solve_full_rank`."""
    matrix = problem.matrix
    if not len(problem.free):
        value = float(matrix.mean_losses(problem.loss, [problem.zeros()])[0])
        return (Solution(problem.zeros(), value, 0.0, "nothing to fit") for _ in alphas)
    loose = problem.unpenalised(alphas[0])
    if 1 < len(loose) <= DIRECT_UP_TO and (null := null_directions(problem, loose)).size:
        reduced = without_repeats(problem, null)
        if start is not None:
            start = without_terms(start, null, np.setdiff1d(problem.free, reduced.free))
        found = solve_full_rank(reduced, alphas, accuracy, start)
        return (
            replace(one, coef=shortest(one.coef, null, problem.scales), collinear=null)
            for one in found
        )
    return solve_full_rank(problem, alphas, accuracy, start)


def _follow_each_class(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array | None
) -> Iterator[Solution]:
    paths = [
        _follow_alike(one, alphas, accuracy, None if start is None else start[:, label].copy())
        for label, one in enumerate(problem.by_class())
    ]
    return map(Solution.side_by_side, zip(*paths, strict=True))


def _follow_full_rank(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array | None
) -> Iterator[Solution]:
    if isinstance(problem.matrix, SummedMatrix):
        return lasso.follow(problem, alphas, accuracy, start)
    is_rough, start = start is None, null_model(problem) if start is None else start
    if is_kinked(problem.loss):
        return _follow_kinked(problem, alphas, accuracy, start, is_rough)
    if _needs_working_set(problem, alphas[0]):
        return working_set.follow(problem, alphas, accuracy, start, _follow_working_set)
    if space := cheap_row_space(problem, alphas[0]):
        return row_space.follow(space, alphas, accuracy, _follow_smooth)
    return _follow_smooth(problem, alphas, accuracy, start, is_rough)


def cheap_row_space(problem: Problem, alpha: float) -> RowSpace | None:
    """Where the rows' products with each other cost less than passes over the many terms."""
    matrix = problem.matrix
    is_flat = _is_wide(matrix) and 3 * matrix.n_rows < matrix.values_per_row
    if not is_flat or matrix.n_rows >= DIRECT_UP_TO or matrix.at_hand().storage.device is not None:
        return None
    if problem.has_l1(alpha) or 2 * len(problem.unpenalised(alpha)) >= matrix.n_rows:
        return None
    space = RowSpace(problem, is_penalised=True)
    return space if space.factor else None


def _follow_kinked(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array, is_rough: bool
) -> Iterator[Solution]:
    if _is_wide(problem.matrix) and problem.matrix.n_rows < DIRECT_UP_TO:
        if problem.has_l1(alphas[0]):
            return many_kinked.follow_likely_terms(problem, alphas, accuracy, start)
        return row_space.follow(RowSpace(problem, alphas[0] > 0), alphas, accuracy, kinked.follow)
    if is_direct(problem) or not problem.matrix.can_gather(problem.matrix.n_rows):
        return kinked.follow(problem, alphas, accuracy, start, is_rough)
    return many_kinked.follow(problem, alphas, accuracy, start)


def _needs_working_set(problem: Problem, alpha: float) -> bool:
    is_tall = problem.matrix.n_rows > 20 * problem.size and is_direct(problem)
    return problem.has_l1(alpha) and len(problem.free) > _WORKING_SET_ABOVE and not is_tall


def _follow_working_set(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array
) -> Iterator[Solution]:
    matrix = problem.matrix
    gram_is_smaller = problem.size**2 < 2 * matrix.n_rows * matrix.values_per_row
    most_terms = GRAM_UP_TO if gram_is_smaller else DIRECT_UP_TO
    if isinstance(problem.loss, Squared) and problem.size <= most_terms:
        summed = SummedMatrix(matrix, problem.has_intercept)
        problem = replace(problem, matrix=summed)
        return _verify_on_rows(
            problem, alphas, accuracy, lasso.follow(problem, alphas, accuracy, start)
        )
    return _follow_smooth(problem, alphas, accuracy, start)


def _follow_smooth(
    problem: Problem,
    alphas: Sequence[float],
    accuracy: Accuracy,
    start: Array | None,
    is_rough: bool = False,
) -> Iterator[Solution]:
    if not len(problem.free):
        yield from _follow_alike(problem, alphas, accuracy, start)
        return
    newton = Newton(problem, null_model(problem) if start is None else start, is_rough=is_rough)
    # Newton's method crawls where few rows are on a loss's curved part: Huber's with a small
    # delta, or the squared hinge on classes that a weak penalty lets it separate.
    has_fallback = is_direct(problem) and (
        isinstance(problem.loss, Huber)
        or (isinstance(problem.loss, SquaredHinge) and alphas[0] > 0)
    )
    has_fallback = has_fallback and problem.matrix.can_gather(problem.matrix.n_rows)
    for alpha in alphas:
        solution = newton.solve(
            alpha, accuracy, _STEPS_BEFORE_FALLBACK if has_fallback else MOST_STEPS
        )
        if has_fallback and not solution.gap <= accuracy.gap:
            solution = kinked.on_all_rows(problem, alpha, solution.coef)
            newton.switch(problem.loss, solution.coef)
        elif _needs_retry(solution, accuracy) and newton.switch_to_qr():
            history, solution = solution.history, newton.solve(alpha, accuracy, MOST_STEPS)
            solution.history[:0] = history
        yield solution
