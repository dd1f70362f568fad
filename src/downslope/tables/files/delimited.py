"""Reading CSV, TSV and space-aligned text."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.cells import Kind, Row, filled, folded, kind_of, shown
from downslope.tables.files.contents import (
    IN_MEMORY,
    Contents,
    Store,
    blocks_of_lines,
    for_polars,
    opened,
)
from downslope.tables.files.decoding import as_utf8, decoded
from downslope.tables.files.grid import Grid, no_rows
from downslope.tables.files.header import Layout, find_layout, with_row_names
from downslope.tables.files.names import column_names
from downslope.tables.files.numbers import NumberStyle, decimal_mark, plain_booleans
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.separators import find_separator, spaces_to_tabs

_SAMPLE_LINES = 160
_SAMPLE_BYTES = 100_000
_FEWEST_SAMPLE_LINES = 8
_LONGEST_PROSE = 10
_is_whole = re.compile(r" *[-+]?[0-9]{0,18}").fullmatch
_DECIMAL = r" *([-+]?([0-9]+MARK?[0-9]*|MARK[0-9]+)([eE][-+]?[0-9]+)?|NaN|nan|)"

Schema = dict[str, pl.DataType]


def find_table(
    contents: Contents, options: ReadOptions, notes: list[str], store: Store = IN_MEMORY
) -> "Delimited":
    """Work out from a file's first lines how to read the rest."""
    contents = as_utf8(contents, options.encoding, notes, store)
    lines = _first_lines(contents)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    if declared:
        lines[0] = "\n"
    separator = find_separator(lines, options.separator or (declared[1] if declared else None))
    if aligned := separator == " ":
        contents, separator = store(spaces_to_tabs(contents, lines)), "\t"
        lines = _first_lines(contents)
    numbered = list(_numbered_rows(lines, separator, strict=False))
    sample = [row or [] for _, row in numbered]
    layout = find_layout(sample, options, notes)
    rows = sample[layout.start :]
    # Without points or quotation marks, a comma too many is more likely a decimal comma.
    if separator != "," or any('"' in line or "." in line for line in lines):
        layout = with_row_names(layout, rows, notes)
    names = column_names(layout.header, layout.width, notes)
    skipped = numbered[layout.start][0] - 1 if layout.start < len(sample) else len(lines)

    mark = options.decimal or decimal_mark(cell for row in rows for cell in row)
    style = NumberStyle.of_text(mark, separator)
    likely = _likely_schema(names, rows, options, style)
    return Delimited(contents, separator, aligned, skipped, layout, style, likely)


def _first_lines(contents: Contents) -> list[str]:
    lines, size = [], 0
    with opened(contents) as stream:
        for line in islice(stream, _SAMPLE_LINES):
            lines.append(line)
            size += len(line)
            if size > _SAMPLE_BYTES and len(lines) >= _FEWEST_SAMPLE_LINES:
                break
    return io.StringIO(decoded(b"".join(lines))).readlines()


