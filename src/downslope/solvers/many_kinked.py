"""Absolute, quantile and hinge loss with too many terms for a cheap Hessian."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from downslope.solvers import kinked, working_set
from downslope.solvers.dual_ascent import DualAscent
from downslope.solvers.problem import DIRECT_UP_TO, STANDARD, Accuracy, Problem, Solution
from downslope.support.arrays import Array, Index

_FINEST_GAP = STANDARD.gap / 10  # Dual ascent pays as much for each digit as for the first.
_PASSES_BEFORE_FACTORING = 1000
_MOST_PASSES = 5000
_NEAR_ENTRY = 0.95


def follow(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array
) -> Iterator[Solution]:
    """Dual ascent. Where that is slow and few terms are in use, an interior point finishes."""
    ascent, goal = DualAscent(problem, start), max(accuracy.gap, _FINEST_GAP)
    for alpha in alphas:
        solution = ascent.solve(alpha, goal, _PASSES_BEFORE_FACTORING)
        if solution.gap <= goal:
            yield solution
            continue
        if problem.size <= DIRECT_UP_TO:
            final = kinked.on_all_rows(problem, alpha, solution.coef)
        elif len(likely := _likely_terms(problem, alpha, solution)) < DIRECT_UP_TO:
            final = next(follow_likely_terms(problem, [alpha], accuracy, solution.coef, likely))
        else:
            final = ascent.solve(alpha, goal, _MOST_PASSES)
        yield replace(final, history=solution.history + final.history)


def follow_likely_terms(
    problem: Problem,
    alphas: Sequence[float],
    accuracy: Accuracy,
    start: Array,
    likely: Index | None = None,
) -> Iterator[Solution]:
    """For an L1 term that leaves few terms in use."""
    return working_set.follow(problem, alphas, accuracy, start, _follow_working_set, likely)


def _likely_terms(problem: Problem, alpha: float, rough: Solution) -> Index:
    """The terms in use or about to be, which is all of them without an L1 term."""
    assert rough.row_slopes is not None
    gradient = problem.matrix.gathered().rows.transposed_times(rough.row_slopes)
    slopes = problem.slopes
    is_likely = np.abs(gradient) >= _NEAR_ENTRY * alpha * problem.penalty.l1
    terms: Index = slopes[(is_likely | (rough.coef != 0))[slopes]]
    return terms


def _follow_working_set(
    problem: Problem, alphas: Sequence[float], accuracy: Accuracy, start: Array
) -> Iterator[Solution]:
    if problem.size <= DIRECT_UP_TO:
        return (kinked.on_all_rows(problem, alpha, start) for alpha in alphas)
    ascent, goal = DualAscent(problem, start), max(accuracy.gap, _FINEST_GAP)
    return (ascent.solve(alpha, goal, _MOST_PASSES) for alpha in alphas)
