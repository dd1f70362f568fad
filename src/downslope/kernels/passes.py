"""One read of the rows for each product with coefficients.

Coefficients are a vector for one score a row, or a matrix padded to whole vectors for several.
Several scores are one for each class, and with a curvature they always mean softmax.
"""

from typing import Any

from downslope.formulas.losses import Loss, Softmax
from downslope.formulas.primitives import exp, log, maximum, where
from downslope.kernels.compiling import Kernel, compiled_form, helper
from downslope.kernels.moments import weight_of
from downslope.kernels.primitives import loss_curvature, loss_slope, loss_value
from downslope.kernels.tiles import Block, fill_tile, gather_tile, score_tile
from downslope.kernels.vectors import (
    LANES,
    counting,
    filled,
    largest,
    load,
    load_between,
    store,
    store_first,
    total,
)
from downslope.support.arrays import Array

_FAR_BELOW = -1e300


@Kernel
def write_scores(block: Block, coef: Array, tile: Array, scores: Array, out: Array) -> None:
    """`out = rows @ coef`, where `out` has a column for each score."""
    for first in range(0, block.rows.size, tile.shape[0]):
        count = min(tile.shape[0], block.rows.size - first)
        fill_tile(block, first, count, tile)
        score_tile(block, first, count, tile, coef, scores)
        for i in range(count):
            for k in range(out.shape[1]):
                out[first + i, k] = scores.flat[i * (scores.size // tile.shape[0]) + k]


@Kernel
def add_transposed(block: Block, by: Array, tile: Array, out: Array) -> None:
    """`out += rows.T @ by`."""
    for first in range(0, block.rows.size, tile.shape[0]):
        count = min(tile.shape[0], block.rows.size - first)
        fill_tile(block, first, count, tile)
        gather_tile(block, first, count, tile, by[first:], out)


def apply_loss(
    loss: Loss, scores: Array, first: int, count: int, target: Array, weights: Array, out: Array
) -> float:
    """Turn `scores` into weighted slopes, write the rows' curvatures, and return the loss."""
    raise NotImplementedError("only kernels call this")


def _apply_to_one(
    loss: Loss, scores: Array, first: int, count: int, target: Array, weights: Array, out: Array
) -> float:
    values = filled(0.0)
    for i in range(0, count, LANES):
        inside = counting() < count - i
        score = where(inside, load(scores, i), 0.0)
        wanted = load_between(target, first + i, 0, count - i)
        weight = where(inside, filled(1.0), 0.0)
        if weights.size:
            weight = load_between(weights, first + i, 0, count - i)
        values += weight * loss_value(loss, score, wanted)
        slope = loss_slope(loss, score, wanted)
        curvature = loss_curvature(loss, score, wanted)
        store(scores, i, weight * slope)
        store_first(out, first + i, curvature, count - i)
    return total(values)  # type: ignore[no-any-return]


@helper
def _class_scores(scores: Array, i: int, k: int, classes: int) -> Any:
    """The padding reads as a class so unlikely that it adds nothing to any loss."""
    return where(counting() < classes - k, load(scores, (i, k)), _FAR_BELOW)


def normaliser(loss: Loss, scores: Array, i: int, classes: int) -> Any:
    """What to take from row `i`'s scores before the loss sees them."""
    raise NotImplementedError("only kernels call this")


@compiled_form(normaliser)
def _choose_normaliser(loss: Any, *_: Any) -> Any:
    return _log_sum_exp if loss.instance_class is Softmax else lambda loss, *_: 0.0


def _log_sum_exp(loss: Loss, scores: Array, i: int, classes: int) -> Any:
    highest = filled(_FAR_BELOW)
    for k in range(0, scores.shape[1], LANES):
        highest = maximum(highest, _class_scores(scores, i, k, classes))
    peak = largest(highest)
    shares = filled(0.0)
    for k in range(0, scores.shape[1], LANES):
        shares += exp(_class_scores(scores, i, k, classes) - peak)
    return peak + log(filled(total(shares)))


def _apply_to_many(
    loss: Loss, scores: Array, first: int, count: int, target: Array, weights: Array, out: Array
) -> float:
    classes = out.shape[1]
    values = filled(0.0)
    for i in range(count):
        offset = normaliser(loss, scores, i, classes)
        weight = weight_of(weights, first + i)
        for k in range(0, scores.shape[1], LANES):
            score = _class_scores(scores, i, k, classes) - offset
            wanted = where(counting() == target[first + i] - k, filled(1.0), 0.0)
            values += weight * loss_value(loss, score, wanted)
            slope = loss_slope(loss, score, wanted)
            curvature = loss_curvature(loss, score, wanted)
            store(scores, (i, k), weight * slope)
            store_first(out, (first + i, k), curvature, classes - k)
    return total(values)  # type: ignore[no-any-return]


@compiled_form(apply_loss)
def _choose_apply(loss: Any, scores: Any, *_: Any) -> Any:
    return _apply_to_one if scores.ndim == 1 else _apply_to_many


@Kernel
def add_loss(
    block: Block,
    weights: Array,
    target: Array,
    curvature: Array,
    loss: Loss,
    coef: Array,
    tile: Array,
    scores: Array,
    value: Array,
    gradient: Array,
) -> None:
    """Add the weighted loss and its gradient, and write each row's curvature."""
    for first in range(0, block.rows.size, tile.shape[0]):
        count = min(tile.shape[0], block.rows.size - first)
        fill_tile(block, first, count, tile)
        score_tile(block, first, count, tile, coef, scores)
        value[0] += apply_loss(loss, scores, first, count, target, weights, curvature)
        gather_tile(block, first, count, tile, scores, gradient)


def apply_curvature(scores: Array, first: int, count: int, weights: Array, by: Array) -> None:
    """Multiply each row of `scores` by that row's weight and Hessian."""
    raise NotImplementedError("only kernels call this")


def _bend_one(scores: Array, first: int, count: int, weights: Array, by: Array) -> None:
    for i in range(count):
        scores[i] *= weight_of(weights, first + i) * by[first + i]


def _bend_many(scores: Array, first: int, count: int, weights: Array, by: Array) -> None:
    classes = by.shape[1]
    for i in range(count):
        products = filled(0.0)
        for k in range(0, classes, LANES):
            products += load_between(by, (first + i, k), 0, classes - k) * load(scores, (i, k))
        expected = total(products)
        for k in range(0, classes, LANES):
            share = weight_of(weights, first + i) * load_between(by, (first + i, k), 0, classes - k)
            store(scores, (i, k), share * (load(scores, (i, k)) - expected))


@compiled_form(apply_curvature)
def _choose_bend(scores: Any, *_: Any) -> Any:
    return _bend_one if scores.ndim == 1 else _bend_many


@Kernel
def add_hessian_product(
    block: Block,
    weights: Array,
    curvature: Array,
    direction: Array,
    tile: Array,
    scores: Array,
    out: Array,
) -> None:
    """Add the Hessian, for these rows' curvatures, times `direction`."""
    for first in range(0, block.rows.size, tile.shape[0]):
        count = min(tile.shape[0], block.rows.size - first)
        fill_tile(block, first, count, tile)
        score_tile(block, first, count, tile, direction, scores)
        apply_curvature(scores, first, count, weights, curvature)
        gather_tile(block, first, count, tile, scores, out)
