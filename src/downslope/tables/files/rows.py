"""Finding the rows below a header that are not data: empty rows, repeated headers, footers."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.cells import Row, counted, filled, folded, shown
from downslope.tables.files.contents import CHANGED
from downslope.tables.files.grid import Grid, no_rows
from downslope.tables.files.profile import Profile

_LONGEST_FOOTER = 20
_is_total = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|totale?|totaal|合計|合计|總計|总计|итого) ?:?"
).fullmatch
_is_statistic = re.compile(r"(average|mean|median|min|max|count|平均) ?:?").fullmatch
_is_remark = re.compile(r"[#*`(©]|(notes?|sources?)\b|[^0-9]+:").match


@dataclass(frozen=True)
class Survey:
    """What a run of a file's rows shows by itself. Positions count from the run's start."""

    height: int
    strays: pl.Series | None
    """Which rows are empty or repeat the header, if any are."""
    n_empty: int
    n_repeats: int
    n_short: int
    first_short: int
    last_rows: dict[int, tuple[Any, ...]]
    """By position, the last rows that are not empty. A footer would be among them."""
    last_short: list[int]

    def data_rows(self, cells: pl.DataFrame, end: int | None = None) -> pl.DataFrame:
        """The run's cells without its strays, up to a position."""
        if cells.height != self.height:
            raise InputError(CHANGED)
        cells = cells.slice(0, end)
        is_stray = None if self.strays is None else self.strays.slice(0, end)
        return cells.filter(~is_stray) if is_stray is not None and is_stray.any() else cells

    def n_data_rows(self, end: int) -> int:
        return end if self.strays is None else end - int(self.strays.head(end).sum())


def surveyed(grid: Grid) -> Survey:
    cells, height = grid.cells, grid.cells.height
    empty, repeats = _empty_rows(cells), _repeated_headers(grid)
    last = pl.Series(range(max(0, height - _LONGEST_FOOTER), height), dtype=pl.UInt32)
    strays, short = None, _short_rows(grid)
    if len(empty) or repeats:
        strays = pl.repeat(False, height, eager=True).scatter(empty, True)
        last = (~strays).arg_true().tail(_LONGEST_FOOTER)
        strays.scatter(pl.Series(repeats, dtype=pl.UInt32), True)
        short = short.filter(~strays.gather(short))
    first_short = short[0] if len(short) else 0
    last_rows = dict(zip(last, cells[last].rows(), strict=True))
    counts = len(empty), len(repeats), len(short)
    return Survey(
        height, strays, *counts, first_short, last_rows, short.tail(_LONGEST_FOOTER).to_list()
    )


def data_ends(
    surveys: Sequence[Survey],
    profile: Profile,
    aligned: bool,
    occurrences: Callable[[int, str], int],
    run_as_text: Callable[[int], pl.DataFrame],
    notes: list[str],
) -> list[int]:
    """Where the data end in each of a file's runs of rows. What is skipped gets a note.

    `occurrences` counts a label in the column at a position, throughout the file. `run_as_text`
    reads a numbered run again, so that a note can quote a row as it was typed.
    """
    *starts, height = accumulate((survey.height for survey in surveys), initial=0)
    runs = list(zip(starts, surveys, strict=True))

    def quoted(at: int) -> str:
        number = bisect_right(starts, at) - 1
        return shown(_as_text(run_as_text(number).row(at - starts[number])))

    last = {start + at: row for start, run in runs for at, row in run.last_rows.items()}
    end = _footer_start(last, profile, occurrences)
    if footer := [at for at in last if at >= end]:
        count = counted(len(footer), "line")
        notes.append(f"Skipped {count} below the table, from {quoted(footer[0])}.")
    empty_at_end = height - end - len(footer)
    if inner := sum(run.n_empty for run in surveys) - empty_at_end:
        notes.append(f"Skipped {counted(inner, 'empty row')}.")
    if repeats := sum(run.n_repeats for run in surveys):
        notes.append(f"Skipped {counted(repeats, 'row')} that only repeated the header.")
    short_at_end = sum(start + at >= end for start, run in runs for at in run.last_short)
    if short := sum(run.n_short for run in surveys) - short_at_end:
        first = quoted(next(start + run.first_short for start, run in runs if run.n_short))
        _report_short_rows(short, first, aligned, notes)
    return [min(max(end - start, 0), run.height) for start, run in runs]


