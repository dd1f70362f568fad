"""How kernels read rows, whatever their storage.

A row is a dense part and a sparse part. A few dense rows at a time are copied into a *tile* that
stays in cache: float64, conditioned, padded with zeros, and with the intercept's 1 in front.
The sparse part is read where it lies. Everything else is written against these two.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from downslope.kernels import primitives  # noqa: F401  (it lets kernels compile formulas)
from downslope.kernels.compiling import compiled_form, helper, method
from downslope.kernels.matrices import matrix_at
from downslope.kernels.product import add_product
from downslope.kernels.vectors import (
    LANES,
    filled,
    lanes_of,
    load,
    load_between,
    prefetch,
    store,
    total,
)
from downslope.support.arrays import Array, Index

_ROWS_AHEAD = 12


class CodeEntries(NamedTuple):
    """Categories: each row has a 1 in `per_row` columns. Dense data has none per row."""

    columns: Array
    per_row: int

    def span(self, row: int) -> tuple[Any, Any]:
        return np.uint64(row * self.per_row), np.uint64((row + 1) * self.per_row)

    def entry(self, position: int) -> tuple[int, float]:
        return self.columns[position], 1.0


class CompressedEntries(NamedTuple):
    """Compressed sparse rows. The indices are unsigned, which spares a test for negative ones."""

    starts: Array
    columns: Array
    values: Array

    def span(self, row: int) -> tuple[Any, Any]:
        return np.uint64(self.starts[row]), np.uint64(self.starts[row + 1])

    def entry(self, position: int) -> tuple[int, float]:
        return self.columns[position], np.float64(self.values[position])


span, entry = method("span"), method("entry")


class Block(NamedTuple):
    """The rows of `dense` and `sparse` that `rows` names. `shift` and `unit` are tile-wide."""

    dense: Array
    sparse: CodeEntries | CompressedEntries
    rows: Index
    shift: Array
    unit: Array


def fill_tile(block: Block, first: int, count: int, tile: Array) -> None:
    """Copy `count` of the block's rows, from `first` on, to the top of `tile`."""
    raise NotImplementedError("only kernels call this")


def _fill_by_vectors(block: Block, first: int, count: int, tile: Array) -> None:
    dense, rows = block.dense, block.rows
    columns = dense.shape[1]
    whole = max((columns + 1) & -LANES, LANES)
    for i in range(count):
        row = rows[first + i]
        coming = rows[min(first + i + _ROWS_AHEAD, rows.size - 1)]
        # The tile starts one column early: there it reads 0, and a shift of -1 makes that 1.
        _put(block, tile, i, 0, load_between(dense, (row, -1), 1, columns + 1))
        for j in range(LANES, whole, LANES):
            prefetch(dense, (coming, j))
            _put(block, tile, i, j, load_between(dense, (row, j - 1), 0, LANES))
        for j in range(whole, tile.shape[1], LANES):
            _put(block, tile, i, j, load_between(dense, (row, j - 1), 0, columns + 1 - j))
        prefetch(dense, (coming, 0))
        prefetch(dense, (coming, columns - 1))


@helper
def _put(block: Block, tile: Array, i: int, j: int, raw: Any) -> None:
    store(tile, (i, j), (raw - load(block.shift, j)) * load(block.unit, j))


def _fill_by_columns(block: Block, first: int, count: int, tile: Array) -> None:
    dense, rows = block.dense, block.rows
    for i in range(count):
        store(tile, (i, tile.shape[1] - LANES), filled(0.0))
        tile[i, 0] = 1.0
    for j in range(dense.shape[1]):
        shift, unit = block.shift[j + 1], block.unit[j + 1]
        for ahead in range(first + count, min(first + 2 * count, rows.size), LANES):
            prefetch(dense, (rows[ahead], j))
        for i in range(count):
            tile[i, j + 1] = (dense[np.uint64(rows[np.uint64(first + i)]), j] - shift) * unit


@compiled_form(fill_tile)
def _choose_fill(block: Any, first: Any, count: Any, tile: Any) -> Any:
    dense = block[0]
    by_vectors = dense.layout == "C" and isinstance(dense.dtype, types.Float)
    return _fill_by_vectors if by_vectors else _fill_by_columns


@helper
def add_row(source: Array, row: int, factor: float, out: Array, out_row: int) -> None:
    """`out[out_row] += factor * source[row]`."""
    for j in range(0, out.shape[1], lanes_of(out)):
        store(out, (out_row, j), load(out, (out_row, j)) + factor * load(source, (row, j)))


def score_tile(block: Block, first: int, count: int, tile: Array, coef: Array, out: Array) -> None:
    """`out[:count] = rows @ coef`, where `coef` has the tile's terms and then the sparse ones."""
    raise NotImplementedError("only kernels call this")


def _score_one(block: Block, first: int, count: int, tile: Array, coef: Array, out: Array) -> None:
    width = tile.shape[1]
    for i in range(count):
        # Two running sums, because each addition must wait for the one before.
        even, odd = load(tile, (i, 0)) * load(coef, 0), filled(0.0)
        for j in range(LANES, width, LANES):
            even, odd = odd + load(tile, (i, j)) * load(coef, j), even
        # As a whole vector, which the processor can hand straight to the next vector load.
        store(out, i, filled(total(even + odd)))
    sparse_coef = coef[width:]
    for i in range(count):
        start, stop = span(block.sparse, block.rows[first + i])
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            out[i] += value * sparse_coef[column]


def _score_many(block: Block, first: int, count: int, tile: Array, coef: Array, out: Array) -> None:
    for i in range(out.shape[0]):
        for k in range(0, out.shape[1], LANES):
            store(out, (i, k), filled(0.0))
    add_product(tile, coef, out, tile.shape[1], False)
    for i in range(count):
        start, stop = span(block.sparse, block.rows[first + i])
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            add_row(coef, tile.shape[1] + np.int64(column), value, out, i)


@compiled_form(score_tile)
def _choose_score(block: Any, first: Any, count: Any, tile: Any, coef: Any, out: Any) -> Any:
    return _score_one if coef.ndim == 1 else _score_many


def gather_tile(block: Block, first: int, count: int, tile: Array, by: Array, out: Array) -> None:
    """`out += rows.T @ by[:count]`, with `out` laid out like the coefficients."""
    raise NotImplementedError("only kernels call this")


def _gather_one(block: Block, first: int, count: int, tile: Array, by: Array, out: Array) -> None:
    width = tile.shape[1]
    if count == 1:
        add_row(tile, 0, by[0], matrix_at(out, 0, 1, width), 0)
    for j in range(0, width * (count > 1), LANES):
        even, odd = load(out, j), filled(0.0)
        for i in range(count):
            even, odd = odd, even + by[np.uint64(i)] * load(tile, (i, j))
        store(out, j, even + odd)
    sparse_out = out[width:]
    for i in range(count):
        factor = by[i]
        start, stop = span(block.sparse, block.rows[first + i])
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            sparse_out[column] += factor * value


def _gather_many(block: Block, first: int, count: int, tile: Array, by: Array, out: Array) -> None:
    add_product(tile.T, by, out[: tile.shape[1]], count, False)
    for i in range(count):
        start, stop = span(block.sparse, block.rows[first + i])
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            add_row(by, i, value, out, tile.shape[1] + np.int64(column))


@compiled_form(gather_tile)
def _choose_gather(block: Any, first: Any, count: Any, tile: Any, by: Any, out: Any) -> Any:
    return _gather_one if out.ndim == 1 else _gather_many
