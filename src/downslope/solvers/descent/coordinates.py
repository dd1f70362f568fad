"""The coordinates in which a linear model descends."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from downslope.formulas.losses import Huber, Loss, Pinball, Poisson, Squared
from downslope.matrices.matrix import Matrix
from downslope.solvers.own_losses import is_own, typical_slope
from downslope.support.arrays import Array


@dataclass(frozen=True)
class Coordinates:
    """Descent sees `(term - centre) / width`, and scores in multiples of `score_unit`.

    Its own coefficients differ from the matrix's only in the intercept. The widths and units are
    applied to each gradient and step, which comes to the same thing.
    """

    centre: Array
    width: Array
    score_unit: float = 1.0
    slope_unit: float = 1.0

    def to_matrix(self, own: Array) -> Array:
        coef = own.copy()
        coef[0] -= self.centre @ own
        return coef

    def from_matrix(self, coef: Array) -> Array:
        own = coef.copy()
        own[0] += self.centre @ coef
        return own

    def own_gradient(self, gradient: Array) -> Array:
        return np.asarray(gradient - np.multiply.outer(self.centre, gradient[0]))


def target_units(loss: Loss, deviation: float, mean: float) -> tuple[float, float]:
    """The typical sizes of a score's change and of the loss's slope, from the target's own."""
    deviation = deviation or 1.0
    if is_own(loss):
        return deviation, typical_slope(loss, deviation, mean)
    if isinstance(loss, Huber):
        return deviation, min(loss.delta, deviation)
    if isinstance(loss, Squared | Pinball):
        return deviation, deviation if isinstance(loss, Squared) else 1.0
    return 1.0, (mean or 1.0) if isinstance(loss, Poisson) else 1.0


def target_moments(matrix: Matrix, about_mean: bool) -> tuple[float, float]:
    """The target's deviation, about its mean or about zero, and its mean."""
    mean = matrix.mean_target()
    return matrix.mean_target(lambda target: (target - mean * about_mean) ** 2) ** 0.5, mean
