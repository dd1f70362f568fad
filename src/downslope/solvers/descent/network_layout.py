"""A network's parameters in one flat array, which an optimizer updates in a few operations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from downslope.formulas.activations import Activation
from downslope.formulas.network import Network
from downslope.formulas.primitives import Values, namespace
from downslope.support.arrays import Array


@dataclass(frozen=True)
class NetworkLayout:
    activation: Activation
    shapes: list[tuple[int, ...]]
    """The shapes of every layer's weights, followed by those of every layer's biases."""

    @property
    def offsets(self) -> list[int]:
        """The index at which each of `shapes` starts, followed by the total size."""
        return list(accumulate(map(math.prod, self.shapes), initial=0))

    @property
    def hidden_sizes(self) -> list[int]:
        return [shape[0] for shape in self.shapes[len(self.shapes) // 2 : -1]]

    @staticmethod
    def flatten_network(network: Network) -> Values:
        xp = namespace(network.weights[0])
        return xp.concat([xp.reshape(part, (-1,)) for part in (*network.weights, *network.biases)])

    def view_network(self, flat: Values) -> Network:
        """Return a network whose arrays are views of `flat`."""
        xp, spans = namespace(flat), zip(pairwise(self.offsets), self.shapes, strict=True)
        parts = [xp.reshape(flat[start:stop], shape) for (start, stop), shape in spans]
        return Network(self.activation, parts[: len(parts) // 2], parts[len(parts) // 2 :])

    def expand_values(self, per_layer: Array) -> Array:
        """Repeat each layer's pair of values, one for its weights and one for its biases."""
        return np.repeat(per_layer.T.ravel(), np.diff(self.offsets)).astype(np.float32)
