"""Reading a sheet of a workbook."""

import fastexcel
import polars as pl

from downslope.support.errors import InputError, listed
from downslope.tables.files.cells import folded
from downslope.tables.files.contents import Contents, whole
from downslope.tables.files.grid import Grid
from downslope.tables.files.header import find_layout
from downslope.tables.files.names import column_names
from downslope.tables.files.numbers import NumberStyle, decimal_mark
from downslope.tables.files.options import ReadOptions

_SAMPLE_ROWS = 160


def read_workbook(contents: Contents, options: ReadOptions, notes: list[str]) -> Grid:
    try:
        book = fastexcel.read_excel(whole(contents))
        sheet = _named_sheet(book, options.sheet) if options.sheet else _main_sheet(book, notes)
        text = _as_text(book, sheet)
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError) as problem:
        raise InputError(
            "This is not a workbook, or it is damaged or protected by a password."
        ) from problem
    sample = text.head(_SAMPLE_ROWS).fill_null("").rows()
    layout = find_layout(sample, options, notes)
    cells = text.slice(layout.start)
    cells.columns = column_names(layout.header, layout.width, notes)
    # Real numbers come out with a point in any locale, so only cells with a comma are evidence.
    typed = (cell for row in sample[layout.start :] for cell in row if "," in cell)
    style = NumberStyle(options.decimal or decimal_mark(typed), points_are_decimal=True)
    return Grid(layout, style, cells, lambda: cells)


def _named_sheet(book: fastexcel.ExcelReader, wanted: str) -> str:
    by_number = {str(number): name for number, name in enumerate(book.sheet_names, start=1)}
    sheets = by_number | {folded(name): name for name in book.sheet_names}
    if folded(wanted) not in sheets:
        raise InputError(f"There is no sheet {wanted!r}, only {listed(book.sheet_names, 20)}.")
    return sheets[folded(wanted)]


def _main_sheet(book: fastexcel.ExcelReader, notes: list[str]) -> str:
    """The first visible sheet that is not tiny beside the others, as a cover sheet is."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
    sizes = {s.name: s.height * s.width for s in sheets if s.visible == "visible" and s.height}
    if not sizes:
        raise InputError("The file is empty.")
    chosen = next(name for name, size in sizes.items() if 4 * size >= max(sizes.values()))
    if others := [name for name in sizes if name != chosen]:
        notes.append(f"Read the sheet {chosen!r}; for {listed(others)}, give --sheet.")
    return chosen


def _as_text(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Every cell as text. fastexcel rounds numbers in doing so, so their digits are put back."""
    text = book.load_sheet(sheet, header_row=None, dtypes="string").to_polars()
    exact = book.load_sheet(sheet, header_row=None, dtypes="float").to_polars()
    return text.select(
        pl.when(pl.col(numbers.name).cast(pl.Float64, strict=False) != numbers)
        .then(numbers.cast(pl.String))
        .otherwise(pl.col(numbers.name))
        .alias(numbers.name)
        for numbers in exact
    )
