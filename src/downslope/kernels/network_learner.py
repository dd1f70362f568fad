"""A network as something that the training loop can step: float32, forward and back.

Every width is padded to whole vectors, and padding units always output zero. A single output
would waste most of a vector, so its weights are stored as one row and applied by dot products.
"""

from typing import Any, NamedTuple

import numpy as np

from downslope.formulas.activations import Activation, activate
from downslope.formulas.losses import Loss
from downslope.formulas.optimizers import Optimizer, Pull, Weights
from downslope.kernels.compiling import Kernel, compiled_form, helper, view_helper
from downslope.kernels.matrices import matrix_at, transpose_square
from downslope.kernels.passes import apply_loss
from downslope.kernels.product import add_product, write_product
from downslope.kernels.stepping import Lesson, Moment, gather_targets, step_vector
from downslope.kernels.tiles import Block, add_row, entry, fill_tile, span
from downslope.kernels.vectors import LANES, filled, load, narrowed, store, total
from downslope.support.arrays import Array

UNITS = 2 * LANES
"""The float32 values in a vector."""

FAN_IN, FAN_OUT, HEIGHT, WIDTH, WEIGHTS_AT, BIAS_AT, SIGNALS_AT = range(7)
"""The columns of `NetworkLearner.layers`. HEIGHT and WIDTH are those of the padded weights."""

_ZERO = np.float32(0)
_SCATTER = 2654435761  # Knuth's multiplicative hash.


class Workspace(NamedTuple):
    """Scratch arrays, each with a row for every share. They hold `tiles.shape[1]` data rows."""

    gradients: Array
    tiles: Array
    inputs: Array
    outputs: Array
    slopes: Array
    """Each unit's derivative, and then the loss's derivative by the unit's input."""
    spare: Array
    scores: Array
    curvature: Array
    target: Array
    weights: Array


class NetworkLearner(NamedTuple):
    activation: Activation
    layers: Array
    state: Weights
    transposed: Array
    """The weights of the later layers, transposed in place of themselves, for going backwards."""
    is_real: Array
    """1 at the bias of each unit that is not padding."""
    rates: Array
    """For each layer, what the rate is multiplied by: for its weights, and for its biases."""
    pull: Pull
    dropout: Array
    """A pool of random factors, 0 or 1 / (1 - dropout), or nothing."""
    touched: Array
    """Which sparse inputs have a gradient. If empty, all of their weights step every time."""
    work: Workspace

    def add_gradient(self, loss: Loss, lesson: Lesson, first: int, count: int, share: int) -> float:
        work, total_loss = self.work, 0.0
        target, weights, scores = work.target[share], work.weights[share], work.scores[share]
        for start in range(first, first + count, work.tiles.shape[1]):
            rows = min(work.tiles.shape[1], first + count - start)
            gather_targets(lesson, start, rows, target, weights)
            _forward(self, lesson.block, start, rows, share, self.dropout.size > 0)
            total_loss += apply_loss(loss, scores, 0, rows, target, weights, work.curvature[share])
            _backward(self, lesson.block, start, rows, share)
        return total_loss

    def update(self, optimizer: Optimizer, moment: Moment, share: int, shares: int) -> None:
        layers, strips = self.layers, 0
        for layer in range(layers.shape[0]):
            height, width, at = (
                layers[layer, HEIGHT],
                layers[layer, WIDTH],
                layers[layer, WEIGHTS_AT],
            )
            rate = moment.rate * self.rates[layer, 0]
            lazy_from = height - self.touched.size * (layer == 0)
            for top in range(0, height, UNITS):
                strips += 1
                if shares > 1 and strips % shares != share:
                    continue
                for row in range(top, min(top + UNITS, height)):
                    if row >= lazy_from:
                        if not self.touched[row - lazy_from]:
                            continue
                        self.touched[row - lazy_from] = False
                    _step(self, optimizer, moment, self.pull, rate, at + row * width, width)
                if layer > 0 and height > 1:
                    _transpose_strip(self, layer, top)
            if layer % shares == share:
                rate, count = moment.rate * self.rates[layer, 1], width if height > 1 else UNITS
                _step(
                    self,
                    optimizer,
                    moment,
                    Pull(0.0, 0.0, 0.0, False),
                    rate,
                    layers[layer, BIAS_AT],
                    count,
                )

    def prepare(
        self, optimizer: Optimizer, moment: Moment, lesson: Lesson, first: int, count: int
    ) -> None:
        pass


