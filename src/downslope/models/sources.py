"""From whatever the caller passes as X to data in memory or in parts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from downslope.models.data import Data
from downslope.models.model import Model
from downslope.models.settings import Settings
from downslope.models.training import Training, check_target_given, request_for
from downslope.parts.base import Parts
from downslope.parts.dask_alignment import compute_aligned, has_row_values, is_dask
from downslope.parts.dask_input import partitions_of
from downslope.support.errors import InputError, ReadWarning
from downslope.support.forks import check_polars_can_run
from downslope.tables.files.options import ReadOptions

if TYPE_CHECKING:
    from downslope.tables.table_parts import TableParts


class Parted(NamedTuple):
    """Each part is an X, and after it what goes with those rows."""

    parts: Parts[tuple[Any, ...]]
    sizes: list[int]

    @property
    def first_rows(self) -> list[int]:
        return list(accumulate(self.sizes[:-1], initial=0))


def prepare(
    settings: Settings,
    X: Any,
    y: Any,
    weight: Any = None,
    wanted: Collection[str] = (),
    unused: Collection[str] = (),
) -> Data:
    """`Training.prepare`, for data of any size."""
    check_target_given(y)
    if not isinstance(X, np.ndarray):
        if settings.device is not None:  # All the rows go there.
            X, y, weight = load_rows(X, y, weight)
        elif (parted := in_parts(X := opened(X), y, weight)) is not None:
            from downslope.models.parted_training import PartedTraining

            name, request = y if isinstance(y, str) else None, request_for(settings, wanted, unused)
            return PartedTraining.prepare(settings, *parted, name, request)
    X, y, weight = compute_aligned(X, y, weight)
    return Training.prepare(settings, X, y, weight, wanted, unused=unused)


def reading_for(fitted: Model | Data, options: ReadOptions) -> ReadOptions:
    """How to read more rows like a fit's. A new file cannot show by itself that `01` is text."""
    if isinstance(fitted, Data):
        encoding, missing = fitted.encoding, ()
    else:
        encoding, missing = fitted.terms.encoding, fitted.source.get("missing", ())
    kinds = {} if encoding is None else dict(encoding.needed)
    if fitted.target_name and fitted.classes is not None and fitted.classes.dtype.kind in "OU":
        kinds[fitted.target_name] = "category"
    text, numbers = (tuple(n for n in kinds if kinds[n] == kind) for kind in ("category", "number"))
    return replace(options, missing=(*missing, *options.missing), text=text, numbers=numbers)


def load_rows(X: Any, *companions: Any, like: Model | Data | None = None) -> list[Any]:
    """Return X and its companions in memory, for a call that needs all the rows at once."""
    X = opened(X, like)
    return compute_aligned(X.gathered() if hasattr(type(X), "as_typed") else X, *companions)


def opened(X: Any, like: Model | Data | None = None) -> Any:
    """A file, a glob or a Polars query as a table: in parts, unless it turns out to be small."""
    if isinstance(X, str | os.PathLike):
        from downslope.tables.files.paths import is_large, matching_paths
        from downslope.tables.files.reading import read_file
        from downslope.tables.files.scanning import scan_files

        options = ReadOptions() if like is None else reading_for(like, ReadOptions())
        read, name = (scan_files, X) if is_large(X) else (read_file, matching_paths(X)[0])
        table: Any = read(name, options)
        if table.notes:
            warnings.warn(" ".join(table.notes), ReadWarning, stacklevel=5)
        return getattr(table, "frame", table)
    if hasattr(type(X), "collect_batches"):
        from downslope.tables.table_parts import TableParts

        check_polars_can_run()
        table = TableParts.of_lazy(X)
        return table if len(table.sizes) > 1 else table.gathered()
    return X


def in_parts(X: Any, *companions: Any) -> Parted | None:
    """`companions` have a value for each row, or name a column, or are `None`."""
    if is_dask(X):
        parts, sizes, unpartitioned = partitions_of(X, companions)
    elif hasattr(type(X), "as_typed"):
        table: TableParts = X
        sizes, unpartitioned = table.sizes, compute_aligned(X, *companions)[1:]
        placeholders = [None] * len(companions)
        parts = table.parts.changed(lambda frame: (frame, *placeholders))
    else:
        return None
    cut = [_cut(values, sizes) for values in unpartitioned]
    parts = parts.changed_each(_completed, list(zip(*cut, strict=True)) or [()] * len(sizes))
    has_rows = is_dask(X) and any(isinstance(runs[0], np.ndarray) for runs in cut)
    parts = parts.kept() if has_rows else parts  # Or they would be sent again at every visit.
    filled = [number for number, size in enumerate(sizes) if size] or [0]
    return Parted(parts.only(filled), [sizes[number] for number in filled])


def _cut(values: Any, sizes: Sequence[int]) -> Sequence[Any]:
    if not has_row_values(values):
        return [values] * len(sizes)
    values = np.asarray(values)
    if values.shape[:1] != (sum(sizes),):
        raise InputError(
            f"X has {sum(sizes):,} rows, but the values beside it have {values.shape}."
        )
    return np.split(values, np.cumsum(sizes[:-1], dtype=np.intp))


def _completed(part: tuple[Any, ...], more: Sequence[Any]) -> tuple[Any, ...]:
    return part[0], *(own if new is None else new for own, new in zip(part[1:], more, strict=True))
