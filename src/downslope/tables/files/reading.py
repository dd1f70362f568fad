"""Reading a file of any supported kind into a typed table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.cells import folded
from downslope.tables.files.columnar import read_columnar
from downslope.tables.files.columns import ColumnReader
from downslope.tables.files.contents import Contents, Format, blaming, format_of, load
from downslope.tables.files.delimited import find_table
from downslope.tables.files.grid import Grid
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.rows import data_ends, occurrences_in, surveyed

NO_ROWS = "The file has no rows of data."
_NOTHING_KNOWN = ReadOptions()


@dataclass(frozen=True, eq=False)
class FileTable:
    """A file's table, and a sentence on each thing that was assumed or changed in reading it."""

    frame: pl.DataFrame
    notes: tuple[str, ...]
    _as_typed: Callable[[], pl.DataFrame] = field(repr=False)

    def as_typed(self) -> pl.DataFrame:
        """The same rows and columns, with each cell as it was typed. May read the file again."""
        return self._as_typed()


def read_file(path: str | os.PathLike[str], options: ReadOptions = _NOTHING_KNOWN) -> FileTable:
    """Read text, gzip, xlsx, Parquet or Arrow from a path, or from standard input for "-"."""
    name = os.fspath(path)
    notes: list[str] = []
    with blaming(name):
        contents = load(name)
        format = checked_format(contents, options)
        if format == "text":
            return _from_grid(name, find_table(contents, options, notes).grid(), options, notes)
        if format == "workbook":
            from downslope.tables.files.workbook import read_workbook

            return _from_grid(name, read_workbook(contents, options, notes), options, notes)
        frame = _typed(read_columnar(contents, format, notes), ColumnReader(options, None, notes))
        return FileTable(frame, tuple(notes), lambda: frame)


def checked_format(contents: Contents, options: ReadOptions) -> Format:
    format = format_of(contents)
    if options.sheet and format != "workbook":
        raise InputError("This is not a workbook, so --sheet does not apply.")
    return format


def _from_grid(name: str, grid: Grid, options: ReadOptions, notes: list[str]) -> FileTable:
    def occurrences(at: int, label: str) -> int:
        return occurrences_in(grid.cells.to_series(at), label)

    def run_as_text(_: int) -> pl.DataFrame:
        return grid.cells if set(grid.cells.dtypes) == {pl.String} else grid.as_text()

    survey, profile = surveyed(grid), grid.layout.profile
    (end,) = data_ends([survey], profile, grid.aligned, occurrences, run_as_text, notes)
    cells = grid.narrowed(survey.data_rows(grid.cells, end))
    frame = _typed(cells, ColumnReader(options, grid.style, notes))
    has_header = grid.layout.header is not None
    spare = spare_columns(frame.columns, lambda name: not frame[name].count(), has_header, options)
    # Only this is kept for later, so that the cells can be freed.
    as_text = grid.as_text

    def as_typed() -> pl.DataFrame:
        with blaming(name):
            return _without_columns(survey.data_rows(as_text(), end), spare)

    return FileTable(_without_columns(frame, spare), tuple(dict.fromkeys(notes)), as_typed)


def _typed(cells: pl.DataFrame, reader: ColumnReader) -> pl.DataFrame:
    if cells.is_empty():
        raise InputError(NO_ROWS)
    return pl.DataFrame([reader.typed(column) for column in cells])


def _without_columns(frame: pl.DataFrame, names: set[str]) -> pl.DataFrame:
    return pl.DataFrame([c for c in frame if c.name not in names]) if names else frame


def spare_columns(
    names: Sequence[str], is_empty: Callable[[str], bool], has_header: bool, options: ReadOptions
) -> set[str]:
    """Columns with neither a name nor a value, as spare separators leave."""
    known = set(map(folded, options.text + options.numbers))
    spare: set[str] = set()
    for name in reversed(names):
        is_unnamed = not has_header or name.startswith("unnamed_")
        if is_unnamed and folded(name) not in known and is_empty(name):
            spare.add(name)
        elif not has_header:
            break
    return spare if len(spare) < len(names) else set()