@helper
def _step(
    net: NetworkLearner,
    optimizer: Optimizer,
    moment: Moment,
    pull: Pull,
    rate: float,
    at: int,
    count: int,
) -> None:
    gradients = net.work.gradients
    for place in range(at, at + count, UNITS):
        gradient = load(gradients, (0, place))
        store(gradients, (0, place), filled(_ZERO))
        for share in range(1, gradients.shape[0]):
            gradient += load(gradients, (share, place))
            store(gradients, (share, place), filled(_ZERO))
        step_vector(
            optimizer, moment, pull, rate, net.state, place, gradient * moment.gradient_scale
        )


@view_helper
def _weights(flat: Array, layers: Array, layer: int) -> Any:
    return matrix_at(flat, layers[layer, WEIGHTS_AT], layers[layer, HEIGHT], layers[layer, WIDTH])


@view_helper
def _transposed(net: NetworkLearner, layer: int) -> Any:
    layers = net.layers
    return matrix_at(
        net.transposed, layers[layer, WEIGHTS_AT], layers[layer, WIDTH], layers[layer, HEIGHT]
    )


@helper
def _transpose_strip(net: NetworkLearner, layer: int, top: int) -> None:
    weights = _weights(net.state.values, net.layers, layer)
    for column in range(0, weights.shape[1], UNITS):
        transpose_square(weights, _transposed(net, layer), top, column)


@view_helper
def _signals(flat: Array, layers: Array, layer: int, rows: int) -> Any:
    """A layer's outputs or slopes, to a whole number of the product's patches."""
    return matrix_at(
        flat, layers[layer, SIGNALS_AT], (rows + LANES - 1) & -LANES, layers[layer, WIDTH]
    )


@helper
def _forward(
    net: NetworkLearner, block: Block, first: int, rows: int, share: int, drops: bool
) -> None:
    """Leave these rows' scores in the workspace."""
    layers, work, values = net.layers, net.work, net.state.values
    tile, inputs = work.tiles[share], work.inputs[share]
    fill_tile(block, first, rows, tile)
    for i in range(rows):
        for j in range(0, layers[0, FAN_IN], UNITS):
            store(inputs, (i, j), narrowed(load(tile, (i, j + 1)), load(tile, (i, j + 1 + LANES))))

    last, scores = layers.shape[0] - 1, work.scores[share]
    below, outputs = inputs, inputs
    for layer in range(last + (scores.ndim == 2)):
        weights, outputs = (
            _weights(values, layers, layer),
            _signals(work.outputs[share], layers, layer, rows),
        )
        write_product(below, weights, outputs, layers[layer, FAN_IN])
        if layer == 0:
            for i in range(rows):
                start, stop = span(block.sparse, block.rows[first + i])
                for position in range(start, stop):
                    column, value = entry(block.sparse, position)
                    add_row(weights, inputs.shape[1] + np.int64(column), value, outputs, i)
        if layer < last:
            _activate(
                net,
                layer,
                outputs,
                _signals(work.slopes[share], layers, layer, rows),
                first,
                rows,
                drops,
            )
        below = outputs
    read_out(outputs, values, layers[last, WEIGHTS_AT], layers[last, BIAS_AT], rows, scores)


@helper
def _activate(
    net: NetworkLearner,
    layer: int,
    outputs: Array,
    slopes: Array,
    first: int,
    rows: int,
    drops: bool,
) -> None:
    bias_at, pool_size = net.layers[layer, BIAS_AT], net.dropout.size // 2
    for j in range(0, outputs.shape[1], UNITS):
        bias, is_real = load(net.state.values, bias_at + j), load(net.is_real, bias_at + j)
        for i in range(rows):
            value, slope = activate(net.activation, load(outputs, (i, j)) + bias)
            kept = is_real
            if drops:
                draw = (((first + i) * 64 + layer) * _SCATTER >> 11) & (pool_size - 1)
                kept = kept * load(net.dropout, draw + j)
            store(outputs, (i, j), value * kept)
            store(slopes, (i, j), slope * kept)


def read_out(
    top: Array, values: Array, weights_at: int, bias_at: int, rows: int, scores: Array
) -> None:
    """Finish the scores from `top`: the last hidden layer for one score, else the last product."""
    raise NotImplementedError("only kernels call this")


def _read_one(
    top: Array, values: Array, weights_at: int, bias_at: int, rows: int, scores: Array
) -> None:
    for i in range(rows):
        products = filled(_ZERO)
        for j in range(0, top.shape[1], UNITS):
            products += load(top, (i, j)) * load(values, weights_at + j)
        scores[i] = total(products) + values[bias_at]


def _read_many(
    top: Array, values: Array, weights_at: int, bias_at: int, rows: int, scores: Array
) -> None:
    bias = values[bias_at:]
    for i in range(rows):
        for k in range(scores.shape[1]):
            scores[i, k] = top[i, k] + bias[k]


