"""The products in compiled kernels, over blocks of rows on several threads. Nothing is copied."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from downslope.formulas.losses import Loss
from downslope.kernels import moments, passes
from downslope.kernels.tiles import Block, CodeEntries, CompressedEntries
from downslope.kernels.vectors import LANES
from downslope.matrices.basis import Basis
from downslope.matrices.storage import Codes, Storage
from downslope.support.arrays import Array, Index
from downslope.support.threads import parallel_map, stop_if_abandoned

_LINE_BYTES = 64
_NOTHING = np.empty(0)
_TILE_VALUES = 3072  # With the coefficients, this stays in the first-level cache.
_BLOCK_VALUES = 1 << 21  # A kernel call lasts about a millisecond, so Ctrl-C is never kept waiting.
_MADE_BLOCK_VALUES = 1 << 18  # Rows made on demand are read again at once, from cache.
_SHARE_VALUES = 1 << 18
_MOST_SHARES = 32


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned_zeros(*shape: int, dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    buffer: Array = np.zeros(size + _LINE_BYTES // 4, dtype)
    start = -buffer.ctypes.data % _LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def read_only(array: Array) -> Array:
    """Numba compiles apart for writable and read-only arrays; this way one variant serves both."""
    view = array.view()
    view.flags.writeable = False
    return view


def _part(values: Array | None, rows: slice) -> Array:
    return read_only(_NOTHING if values is None else np.ascontiguousarray(values[rows]))


def _entries(sparse: Any) -> CodeEntries | CompressedEntries:
    if sparse is None:
        return CodeEntries(read_only(np.empty(0, np.uint32)), 0)
    if isinstance(sparse, Codes):
        return CodeEntries(read_only(sparse.columns.ravel()), sparse.columns.shape[1])
    starts, columns = (part.view(f"u{part.itemsize}") for part in (sparse.indptr, sparse.indices))
    return CompressedEntries(*map(read_only, (starts, columns, sparse.data)))


def _mirrored(upper: Array) -> Array:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


def finished_gram(sums: list[Array], split: int, has_target: bool) -> Array:
    """One Gram matrix from the kernel's parts, with the sparse terms put in before the target."""
    (dense, crossed, sparse), used = sums, split + has_target
    dense = _mirrored(dense[:used, :used])
    if not len(sparse):
        return dense
    gram, middle = np.empty((used + len(sparse),) * 2), slice(split, split + len(sparse))
    ends = np.r_[:split, middle.stop : len(gram)]
    gram[middle, middle], gram[np.ix_(ends, ends)] = _mirrored(sparse), dense
    gram[middle, ends], gram[ends, middle] = crossed[:, :used], crossed[:, :used].T
    return gram


