"""Reading a command's data file: to fit on, or to give to a saved model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl

from downslope.cli.terminal import note
from downslope.models.given import counting_from
from downslope.models.model import Model
from downslope.models.sources import reading_for
from downslope.models.targets import MOST_CLASSES
from downslope.support import progress
from downslope.support.errors import InputError, unknown_column
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.paths import is_large, matching_paths
from downslope.tables.files.reading import FileTable, read_file
from downslope.tables.files.svmlight import looks_like_svmlight, read_svmlight
from downslope.tables.frames import loosely

if TYPE_CHECKING:
    from downslope.parts.base import Parts, Place
    from downslope.tables.table_parts import TableParts

SVMLIGHT_TARGET = "label"

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class DataFile:
    """A table, or for svmlight the labels as a table and the features as a sparse matrix."""

    table: pl.DataFrame | TableParts
    as_typed: Callable[[], pl.DataFrame | Parts[pl.DataFrame]]
    sparse: Any = None
    first_index: int | None = None
    notes: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    @property
    def n_rows(self) -> int:
        return len(self.table) if isinstance(self.table, pl.DataFrame) else self.table.n_rows

    def values_of(self, name: str) -> pl.Series:
        """A column, or for one in parts its different values, up to more than any classes."""
        if isinstance(self.table, pl.DataFrame):
            return self.table[name]

        def distinct(*runs: pl.Series) -> pl.Series:
            values = pl.concat(runs)
            first = values.head(4 * MOST_CLASSES).unique()
            return (first if len(first) > MOST_CLASSES else values.unique()).head(2 * MOST_CLASSES)

        return self.table.parts.total(lambda rows: distinct(rows[name]), distinct)

    def only(self, names: list[str]) -> pl.DataFrame | TableParts:
        if isinstance(self.table, pl.DataFrame):
            return self.table[names]
        return self.table.changed(lambda rows: rows[names])

    def column(self, name: str) -> str:
        """The file's spelling of a column's name, whatever its case and spacing."""
        if name in (columns := self.columns):
            return name
        for own in columns:
            if loosely(own) == loosely(name):
                return own
        raise unknown_column(name, columns)

    def examples(self, target: str) -> tuple[Any, Any]:
        """The X and the y that pictures are drawn from."""
        return (
            (self.table, target) if self.sparse is None else (self.sparse, self.values_of(target))
        )


def read_data(
    path: str, options: ReadOptions, first_index: int | None = None, place: Place | None = None
) -> DataFile:
    """In parts if the data are large or are given a place, unless they come through a pipe."""
    with progress.stage("Reading"):
        first, *others = matching_paths(path)
        if looks_like_svmlight(first):
            if others:
                raise InputError(f"{path}: svmlight data are read from one file, not several.")
            return _read_sparse(first, first_index)
        table: FileTable | TableParts
        if is_large(path) or (place is not None and Path(first).is_file()):
            from downslope.parts.local import LocalParts
            from downslope.tables.files.scanning import scan_files

            table = scan_files(path, options, place or LocalParts)
        else:
            table = read_file(first, options)
    for text in table.notes:
        note(text)
    rows = table.frame if isinstance(table, FileTable) else table
    return DataFile(rows, table.as_typed, notes=table.notes)


def on_each_part(table: TableParts, work: Callable[[pl.DataFrame], Answer]) -> Parts[Answer]:
    """With any row that an error names counted from the start of the whole table."""
    first_rows = list(accumulate(table.sizes[:-1], initial=0))
    return table.parts.changed_each(partial(counting_from, work), first_rows)


def _read_sparse(path: str, first_index: int | None) -> DataFile:
    X, labels, first_index = read_svmlight(path, first_index=first_index)
    are_whole = (labels == np.floor(labels)).all() and np.abs(labels).max() < 2**53
    frame = pl.DataFrame({SVMLIGHT_TARGET: labels.astype(np.int64) if are_whole else labels})
    return DataFile(frame, lambda: frame, X, first_index)


def read_for(
    model: Model, path: str, options: ReadOptions
) -> tuple[DataFile, Callable[[pl.DataFrame], Any]]:
    """The file, read as the model's training file was, and what makes an X of its rows."""
    encoding = model.terms.encoding
    data = read_data(path, reading_for(model, options), model.source.get("first_index"))
    if data.sparse is not None:
        if encoding is not None:
            raise InputError("This model was fitted on a table, but the file is svmlight data.")
        if (extra := data.sparse.shape[1] - model.terms.n_inputs) > 0:
            note(f"Ignored the {extra:,} highest feature indices, which training never saw.")
        data.sparse.resize(data.sparse.shape[0], model.terms.n_inputs)
        return data, lambda rows: data.sparse
    present, needed = set(data.columns), () if encoding is None else encoding.needed
    spellings = {data.column(name): name for name in needed if name not in present}
    return data, lambda rows: rows.rename(spellings)
