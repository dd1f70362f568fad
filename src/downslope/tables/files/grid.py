"""The cells of a text file or a sheet, before their meaning is known."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from downslope.tables.files.header import Layout
from downslope.tables.files.numbers import NumberStyle


def no_rows() -> pl.Series:
    return pl.Series(dtype=pl.UInt32)


@dataclass(frozen=True)
class Grid:
    layout: Layout
    style: NumberStyle
    cells: pl.DataFrame
    """Every row below the header. Plain numbers may be parsed already; the rest is text."""
    as_text: Callable[[], pl.DataFrame]
    """The same cells, all as they were typed."""
    short_rows: Callable[[], pl.Series] = no_rows
    """The positions of rows that had too few cells."""
    aligned: bool = False
    """Whether runs of spaces part the cells, so that an empty cell leaves no trace."""
    narrowed: Callable[[pl.DataFrame], pl.DataFrame] = pl.DataFrame
    """Parses the plain columns of cells that had to be read as text."""
