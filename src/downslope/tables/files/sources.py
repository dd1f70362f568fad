"""Looking at the start of each file, to plan its pieces and to see that the files agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from downslope.support.errors import InputError, listed
from downslope.tables import table_parts
from downslope.tables.files import columnar
from downslope.tables.files.contents import Contents, Format, Store, blaming, load
from downslope.tables.files.cutting import cut
from downslope.tables.files.delimited import find_table
from downslope.tables.files.grid import Grid
from downslope.tables.files.header import Layout
from downslope.tables.files.numbers import NumberStyle
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.reading import checked_format
from downslope.tables.frames import bytes_a_row


@dataclass(frozen=True)
class TextFile:
    """Delimited text or a workbook. Each piece is a small value that reads some of its rows."""

    name: str
    notes: list[str]
    names: list[str]
    pieces: Sequence[Callable[..., Grid]]
    layout: Layout
    style: NumberStyle
    aligned: bool = False


@dataclass(frozen=True)
class ColumnarFile:
    name: str
    notes: list[str]
    schema: dict[str, pl.DataType]
    pieces: Sequence[Callable[[], pl.DataFrame]]

    @property
    def names(self) -> list[str]:
        return list(self.schema)


def planned(name: str, options: ReadOptions, store: Store) -> TextFile | ColumnarFile:
    with blaming(name):
        contents = load(name, store)
        format = checked_format(contents, options)
        if format == "text":
            return _delimited(name, contents, options, store)
        if format == "workbook":
            return _workbook(name, contents, options)
        return _columnar(name, contents, format)


def check_alike(first: TextFile | ColumnarFile, other: TextFile | ColumnarFile) -> None:
    with blaming(other.name):
        if type(first) is not type(other):
            raise InputError(
                f"It cannot be read with {first.name}, since only one is Parquet or Arrow."
            )
        lacks, adds = _only_in(first, other), _only_in(other, first)
        faults = [
            f"{verb} {listed(own)}" for verb, own in [("lacks", lacks), ("adds", adds)] if own
        ]
        if faults:
            raise InputError(
                f"Its columns differ from those of {first.name}: it {' and '.join(faults)}."
            )


def common_schema(files: Sequence[ColumnarFile]) -> dict[str, pl.DataType]:
    """A file that has no values in a column says nothing about its type."""
    schema = {}
    for name in files[0].names:
        first, *others = [file for file in files if file.schema[name] != pl.Null] or files[:1]
        dtype = first.schema[name]
        for other in others:
            if _family(own := other.schema[name]) != _family(dtype):
                raise InputError(
                    f"{other.name}: Column {name!r} holds {own}, but {dtype} in {first.name}."
                )
        empties = [pl.DataFrame(schema={name: file.schema[name]}) for file in (first, *others)]
        if _family(dtype) == "text":
            schema[name] = dtype if all(e.dtypes == [dtype] for e in empties) else pl.String()
        else:
            schema[name] = pl.concat(empties, how="vertical_relaxed").dtypes[0]
    return schema


def common_style(files: Sequence[TextFile]) -> NumberStyle:
    """A file that shows its decimal mark speaks for those that do not."""
    first, *others = [file for file in files if file.style.decimal] or files[:1]
    for other in others:
        if other.style.decimal != first.style.decimal:
            raise InputError(
                f"{other.name}: Its decimal mark is {other.style.decimal!r}, but that of "
                f"{first.name} is {first.style.decimal!r}. Give --decimal if they are the same."
            )
    return first.style


def _only_in(file: TextFile | ColumnarFile, other: TextFile | ColumnarFile) -> list[str]:
    shared = set(other.names)
    return [name for name in file.names if name not in shared]


def _family(dtype: pl.DataType) -> object:
    if dtype.is_numeric() or dtype in (pl.String, pl.Enum):
        return "number" if dtype.is_numeric() else "text"
    return dtype.base_type(), getattr(dtype, "time_zone", None)


def _delimited(name: str, contents: Contents, options: ReadOptions, store: Store) -> TextFile:
    notes: list[str] = []
    table = find_table(contents, options, notes, store)
    # Short cells take more room in memory than in the file.
    rows = table.layout.profile.rows
    row_bytes = sum(len(cell) + 1 for row in rows for cell in row) / len(rows)
    growth = max(1.0, bytes_a_row(table.likely) / row_bytes / 2)
    runs = cut(table, int(table_parts.PART_BYTES / growth) + 1)
    pieces = [run.grid for run in runs]
    return TextFile(name, notes, table.names, pieces, table.layout, table.style, table.aligned)


def _workbook(name: str, contents: Contents, options: ReadOptions) -> TextFile:
    notes: list[str] = []
    grid = _sheet(contents, options, notes)
    piece = partial(_sheet, contents, options, [])
    return TextFile(name, notes, grid.cells.columns, [piece], grid.layout, grid.style)


def _sheet(
    contents: Contents, options: ReadOptions, notes: list[str], as_text: bool = True
) -> Grid:
    """A sheet's cells are always read as text."""
    from downslope.tables.files.workbook import read_workbook

    return read_workbook(contents, options, notes)


def _columnar(name: str, contents: Contents, format: Format) -> ColumnarFile:
    notes: list[str] = []
    if not isinstance(contents, Path) or format == "arrow stream":
        schema = dict(columnar.read_columnar(contents, format, notes).schema)
        whole = partial(columnar.read_columnar, contents, format, [])
        return ColumnarFile(name, notes, schema, [whole])
    schema = dict(columnar.read_slice(contents, format, 0, 0, notes).schema)
    height, size = columnar.height_of(contents, format), columnar.decoded_size(contents, format)
    step = height // (size // table_parts.PART_BYTES + 1) + 1
    starts = range(0, max(height, 1), step)
    pieces = [partial(columnar.read_slice, contents, format, start, step, []) for start in starts]
    return ColumnarFile(name, notes, schema, pieces)
