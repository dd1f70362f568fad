"""Sums over rows that need no coefficients: the Gram matrix, and each column's own moments."""

import math

from downslope.formulas.primitives import maximum
from downslope.kernels.compiling import Kernel, helper
from downslope.kernels.product import add_product
from downslope.kernels.tiles import Block, add_row, entry, fill_tile, span
from downslope.kernels.vectors import LANES, load, store
from downslope.support.arrays import Array


@helper
def weight_of(weights: Array, row: int) -> float:
    """An empty array stands for weights of 1."""
    return weights[row] if weights.size else 1.0


@Kernel
def add_gram(
    block: Block,
    weights: Array,
    target: Array,
    target_shift: float,
    tile: Array,
    dense_by_dense: Array,
    sparse_by_dense: Array,
    sparse_by_sparse: Array,
) -> None:
    """Add the weighted Gram matrix. The square parts get at least their upper triangles.

    A target, if there is one, rides in the tile as one more dense column.
    """
    target_column = block.dense.shape[1] + 1
    for first in range(0, block.rows.size, tile.shape[0]):
        count = min(tile.shape[0], block.rows.size - first)
        fill_tile(block, first, count, tile)
        if target.size:
            for i in range(count):
                tile[i, target_column] = target[first + i] - target_shift
        if sparse_by_dense.size:
            for i in range(count):
                weight = weight_of(weights, first + i)
                start, stop = span(block.sparse, block.rows[first + i])
                for position in range(start, stop):
                    column, value = entry(block.sparse, position)
                    add_row(tile, i, weight * value, sparse_by_dense, column)
                    for later in range(position, stop):
                        other_column, other_value = entry(block.sparse, later)
                        sparse_by_sparse[column, other_column] += weight * value * other_value
        if weights.size:
            for i in range(count):
                root = math.sqrt(weights[first + i])
                for j in range(0, tile.shape[1], LANES):
                    store(tile, (i, j), root * load(tile, (i, j)))
        add_product(tile.T, tile, dense_by_dense, count, True)


@Kernel
def add_column_sums(
    block: Block, weights: Array, tile: Array, sums: Array, squares: Array, magnitudes: Array
) -> None:
    """Add each term's weighted sum and sum of squares, and track dense terms' `magnitudes`."""
    width = tile.shape[1]
    sparse_sums, sparse_squares = sums[width:], squares[width:]
    for first in range(0, block.rows.size, tile.shape[0]):
        count = min(tile.shape[0], block.rows.size - first)
        fill_tile(block, first, count, tile)
        for j in range(0, width, LANES):
            running, running_squares = load(sums, j), load(squares, j)
            largest = load(magnitudes, j)
            for i in range(count):
                values = load(tile, (i, j))
                weighted = weight_of(weights, first + i) * values
                running += weighted
                running_squares += weighted * values
                largest = maximum(largest, abs(values))
            store(magnitudes, j, largest)
            store(sums, j, running)
            store(squares, j, running_squares)
        for i in range(count):
            weight = weight_of(weights, first + i)
            start, stop = span(block.sparse, block.rows[first + i])
            for position in range(start, stop):
                column, value = entry(block.sparse, position)
                sparse_sums[column] += weight * value
                sparse_squares[column] += weight * value * value
