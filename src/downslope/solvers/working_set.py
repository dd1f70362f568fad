"""L1 penalties with many terms: solve on the likely ones, then check the rest in one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from downslope.formulas.losses import is_kinked
from downslope.solvers.problem import Accuracy, Follow, Problem, Solution
from downslope.support.arrays import Array, Index

_FEWEST_CANDIDATES = 200
_BATCH_SPAN = 0.65
_LONGEST_BATCH = 10
_PATIENCE = 8
_TREND_ALPHAS = 8
_FARTHEST_TREND = 3.0
_NEAR_ENTRY = 0.8
_ROOM_WITH_TREND = 0.9


def follow(
    problem: Problem,
    alphas: Sequence[float],
    accuracy: Accuracy,
    start: Array,
    inner: Follow,
    likely: Index | None = None,
) -> Iterator[Solution]:
    """`inner` solves the smaller problems. Close alphas share one working set and one check.

    The first set is the `likely` terms, if the caller knows some.
    """
    coef, waiting, history = start, list(alphas), list[float]()
    pressure_of, terms, retries = Pressure(problem), problem.slopes[:0], 0
    gradient = problem.matrix.gradients(problem.loss, [coef])[0]
    solved: list[tuple[float, Array]] = []
    # At a kink, terms that stay at zero still hold the rows' slopes in place.
    patience = 0 if is_kinked(problem.loss) else _PATIENCE
    may_defer_certificate = accuracy.requires_certificate and not is_kinked(problem.loss)
    while waiting:
        batch = [alpha for alpha in waiting[:_LONGEST_BATCH] if alpha >= _BATCH_SPAN * waiting[0]]
        pressure, growth = pressure_of(gradient), 1.0
        if len(solved) > 1:
            pressure = np.maximum(pressure, pressure_of(_extrapolated(solved, batch[-1])))
            growth = _ROOM_WITH_TREND
        # After failed checks nothing leaves the set, so the search must end.
        staying = terms if retries > patience else terms[:0]
        pressure[staying] = 0.0
        terms = np.union1d(_candidates(problem, coef, pressure, batch[-1], growth), staying)
        terms, likely = terms if likely is None else likely, None
        kept, small = np.concatenate([[0], terms]), problem.on_terms(terms)
        # A set that omits violating terms will probably grow, so its solution needs no certificate.
        is_provisional = (
            may_defer_certificate
            and len(batch) == 1
            and np.count_nonzero(pressure > batch[0]) > np.count_nonzero(pressure[terms] > batch[0])
        )
        inner_accuracy = (
            accuracy._replace(requires_certificate=False) if is_provisional else accuracy
        )
        solutions = list(inner(small, batch, inner_accuracy, coef[kept]))
        gradients = _gradients(problem, small, kept, solutions)
        del small  # Or two copies of columns would be held while the next is made.
        for solution, gradient in zip(solutions, gradients, strict=True):
            coef = problem.zeros()
            coef[kept] = solution.coef
            history += solution.history
            outside = pressure_of(gradient)
            outside[terms] = 0.0
            violation = float(outside.max()) / waiting[0] - 1
            if violation > accuracy.gap / 4:
                retries += 1
                break
            if is_provisional:
                may_defer_certificate = False
                break
            gap = solution.gap + 2 * max(violation, 0.0)
            yield replace(solution, coef=coef, gap=gap, history=history, drift=None)
            solved = [*solved[-_TREND_ALPHAS:], (waiting[0], gradient)]
            waiting, history, retries = waiting[1:], [], 0


def _gradients(
    problem: Problem, small: Problem, terms: Index, solutions: list[Solution]
) -> list[Array]:
    """For all the terms, at each solution of the small problem on these `terms`."""
    # A row at a kink has many slopes, and only the solver's own choice proves the optimum.
    proofs = [one.row_slopes for one in solutions if one.row_slopes is not None]
    if len(proofs) == len(solutions):
        return problem.matrix.gathered().gradients_from(proofs)
    coefs = [one.coef for one in solutions]
    return problem.matrix.gradients_beyond(small.matrix, terms, small.loss, coefs)


def _extrapolated(solved: list[tuple[float, Array]], alpha: float) -> Array:
    """The gradient at `alpha`, if it goes on as it has along the path."""
    (earlier_alpha, earlier), (last_alpha, last) = solved[0], solved[-1]
    ahead = (last_alpha - alpha) / ((earlier_alpha - last_alpha) or np.inf)
    gradient: Array = last + min(ahead, _FARTHEST_TREND) * (last - earlier)
    return gradient


class Pressure:
    """Given the gradient: for each free term, the alpha below which it would leave zero."""

    def __init__(self, problem: Problem) -> None:
        l1, slopes = problem.penalty.l1, problem.slopes
        self._always_in, sparse = slopes[l1[slopes] == 0], slopes[l1[slopes] > 0]
        self._per_gradient = np.zeros(len(l1))
        self._per_gradient[sparse] = 1 / l1[sparse]

    def __call__(self, gradient: Array) -> Array:
        pressure: Array = np.abs(gradient) if gradient.ndim == 1 else np.abs(gradient).max(axis=1)
        pressure *= self._per_gradient
        pressure[self._always_in] = np.inf
        return pressure


def _candidates(
    problem: Problem, coef: Array, pressure: Array, alpha: float, growth: float
) -> Index:
    """The terms in use, and `growth` times as many of those closest to entering."""
    in_use = (coef != 0).reshape(len(coef), -1).any(axis=1) | np.isinf(pressure)
    in_use[0] = False
    others = np.flatnonzero(~in_use & (pressure > _NEAR_ENTRY * alpha))
    room = max(int(growth * np.count_nonzero(in_use)), _FEWEST_CANDIDATES)
    if len(others) > room:
        others = others[np.argpartition(-pressure[others], room)[:room]]
    in_use[others] = True
    return np.flatnonzero(in_use)
