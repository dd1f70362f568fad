"""A network laid out for training on a device."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from downslope.devices.base import Arrays, Step
from downslope.formulas.losses import Loss
from downslope.formulas.network import Network, dropout_factors
from downslope.formulas.optimizers import Optimizer, Pull, Weights, descend
from downslope.formulas.primitives import namespace
from downslope.matrices.array_rows import loss_arguments, weighted
from downslope.matrices.basis import Basis
from downslope.matrices.device_rows import DeviceRows
from downslope.matrices.held import HeldMatrix
from downslope.matrices.moving import moved
from downslope.matrices.storage import Storage
from downslope.solvers.descent.device_steps import Batch, DeviceSteps, Pace
from downslope.solvers.descent.network_layout import NetworkLayout
from downslope.support.arrays import Array, DeviceArray, Index

_DROPOUT_POOL = 1 << 14
_MAX_FUSED_SCORES = 128  # The output kernel holds all the scores of a row in one tile.


class DeviceNetwork:
    """The array form of `PackedNetwork`, in float32 too. Between runs its state is NumPy's."""

    def __init__(
        self, network: Network, matrix: HeldMatrix, batch_size: int, pull: Pull, rates: Array
    ) -> None:
        rows = DeviceRows(matrix.storage, matrix.rows.basis)
        shapes = [part.shape for part in (*network.weights, *network.biases)]
        self._layout = layout = NetworkLayout(network.activation, shapes)
        self._device, self._batch_size = rows.device, batch_size
        width = matrix.n_terms + sum(layout.hidden_sizes)
        self._steps = DeviceSteps(rows, matrix.target, matrix.weights, batch_size, width)
        weights_only = layout.expand_values(np.tile([1.0, 0.0], (len(rates), 1)))
        l1, l2, decayed = (rows.device.put(weights_only * np.float32(part)) for part in pull[:3])
        self._pull = Pull(l1, l2, decayed, pull.has_penalty)
        self._rates = rows.device.put(layout.expand_values(rates))
        self._dropout: tuple[DeviceArray, np.random.Generator] | None = None
        self.state, self.steps = Weights(*np.zeros((3, len(weights_only)), np.float32)), 0
        self.load(self.flat(network))

    def flat(self, network: Network) -> Array:
        return np.asarray(self._layout.flatten_network(network), np.float32)

    def network(self, flat: Array) -> Network:
        return self._layout.view_network(flat.copy())

    def load(self, flat: Array) -> None:
        """Go on from these parameters, with the optimizer's memory cleared."""
        state, self.steps = self.state, 0
        state.values[:], state.first[:], state.second[:] = flat, 0.0, 0.0

    def draw_dropout(self, share: float, generator: np.random.Generator) -> None:
        """Each row will take its factors from a random place in one pool of them."""
        pool = dropout_factors(share, _DROPOUT_POOL + sum(self._layout.hidden_sizes), generator)
        self._dropout = self._device.put(pool), generator

    def run(
        self,
        loss: Loss,
        optimizer: Optimizer,
        order: Index,
        rates: tuple[float, float],
        is_textbook: bool,
    ) -> float:
        """Step through these rows, and return their mean loss on the way."""
        count, n_scores = self._steps.count(order), self._layout.shapes[-1][0]
        change = (rates[1] - rates[0]) / count
        pace = Pace(rates[0] + change / 2, change, self.steps, is_textbook)
        build_step = partial(self._build_step, loss, optimizer)
        scan = self._steps.scanner(build_step, [loss, optimizer, self._dropout is None])
        no_losses = np.zeros((self._batch_size, *(n_scores,) * (n_scores > 1)))
        *reached, losses = self._steps.run(
            scan, optimizer, [*self.state, no_losses], order, pace, self._inputs
        )
        for kept, values in zip(self.state, reached, strict=True):
            kept[:] = values
        self.steps += count
        return float(losses.sum()) / self._steps.mean_weight / len(order)

    def _build_step(self, loss: Loss, optimizer: Optimizer) -> Step:
        arguments = self._layout, loss, optimizer, self._pull, self._rates
        if not self._device.supports_triton or self._layout.shapes[-1][0] > _MAX_FUSED_SCORES:
            return partial(_step, *arguments)
        from downslope.solvers.descent.triton_step import TritonNetworkStep

        return TritonNetworkStep(self._device, *arguments)

    def _inputs(self, window: DeviceRows) -> Arrays:
        """The first layer's inputs, and all the hidden layers' dropout factors side by side."""
        device, n_rows = self._device, window.storage.n_rows
        xp = device.xp
        inputs = xp.astype(window.columns(slice(0, n_rows)), xp.float32)
        if self._dropout is None:
            return [inputs]
        pool, generator = self._dropout
        starts = device.put(generator.integers(0, _DROPOUT_POOL, (n_rows, 1)))
        places = starts + xp.arange(sum(self._layout.hidden_sizes), device=device.place)
        return [inputs, xp.reshape(device.take(pool, xp.reshape(places, (-1,))), places.shape)]

    def scores(self, flat: Array, matrix: HeldMatrix) -> Array:
        storage = moved(matrix.storage, self._device)  # Held-out rows may come from anywhere.
        network = self._layout.view_network(flat)
        return device_scores([network], storage, matrix.rows.basis, np.float32)


def _step(
    layout: NetworkLayout,
    loss: Loss,
    optimizer: Optimizer,
    pull: Pull,
    rates: DeviceArray,
    state: Arrays,
    entries: Arrays,
) -> Arrays:
    (values, first, second, losses), batch = state, Batch.of(entries)
    xp, network, (inputs, *dropout) = namespace(values), layout.view_network(values), batch.inputs
    spans = list(pairwise(accumulate(layout.hidden_sizes, initial=0)))
    kept = [factors[:, start:stop] for factors in dropout for start, stop in spans]
    *hidden, (scores, _) = network.signals(inputs, kept=kept)

    wide_scores = xp.astype(xp.reshape(scores, losses.shape), xp.float64)
    arguments = loss_arguments(loss, wide_scores, batch.target)
    slopes = xp.astype(weighted(loss.slope(*arguments), batch.shares), xp.float32)
    gradient = layout.flatten_network(
        network.gradient(inputs, hidden, xp.reshape(slopes, scores.shape))
    )

    stepped = descend(
        optimizer, pull, batch.rate * rates, batch.faded, values, gradient, first, second
    )
    narrowed = [xp.astype(part, xp.float32, copy=False) for part in stepped]
    return [*narrowed, losses + weighted(loss.value(*arguments), batch.weights)]


def device_scores(
    networks: list[Network], storage: Storage, basis: Basis, dtype: type = np.float64
) -> Array:
    """The networks' mean scores for rows on a device, computed there in `dtype`."""
    rows = DeviceRows(storage, basis)
    device, xp = rows.device, rows.device.xp
    members = [device.put_all(_in_type(network, dtype)) for network in networks]
    width = storage.n_columns + 2 * sum(len(bias) for bias in networks[0].biases)
    parts = []
    with device.activate_context():
        for run in device.runs(storage.n_rows, width):
            inputs = xp.astype(rows.columns(run), members[0].weights[0].dtype, copy=False)
            parts.append(sum(member.scores(inputs) for member in members))
    return np.asarray(device.fetch(xp.concat(parts)), np.float64) / len(networks)


def _in_type(network: Network, dtype: type) -> Network:
    weights: list[Array] = [part.astype(dtype) for part in network.weights]
    return Network(network.activation, weights, [part.astype(dtype) for part in network.biases])