class KernelRows:
    """`Rows` for large data.

    The rows are cut into *shares* by the data's shape alone. Each share has sums of its own, and
    these are added in order, so the result does not depend on the number of threads.
    """

    max_magnitudes: Array | None = None

    def __init__(self, storage: Storage, basis: Basis) -> None:
        self.storage, self.basis = storage, basis
        self._split = 1 + storage.n_dense
        self._width = padded(self._split + 1)  # The spare column is for a target.
        self._shift, self._unit = aligned_zeros(2, self._width)
        self._shift[: self._split] = np.r_[-1.0, basis.shift]
        self._unit[: self._split] = np.r_[1.0, basis.unit]
        self._tile_rows = min(max(_TILE_VALUES // self._width // LANES, 1) * LANES, 64)

    def take(self, rows: Index) -> KernelRows:
        return KernelRows(self.storage.take(rows), self.basis)

    def times(self, coef: Array) -> Array:
        out = np.empty((self.storage.n_rows, *coef.shape[1:]))
        by_row, spread = out.reshape(len(out), -1), self.spread(coef)

        def work(share: range) -> None:
            tile, scores = self.scratch(spread)
            for rows, block in self.blocks(share):
                passes.write_scores(block, spread, tile, scores, by_row[rows])

        parallel_map(work, self._shares(0))
        return out

    def transposed_times(self, by: Array) -> Array:
        shape = self._spread_shape(by)

        def work(share: range) -> list[Array]:
            out, tile = aligned_zeros(*shape), aligned_zeros(self._tile_rows, self._width)
            for rows, block in self.blocks(share):
                part = by[rows]
                if by.ndim == 2:
                    part = np.pad(part, [(0, 0), (0, shape[1] - by.shape[1])])
                passes.add_transposed(block, _part(part, slice(None)), tile, out)
            return [out]

        return self.packed(self._total(work, math.prod(shape))[0], by)

    def gram(self, weights: Array | None, target: Array | None = None, shift: float = 0.0) -> Array:
        def work(share: range) -> list[Array]:
            return self.add_gram(None, share, weights, target, shift)

        size, effort = (self._width + self.storage.n_sparse) ** 2, max(self._width / 64, 1)
        return finished_gram(self._total(work, size, effort), self._split, target is not None)

    def add_gram(
        self,
        sums: list[Array] | None,
        share: range,
        weights: Array | None,
        target: Array | None,
        shift: float,
    ) -> list[Array]:
        """Add some rows to sums in the kernel's layout, which `finished_gram` puts together."""
        width, n_sparse = self._width, self.storage.n_sparse
        shapes = [(width, width), (n_sparse, width), (n_sparse, n_sparse)]
        sums = sums or [aligned_zeros(*shape) for shape in shapes]
        # A wide Gram matrix is out of cache, so each visit to it should bring many rows.
        tile = aligned_zeros(self._tile_rows if width <= 64 else 128, width)
        for rows, block in self.blocks(share, max(width / 64, 1)):
            per_row = _part(weights, rows), _part(target, rows)
            moments.add_gram(block, *per_row, shift, tile, sums[0], sums[1], sums[2])
        return sums

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        size, magnitudes = self._width + self.storage.n_sparse, list[Array]()

        def work(share: range) -> list[Array]:
            sums, squares = aligned_zeros(size), aligned_zeros(size)
            tile = aligned_zeros(self._tile_rows, self._width)
            magnitudes.append(largest := aligned_zeros(self._width))
            for rows, block in self.blocks(share):
                moments.add_column_sums(block, _part(weights, rows), tile, sums, squares, largest)
            return [sums, squares]

        sums, squares = self._total(work, 2 * size)
        if not self.storage.n_sparse:
            self.max_magnitudes = np.max(magnitudes, axis=0)[: self._split]
        return self.packed(sums, sums), self.packed(squares, squares)

    def loss_sums(
        self, loss: Loss, coef: Array, target: Array, weights: Array | None
    ) -> tuple[float, Array, Array]:
        spread = self.spread(coef)
        curvature = np.empty((self.storage.n_rows, *coef.shape[1:]))

        def work(share: range) -> list[Array]:
            value, gradient = np.zeros(1), aligned_zeros(*spread.shape)
            tile, scores = self.scratch(spread)
            for rows, block in self.blocks(share):
                per_row = _part(weights, rows), _part(target, rows), curvature[rows]
                passes.add_loss(block, *per_row, loss, spread, tile, scores, value, gradient)
            return [value, gradient]

        value, gradient = self._total(work, spread.size)
        return float(value[0]), self.packed(gradient, coef), curvature

    def hessian_times(self, curvature: Array, weights: Array | None, direction: Array) -> Array:
        spread = self.spread(direction)

        def work(share: range) -> list[Array]:
            out = aligned_zeros(*spread.shape)
            tile, scores = self.scratch(spread)
            for rows, block in self.blocks(share):
                per_row = _part(weights, rows), _part(curvature, rows)
                passes.add_hessian_product(block, *per_row, spread, tile, scores, out)
            return [out]

        return self.packed(self._total(work, spread.size)[0], direction)

    def _spread_shape(self, like: Array) -> tuple[int, ...]:
        return self._width + self.storage.n_sparse, *map(padded, like.shape[1:])

    def spread(self, coef: Array) -> Array:
        """Coefficients in the kernels' layout, padded after the dense terms and the scores."""
        spread = aligned_zeros(*self._spread_shape(coef))
        used = spread if coef.ndim == 1 else spread[:, : coef.shape[1]]
        used[: self._split], used[self._width :] = coef[: self._split], coef[self._split :]
        return spread

    def packed(self, spread: Array, like: Array) -> Array:
        used = spread if like.ndim == 1 else spread[:, : like.shape[1]]
        return np.concatenate([used[: self._split], used[self._width :]])

    def scratch(self, spread: Array) -> tuple[Array, Array]:
        """A tile and room for its scores. Single scores are written a whole vector at a time."""
        scores = aligned_zeros(self._tile_rows + LANES, *spread.shape[1:])
        return aligned_zeros(self._tile_rows, self._width), scores[: self._tile_rows]

    def _shares(self, sums_size: int, effort: float = 1.0) -> list[range]:
        """A power of two of shares, each with far more work than adding up its sums."""
        n_rows = self.storage.n_rows
        work = n_rows * (self.storage.values_per_row + LANES) * effort
        worthwhile = work / (4 * _SHARE_VALUES + 32 * sums_size)
        fewest = 2 if work > _SHARE_VALUES + 2 * sums_size else 1
        count = min(2 ** int(math.log2(max(worthwhile, fewest))), _MOST_SHARES)
        return [range(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]

    def _total(
        self, work: Callable[[range], list[Array]], sums_size: int, effort: float = 1.0
    ) -> list[Array]:
        totals, *others = parallel_map(work, self._shares(sums_size, effort))
        for sums in others:
            for running, more in zip(totals, sums, strict=True):
                running += more
        return totals

    def blocks(self, share: range, effort: float = 1.0) -> Iterator[tuple[slice, Block]]:
        storage = self.storage
        values = _MADE_BLOCK_VALUES if storage.array is None else _BLOCK_VALUES
        step = max(int(values / (storage.values_per_row + 1) / effort), 512)
        for start in share[::step]:
            stop_if_abandoned()
            rows = slice(start, min(start + step, share.stop))
            yield rows, self.block(rows)

    def block(self, rows: slice | Index) -> Block:
        storage = self.storage
        index, dense, sparse = storage.locate(rows), storage.array, storage.sparse
        if dense is not None:
            index = np.arange(index.start, index.stop) if isinstance(index, slice) else index
        else:
            dense, sparse = storage.dense[index], None if sparse is None else sparse[index]
            index = np.arange(len(dense))
        return Block(read_only(dense), _entries(sparse), index, self._shift, self._unit)
