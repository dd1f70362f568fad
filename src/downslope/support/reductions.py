"""Reductions of a long vector on several threads. On a GPU, one thread's would dominate a fit."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from downslope.support.arrays import Array
from downslope.support.threads import parallel_map

ResultT = TypeVar("ResultT")

_CHUNK_LENGTH = 1 << 20


def map_chunks(function: Callable[[slice], ResultT], length: int) -> list[ResultT]:
    """Apply `function` to slices that cover `length` values, whatever the number of threads."""
    if length <= _CHUNK_LENGTH:
        return [function(slice(None))]
    starts = range(0, length, _CHUNK_LENGTH)
    return parallel_map(lambda start: function(slice(start, start + _CHUNK_LENGTH)), starts)


def compute_range(values: Array) -> tuple[float, float]:
    """Return the minimum and the maximum, which are NaN if any value is."""
    ranges = map_chunks(lambda chunk: (values[chunk].min(), values[chunk].max()), len(values))
    if len(ranges) == 1:
        return ranges[0]
    return np.min(ranges), np.max(ranges)
