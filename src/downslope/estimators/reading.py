"""The file reader as a library call."""

import os
import warnings
from collections.abc import Iterable

import polars as pl

from downslope.models.settings import check_boolean
from downslope.support.errors import ReadWarning
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.paths import matching_paths
from downslope.tables.files.reading import read_file


def read_table(
    path: str | os.PathLike[str],
    *,
    missing: Iterable[object] = (),
    categorical: Iterable[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    header: bool | None = None,
    quiet: bool = False,
) -> pl.DataFrame:
    """The Polars frame that the command line would fit, from a file or a glob of several.

    `docs/command-line.md` explains the options.
    A `ReadWarning` says what was assumed or changed on the way, unless `quiet`.
    """
    check_boolean("quiet", quiet)
    check_boolean("day_first", day_first, allow_none=True)
    check_boolean("header", header, allow_none=True)
    gaps, text = (
        (str(given),) if isinstance(given, str | int | float) else tuple(map(str, given))
        for given in (missing, categorical)
    )
    options = ReadOptions(encoding, sheet, separator, decimal, day_first, header, gaps, text)
    first, *others = matching_paths(path)
    if others:
        from downslope.tables.files.scanning import scan_files

        parts = scan_files(path, options)
        frame, notes = parts.with_strings().gathered(), parts.notes
    else:
        table = read_file(first, options)
        frame, notes = table.frame, table.notes
    if notes and not quiet:
        warnings.warn(" ".join(notes), ReadWarning, stacklevel=2)
    return frame
