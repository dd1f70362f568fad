"""Least squares and ridge from the Gram matrix, refined on the rows where that adds digits."""

from collections.abc import Iterator, Sequence

import numpy as np

from downslope.formulas.double_double import DoubleDouble
from downslope.formulas.losses import Squared
from downslope.matrices.summed import SummedMatrix
from downslope.solvers.collinearity import shortest
from downslope.solvers.factor import Cholesky, Factor
from downslope.solvers.normal_equations import NormalEquations
from downslope.solvers.problem import FOR_SELECTION, Accuracy, Problem, Solution
from downslope.support.arrays import Array

# Refining is worth it if the condition number passes the figure given for so many values.
_REFINE_ABOVE = ((2_000, 0.0), (50_000, 1e3), (np.inf, 1e6))
_PRECISE_UP_TO = 50_000
_NEARLY_PERFECT = 1e-6
_MOST_REFINEMENTS = 6
_FEW_ALPHAS = 4
_EPSILON = float(np.finfo(np.float64).eps)


def follow(problem: Problem, alphas: Sequence[float], accuracy: Accuracy) -> Iterator[Solution]:
    assert isinstance(problem.matrix, SummedMatrix)
    equations = NormalEquations(problem, problem.matrix.moments)
    if len(alphas) > _FEW_ALPHAS and min(alphas) > 0:
        return _ridge_path(equations, np.asarray(alphas))
    return (_solve(equations, alpha, accuracy is not FOR_SELECTION) for alpha in alphas)


def _solve(equations: NormalEquations, alpha: float, thorough: bool) -> Solution:
    problem = equations.problem
    l2 = alpha * problem.penalty.l2[equations.slopes]
    factor = equations.factor(l2)
    slopes = factor.solve(equations.pull)
    gradient = equations.gram @ slopes + l2 * slopes - equations.pull
    objective = max(equations.baseline - 0.5 * float(equations.pull @ slopes), 0.0)
    gap = equations.share_of(objective, 0.5 * float(gradient @ factor.solve(gradient)))
    name = "Cholesky" if isinstance(factor, Cholesky) else "eigendecomposition"
    solution = Solution(equations.coef(slopes), objective, gap, name, factor=factor)

    values = problem.matrix.n_rows * problem.matrix.n_terms
    limit = next(condition for most, condition in _REFINE_ABOVE if values <= most)
    # A nearly perfect fit's loss is the small difference of two large sums.
    loss_is_blurred = objective < _NEARLY_PERFECT * equations.uncentered_baseline
    if name != "Cholesky" or (thorough and (factor.condition > limit or loss_is_blurred)):
        _refine(solution, equations, factor, l2, precise=thorough and values <= _PRECISE_UP_TO)
    if factor.null.size:
        solution.collinear = equations.directions(factor.null)
        solution.coef = shortest(solution.coef, solution.collinear, problem.scales)
        solution.coef_remainder = None
    return solution


def _refine(
    solution: Solution, equations: NormalEquations, factor: Factor, l2: Array, precise: bool
) -> None:
    """Take Newton steps with the gradient measured on the rows, until they stop shrinking."""
    problem = equations.problem
    coef, previous = DoubleDouble(solution.coef), np.inf
    resolution = 1e-32 if precise else 1e-24
    for _ in range(_MOST_REFINEMENTS):
        if precise:
            loss, loss_gradient = problem.matrix.precise_errors(coef)
        else:
            loss, loss_gradient, _hessian = problem.matrix.tangent(Squared(), coef.high)
        slopes = coef.high[equations.slopes]
        gradient = equations.centred(loss_gradient) + l2 * slopes
        change = factor.solve(gradient)
        mean_error = float(loss_gradient[0]) * problem.has_intercept
        step = equations.directions(change)
        step[0] += mean_error
        decrease = 0.5 * (float(gradient @ change) + mean_error**2)
        solution.objective = max(loss + 0.5 * float(l2 @ slopes**2) - decrease, 0.0)
        # No step can gain what rounding the scores to floats would lose again.
        blur = float(_EPSILON * np.abs(slopes) @ np.sqrt(equations.gram.diagonal().clip(0))) ** 2
        solution.gap = equations.share_of(solution.objective, max(decrease - blur, 0.0))
        coef = coef - step
        # Each step leaves about `condition * eps` of the error, and `decrease` is its square.
        left = decrease * min(1e-14 * factor.condition, 1.0) ** 2
        if decrease > previous / 4 or (
            left <= resolution * equations.baseline and solution.gap < 1e-12
        ):
            break
        previous = decrease
    solution.coef, solution.coef_remainder = coef.high, coef.low if precise else None


def _ridge_path(equations: NormalEquations, alphas: Array) -> Iterator[Solution]:
    """All alphas from one basis in which both the loss and the penalty are diagonal."""
    l2, weakest = equations.problem.penalty.l2[equations.slopes], alphas.min()
    root = equations.factor(weakest * l2).root
    stiffness, turn = np.linalg.eigh((root.T * l2) @ root)
    basis = root @ turn
    damping = 1 + np.outer(stiffness.clip(0), alphas - weakest)
    slopes = basis @ ((equations.pull @ basis)[:, None] / damping)
    gradients = equations.gram @ slopes + np.outer(l2, alphas) * slopes - equations.pull[:, None]
    distances = 0.5 * ((basis.T @ gradients) ** 2 / damping).sum(axis=0)
    objectives = (equations.baseline - 0.5 * equations.pull @ slopes).clip(0)
    for coef, objective, distance in zip(
        equations.coef(slopes).T, objectives.tolist(), distances.tolist(), strict=True
    ):
        gap = equations.share_of(objective, distance)
        yield Solution(coef, objective, gap, "eigendecomposition")