def _numbered_rows(
    lines: Sequence[str], separator: str, strict: bool
) -> Iterator[tuple[int, Row | None]]:
    """Each row with the line on which it starts. A fault gives None, and ends the rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error:
        yield start, None


def _likely_schema(
    names: Sequence[str], rows: Sequence[Row], options: ReadOptions, style: NumberStyle
) -> Schema:
    """The columns that start with plain numbers or booleans, which are quickest parsed as such."""
    schema: Schema = dict.fromkeys(names, pl.String())
    text, mark = set(map(folded, options.text)), style.plain_mark
    is_decimal = mark and re.compile(_DECIMAL.replace("MARK", re.escape(mark))).fullmatch
    for name, cells in zip(names, zip_longest(*rows, fillvalue=""), strict=False):
        if not any(cells) or (text and folded(name) in text):
            continue
        if all(map(_is_whole, cells)):
            schema[name] = pl.Int64()
        elif is_decimal and all(map(is_decimal, cells)):
            schema[name] = pl.Float64()
        elif all(cell.lower() in ("true", "false", "") for cell in cells):
            schema[name] = pl.Boolean()
    return schema


@dataclass(frozen=True)
class Delimited:
    """The rows of a text file, or a run of them."""

    contents: Contents
    separator: str
    aligned: bool
    skipped: int
    """How many lines of `contents` stand above the rows."""
    layout: Layout
    style: NumberStyle
    likely: Schema
    before: Contents = b""
    after: Contents = b""
    """The rest of the file on either side, which is read only to describe a fault."""

    @property
    def names(self) -> list[str]:
        return list(self.likely)

    def grid(self, as_text: bool = False) -> Grid:
        """The cells in their likely types, or all as text if any cell is of another."""
        text, schema = for_polars(self.contents), self.likely
        if self.style.plain_mark == ",":
            # Asked for decimal commas, Polars would also take the point in 1.234 for one.
            schema = {name: pl.String() if t.is_float() else t for name, t in schema.items()}
        cells = None if as_text else self._read(text, schema)
        if cells is None:
            cells = self._as_text(text)
        height = cells.height
        return Grid(
            self.layout,
            self.style,
            cells,
            lambda: self._as_text(text),
            lambda: self._short_rows(text, height),
            self.aligned,
            lambda cells: pl.DataFrame([self._narrowed(column) for column in cells]),
        )

    def _as_text(self, text: Path | bytes) -> pl.DataFrame:
        schema: Schema = dict.fromkeys(self.likely, pl.String())
        cells = self._read(text, schema)
        return pl.DataFrame(self._mended(text), schema, orient="row") if cells is None else cells

    def _narrowed(self, column: pl.Series) -> pl.Series:
        """The column in its likely type, or with a late 1.5 as floats, if every cell allows."""
        likely = self.likely[column.name]
        if column.dtype == likely:
            return column
        gaps = column.null_count() + int((column == "").sum())
        readings: dict[pl.DataType, list[Callable[[pl.Series], pl.Series | None]]] = {
            pl.Int64(): [_integers, self._floats],
            pl.Float64(): [self._floats],
        }
        for read in readings.get(likely, [plain_booleans]):
            if (values := read(column)) is not None and values.null_count() == gaps:
                return values
        return column

    def _floats(self, text: pl.Series) -> pl.Series | None:
        mark = self.style.plain_mark
        if mark == "," and not text.str.contains(".", literal=True).any():
            return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return text.cast(pl.Float64, strict=False) if mark == "." else None

    def _short_rows(self, text: Path | bytes, height: int) -> pl.Series:
        def in_each_line(mark: str) -> pl.Expr:
            return pl.col("line").str.count_matches(mark, literal=True)

        lines = pl.scan_lines(text, glob=False).slice(self.skipped)
        separators = lines.select(in_each_line(self.separator)).collect().to_series()
        if len(separators) != height:
            # Cells span lines. A row ends where the quotation marks so far are even.
            ends = lines.select(in_each_line('"').cum_sum() % 2 == 0).collect().to_series()
            so_far = separators.cum_sum().filter(ends)
            separators = so_far - so_far.shift(fill_value=0)
        is_short = separators < len(self.likely) - 1
        return is_short.arg_true() if len(is_short) == height else no_rows()

    def _read(self, text: Path | bytes, schema: Schema) -> pl.DataFrame | None:
        if _ends_in_lone_quote(text, self.separator):
            return None
        try:
            return pl.read_csv(
                text,
                has_header=False,
                separator=self.separator,
                skip_lines=self.skipped,
                schema=schema,
                missing_columns="insert",
                glob=False,
            )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None

    def _mended(self, text: Path | bytes) -> Iterator[Row]:
        """Rows that Polars refuses: with inch marks, spare separators or prose below the table."""
        lines = io.StringIO(decoded(text)).readlines()
        lines[: self.skipped] = ["\n"] * self.skipped
        with opened(self.after) as rest:
            last_line = len(lines) + len(list(islice(rest, _LONGEST_PROSE + 1)))
        width = len(self.likely)
        for line, row in _numbered_rows(lines, self.separator, strict=True):
            if line <= self.skipped:
                continue
            if row is None:
                raise InputError(
                    f"Line {self._in_file(line)}, {shown([lines[line - 1]])}, has a quotation mark "
                    "that is not closed where its cell ends, or a stray control character."
                )
            if filled(row[width:]):
                if line < last_line - _LONGEST_PROSE or Kind.NUMBER in map(kind_of, row[:width]):
                    raise InputError(
                        f"Line {self._in_file(line)}, {shown(row)}, has {len(row)} cells where the "
                        f"table has {width}. Put quotation marks around any cell that holds the "
                        "separator, or give --separator or --no-header."
                    )
                row = [self.separator.join(row)]
            yield [*row[:width], *[""] * (width - len(row))]

    def _in_file(self, line: int) -> int:
        return line + sum(block.count(b"\n") for block in blocks_of_lines(self.before))


def _integers(text: pl.Series) -> pl.Series:
    return text.cast(pl.Int64, strict=False)


def _ends_in_lone_quote(text: Path | bytes, separator: str) -> bool:
    """In a column of numbers, that would make Polars print a panic."""
    with opened(text) as stream:
        stream.seek(max(0, stream.seek(0, io.SEEK_END) - 3))
        return stream.read().removesuffix(b"\r").endswith((f'{separator}"'.encode(), b'\n"'))
