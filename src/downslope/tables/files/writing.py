"""Writing a table as CSV, TSV, Parquet or Arrow."""

import gzip
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import polars as pl

from downslope.support.atomic import STDOUT_NAME, attribute_os_errors, replacing
from downslope.support.errors import InputError
from downslope.support.escaping import printable
from downslope.tables.files.contents import DATA_KIND

_ROWS_PER_WRITE = 100_000
_COLUMNAR_SUFFIXES = (".parquet", ".arrow")
_FORMULA = r"^(?:\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r])"
_NUMBER_OR_DASH = r"^\s*(?:-+|[-+]?\p{Sc}?[0-9.,][0-9.,\s]*(?:[eE][-+]?[0-9]+)?[%\p{Sc}]?)\s*$"


def write_table(
    table: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str] | None
) -> None:
    """Write in the format that the path's ending names, or as CSV to standard output for None.

    The table may come as one or more frames of the same schema, of which few are held at a time.
    """
    frames = iter([table] if isinstance(table, pl.DataFrame) else table)
    if path is None:
        with attribute_os_errors(STDOUT_NAME):
            sys.stdout.flush()
            _write_text(frames, sys.stdout.buffer, ",")
            sys.stdout.buffer.flush()
        return
    suffix, is_gzip = parse_table_format(path)
    separator = "\t" if suffix == ".tsv" else ","
    is_plain_text = not is_gzip and suffix not in _COLUMNAR_SUFFIXES
    with replacing(path, DATA_KIND, allow_terminal=is_plain_text) as stream:
        if suffix in _COLUMNAR_SUFFIXES:
            _write_columnar(frames, stream, suffix)
        elif is_gzip:
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as packed:
                _write_text(frames, packed, separator)
        else:
            _write_text(frames, stream, separator)


def parse_table_format(path: str | os.PathLike[str]) -> tuple[str, bool]:
    """Return the suffix that selects the format, and whether the file is gzipped."""
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in ("", ".csv", ".tsv") and not name.endswith(_COLUMNAR_SUFFIXES):
        raise InputError(
            f"Cannot write {os.fspath(path)}: end its name in .csv, .tsv, .csv.gz, .tsv.gz, "
            ".parquet or .arrow. Spreadsheets open .csv files."
        )
    return suffix, name.endswith(".gz")


def _write_columnar(frames: Iterator[pl.DataFrame], stream: BinaryIO, suffix: str) -> None:
    from polars.io.plugins import register_io_source

    first, faults = next(frames), []

    # Polars would wrap what Python raises in errors of its own.
    @contextmanager
    def remembering() -> Iterator[None]:
        try:
            yield
        except BaseException as problem:
            faults.append(problem)
            raise

    def source(*_: object) -> Iterator[pl.DataFrame]:
        with remembering():
            yield from chain([first], frames)

    class Sink(io.RawIOBase):
        def write(self, data: Any) -> int:
            with remembering():
                return stream.write(data)

    query = register_io_source(source, schema=first.schema)
    try:
        (query.sink_parquet if suffix == ".parquet" else query.sink_ipc)(cast(BinaryIO, Sink()))
    except (pl.exceptions.PolarsError, OSError):
        if faults:
            raise faults[0] from None
        raise


def _write_text(
    frames: Iterator[pl.DataFrame], stream: BinaryIO | io.BufferedIOBase, separator: str
) -> None:
    first = next(frames)
    header = pl.DataFrame([first.columns], orient="row")
    slices = (rows for f in chain([first], frames) for rows in f.iter_slices(_ROWS_PER_WRITE))
    # Python does the writing, so that a closed pipe or a full disk raises its usual error.
    for rows in chain([header], slices):
        columns = [_without_formulas(column) for column in rows]
        safe = pl.DataFrame(list(map(_escape_cells, columns)) if stream.isatty() else columns)
        stream.write(safe.write_csv(include_header=False, separator=separator).encode())


def _escape_cells(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    return pl.Series(column.name, [cell and printable(cell) for cell in column], pl.String)


def _without_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe, which spreadsheets take to mean text, before anything they would run."""
    if column.dtype == pl.Duration:  # Polars writes these to text only when asked.
        column = column.dt.to_string("iso")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    risky = text.str.contains(_FORMULA)
    if not risky.any():
        return text
    risky &= ~text.str.contains(_NUMBER_OR_DASH)
    return ("'" + text).zip_with(risky, text).alias(column.name)
