"""The losses. Each sees a score and a target, never X.

A loss is a NamedTuple, so that kernels are compiled for its class and take its fields as
arguments. Class targets are 0 or 1; with more than two classes there is a score for each, and
the target says whether the row belongs to it.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeGuard

from downslope.formulas.primitives import Values, exp, log, log1p, maximum, minimum, where

# Above this, Poisson's exponential continues as a line, so a wild trial step stays finite.
_LARGEST_LOG_MEAN = 80.0
_TINY = 1e-300


class Loss(Protocol):
    """What every loss offers. The value is never negative, and a perfect score gives zero."""

    def value(self, score: Values, target: Values) -> Values: ...

    def slope(self, score: Values, target: Values) -> Values:
        """The first derivative by the score."""

    def curvature(self, score: Values, target: Values) -> Values:
        """The second derivative by the score."""


class KinkedLoss(Loss, Protocol):
    """A loss made of two straight lines that meet at zero."""

    def kink(self, target: Values) -> tuple[Values, Values, Values]:
        """The score at which the lines meet, and the slopes below and above it."""


class Squared(NamedTuple):
    """Half the squared error."""

    def value(self, score: Values, target: Values) -> Values:
        error = score - target
        return 0.5 * error * error

    def slope(self, score: Values, target: Values) -> Values:
        return score - target

    def curvature(self, score: Values, target: Values) -> Values:
        return 0.0 * score + 1.0


class Huber(NamedTuple):
    """Half the squared error up to `delta`, and straight lines beyond."""

    delta: float

    def value(self, score: Values, target: Values) -> Values:
        size = abs(score - target)
        inside = minimum(size, self.delta)
        return inside * (size - 0.5 * inside)

    def slope(self, score: Values, target: Values) -> Values:
        return minimum(maximum(score - target, -self.delta), self.delta)

    def curvature(self, score: Values, target: Values) -> Values:
        return where(abs(score - target) <= self.delta, 1.0, 0.0 * score)


class Poisson(NamedTuple):
    """Half the Poisson deviance. The score is the logarithm of the mean."""

    def value(self, score: Values, target: Values) -> Values:
        held = minimum(score, _LARGEST_LOG_MEAN)
        mean = exp(held) * (1.0 + (score - held))
        return maximum(mean - target - target * (score - log(maximum(target, _TINY))), 0.0)

    def slope(self, score: Values, target: Values) -> Values:
        return exp(minimum(score, _LARGEST_LOG_MEAN)) - target

    def curvature(self, score: Values, target: Values) -> Values:
        return exp(minimum(score, _LARGEST_LOG_MEAN))


class Logistic(NamedTuple):
    """Binary cross-entropy. The score is the log odds."""

    def value(self, score: Values, target: Values) -> Values:
        return maximum(score, 0.0) - target * score + log1p(exp(-abs(score)))

    def slope(self, score: Values, target: Values) -> Values:
        # Through the smaller probability, which keeps its digits when a row is fitted well.
        odds = exp(-abs(score))
        smaller = odds / (1.0 + odds)
        return where(score >= 0.0, (1.0 - target) - smaller, smaller - target)

    def curvature(self, score: Values, target: Values) -> Values:
        odds = exp(-abs(score))
        share = 1.0 / (1.0 + odds)
        return odds * share * share


class Softmax(NamedTuple):
    """Categorical cross-entropy, one class at a time.

    It ties a row's scores together: each is given here less the row's log-sum-exp, which makes
    it a log probability. With curvatures p, the row's Hessian is diag(p) - p p'.
    """

    def value(self, score: Values, target: Values) -> Values:
        return -target * score

    def slope(self, score: Values, target: Values) -> Values:
        return exp(score) - target

    def curvature(self, score: Values, target: Values) -> Values:
        return exp(score)


class SquaredHinge(NamedTuple):
    """The square of how far the margin falls short of 1."""

    def value(self, score: Values, target: Values) -> Values:
        shortfall = maximum(1.0 - (2.0 * target - 1.0) * score, 0.0)
        return shortfall * shortfall

    def slope(self, score: Values, target: Values) -> Values:
        side = 2.0 * target - 1.0
        return -2.0 * side * maximum(1.0 - side * score, 0.0)

    def curvature(self, score: Values, target: Values) -> Values:
        return where((2.0 * target - 1.0) * score < 1.0, 2.0, 0.0 * score)


def kink(loss: KinkedLoss, target: Values) -> tuple[Values, Values, Values]:
    """`loss.kink(target)`, in the spelling that kernels can compile too."""
    return loss.kink(target)


def kinked_value(loss: KinkedLoss, score: Values, target: Values) -> Values:
    place, below, above = kink(loss, target)
    return maximum(below * (score - place), above * (score - place))


def kinked_slope(loss: KinkedLoss, score: Values, target: Values) -> Values:
    place, below, above = kink(loss, target)
    return where(score < place, below, where(score > place, above, 0.0 * score))


class Pinball(NamedTuple):
    """The error, priced at `under` per unit for a low score and `over` for a high one."""

    under: float
    over: float

    def kink(self, target: Values) -> tuple[Values, Values, Values]:
        return target, -self.under, self.over

    def value(self, score: Values, target: Values) -> Values:
        return kinked_value(self, score, target)

    def slope(self, score: Values, target: Values) -> Values:
        return kinked_slope(self, score, target)

    def curvature(self, score: Values, target: Values) -> Values:
        return 0.0 * score


class Hinge(NamedTuple):
    """How far the margin falls short of 1."""

    def kink(self, target: Values) -> tuple[Values, Values, Values]:
        return 2.0 * target - 1.0, -target, 1.0 - target

    def value(self, score: Values, target: Values) -> Values:
        return kinked_value(self, score, target)

    def slope(self, score: Values, target: Values) -> Values:
        return kinked_slope(self, score, target)

    def curvature(self, score: Values, target: Values) -> Values:
        return 0.0 * score


class Rounded(NamedTuple):
    """A kinked loss with a parabola in place of the kink, `width` to either side of it."""

    sharp: KinkedLoss
    width: float

    def value(self, score: Values, target: Values) -> Values:
        place, below, above = kink(self.sharp, target)
        inside = maximum(self.width - abs(score - place), 0.0)
        lines = kinked_value(self.sharp, score, target)
        return lines + (above - below) * inside * inside * (0.25 / self.width)

    def slope(self, score: Values, target: Values) -> Values:
        place, below, above = kink(self.sharp, target)
        rising = (above - below) * (score - place) * (0.5 / self.width)
        return minimum(maximum(0.5 * (below + above) + rising, below), above)

    def curvature(self, score: Values, target: Values) -> Values:
        place, below, above = kink(self.sharp, target)
        inside = abs(score - place) < self.width
        return where(inside, (above - below) * (0.5 / self.width), 0.0 * score)


def is_kinked(loss: Loss) -> TypeGuard[KinkedLoss]:
    return hasattr(loss, "kink")


REGRESSION_LOSSES: dict[str, Callable[[float, float], Loss]] = {
    "squared": lambda quantile, delta: Squared(),
    "absolute": lambda quantile, delta: Pinball(1.0, 1.0),
    "quantile": lambda quantile, delta: Pinball(quantile, 1.0 - quantile),
    "huber": lambda quantile, delta: Huber(delta),
    "poisson": lambda quantile, delta: Poisson(),
}

CLASSIFICATION_LOSSES: dict[str, Callable[[int], Loss]] = {
    "log": lambda classes: Logistic() if classes == 2 else Softmax(),
    "hinge": lambda classes: Hinge(),
    "squared_hinge": lambda classes: SquaredHinge(),
}
