"""A network's weights, and its passes forward and back in whole arrays on any device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from downslope.formulas.activations import Activation
from downslope.formulas.primitives import Values, namespace
from downslope.support.arrays import Array

_NORMAL_POINTS = np.linspace(-6, 6, 121)
_BIAS_DEVIATION = 0.5  # Spreads the first layer's bends over the range of scaled inputs.


class Signal(NamedTuple):
    """A layer's outputs, and their derivatives by its weighted sums. Scores need none."""

    outputs: Values
    derivatives: Values = None


def dropout_factors(share: float, count: int, generator: np.random.Generator) -> Array:
    """Zero for about `share` of them, and for the others what keeps their mean at 1."""
    factors = (generator.random(count, np.float32) >= share) / np.float32(1 - share)
    return factors.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Network:
    """Each layer's weights (inputs by outputs) and biases. Sparse inputs follow dense ones."""

    activation: Activation
    weights: list[Array]
    biases: list[Array]

    @classmethod
    def random(
        cls,
        activation: Activation,
        sizes: list[int],
        input_length: float,
        generator: np.random.Generator,
    ) -> Network:
        """Weights that keep each layer's inputs near unit size, and an output that starts at zero.

        `input_length` is the typical length of a row of inputs.
        """
        points, masses = _NORMAL_POINTS, np.exp(-0.5 * _NORMAL_POINTS**2)
        output_size = float(np.sqrt(masses @ activation.apply(points)[0] ** 2 / masses.sum()))
        lengths = [input_length, *(output_size * size**0.5 for size in sizes[1:-1])]
        shapes = zip(pairwise(sizes), lengths, strict=True)
        weights = [
            generator.standard_normal(shape, np.float32) / length for shape, length in shapes
        ]
        biases = [np.zeros(size, np.float32) for size in sizes[1:]]
        biases[0] += _BIAS_DEVIATION * generator.standard_normal(sizes[1], np.float32)
        weights[-1][:] = 0.0
        return cls(activation, weights, biases)

    def signals(
        self, dense: Values, sparse: Any = None, kept: Sequence[Values] = ()
    ) -> Iterator[Signal]:
        """The pass forward. `kept` has each hidden layer's dropout factors, if there are any."""
        first, split = self.weights[0], dense.shape[1]
        z = dense @ first[:split, :] + self.biases[0]
        if sparse is not None:
            z += sparse @ first[split:, :]
        for layer in range(1, len(self.weights)):
            outputs, derivatives = self.activation.apply(z)
            if kept:
                outputs, derivatives = outputs * kept[layer - 1], derivatives * kept[layer - 1]
            yield Signal(outputs, derivatives)
            z = outputs @ self.weights[layer] + self.biases[layer]
        yield Signal(z)

    def gradient(self, inputs: Values, hidden: Sequence[Signal], slopes: Values) -> Network:
        """The pass back, from the loss's `slopes` by each row's scores. It sums over the rows."""
        library, weights, biases = namespace(slopes), [], []
        for layer, below in reversed(list(enumerate([Signal(inputs), *hidden]))):
            weights.append(below.outputs.T @ slopes)
            biases.append(library.sum(slopes, axis=0))
            if layer:
                slopes = (slopes @ self.weights[layer].T) * below.derivatives
        return Network(self.activation, weights[::-1], biases[::-1])

    def layers(self, dense: Array, sparse: Any = None) -> Iterator[Array]:
        """Each hidden layer's outputs, and last the scores."""
        return (signal.outputs for signal in self.signals(dense, sparse))

    def scores(self, dense: Array, sparse: Any = None) -> Array:
        *_, scores = self.layers(dense, sparse)
        return scores[:, 0] if scores.shape[1] == 1 else scores
