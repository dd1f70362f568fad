"""A network laid out for the training kernel."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

import numpy as np

from downslope.formulas.losses import Loss
from downslope.formulas.network import Network, dropout_factors
from downslope.formulas.optimizers import Optimizer, Pull, Weights
from downslope.kernels import network_learner as kernel
from downslope.kernels.stepping import COUNTER_SPACING, Pace, take_steps
from downslope.matrices.basis import Basis
from downslope.matrices.held import HeldMatrix
from downslope.matrices.kernel_rows import KernelRows, aligned_zeros, padded
from downslope.matrices.lessons import Lessons
from downslope.matrices.storage import Storage
from downslope.support.arrays import Array, Index
from downslope.support.threads import parallel_map

_CHUNK_ROWS, _FEW_ROWS, _NARROW_UNITS = 128, 32, 160
_WORK_PER_CALL = 2e9  # Multiplications: Ctrl-C waits some hundredths of a second.
_ROWS_PER_SHARE, _WORK_PER_SHARE, _MOST_SHARES = 96, 2e6, 8
_DROPOUT_POOL = 1 << 14
_LAZY_RATIO = 4


def _whole_vectors(count: int) -> int:
    return -(-count // kernel.UNITS) * kernel.UNITS


def _floats(*shape: int) -> Array:
    return aligned_zeros(*shape, dtype=np.float32)


class PackedNetwork:
    """The parameters in one flat array, beside the optimizer's averages and scratch space."""

    def __init__(
        self,
        network: Network,
        matrix: HeldMatrix,
        batch_size: int,
        pull: Pull,
        rates: Array,
        may_share: bool,
    ) -> None:
        storage = matrix.rows.storage
        self._rows = KernelRows(storage, matrix.rows.basis)
        self._lessons = Lessons(self._rows, matrix.target, matrix.weights)
        self._activation, self._batch_size = network.activation, batch_size
        self._n_dense, self._shapes = storage.n_dense, [w.shape for w in network.weights]
        self._work_per_row = 3.0 * sum(w.size for w in network.weights[1:])
        self._work_per_row += 2 * storage.values_per_row * self._shapes[0][1] + 100
        worthwhile = min(
            batch_size / _ROWS_PER_SHARE, batch_size * self._work_per_row / _WORK_PER_SHARE
        )
        self._shares = 2 ** int(np.log2(np.clip(worthwhile * may_share, 1, _MOST_SHARES)))
        # A narrow network works on so few rows at once that their signals stay in the first cache.
        is_narrow = sum(shape[1] for shape in self._shapes) <= _NARROW_UNITS
        capacity = (
            _FEW_ROWS
            if is_narrow
            else padded(min(max(batch_size // self._shares, _FEW_ROWS), _CHUNK_ROWS))
        )
        self._layers, size, signals = self._lay_out(capacity)

        is_real = _floats(size)
        for _, bias in self._views(is_real):
            bias[:] = 1.0
        per_batch = batch_size * (storage.values_per_row - storage.n_dense)
        touched = np.zeros(
            storage.n_sparse * (storage.n_sparse > _LAZY_RATIO * per_batch), dtype=bool
        )
        self._learner = kernel.NetworkLearner(
            network.activation,
            self._layers,
            Weights(*_floats(3, size)),
            _floats(size),
            is_real,
            rates,
            pull,
            _floats(0),
            touched,
            self._workspace(capacity, size, signals),
        )
        self.steps = 0
        self.load(self.flat(network))

    def _lay_out(self, capacity: int) -> tuple[Array, int, int]:
        """The table of layers, and the lengths of the parameters and of the signals."""
        layers, at, signals_at = [], 0, 0
        for layer, (fan_in, fan_out) in enumerate(self._shapes):
            height, width = _whole_vectors(fan_in), _whole_vectors(fan_out)
            if layer == 0:
                height, fan_in = (
                    _whole_vectors(self._n_dense) + fan_in - self._n_dense,
                    self._n_dense,
                )
            elif layer == len(self._shapes) - 1 and fan_out == 1:
                height, width = 1, height
            layers.append([fan_in, fan_out, height, width, at, at + height * width, signals_at])
            at += height * width + _whole_vectors(fan_out)
            signals_at += capacity * width
        return np.array(layers), at, signals_at

    def _workspace(self, capacity: int, size: int, signals: int) -> kernel.Workspace:
        shares, n_scores = self._shares, self._shapes[-1][1]
        per_row = () if n_scores == 1 else (n_scores,)
        tile_width = padded(self._n_dense + 2)
        # Reading the inputs from a tile runs a little past its last row.
        tiles = aligned_zeros(shares * capacity + 3, tile_width)[: shares * capacity]
        return kernel.Workspace(
            _floats(shares, size),
            tiles.reshape(shares, capacity, tile_width),
            _floats(shares, capacity, _whole_vectors(self._n_dense)),
            _floats(shares, signals),
            _floats(shares, signals),
            _floats(shares, capacity * int(self._layers[:, kernel.WIDTH].max())),
            aligned_zeros(shares, capacity, *map(padded, per_row)),
            aligned_zeros(shares, capacity, *per_row),
            aligned_zeros(shares, capacity),
            aligned_zeros(shares, capacity),
        )

    def _views(self, flat: Array) -> Iterator[tuple[Array, Array]]:
        """Each layer's padded weights (inputs by outputs) and its real biases."""
        for layer, (_, fan_out, height, width, at, bias_at, _) in enumerate(self._layers.tolist()):
            weights = flat[at:bias_at].reshape(height, width)
            yield weights.T if layer and height == 1 else weights, flat[bias_at : bias_at + fan_out]

    def _real(self, layer: int) -> tuple[Index, slice]:
        """Where a layer's real weights are among its padded ones."""
        fan_in, fan_out = self._shapes[layer]
        rows = np.arange(fan_in)
        if layer == 0:
            rows[self._n_dense :] += _whole_vectors(self._n_dense) - self._n_dense
        return rows, slice(fan_out)

    def flat(self, network: Network) -> Array:
        flat = _floats(len(self._learner.state.values))
        for layer, (weights, bias) in enumerate(self._views(flat)):
            weights[self._real(layer)], bias[:] = network.weights[layer], network.biases[layer]
        return flat

    def network(self, flat: Array) -> Network:
        views = list(self._views(flat))
        weights = [
            padded_weights[self._real(layer)] for layer, (padded_weights, _) in enumerate(views)
        ]
        return Network(self._activation, weights, [bias.copy() for _, bias in views])

    @property
    def state(self) -> Weights:
        return self._learner.state

    def load(self, flat: Array) -> None:
        """Go on from these parameters, with the optimizer's memory cleared."""
        state, self.steps = self.state, 0
        state.values[:], state.first[:], state.second[:] = flat, 0.0, 0.0
        for _, _, height, width, at, bias_at, _ in self._layers[1:].tolist():
            self._learner.transposed[at:bias_at] = flat[at:bias_at].reshape(height, width).T.ravel()

    def draw_dropout(self, share: float, generator: np.random.Generator) -> None:
        size = max(_DROPOUT_POOL, 2 ** int(self._layers[:, kernel.WIDTH].max()).bit_length())
        self._learner = self._learner._replace(dropout=dropout_factors(share, 2 * size, generator))

    def run(
        self,
        loss: Loss,
        optimizer: Optimizer,
        order: Index,
        rates: tuple[float, float],
        is_textbook: bool,
    ) -> float:
        """Step through these rows, and return their mean loss on the way."""
        size, scale = self._batch_size, 1 / self._lessons.mean_weight
        change, began = (rates[1] - rates[0]) / -(-len(order) // size), self.steps
        losses = np.zeros((self._shares, COUNTER_SPACING))
        for lesson in map(
            self._lessons.on, self._lessons.pieces(order, size, _WORK_PER_CALL / self._work_per_row)
        ):
            rate = rates[0] + (self.steps - began + 0.5) * change
            pace, counters = (
                Pace(size, rate, change, self.steps, scale, is_textbook),
                np.zeros((self._shares + 2) * COUNTER_SPACING, np.int64),
            )
            call = functools.partial(
                take_steps, self._learner, loss, optimizer, lesson, pace, counters, losses
            )
            parallel_map(operator.call, [call] * self._shares)
            self.steps += -(-len(lesson.order) // size)
        return float(losses.sum()) * scale / len(order)

    def scores(self, flat: Array, matrix: HeldMatrix) -> Array:
        return self.summed_scores([flat], matrix)

    def summed_scores(self, flats: list[Array], matrix: HeldMatrix) -> Array:
        """The sum over several sets of parameters, each block of rows being made only once."""
        rows = KernelRows(matrix.rows.storage, matrix.rows.basis)
        learners = [self._learner._replace(state=self.state._replace(values=f)) for f in flats]
        out = np.zeros((matrix.n_rows, self._shapes[-1][1]))
        for part, block in rows.blocks(range(matrix.n_rows), self._work_per_row / 1000):
            for learner in learners:
                kernel.add_network_scores(learner, block, out[part])
        return out[:, 0] if out.shape[1] == 1 else out


def mean_scores(networks: list[Network], storage: Storage, basis: Basis) -> Array:
    matrix = HeldMatrix(KernelRows(storage, basis), np.zeros(storage.n_rows))
    no_rates = np.zeros((len(networks[0].weights), 2))
    packed = PackedNetwork(networks[0], matrix, _CHUNK_ROWS, Pull(0.0, 0.0, 0.0), no_rates, False)
    return packed.summed_scores(list(map(packed.flat, networks)), matrix) / len(networks)
