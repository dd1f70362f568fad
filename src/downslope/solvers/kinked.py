"""Absolute, quantile and hinge loss: round the kink to get close, then finish exactly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from downslope.formulas.losses import Rounded, is_kinked
from downslope.matrices.band import Band
from downslope.solvers.factor import Cholesky
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.interior_point import NAME, InteriorPoint
from downslope.solvers.newton import Newton
from downslope.solvers.objective import Objective
from downslope.solvers.problem import (
    DIRECT_UP_TO,
    ROUGHLY_PERFECT,
    STANDARD,
    UNCERTIFIED_GAP,
    Accuracy,
    Problem,
    Solution,
)
from downslope.support.arrays import Array
from downslope.support.lazy import lazy

_STEPS_PER_WIDTH = 30
_NARROWING = 4
_MOST_WIDTHS = 24
_WOBBLES = 8
_SMALLEST_ROUNDED_GAP = STANDARD.gap / 10  # Narrower widths approach rounding error.


def follow(
    problem: Problem,
    alphas: Sequence[float],
    accuracy: Accuracy,
    start: Array,
    is_rough: bool = False,
) -> Iterator[Solution]:
    """It needs only sums, and the rows near the kink. Without a Hessian to factor it is slow."""
    solver = _Kinked(problem, start, is_rough)
    return (solver.solve(alpha, accuracy) for alpha in alphas)


def on_all_rows(problem: Problem, alpha: float, start: Array) -> Solution:
    """The interior-point method with nothing merged."""
    value = float(problem.matrix.mean_losses(problem.loss, [start])[0])
    value += problem.penalty_value(start, alpha)
    if not value:  # No objective is negative.
        return Solution(start, 0.0, 0.0, NAME, row_slopes=np.zeros(problem.matrix.n_rows))
    return InteriorPoint(Objective(problem), alpha, value, problem.matrix.gathered()).solve(start)


class _Kinked:
    def __init__(self, problem: Problem, start: Array, is_rough: bool) -> None:
        assert is_kinked(problem.loss)
        self._problem, self._loss = problem, problem.loss
        self._coef, self._is_rough = start, is_rough
        self._band_size = int(
            300 + 10 * problem.size + (problem.matrix.n_rows * problem.size) ** 0.5
        )
        self._width = 0.0
        self._gap_scale: GapScale | None = None

    @lazy
    def _newton(self) -> Newton:
        return Newton(self._problem, self._coef, is_rough=self._is_rough)

    def solve(self, alpha: float, accuracy: Accuracy) -> Solution:
        matrix, can_finish = self._problem.matrix, self._problem.size <= DIRECT_UP_TO
        if can_finish and matrix.n_rows <= 2 * self._band_size and matrix.can_gather(matrix.n_rows):
            solution = on_all_rows(self._problem, alpha, self._coef)
        else:
            solution = self._approach(alpha, accuracy, self._band_size * can_finish)
            if solution.gap > accuracy.gap and can_finish:
                self._coef = solution.coef
                solution = self._finish(alpha, solution) or self._approach(alpha, accuracy, 0)
        self._coef = solution.coef
        return solution

    def _approach(self, alpha: float, accuracy: Accuracy, few: int) -> Solution:
        """Narrow the rounding until the gap is met, or `few` rows lie inside it."""
        problem, matrix, coef = self._problem, self._problem.matrix, self._coef
        if not self._width:
            kink = self._loss.kink
            distance = matrix.mean_of(lambda s, y: np.abs(s - kink(y)[0]), coef)
            self._width = float(distance) or 1.0
        history: list[float] = []
        gap, previous, is_certifying = 1.0, None, False
        goal = accuracy.gap if few else max(accuracy.gap, _SMALLEST_ROUNDED_GAP)
        for _ in range(_MOST_WIDTHS):
            rounded = Rounded(self._loss, self._width)
            self._newton.switch(rounded, coef)
            rough = Accuracy(max(gap / 200, goal / 4), requires_certificate=False)
            rough = Accuracy(goal / 4) if is_certifying else rough
            found = self._newton.solve(alpha, rough, _STEPS_PER_WIDTH)
            loss, slack, inside = matrix.mean_of(_measures(rounded), found.coef).tolist()
            objective = loss + problem.penalty_value(found.coef, alpha)
            scale = self._gap_scale or GapScale(problem, ROUGHLY_PERFECT, found.history[0])
            self._gap_scale, gap = scale, scale.compute_gap(slack, objective) + found.gap
            history += found.history
            if accuracy.requires_certificate and not is_certifying:
                is_certifying = gap <= goal
                if is_certifying:
                    coef, gap = found.coef, UNCERTIFIED_GAP
                    continue
            elif is_certifying and few:
                break  # If the certificate failed, the interior-point method is faster.
            if gap <= max(goal, _SMALLEST_ROUNDED_GAP) or (few and inside * matrix.n_rows <= few):
                break
            # Once the same rows stay inside, the solution moves in a line as the width shrinks.
            coef = found.coef
            if previous is not None and found.gap < UNCERTIFIED_GAP:
                coef = np.where(coef * previous > 0, coef + (coef - previous) / _NARROWING, coef)
            previous, self._width = found.coef, self._width / _NARROWING
        if accuracy.requires_certificate and not is_certifying:
            gap = UNCERTIFIED_GAP
        return Solution(found.coef, objective, gap, f"{found.solver} on a rounded loss", history)

    def _finish(self, alpha: float, near_best: Solution) -> Solution | None:
        """Unless the rows near the kink are too many to bring together."""
        problem, anchor = self._problem, near_best.coef
        objective, count = Objective(problem), self._band_size
        band = Band(problem.matrix, self._loss, anchor, self._width, _wobbles(objective))
        while True:
            band.widen(count)
            if (parts := band.parts()) is None:
                return None
            solution = InteriorPoint(objective, alpha, near_best.objective, *parts).solve(anchor)
            solved = solution.gap < 1e-7
            crossers = band.admit_crossers(solution.coef, count) if solved else np.inf
            if not crossers or count >= problem.matrix.n_rows:
                history = near_best.history + solution.history
                return replace(solution, history=history, row_slopes=None)
            count = 4 * count if crossers > count else count + count // 4


def _measures(rounded: Rounded) -> Callable[[Array, Array], Array]:
    """For each row: its true loss, its part of the duality gap, and whether it is in the curve."""

    def measure(scores: Array, target: Array) -> Array:
        offsets = scores - rounded.sharp.kink(target)[0]
        loss = rounded.sharp.value(scores, target)
        slack = loss - rounded.slope(scores, target) * offsets
        return np.stack([loss, slack, np.abs(offsets) < rounded.width]).T

    return measure


def _wobbles(objective: Objective) -> Array:
    """Random coefficients with the covariance of a least-squares estimate."""
    problem = objective.problem
    free, matrix = problem.free, problem.matrix
    gram = matrix.moments_about(0.0).sums[np.ix_(free, free)] / matrix.total_weight
    gram += np.diag(1e-8 * gram.diagonal())
    wobbles = np.zeros((matrix.n_terms, _WOBBLES))
    draws = np.random.default_rng(0).standard_normal((len(free), _WOBBLES))
    wobbles[free] = Cholesky.nudged(gram, lambda: objective.variance).root @ draws
    return wobbles
