"""Reading Parquet and Arrow files, whose columns carry their own types."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.contents import Contents, Format, for_polars, opened
from downslope.tables.files.names import column_names
from downslope.tables.frames import bytes_a_row

_OTHER_BASIC_TYPES = (pl.Boolean, pl.String, pl.Enum, pl.Null)


def read_columnar(contents: Contents, format: Format, notes: list[str]) -> pl.DataFrame:
    readers = {"parquet": pl.read_parquet, "arrow": pl.read_ipc, "arrow stream": pl.read_ipc_stream}
    with _suspecting_damage(format), opened(for_polars(contents)) as stream:
        frame = readers[format](stream)
    return _in_basic_types(frame, notes)


def read_slice(path: Path, format: Format, start: int, size: int, notes: list[str]) -> pl.DataFrame:
    with _suspecting_damage(format):
        frame = _scanned(path, format).slice(start, size).collect()
    return _in_basic_types(frame, notes)


def height_of(path: Path, format: Format) -> int:
    with _suspecting_damage(format):
        return int(_scanned(path, format).select(pl.len()).collect().item())


def decoded_size(path: Path, format: Format) -> int:
    """A guess at the memory that the whole file would take."""
    with _suspecting_damage(format):
        schema = _scanned(path, format).collect_schema()
    return max(path.stat().st_size, height_of(path, format) * bytes_a_row(schema))


def _scanned(path: Path, format: Format) -> pl.LazyFrame:
    scan = pl.scan_parquet if format == "parquet" else pl.scan_ipc
    return scan(path, glob=False, hive_partitioning=False)


@contextmanager
def _suspecting_damage(format: Format) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as problem:
        raise InputError(f"The {format.title()} file is damaged or cut short.") from problem


def _in_basic_types(frame: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    frame.columns = column_names(frame.columns, frame.width, notes)
    return pl.DataFrame([_in_basic_type(column) for column in frame])


def _in_basic_type(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_decimal():
        return column.cast(pl.Float64)
    if dtype == pl.Categorical:
        return column.cast(pl.String)
    if dtype.is_numeric() or dtype.is_temporal() or dtype in _OTHER_BASIC_TYPES:
        return column
    cells = [None if cell is None else str(cell) for cell in column.to_list()]
    return pl.Series(column.name, cells, pl.String)