@compiled_form(read_out)
def _choose_read_out(
    top: Any, values: Any, weights_at: Any, bias_at: Any, rows: Any, scores: Any
) -> Any:
    return _read_one if scores.ndim == 1 else _read_many


def begin_backward(net: NetworkLearner, rows: int, share: int, scores: Array) -> int:
    """From the loss's slopes in `scores`, fill the slopes of the highest layer that is a product.

    Return that layer.
    """
    raise NotImplementedError("only kernels call this")


def _begin_one(net: NetworkLearner, rows: int, share: int, scores: Array) -> int:
    layers, work, last = net.layers, net.work, net.layers.shape[0] - 1
    gradient, at, bias_at = (
        work.gradients[share],
        layers[last, WEIGHTS_AT],
        layers[last - 1, BIAS_AT],
    )
    outputs = _signals(work.outputs[share], layers, last - 1, rows)
    slopes, by_row = _signals(work.slopes[share], layers, last - 1, rows), work.spare[share]
    summed = 0.0
    for i in range(rows):
        by_row[i] = scores[i]
        summed += scores[i]
    gradient[layers[last, BIAS_AT]] += summed
    for j in range(0, outputs.shape[1], UNITS):
        weight = load(net.state.values, at + j)
        by_weight, by_bias = load(gradient, at + j), load(gradient, bias_at + j)
        for i in range(rows):
            slope = by_row[i] * weight * load(slopes, (i, j))
            store(slopes, (i, j), slope)
            by_weight += by_row[i] * load(outputs, (i, j))
            by_bias += slope
        store(gradient, at + j, by_weight)
        store(gradient, bias_at + j, by_bias)
    return int(last - 1)


def _begin_many(net: NetworkLearner, rows: int, share: int, scores: Array) -> int:
    layers, last = net.layers, net.layers.shape[0] - 1
    slopes = _signals(net.work.slopes[share], layers, last, rows)
    by_bias = net.work.gradients[share, layers[last, BIAS_AT] :]
    for i in range(rows):
        for k in range(layers[last, FAN_OUT]):
            slopes[i, k] = scores[i, k]
            by_bias[k] += slopes[i, k]
    return int(last)


@compiled_form(begin_backward)
def _choose_begin(net: Any, rows: Any, share: Any, scores: Any) -> Any:
    return _begin_one if scores.ndim == 1 else _begin_many


@helper
def _backward(net: NetworkLearner, block: Block, first: int, rows: int, share: int) -> None:
    layers, work = net.layers, net.work
    gradient, inputs = work.gradients[share], work.inputs[share]
    for layer in range(begin_backward(net, rows, share, work.scores[share]), -1, -1):
        slopes = _signals(work.slopes[share], layers, layer, rows)
        below = _signals(work.outputs[share], layers, layer - 1, rows) if layer else inputs
        used_rows = (layers[layer, FAN_IN] + LANES - 1) & -LANES
        by_weight = matrix_at(gradient, layers[layer, WEIGHTS_AT], used_rows, layers[layer, WIDTH])
        add_product(below.T, slopes, by_weight, rows, False)
        if layer:
            passed_down = matrix_at(work.spare[share], 0, below.shape[0], below.shape[1])
            write_product(slopes, _transposed(net, layer), passed_down, layers[layer, FAN_OUT])
            lower, bias_at = (
                _signals(work.slopes[share], layers, layer - 1, rows),
                layers[layer - 1, BIAS_AT],
            )
            for j in range(0, lower.shape[1], UNITS):
                by_bias = load(gradient, bias_at + j)
                for i in range(rows):
                    slope = load(passed_down, (i, j)) * load(lower, (i, j))
                    store(lower, (i, j), slope)
                    by_bias += slope
                store(gradient, bias_at + j, by_bias)

    slopes, by_weight = _signals(work.slopes[share], layers, 0, rows), _weights(gradient, layers, 0)
    for i in range(rows):
        start, stop = span(block.sparse, block.rows[first + i])
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            add_row(slopes, i, value, by_weight, inputs.shape[1] + np.int64(column))
            if net.touched.size:
                net.touched[column] = True


@Kernel
def add_network_scores(net: NetworkLearner, block: Block, out: Array) -> None:
    """`out` has a row for each of the block's, and a column for each score."""
    capacity, scores = net.work.tiles.shape[1], net.work.scores[0]
    for first in range(0, block.rows.size, capacity):
        rows = min(capacity, block.rows.size - first)
        _forward(net, block, first, rows, 0, False)
        for i in range(rows):
            for k in range(out.shape[1]):
                out[first + i, k] += scores.flat[i * (scores.size // capacity) + k]
