"""Damped Newton's method for any smooth loss with any penalty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from downslope.formulas.losses import Logistic, Loss
from downslope.formulas.penalties import ElasticNet
from downslope.solvers.conjugate_steps import ConjugateSteps, has_class_blocks, inner
from downslope.solvers.direct_steps import DirectSteps
from downslope.solvers.drift import find_drift
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.objective import Objective, Point
from downslope.solvers.problem import (
    DIRECT_UP_TO,
    NEGLIGIBLE,
    STANDARD,
    TO_ROUNDING,
    UNCERTIFIED_GAP,
    Accuracy,
    Problem,
    Solution,
)
from downslope.solvers.qr_steps import QRSteps, is_qr_affordable
from downslope.solvers.step_check import ProposedStep, StepStatus, has_exponential_curvature
from downslope.support.arrays import Array
from downslope.support.lazy import lazy
from downslope.support.threads import stop_if_abandoned

MOST_STEPS = 200
_FEW_TERMS = 400
_CHEAP_SOFTMAX_HESSIAN = 2e8
_MOST_TRIALS = 40
_SHORTEST_FIRST_STEP = 0.3
_SETTLED = 1e-12
_ABSURD_GAP = 1e12
_ROUNDING_ERROR = 1e-26
_SAMPLED_ROWS_PER_TERM = 200
_MAX_ILL_CONDITIONED_CHECKS = 8
_STEEP_RATIO, _WOLFE_RATIO = 1e3, 0.5


def is_direct(problem: Problem) -> bool:
    """Whether factoring a Hessian is cheaper than the passes of conjugate gradients."""
    matrix = problem.matrix
    one_pass = matrix.n_rows * (matrix.values_per_row + 8) * problem.n_scores
    return problem.size <= DIRECT_UP_TO and problem.size**3 < 2e4 * one_pass + 4e8


def _factors_hessian(problem: Problem) -> bool:
    """Conjugate gradients need few products for most softmaxes, and for a wide ridge."""
    n_rows = problem.matrix.n_rows
    if has_class_blocks(problem) and n_rows * problem.size**2 > _CHEAP_SOFTMAX_HESSIAN:
        return False
    is_wide = len(problem.free) >= max(n_rows, _FEW_TERMS)
    return is_direct(problem) and not (is_wide and not problem.penalty.l1.any())


class _Trial:
    """A point of a line search, at `length` times `step`."""

    def __init__(self, point: Point, penalty: ElasticNet, step: Array, length: float) -> None:
        self.point, self.value, self.length = point, point.value(penalty), length
        self._penalty, self._step = penalty, step

    @lazy
    def derivative(self) -> float:
        """Of the objective along the step."""
        return inner(self._penalty.steepest(self.point.x, self.point.gradient), self._step)


class Newton:
    """Solves one problem at alpha after alpha, each time from where it last stood.

    The gap is the decrease that Newton's quadratic model still promises: the Newton decrement.
    It counts only once `check_step` has verified it on the rows.
    """

    def __init__(self, problem: Problem, start: Array, *, is_rough: bool = False) -> None:
        """A start that `is_rough` is first improved on a sample of the rows."""
        self._objective = Objective(problem)
        self._x, self._loss = self._objective.flat(start), problem.loss
        self._point: Point | None = None
        is_narrow = _factors_hessian(problem) or has_class_blocks(problem)
        self._sample = _fair_sample(problem) if is_narrow else None
        self._is_rough = is_rough
        self._gap_scale: GapScale | None = None
        self._steps: DirectSteps | ConjugateSteps | QRSteps = (
            DirectSteps(self._objective, may_sample=self._sample is not None)
            if _factors_hessian(problem)
            else ConjugateSteps(self._objective)
        )

    def switch(self, loss: Loss, start: Array) -> None:
        """Go on with another loss."""
        self._loss, self._x, self._point = loss, self._objective.flat(start), None
        self._steps.restart(forget=True)

    def switch_to_qr(self) -> bool:
        """Take all further steps by QR factorization. Return whether that is a change."""
        if isinstance(self._steps, QRSteps) or not is_qr_affordable(self._objective.problem):
            return False
        self._steps = QRSteps(self._objective)
        return True

    def _switch_to_cholesky(self) -> bool:
        """Replace conjugate gradients by a factorization. Return whether that is a change."""
        size = self._objective.problem.size
        if not isinstance(self._steps, ConjugateSteps) or size > DIRECT_UP_TO:
            return False
        self._steps = DirectSteps(self._objective, may_sample=False)
        return True

    def solve(self, alpha: float, accuracy: Accuracy, most_steps: int = MOST_STEPS) -> Solution:
        objective, penalty = self._objective, self._objective.penalty(alpha)
        point = self._point or self._first_point(alpha)
        value = point.value(penalty)
        scale = self._gap_scale = self._gap_scale or GapScale(objective.problem, NEGLIGIBLE, value)
        self._steps.restart(forget=False)
        history: list[float] = []
        damping, gap, length, unshrunk, drift = 0.0, 1.0, np.inf, 0, None
        status, ill_conditioned_count, max_gap = None, 0, max(accuracy.gap, STANDARD.gap)
        for _ in range(most_steps):
            stop_if_abandoned()
            history.append(value)
            if value < objective.problem.enough:
                break
            to_the_end = status is not None or (accuracy is TO_ROUNDING and gap < 1e-6)
            looseness = 0.0 if to_the_end else min(max(gap**0.25, 0.1), 0.5)
            step, decrease = self._steps.propose(point, penalty, damping, looseness)
            previous_gap, gap = gap, scale.compute_gap(decrease, value)
            if not abs(gap) < _ABSURD_GAP:  # The Hessian is blind to a direction that slopes.
                steepness = inner(point.gradient**2, 1 / objective.variance)
                damping, gap = max(100 * damping, steepness / (value or 1.0)), 1.0
                continue
            previous, length = length, objective.largest_slope(step)
            if gap <= accuracy.gap / 2 and damping:
                damping = 0.0  # A damped step understates what is left.
                continue
            is_final = gap <= accuracy.gap / 2 and (
                gap < _ROUNDING_ERROR
                or length <= accuracy.coef * (objective.largest_slope(point.x) or 1e-300)
            )
            unshrunk = unshrunk + 1 if gap < _SETTLED and length > previous / 2 else 0
            if unshrunk == 2 and (drift := self._find_drift(alpha, step)) is not None:
                break
            is_at_noise_level = previous_gap <= gap <= max_gap / 2 and not damping
            if (
                is_final
                or unshrunk >= 2
                or (is_at_noise_level and isinstance(self._steps, QRSteps))
            ):
                status = StepStatus.CERTIFIED if is_final else StepStatus.CERTIFIED_BEFORE_STEP
                if accuracy.requires_certificate:
                    tolerance = max_gap / scale.compute_gap(1.0, value)
                    status = self._steps.check_step(ProposedStep(point, step, penalty, tolerance))
                if status in (StepStatus.CERTIFIED, StepStatus.CERTIFIED_BEFORE_STEP):
                    self._point, x = point, point.x
                    if status is StepStatus.CERTIFIED:
                        x, value = x + step, max(value - decrease, 0.0)
                    return Solution(objective.coef(x), value, gap, self._steps.name, history)
                if status is StepStatus.ILL_CONDITIONED:
                    ill_conditioned_count += 1
                    if ill_conditioned_count > _MAX_ILL_CONDITIONED_CHECKS:
                        break
                    # The first failure may come from an approximate Hessian or a loose solve.
                    if to_the_end and (self._switch_to_cholesky() or self.switch_to_qr()):
                        gap, unshrunk = 1.0, 0
                        continue
            found = self._line_search(point, value, step, penalty, self._first_share(decrease))
            if found is None:
                break
            point, value, share = found
            if damping or share < 1:
                squared_length = inner(step * step, objective.variance)
                damping = _next_damping(damping, share, decrease, squared_length)
        self._point, is_error_free = point, value < objective.problem.enough
        if accuracy.requires_certificate and drift is None:
            gap = UNCERTIFIED_GAP
        solution = Solution(objective.coef(point.x), value, gap, self._steps.name, history)
        return replace(solution, drift=drift, is_error_free=is_error_free)

    def _find_drift(self, alpha: float, step: Array) -> Array | None:
        if not has_exponential_curvature(self._loss):
            return None
        problem = self._objective.problem
        return find_drift(problem, problem.unpenalised(alpha), self._objective.coef(step))

    def _first_point(self, alpha: float) -> Point:
        objective, x = self._objective, self._x
        if self._is_rough and self._sample is not None:
            self._is_rough = False
            sampled = replace(self._sample, loss=self._loss)
            rough = Newton(sampled, objective.coef(x), is_rough=True)
            found = rough.solve(
                alpha, Accuracy(1e-3, 0.05, requires_certificate=False), most_steps=12
            )
            if found.gap < 1e-3:  # Otherwise the sample is probably separable.
                point = objective.at(objective.flat(found.coef), self._loss)
                if point.loss < 1.5 * found.objective:
                    return point
        return objective.at(x, self._loss)

    def _first_share(self, decrease: float) -> float:
        """From the null model a logistic step falls short, by 1 - R² if the classes are normal."""
        is_null, self._is_rough = self._is_rough and isinstance(self._loss, Logistic), False
        return 1 / max(1 - 2 * decrease, _SHORTEST_FIRST_STEP) if is_null else 1.0

    def _line_search(
        self, point: Point, value: float, step: Array, penalty: ElasticNet, share: float
    ) -> tuple[Point, float, float] | None:
        """A point along the step that is good enough, its objective, and its share of the step."""
        x = point.x
        slope = inner(point.gradient + penalty.l2 * x, step)
        if self._objective.has_l1:
            slope += inner(penalty.l1, np.abs(x + step) - np.abs(x))

        def evaluate_trial(share: float) -> _Trial:
            return _Trial(self._objective.at(x + share * step, self._loss), penalty, step, share)

        rejected = None
        for _ in range(_MOST_TRIALS):
            trial = evaluate_trial(share)
            reached = trial.value
            # Where rounding hides the change in value, the slope still shows it.
            if reached <= value + 1e-4 * share * slope or (
                reached <= value * (1 + 1e-6) and trial.derivative <= -0.5 * slope
            ):
                if rejected is not None and rejected.derivative > -_STEEP_RATIO * slope:
                    trial = _locate_kink(evaluate_trial, trial, rejected, slope)
                return trial.point, trial.value, trial.length
            rejected = trial
            excess = reached - value - share * slope
            parabola = -0.5 * share * slope / excess if excess > 0 else 0.5
            share *= min(max(parabola, 0.1), 0.5) if reached < 100 * value else 0.05
        return None


def _locate_kink(
    evaluate_trial: Callable[[float], _Trial], low: _Trial, high: _Trial, initial_derivative: float
) -> _Trial:
    """Advance to where an extreme row's loss begins, so that the next Hessian includes that row.

    Backtracking alone approaches that point geometrically. This intersects the two tangents.
    """
    for _ in range(_MOST_TRIALS):
        if not low.derivative < _WOLFE_RATIO * initial_derivative:
            break
        interval = high.length - low.length
        offset = (low.value - high.value + high.derivative * interval) / (
            high.derivative - low.derivative
        )
        if not low.length < low.length + offset < high.length:
            break
        trial = evaluate_trial(low.length + offset)
        low, high = (
            (trial, high)
            if trial.value <= low.value + 1e-4 * offset * low.derivative or trial.derivative < 0
            else (low, trial)
        )
    return low


def _next_damping(damping: float, share: float, decrease: float, squared_length: float) -> float:
    """Levenberg and Marquardt's rule, for losses with straight parts that a Hessian cannot see."""
    if share < 0.1:
        return max(4 * damping, decrease / (share * squared_length))
    if share < 1:
        return damping
    return damping / 10 if damping * squared_length > 0.02 * decrease else 0.0


def _fair_sample(problem: Problem) -> Problem | None:
    """The problem on far fewer rows, unless those miss a rare flag or an outlier."""
    matrix = problem.matrix
    count = max(_SAMPLED_ROWS_PER_TERM * len(problem.free), matrix.n_rows // 32)
    if matrix.n_rows < 6 * count or matrix.n_rows * problem.size < 200_000:
        return None
    sample = matrix.sample(count)
    ratios = sample.spread.mean_square[problem.free] / matrix.spread.mean_square[problem.free]
    return replace(problem, matrix=sample) if 0.6 < ratios.min() <= ratios.max() < 1.6 else None
