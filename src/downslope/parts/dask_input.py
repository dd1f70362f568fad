"""Dask's arrays and dataframes as parts, and the cluster that a command asks for."""

from __future__ import annotations

import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from downslope.parts.base import Parts, Place
from downslope.parts.cache import Cache, Slot
from downslope.parts.dask_alignment import (
    build_aligned_partitions,
    concatenate_partitions,
    find_disk_shuffles,
    is_dask,
    is_dask_frame,
    merge_column_blocks,
)
from downslope.parts.local import LocalParts
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.threads import usable_cores

_LOOPBACK = "127.0.0.1"
_CONNECTING_SECONDS = 10


class Partitions(NamedTuple):
    parts: Parts[tuple[Any, ...]]
    """Each partition of X with those of its companions."""
    sizes: list[int]
    unpartitioned: list[Any]
    """Each companion in memory, or `None` if `parts` has its rows partitioned like those of X."""


def partitions_of(X: Any, companions: Sequence[Any]) -> Partitions:
    X = _whole_rows(X)
    companions = [_match_chunks(values, X) for values in companions]
    x_partitions, *others = build_aligned_partitions([X, *companions])
    count = len(x_partitions)
    parts, computed = _computed(
        [x_partitions, *(lazy if len(lazy) == count else [None] * count for lazy in others)],
        [[] if len(lazy) == count else lazy for lazy in others],
    )
    lengths = [_lengths(values) if is_dask(values) else [] for values in (X, *companions)]
    if any(math.isnan(sum(known)) for known in lengths):
        found = parts.map(lambda part: [None if one is None else one.shape[0] for one in part])
        lengths = list(map(list, zip(*found, strict=True)))
    for index, lazy in enumerate(others):
        if len(lazy) == count and lengths[1 + index] != lengths[0]:
            computed[index] = parts.map(itemgetter(1 + index))
    unpartitioned = [
        concatenate_partitions(partitions) if partitions else None if is_dask(values) else values
        for values, partitions in zip(companions, computed, strict=True)
    ]
    return Partitions(parts, lengths[0], unpartitioned)


def _lengths(X: Any) -> list[Any]:
    """The rows in each partition, or NaN where they are not known yet."""
    return list(X.chunks[0]) if hasattr(X, "chunks") else [math.nan] * X.npartitions


def _computed(
    columns: list[list[Any]], to_gather: list[list[Any]]
) -> tuple[Parts[tuple[Any, ...]], list[list[Any]]]:
    """With a `distributed` client the parts stay on its workers. Without, they go to a cache.

    The partitions in `to_gather` are computed in the same evaluation, and returned in memory.
    """
    import dask

    if (client := _client()) is None:
        store = dask.delayed(partial(_together, Cache().store), pure=False)
        slots, gathered = dask.compute(list(map(store, *columns)), to_gather, scheduler="threads")
        return LocalParts[Slot](slots).changed(Slot.load), gathered
    from downslope.parts.cluster import ClusterParts, Stored

    store = dask.delayed(partial(_together, Stored), pure=False)
    extra = [dask.delayed(to_gather)] if any(map(len, to_gather)) else []
    futures = client.compute([*map(store, *columns), *extra])
    gathered = futures.pop().result() if extra else to_gather
    return ClusterParts.of_futures(client, futures), gathered


def mapped(X: Any, compute: Callable[[Any, int | None], Array], example: Array) -> Any:
    """A lazy Dask array of what `compute` gives for each partition, which is like `example`.

    `compute` is also told the partition's first row, if that is known. An array could not be
    paired with a dataframe whose row order is nondeterministic, so that gives a series or frame.
    """
    import dask
    import dask.array

    X, work = _whole_rows(X), dask.delayed(partial(_unless_empty, example), pure=False)
    (partitions,) = build_aligned_partitions([X])
    if is_dask_frame(X) and find_disk_shuffles(partitions):
        function = partial(_compute_with_index, example, compute)
        return X.map_partitions(function, meta=function(X._meta))
    shared = dask.delayed([compute], traverse=False)  # So that it reaches each worker once.
    blocks, first_row = [], 0
    for part, length in zip(partitions, _lengths(X), strict=True):
        answer = work(shared, part, None if math.isnan(first_row) else first_row)
        blocks.append(dask.array.from_delayed(answer, (length, *example.shape[1:]), example.dtype))
        first_row += length
    return dask.array.concatenate(blocks)


def _compute_with_index(
    example: Array, compute: Callable[[Any, int | None], Array], partition: Any
) -> Any:
    values, pandas = _unless_empty(example, [compute], partition, None), sys.modules["pandas"]
    return (pandas.Series if values.ndim == 1 else pandas.DataFrame)(values, index=partition.index)


def _unless_empty(example: Array, shared: list[Any], part: Any, first_row: int | None) -> Any:
    return shared[0](part, first_row) if part.shape[0] else example[:0]


@contextmanager
def cluster(workers: int | None, scheduler: str | None) -> Iterator[Place | None]:
    """Start so many workers on this machine, or join a scheduler, or neither."""
    if workers is None and scheduler is None:
        yield None
        return
    if workers is not None and scheduler is not None:
        raise InputError("Give --workers to start a cluster or --scheduler to join one, not both.")
    try:
        from distributed import Client
    except ImportError:
        raise InputError("Workers need Dask: install downslope with its `dask` extra.") from None
    from downslope.parts.cluster import ClusterParts

    with ExitStack() as stack:
        address = scheduler if workers is None else stack.enter_context(local_cluster(workers))
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECTING_SECONDS))
            client.wait_for_workers(1, timeout=6 * _CONNECTING_SECONDS)
        except (OSError, ValueError) as problem:
            raise InputError(f"Cannot use a Dask scheduler at {scheduler}: {problem}") from None
        yield partial(ClusterParts.placed, client)


def local_cluster(workers: int) -> Any:
    """Its ports, the dashboards' too, can be reached from this machine alone."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(usable_cores() // workers, 1),
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
    )


def _client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


def _whole_rows(X: Any) -> Any:
    if not hasattr(X, "chunks"):
        return X
    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, but has {X.ndim} dimension(s).")
    return merge_column_blocks(X)


def _match_chunks(values: Any, X: Any) -> Any:
    if is_dask(values) and sum(_lengths(values)) == sum(_lengths(X)):  # Known chunks only.
        return values.rechunk({0: X.chunks[0]})
    return values


def _together(store: Callable[[Any], Any], *values: Any) -> Any:
    return store(values)
