"""A bounded sample in memory of the caller's rows, when those are in parts."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope.matrices.hessian import spread_rows
from downslope.models.sources import in_parts, opened
from downslope.parts.dask_alignment import compute_aligned
from downslope.parts.rows import Picks
from downslope.support.arrays import Index
from downslope.tables.arrays import is_sparse, one_per_row

MOST_VALUES = 20_000_000


class Gathered(NamedTuple):
    """In the forms that the caller gave them."""

    X: Any
    y: Any
    weight: Any
    out_of: int | None = None
    """How many rows these were taken from, unless they are all."""


def gathered(X: Any, y: Any = None, weight: Any = None, most_rows: int | None = None) -> Gathered:
    """Rows from all over data in parts, up to `MOST_VALUES`. Other data stays as it is."""
    if (parted := in_parts(X := opened(X), y, weight)) is None:
        return Gathered(*compute_aligned(X, y, weight))
    parts, sizes = parted
    n_rows, (width,) = sum(sizes), parts.only([0]).map(lambda part: _values_a_row(part[0]))
    count = min(n_rows, most_rows or n_rows, int(MOST_VALUES / width) + 1)
    picks = Picks.at(spread_rows(n_rows, count) if count else np.arange(0), sizes)
    runs = parts.changed_each(lambda part, pick: _taken(part, pick(part)), picks.pickers).map(list)
    X, y, weight = map(_joined, zip(*runs, strict=True))
    return Gathered(X, y, weight, n_rows if count < n_rows else None)


def _values_a_row(X: Any) -> float:
    return float(max(X.nnz / max(X.shape[0], 1) if is_sparse(X) else X.shape[1], 1))


def _is_shared(values: Any) -> bool:
    """A column's name, one weight for all the rows, or nothing."""
    return values is None or np.isscalar(values)


def _taken(part: tuple[Any, ...], rows: Index) -> list[Any]:
    X, *beside = part
    for name, values in zip(("y", "sample_weight"), beside, strict=True):
        if not _is_shared(values):
            one_per_row(values, name, X.shape[0])
    return [
        values if _is_shared(values) else getattr(values, "iloc", values)[rows]
        for values in (X.tocsr() if is_sparse(X) else X, *beside)
    ]


def _joined(runs: Sequence[Any]) -> Any:
    if _is_shared(first := runs[0]):
        return first
    if is_sparse(first):
        return sys.modules["scipy.sparse"].vstack(runs)
    if isinstance(first, np.ndarray):
        return np.concatenate(runs)
    if hasattr(first, "iloc"):
        return sys.modules["pandas"].concat(runs)
    return sys.modules["polars"].concat(runs, rechunk=True)
