"""The optimizers. Each sees one weight, its gradient and two running averages of its own.

The weight then moves by `-rate * direction`. With the same parameters, the steps are PyTorch's.
"""

from typing import NamedTuple, Protocol, TypeAlias

from downslope.formulas.penalties import shrunk
from downslope.formulas.primitives import Values, sqrt

Step: TypeAlias = tuple[Values, Values, Values, Values]
"""The direction, its gain (how long it would be for a steady gradient of 1), and the averages."""


class Optimizer(Protocol):
    def decays(self) -> tuple[float, float]:
        """What a step multiplies each average by. An optimizer with a second one is *adaptive*."""

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        """`faded` is each decay to the power of the steps taken, this one included."""


class SGD(NamedTuple):
    """`w -= rate * g`."""

    def decays(self) -> tuple[float, float]:
        return 0.0, 0.0

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        return gradient, 1.0, first, second


class Momentum(NamedTuple):
    """`v = momentum * v + g`, then `w -= rate * v`."""

    momentum: float = 0.9

    def decays(self) -> tuple[float, float]:
        return self.momentum, 0.0

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        velocity = self.momentum * first + gradient
        return velocity, 1.0 / (1.0 - self.momentum), velocity, second


class Nesterov(NamedTuple):
    """Momentum that looks a step ahead: `w -= rate * (g + momentum * v)`."""

    momentum: float = 0.9

    def decays(self) -> tuple[float, float]:
        return self.momentum, 0.0

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        velocity, gain, _, _ = step(Momentum(self.momentum), weight, gradient, first, second, faded)
        return gradient + self.momentum * velocity, gain, velocity, second


class RMSProp(NamedTuple):
    """`s = decay * s + (1 - decay) * g^2`, then `w -= rate * g / (sqrt(s) + epsilon)`."""

    decay: float = 0.9
    epsilon: float = 1e-8

    def decays(self) -> tuple[float, float]:
        return 0.0, self.decay

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        square = self.decay * second + (1.0 - self.decay) * gradient * gradient
        gain = 1.0 / (sqrt(square) + self.epsilon)
        return gain * gradient, gain, first, square


class Adam(NamedTuple):
    """RMSProp's scaling of an averaged gradient, both corrected for having started at zero."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def decays(self) -> tuple[float, float]:
        return self.beta1, self.beta2

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        mean = self.beta1 * first + (1.0 - self.beta1) * gradient
        square = self.beta2 * second + (1.0 - self.beta2) * gradient * gradient
        gain = 1.0 / (sqrt(square * (1.0 / (1.0 - faded[1]))) + self.epsilon)
        return gain * mean * (1.0 / (1.0 - faded[0])), gain, mean, square


class AdamW(NamedTuple):
    """Adam, and `w -= rate * weight_decay * w`. Intercepts and biases do not decay."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01

    def decays(self) -> tuple[float, float]:
        return self.beta1, self.beta2

    def step(
        self, weight: Values, gradient: Values, first: Values, second: Values, faded: Values
    ) -> Step:
        adam = Adam(self.beta1, self.beta2, self.epsilon)
        direction, gain, mean, square = step(adam, weight, gradient, first, second, faded)
        return direction + self.weight_decay * weight, gain, mean, square


def step(
    optimizer: Optimizer,
    weight: Values,
    gradient: Values,
    first: Values,
    second: Values,
    faded: Values,
) -> Step:
    """`optimizer.step(...)`, in the spelling that kernels can compile too."""
    return optimizer.step(weight, gradient, first, second, faded)


class Weights(NamedTuple):
    """Flat arrays of one length: the parameters, and the optimizer's two averages."""

    values: Values
    first: Values
    second: Values


class Pull(NamedTuple):
    """What draws a weight towards zero. `decayed` turns it into the weight that AdamW sees."""

    l1: Values
    l2: Values
    decayed: Values
    has_penalty: bool = True


def descend(
    optimizer: Optimizer,
    pull: Pull,
    rate: Values,
    faded: Values,
    weight: Values,
    gradient: Values,
    first: Values,
    second: Values,
) -> tuple[Values, Values, Values]:
    """One whole step: the new weight and averages.

    L2 joins the gradient. L1 is a proximal step, as long as the optimizer's own, so that it gives
    exact zeros and the same optimum with every optimizer.
    """
    if pull.has_penalty:
        gradient = gradient + pull.l2 * weight
    direction, gain, first, second = step(
        optimizer, pull.decayed * weight, gradient, first, second, faded
    )
    moved = weight - rate * direction
    return shrunk(moved, rate * gain * pull.l1) if pull.has_penalty else moved, first, second


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": SGD,
    "momentum": Momentum,
    "nesterov": Nesterov,
    "rmsprop": RMSProp,
    "adam": Adam,
    "adamw": AdamW,
}