def occurrences_in(column: pl.Series, label: str) -> int:
    return int((column == label).sum()) if column.dtype == pl.String else 0


def _empty_rows(cells: pl.DataFrame) -> pl.Series:
    if any(column.dtype != pl.String and not column.has_nulls() for column in cells):
        return no_rows()
    suspects = cells.with_row_index(" row")  # No column's name starts with a space.
    for at in range(cells.width):
        column = suspects.to_series(at + 1)
        if column.dtype == pl.String:
            column = column.str.strip_chars().replace("", None)
        suspects = suspects.filter(column.is_null())
        if suspects.is_empty():
            break
    return suspects.to_series()


def _repeated_headers(grid: Grid) -> list[int]:
    header, cells = grid.layout.header, grid.cells
    if header is None or len(header) < 2 or any(dtype != pl.String for dtype in cells.dtypes):
        return []
    suspects = (
        cells.to_series(-1).fill_null("").str.strip_chars() == header[-1].strip()
    ).arg_true()
    rows = zip(suspects, cells[suspects].fill_null("").iter_rows(), strict=True)
    return [at for at, row in rows if filled(row) == filled(header)]


def _short_rows(grid: Grid) -> pl.Series:
    last = grid.cells.to_series(-1)
    has_gaps = last.has_nulls() or occurrences_in(last, "")
    return grid.short_rows() if has_gaps else no_rows()


def _as_text(cells: Sequence[Any]) -> Row:
    return ["" if cell is None else str(cell).removesuffix(".0") for cell in cells]


def _footer_start(
    last_rows: Mapping[int, Sequence[Any]], profile: Profile, occurrences: Callable[[int, str], int]
) -> int:
    """Walk up from the end while rows could be a footer, and cut at the highest that must be."""

    def row_at(at: int) -> Row:
        return _as_text(last_rows.get(at, ()))

    def has_own_label(row: Row) -> bool:
        """So that it is not a category that happens to be "Total"."""
        return occurrences(*next((at, cell) for at, cell in enumerate(row) if cell.strip())) == 1

    start = end = max(last_rows, default=-1) + 1
    for at in range(end - 1, max(end - _LONGEST_FOOTER, 0), -1):
        if not filled(row := row_at(at)):
            continue
        label, after_blank = folded(filled(row)[0]), not filled(row_at(at - 1))
        if _is_remark_row(row, after_blank, profile) or (_is_total(label) and has_own_label(row)):
            start = at
        elif not (_is_statistic(label) or _is_sparse_text(row, profile)):
            break
    return start


def _is_sparse_text(row: Row, profile: Profile) -> bool:
    return not profile.values_and_words(row)[0] and profile.is_sparse(row)


def _is_remark_row(row: Row, after_blank: bool, profile: Profile) -> bool:
    values, words = profile.values_and_words(row)
    if values or not profile.value_kinds or len(row) == 1:
        return False
    if _is_remark(folded(filled(row)[0])) and (words or profile.is_sparse(row)):
        return True
    return profile.is_sparse(row) and (after_blank or words > 0)


def _report_short_rows(count: int, first: str, aligned: bool, notes: list[str]) -> None:
    if aligned:
        raise InputError(
            f"The row {first} has too few cells, and spaces do not show which are missing. "
            "Write NA in each gap, or give --separator."
        )
    rows = counted(count, "row")
    notes.append(f"Filled the end of {rows} with gaps for lack of cells, from {first}.")
