"""What solvers must measure of a user's own loss, where they know it of the built-in ones."""

import numpy as np

from downslope.formulas.losses import Loss, Rounded, Squared
from downslope.support.arrays import Array

_HALVINGS = 50
_SCORES_BEYOND_TARGETS = 10.0  # A class's target is 0 or 1, but its score need not be.


def is_own(loss: Loss) -> bool:
    sharp = loss.sharp if isinstance(loss, Rounded) else loss
    return type(sharp).__module__ != Squared.__module__


def best_constant(loss: Loss, target: Array) -> float:
    """The one score at which the slopes balance, by bisection."""
    low, high = target.min() - _SCORES_BEYOND_TARGETS, target.max() + _SCORES_BEYOND_TARGETS
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_too_low = loss.slope(np.full(len(target), middle), target).sum() < 0
        low, high = (middle, high) if is_too_low else (low, middle)
    return float(middle)


def typical_slope(loss: Loss, deviation: float, mean: float) -> float:
    """Of guessing the mean for a target that is a deviation away from it."""
    slopes = loss.slope(np.full(2, mean), mean + deviation * np.array([-1.0, 1.0]))
    size = float(np.abs(slopes).mean())
    return size if 0 < size < np.inf else 1.0
