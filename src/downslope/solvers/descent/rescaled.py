"""A loss for a network, which works on a scaled target, that sees the target's own units."""

from typing import NamedTuple

from downslope.formulas.losses import Loss
from downslope.formulas.primitives import Values
from downslope.kernels.primitives import loss_curvature, loss_slope, loss_value


class Rescaled(NamedTuple):
    """`share` of a loss whose scores and targets are `origin + unit` times the ones given here."""

    loss: Loss
    origin: float
    unit: float
    share: float

    def value(self, score: Values, target: Values) -> Values:
        score, target = self.origin + self.unit * score, self.origin + self.unit * target
        return self.share * loss_value(self.loss, score, target)

    def slope(self, score: Values, target: Values) -> Values:
        score, target = self.origin + self.unit * score, self.origin + self.unit * target
        return self.share * self.unit * loss_slope(self.loss, score, target)

    def curvature(self, score: Values, target: Values) -> Values:
        score, target = self.origin + self.unit * score, self.origin + self.unit * target
        return self.share * self.unit * self.unit * loss_curvature(self.loss, score, target)
