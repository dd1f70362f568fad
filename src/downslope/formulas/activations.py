"""The activations. Each gives its value and its derivative together, since they share most work."""

import math
from typing import NamedTuple, Protocol

from downslope.formulas.primitives import Values, exp, maximum, minimum, where

_LARGEST_EXPONENT = 60.0  # Its exponential, and one over that, are ordinary float32 numbers.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class Activation(Protocol):
    def apply(self, z: Values) -> tuple[Values, Values]:
        """The value and the derivative."""


def activate(activation: Activation, z: Values) -> tuple[Values, Values]:
    """`activation.apply(z)`, in the spelling that kernels can compile too."""
    return activation.apply(z)


class Identity(NamedTuple):
    def apply(self, z: Values) -> tuple[Values, Values]:
        return z, 0.0 * z + 1.0


class ReLU(NamedTuple):
    def apply(self, z: Values) -> tuple[Values, Values]:
        value = maximum(z, 0.0)
        return value, where(z > 0.0, 1.0, value)


class LeakyReLU(NamedTuple):
    slope: float = 0.01

    def apply(self, z: Values) -> tuple[Values, Values]:
        derivative = where(z > 0.0, 1.0, 0.0 * z + self.slope)
        return z * derivative, derivative


class ELU(NamedTuple):
    alpha: float = 1.0

    def apply(self, z: Values) -> tuple[Values, Values]:
        below = self.alpha * exp(minimum(z, 0.0))
        return where(z > 0.0, z, below - self.alpha), where(z > 0.0, 1.0, below)


class SELU(NamedTuple):
    def apply(self, z: Values) -> tuple[Values, Values]:
        value, derivative = activate(ELU(_SELU_ALPHA), z)
        return _SELU_SCALE * value, _SELU_SCALE * derivative


class Sigmoid(NamedTuple):
    def apply(self, z: Values) -> tuple[Values, Values]:
        value = 1.0 / (1.0 + exp(minimum(-z, _LARGEST_EXPONENT)))
        return value, value - value * value


class Tanh(NamedTuple):
    def apply(self, z: Values) -> tuple[Values, Values]:
        value = 1.0 - 2.0 / (1.0 + exp(minimum(z + z, _LARGEST_EXPONENT)))
        return value, 1.0 - value * value


class Swish(NamedTuple):
    """`z * sigmoid(beta * z)`."""

    beta: float = 1.0

    def apply(self, z: Values) -> tuple[Values, Values]:
        z = maximum(z, -_LARGEST_EXPONENT / self.beta)
        gate, bend = activate(Sigmoid(), self.beta * z)
        return z * gate, gate + self.beta * z * bend


class GELU(NamedTuple):
    """`z` times the normal distribution function, to 1e-7 (Abramowitz and Stegun, 26.2.17)."""

    def apply(self, z: Values) -> tuple[Values, Values]:
        size = minimum(abs(z), 10.0)
        density = exp(-0.5 * size * size) * (1.0 / _ROOT_TWO_PI)
        t = 1.0 / (1.0 + 0.2316419 * size)
        series = (((1.330274429 * t - 1.821255978) * t + 1.781477937) * t - 0.356563782) * t
        tail = density * t * (series + 0.319381530)
        beyond = tail - size * density
        return maximum(z, 0.0) - size * tail, where(z > 0.0, 1.0 - beyond, beyond)


ACTIVATIONS: dict[str, type[Activation]] = {
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "selu": SELU,
    "gelu": GELU,
    "swish": Swish,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "identity": Identity,
}
