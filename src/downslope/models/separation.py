"""Unpenalised fits whose coefficients have no finite best value."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from downslope.formulas.losses import Logistic, Poisson, Softmax, is_kinked
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import widest
from downslope.solvers import exact
from downslope.solvers.problem import Accuracy, Problem, Solution
from downslope.solvers.starting import if_promising
from downslope.support.arrays import Array, Index

_PRIOR_DEVIATION = 2.5
"""Of a held term's effect on the log odds across its range (Gelman and others, 2008)."""
_MOST_ROUNDS = 5
_PART_TO_BLAME = 1e-3


@dataclass(frozen=True)
class Separation:
    """`is_complete` means that the terms tell all the rows' classes apart without error."""

    is_complete: bool
    blamed: Index


def error_free_loss(problem: Problem) -> float:
    """A mean loss so low that every row must be on its own class's side."""
    if isinstance(problem.loss, Logistic | Softmax):
        return math.log(2) * problem.matrix.lightest_share * (1 - 1e-6)
    if not problem.has_classes or is_kinked(problem.loss):
        return 0.0
    undecided = problem.loss.value(np.zeros(2), np.arange(2.0))
    return float(undecided.min()) * problem.matrix.lightest_share / 2


def minimise_watchfully(
    problem: Problem, accuracy: Accuracy, guess: Array | None = None
) -> tuple[Solution, Separation | None]:
    """The unpenalised fit, with any terms that would grow without end held by a weak prior.

    A complete separation is only reported, since then the data fix none of the terms.
    `guess` is coefficients that may be near the answer, such as those of a fit on more rows.
    """
    if enough := error_free_loss(problem):
        problem = replace(problem, enough=enough)
    can_drift = isinstance(problem.loss, Logistic | Softmax | Poisson)
    start = if_promising(problem, guess) if can_drift else None
    solution = exact.minimise(problem, 0.0, accuracy, start)
    if solution.is_error_free:
        return solution, Separation(True, _lone_separator(problem))
    blamed = np.empty(0, np.intp)
    for _ in range(_MOST_ROUNDS * can_drift):
        if solution.drift is None:
            break
        drifting = np.setdiff1d(_drifting_terms(problem, solution.drift), blamed)
        if not drifting.size:
            solution.drift = None
            break
        blamed = np.union1d(blamed, drifting)
        guess = solution.coef.copy()
        guess[drifting] = 0.0
        solution = held_finite(problem, blamed, accuracy, guess)
    return solution, Separation(False, blamed) if blamed.size else None


def held_finite(
    problem: Problem, terms: Index, accuracy: Accuracy, guess: Array | None = None
) -> Solution:
    """The fit with a normal prior on each of `terms`, worth less than one row of evidence."""
    l2 = np.zeros(problem.matrix.n_terms)
    l2[terms] = (_reach(problem)[terms] / _PRIOR_DEVIATION) ** 2 * problem.matrix.lightest_share
    held = replace(problem, penalty=ElasticNet(np.zeros(len(l2)), l2), enough=0.0)
    return exact.minimise(held, 1.0, accuracy, if_promising(held, guess))


def _reach(problem: Problem) -> Array:
    """A flag's range, or two deviations of any other column."""
    ranges, variance = problem.matrix.ranges(), problem.matrix.spread.variance
    above_lowest = problem.matrix.spread.mean - problem.matrix.extremes[0]
    is_flag = np.isclose(variance, above_lowest * (ranges - above_lowest), rtol=1e-9, atol=0)
    return np.where(is_flag, ranges, 2 * np.sqrt(variance))


def _drifting_terms(problem: Problem, drift: Array) -> Index:
    moves = drift.reshape(len(drift), -1)
    effect = np.abs(moves).max(axis=1) * problem.matrix.ranges()
    return np.flatnonzero(effect > _PART_TO_BLAME * effect.max())


def _lone_separator(problem: Problem) -> Index:
    """The terms that each separate some class from all the others by themselves."""
    n_classes = max(problem.n_scores, 2)

    def ranges_by_class(part: HeldMatrix) -> tuple[Array, Array]:
        low = np.full((n_classes, part.n_terms - 1), np.inf)
        high = -low
        for label in np.unique(part.target).astype(np.intp):
            rows = np.flatnonzero(part.target == label)
            low[label], high[label] = part.storage.take(rows).extremes()
        return low, high

    low, high = problem.matrix.total(ranges_by_class, widest)
    low, high = (ends[(low <= high).all(axis=1)] for ends in (low, high))
    order = np.argsort(low, axis=0)
    low, high = np.take_along_axis(low, order, 0), np.take_along_axis(high, order, 0)
    return 1 + np.flatnonzero((high[:-1] < low[1:]).all(axis=0))
