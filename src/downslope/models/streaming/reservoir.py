"""A bounded uniform sample of a stream's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from downslope.matrices.joining import joined_storage
from downslope.matrices.moving import moved
from downslope.matrices.storage import Codes, Storage, WrittenOut
from downslope.models.streaming.layout import LayoutChange
from downslope.models.training import Training
from downslope.support.arrays import Array, Index

_MAX_ROWS, _MAX_VALUES = 1 << 14, 1 << 20
_MAX_CHUNKS = 32


class _Chunk(NamedTuple):
    storage: Storage
    target: Array
    weights: Array
    """In the caller's units."""

    @classmethod
    def from_batch(cls, batch: Training) -> _Chunk:
        weights = np.ones(batch.n_rows) if batch.weights is None else batch.weights
        return cls(batch.storage, batch.target, batch.weight_unit * weights)

    def take(self, rows: Index) -> _Chunk:
        return _Chunk(self.storage.take(rows), self.target[rows], self.weights[rows])


@dataclass(frozen=True)
class Reservoir:
    """Rows are copied in chunks, so that adding a batch does not copy the earlier ones."""

    chunks: tuple[_Chunk, ...] = ()
    sampling_rate: float = 1.0
    seen_row_count: int = 0

    @property
    def row_count(self) -> int:
        return sum(len(chunk.target) for chunk in self.chunks)

    def add_batch(self, batch: Training) -> Reservoir:
        seen_row_count = self.seen_row_count + batch.n_rows
        capacity = max(min(_MAX_ROWS, _MAX_VALUES / (batch.storage.values_per_row + 1)), 1)
        rate, chunks = self.sampling_rate, list(self.chunks)
        while rate * seen_row_count > capacity:
            rate /= 2
        if rate < self.sampling_rate and chunks:
            joined = _join_chunks(chunks)
            chunks = _sample_rows(joined, rate / self.sampling_rate, seed=self.seen_row_count)
        chunks += _sample_rows(_Chunk.from_batch(batch), rate, seed=seen_row_count + 1)
        if len(chunks) > _MAX_CHUNKS:
            chunks = [_join_chunks(chunks)]
        return Reservoir(tuple(chunks), rate, seen_row_count)

    def mix_into(self, batch: Training, row_count: int, total_weight: float) -> Training:
        """Return `batch` with `row_count` random earlier rows that weigh `total_weight` in all."""
        if not (self.chunks and row_count):
            return batch
        order = np.random.default_rng(self.seen_row_count).permutation(self.row_count)
        rows = np.sort(np.resize(order, row_count))
        starts = np.cumsum([0, *(len(chunk.target) for chunk in self.chunks[:-1])])
        splits = zip(self.chunks, np.split(rows, np.searchsorted(rows, starts[1:])), strict=True)
        drawn = [
            chunk.take(own - start)
            for (chunk, own), start in zip(splits, starts, strict=True)
            if len(own)
        ]
        factor = total_weight / sum(chunk.weights.sum() for chunk in drawn)
        drawn = [chunk._replace(weights=factor * chunk.weights) for chunk in drawn]
        storage, target, weights = _join_chunks([*drawn, _Chunk.from_batch(batch)])
        if (device := batch.storage.device) is not None:
            storage = moved(storage, device)
        unit = float(weights.max())
        relative = None if weights.min() == unit else weights / unit
        return replace(
            batch, storage=storage, target=target, weights=relative, weight_unit=unit, kept=None
        )

    def remap_layout(self, change: LayoutChange) -> Reservoir:
        if not self.chunks:
            return self
        joined = _join_chunks(self.chunks)
        return replace(
            self, chunks=(joined._replace(storage=change.remap_storage(joined.storage)),)
        )


def _sample_rows(chunk: _Chunk, rate: float, seed: int) -> list[_Chunk]:
    """Return a copy of a Bernoulli sample of the rows, or nothing if it is empty."""
    if rate < 1:
        is_sampled = np.random.default_rng(seed).random(len(chunk.target)) < rate
        chunk = chunk.take(np.flatnonzero(is_sampled))
    return [_join_chunks([chunk])] if len(chunk.target) else []


def _join_chunks(chunks: Sequence[_Chunk]) -> _Chunk:
    """Copy the rows into one chunk, which is dense or sparse like the last."""
    storages, targets, weights = zip(*chunks, strict=True)
    storage = joined_storage([_convert_like(storage, storages[-1]) for storage in storages])
    return _Chunk(storage, np.concatenate(targets), np.concatenate(weights))


def _convert_like(storage: Storage, other: Storage) -> Storage:
    if isinstance(other.sparse, Codes) or (storage.sparse is None) == (other.sparse is None):
        return storage
    if storage.sparse is not None:
        return Storage(WrittenOut(storage.dense, storage.sparse), index=storage.index)
    from scipy.sparse import csr_array

    return Storage(np.empty((storage.n_rows, 0)), csr_array(storage.dense_rows()))
