"""The denominator of a relative gap."""

import numpy as np

from downslope.formulas.losses import Huber, Pinball, Squared
from downslope.matrices.conditioning import estimate_target_scale
from downslope.solvers.problem import STANDARD, Problem
from downslope.support.lazy import lazy

_TARGET_ROUNDING_ERROR = 4 * float(np.finfo(np.float64).eps)


class GapScale:
    """It is the objective, with a floor that lets a perfect fit converge.

    The floor is `fraction` of a typical row's loss at the lightest weight, or the targets' rounding
    error. A fraction of `start_value` alone would let one extreme row hide all the others' loss.
    """

    def __init__(self, problem: Problem, fraction: float, start_value: float) -> None:
        self._problem, self._fraction, self._start_value = problem, fraction, start_value

    def compute_gap(self, distance: float, value: float) -> float:
        if value < self._fraction * self._start_value:
            value = max(value, self._floor)
        return distance / (value or 1.0)

    @lazy
    def _floor(self) -> float:
        matrix, loss = self._problem.matrix, self._problem.loss
        fraction = self._fraction * matrix.lightest_share * matrix.n_rows
        if not isinstance(loss, Squared | Huber | Pinball):
            return fraction * self._start_value
        deviation = estimate_target_scale(matrix)[1]
        typical_loss = float(loss.value(np.array(deviation), 0.0)) or self._start_value
        rounding_error = matrix.mean_target(
            lambda target: loss.value(_TARGET_ROUNDING_ERROR * np.abs(target), 0.0)
        )
        return max(fraction * typical_loss, rounding_error / STANDARD.gap)
