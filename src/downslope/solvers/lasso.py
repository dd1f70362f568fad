"""Squared loss with an L1 term, from the Gram matrix alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from downslope.matrices.summed import SummedMatrix
from downslope.solvers.active_set import SWEEP_ABOVE, Quadratic
from downslope.solvers.factor import Cholesky
from downslope.solvers.normal_equations import NormalEquations
from downslope.solvers.problem import Accuracy, Problem, Solution
from downslope.support.arrays import Array

_MOST_TERMS = 0.75


def follow(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array | None = None
) -> Iterator[Solution]:
    matrix = problem.matrix
    assert isinstance(matrix, SummedMatrix)
    equations = NormalEquations(problem, matrix.moments)
    n_slopes = len(equations.slopes)
    # Coordinate descent crawls once the terms in use are nearly as many as the rows.
    is_tall = matrix.n_rows > 2 * n_slopes
    sweeps_first = (
        (n_slopes > SWEEP_ABOVE or not matrix.is_small) if is_tall else n_slopes > 2 * SWEEP_ABOVE
    )
    quadratic = Quadratic(equations.gram, equations.gram.diagonal(), sweeps_first)
    slopes = _first_guess(equations, alphas[0]) if start is None else start[equations.slopes]
    linear = -equations.pull
    earlier = slopes
    for place, alpha in enumerate(alphas):
        guess = (
            slopes if place < 2 else _extrapolated(earlier, slopes, *alphas[place - 2 : place + 1])
        )
        earlier = slopes
        penalty = problem.penalty_on(equations.slopes, alpha)
        # If no condition is off by more than a share v of its L1 strength, the gap is under 2 v.
        slopes, gradient, left = quadratic.minimise(linear, penalty, guess, accuracy.gap / 2)
        loss = max(equations.baseline + 0.5 * float((gradient + linear) @ slopes), 0.0)
        objective = loss + float(penalty.value(slopes).sum())
        if left < 0:
            gap, name = -2 * left, "coordinate descent"
        else:
            gap, name = equations.share_of(objective, left), "active set"
        yield Solution(equations.coef(slopes), objective, gap, name)


def _first_guess(equations: NormalEquations, alpha: float) -> Array:
    """Zero, unless the L1 term is so weak that most terms will keep the signs that ridge gives."""
    penalty, pull = equations.problem.penalty_on(equations.slopes, alpha), equations.pull
    if len(pull) <= SWEEP_ABOVE and (factor := Cholesky.of(equations.with_ridge(penalty.l2))):
        ridge = factor.solve(pull)
        guess = ridge - factor.solve(penalty.l1 * np.sign(ridge))
        if np.count_nonzero(keeps_sign := guess * ridge > 0) > _MOST_TERMS * len(pull):
            return np.where(keeps_sign, guess, 0.0)
    return np.zeros(len(pull))


def _extrapolated(earlier: Array, last: Array, *alphas: float) -> Array:
    """The path is straight until a term enters or leaves. `alphas` are theirs, and the next."""
    ahead = min((alphas[1] - alphas[2]) / ((alphas[0] - alphas[1]) or np.inf), 1.0)
    guess: Array = last + ahead * (last - earlier)
    guess[guess * last <= 0] = 0.0
    return guess
