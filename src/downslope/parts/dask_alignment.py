"""Keeps the rows of X, y and sample_weight aligned when they are lazy Dask collections.

Dask optimizes each collection separately, so two selections from one shuffled frame would each run
their own shuffle. The disk shuffle, which is the default without a client, orders the rows of a
partition differently in each run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from downslope.support.errors import InputError

_DISK_SHUFFLE_PREFIX = "diskshuffle-"


def is_dask(values: object) -> bool:
    return hasattr(type(values), "__dask_graph__")


def is_dask_frame(values: object) -> bool:
    """Whether `values` is a Dask dataframe or series."""
    return is_dask(values) and hasattr(type(values), "map_partitions")


def has_row_values(argument: object) -> bool:
    """False for `None`, a column name and a scalar weight."""
    return argument is not None and not np.isscalar(argument)


def find_disk_shuffles(partitions: Sequence[Any]) -> set[str]:
    """Return the names of the nondeterministic shuffles in the graph of delayed `partitions`."""
    names = (key[0] for key in partitions[0].dask if isinstance(key, tuple)) if partitions else ()
    return {name for name in names if str(name).startswith(_DISK_SHUFFLE_PREFIX)}


def build_aligned_partitions(arguments: Sequence[Any]) -> list[list[Any]]:
    """Return the delayed partitions of each argument; the list is empty if it is not lazy.

    They share their common tasks, and must be computed in one call to stay aligned.
    """
    frames = {index: frame for index, frame in enumerate(arguments) if is_dask_frame(frame)}
    partitions = _build_shared_partitions(frames) if len(frames) > 1 else {}
    for index, argument in enumerate(arguments):
        if index not in partitions and is_dask(argument):
            delayed = argument.to_delayed()
            partitions[index] = list(delayed.ravel() if hasattr(delayed, "ravel") else delayed)
    aligned = [partitions.get(index, []) for index in range(len(arguments))]
    _check_same_shuffles(
        [
            lazy
            for lazy, argument in zip(aligned, arguments, strict=True)
            if has_row_values(argument)
        ]
    )
    return aligned


def compute_aligned(*arguments: Any) -> list[Any]:
    """Return `arguments` with each Dask collection computed, all in one evaluation."""
    if not any(map(is_dask, arguments)):
        return list(arguments)
    import dask

    arguments = tuple(merge_column_blocks(argument) for argument in arguments)
    computed = dask.compute(*build_aligned_partitions(arguments))
    return [
        concatenate_partitions(partitions) if partitions else argument
        for partitions, argument in zip(computed, arguments, strict=True)
    ]


def merge_column_blocks(values: Any) -> Any:
    """Rechunk a two-dimensional Dask array so that each block holds complete rows."""
    is_split = is_dask(values) and getattr(values, "numblocks", ())[1:] > (1,)
    return values.rechunk({1: -1}) if is_split else values


def concatenate_partitions(partitions: Sequence[Any]) -> Any:
    if hasattr(partitions[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(list(partitions), uniform=True)
    from dask.array.dispatch import concatenate_lookup

    return concatenate_lookup.dispatch(type(partitions[0]))(partitions, axis=0)


def _build_shared_partitions(frames: dict[int, Any]) -> dict[int, list[Any]]:
    """Simplify the frames together, so that unused columns are still never read."""
    from dask.base import collections_to_expr

    expressions = collections_to_expr(list(frames.values())).simplify()
    return {
        index: type(frame)(expression).to_delayed(optimize_graph=False)
        for (index, frame), expression in zip(frames.items(), expressions, strict=True)
    }


def _check_same_shuffles(partition_lists: Sequence[Sequence[Any]]) -> None:
    if len(partition_lists) < 2:
        return
    first, *others = map(find_disk_shuffles, partition_lists)
    if any(shuffles != first for shuffles in others):
        raise InputError(
            "The rows of X cannot be paired with those of y or sample_weight: they do not come "
            "from the same Dask shuffle (shuffle, merge, set_index or sort_values), and its row "
            "order changes at each evaluation. Pass columns of one Dask dataframe, as series or "
            "by name, or call persist() on that dataframe before converting them."
        )
