"""Deciding what each column holds, and converting it."""

import math
from dataclasses import replace

import polars as pl

from downslope.support.errors import listed
from downslope.tables.files.cells import GAPS_AMONG_VALUES, Kind, counted, folded, usual_kind
from downslope.tables.files.dates import iso_dates, narrowed, typed_dates
from downslope.tables.files.labels import MOST_SPELLINGS, tidy_labels, without_gaps
from downslope.tables.files.numbers import (
    DECIMAL_COMMAS,
    NumberStyle,
    plain_booleans,
    plain_numbers,
    typed_numbers,
)
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.whole import Whole

_SAMPLE_CELLS = 200
_MOST_GAP_SPELLINGS = 1000
_MOST_SLIPS = 10_000
# A workbook's real numbers never end in a zero after the point, so these were typed as text.
_TYPED_THOUSANDS = r"[0-9]\.[0-9]{2}0\s*$"


class ColumnReader:
    """Gives columns their types. `style` is None for a file whose text is never numbers.

    It may be shown only a part of a column, so it decides by what `whole` says, never by the cells
    in hand. A column that needs no change is given back as the same object.
    """

    def __init__(
        self,
        options: ReadOptions,
        style: NumberStyle | None,
        notes: list[str],
        whole: Whole | None = None,
    ) -> None:
        self._options, self._style, self._notes = options, style, notes
        self._whole = whole or Whole()
        self._text = set(map(folded, options.text))
        self._numbers = set(map(folded, options.numbers))
        self._missing = set(map(folded, options.missing))
        self._gaps = GAPS_AMONG_VALUES | self._missing
        spelled = pl.Series([text.replace(",", ".") for text in self._missing], dtype=pl.String)
        self._missing_numbers = spelled.cast(pl.Float64, strict=False).drop_nulls().to_list()

    def typed(self, column: pl.Series) -> pl.Series:
        name = folded(column.name)
        if name in self._text:
            text = column if column.dtype == pl.String else column.cast(pl.String)
            return tidy_labels(text, self._missing, False, self._notes, self._whole)
        if column.dtype == pl.String:
            column = self._from_text(column, is_known_number=name in self._numbers)
        elif column.dtype.is_float() and self._style and self._style.plain_mark == ",":
            self._notes.append(DECIMAL_COMMAS)
        return self._without_missing_numbers(column) if column.dtype.is_numeric() else column

    def _from_text(self, text: pl.Series, is_known_number: bool) -> pl.Series:
        style = self._style or NumberStyle(None, points_are_decimal=True)
        if (
            style.decimal == ","
            and style.points_are_decimal
            and self._whole.total(text.str.contains(_TYPED_THOUSANDS).sum())
        ):
            style = replace(style, points_are_decimal=False)
        may_be_numbers = is_known_number or self._style is not None
        if may_be_numbers and (numbers := self._plain_numbers(text, style)) is not None:
            return numbers
        kind, sample = (Kind.NUMBER, []) if is_known_number else self._sampled_kind(text)
        if kind is Kind.DATE:
            cells = without_gaps(text, self._gaps) if self._missing else text
            if (dates := iso_dates(cells, sample[0], self._whole)) is not None:
                return dates
        if kind is Kind.WORD or (kind is Kind.NUMBER and not may_be_numbers):
            return self._labels(text)
        return self._converted(text, kind, style, is_known_number)

    def _plain_numbers(self, text: pl.Series, style: NumberStyle) -> pl.Series | None:
        """The quick way, where every cell is a bare number or a gap."""
        whole = self._whole
        has_commas = style.decimal == "," and not whole.total(
            text.str.contains(".", literal=True).sum()
        )

        def bare(cells: pl.Series) -> pl.Series:
            return cells.str.replace(",", ".", literal=True) if has_commas else cells

        first = bare(whole.among_first(20, text))
        with whole.together():
            n_cells = whole.total(first.count())
            n_numbers = whole.total(first.cast(pl.Float64, strict=False).count())
        if n_cells and not n_numbers:
            return None
        with whole.together():
            numbers = plain_numbers(bare(text), whole)
            others = whole.distinct(text.filter(numbers.is_null()), _MOST_GAP_SPELLINGS)
            count = whole.total(numbers.count())
        if numbers.dtype.is_float() and not (has_commas or style.points_are_decimal):
            return None
        are_gaps = (cell is None or folded(cell) in self._gaps for cell in others)
        if len(others) == _MOST_GAP_SPELLINGS or not all(are_gaps):
            return None
        if has_commas and numbers.dtype.is_float() and count:
            self._notes.append(DECIMAL_COMMAS)
        return numbers

    def _sampled_kind(self, text: pl.Series) -> tuple[Kind, list[str]]:
        def filled(cells: list[str]) -> list[str]:
            return [cell for cell in cells if folded(cell) not in self._gaps]

        cells = text.drop_nulls()
        if not (sample := filled(self._whole.spread(cells, _SAMPLE_CELLS))):
            spellings = sorted(self._whole.distinct(cells, MOST_SPELLINGS))
            sample = filled(spellings[:: len(spellings) // _SAMPLE_CELLS + 1])
        return usual_kind(sample), sample

    def _converted(self, text: pl.Series, kind: Kind, style: NumberStyle, force: bool) -> pl.Series:
        """The column as values of one kind, unless too many cells are something else."""
        whole = self._whole
        if kind is Kind.GAP:
            labels = self._labels(text)
            return labels if whole.total(labels.count()) else labels.cast(pl.Float64)
        cells = without_gaps(text.str.normalize("NFKC").str.strip_chars(' \t\r\n\0"'), self._gaps)
        notes: list[str] = []
        if kind is Kind.NUMBER:
            values = typed_numbers(cells, style, self._options.decimal, notes, whole)
        elif kind is Kind.DATE:
            values = typed_dates(cells, self._options.day_first, notes, whole)
        else:
            values = plain_booleans(cells)
        with whole.together():
            if kind is not Kind.BOOLEAN:
                values = (plain_numbers if kind is Kind.NUMBER else narrowed)(values, whole)
            odd = cells.filter(values.is_null()).drop_nulls()
            n_odd, n_values = whole.total(len(odd)), whole.total(values.count())
            examples = listed(whole.distinct(odd, 3))
        if n_odd and not force and not self._are_slips(odd, n_odd, values, n_values):
            if n_values > n_odd:
                self._notes.append(f"Read {text.name!r} as text, since it holds {examples}.")
            return self._labels(text)
        if n_odd:
            noun = {Kind.NUMBER: "a number", Kind.DATE: "a date"}.get(kind, "true or false")
            count = counted(n_odd, "cell")
            notes.append(f"In {text.name!r}, made a gap of {count} not {noun}: {examples}.")
        self._notes.extend(notes)
        return values

    def _are_slips(self, odd: pl.Series, n_odd: int, values: pl.Series, n_values: int) -> bool:
        """Whether odd cells are slips among values, rather than categories as in 1, 2, 3, "4+"."""
        if n_odd > n_values or n_odd <= max(1, n_values / 50):
            return n_odd <= n_values
        if (n_spellings := len(self._whole.distinct(odd, _MOST_SLIPS))) == _MOST_SLIPS:
            return False
        enough = max(6, 4 * n_spellings)
        return len(self._whole.distinct(values.drop_nulls(), enough)) == enough

    def _labels(self, text: pl.Series) -> pl.Series:
        return tidy_labels(text, self._missing, True, self._notes, self._whole)

    def _without_missing_numbers(self, numbers: pl.Series) -> pl.Series:
        whole = self._whole
        # A finite sum shows in one pass that there is no NaN or infinity.
        if numbers.dtype.is_float() and whole.total(not math.isfinite(numbers.sum())):
            if infinite := whole.total(numbers.is_infinite().sum()):
                count = counted(infinite, "infinite value")
                self._notes.append(f"In {numbers.name!r}, made a gap of {count}.")
            numbers = numbers.set(~numbers.is_finite().fill_null(True), None)
        for number in self._missing_numbers:
            if whole.total((is_missing := numbers.cast(pl.Float64) == number).sum()):
                numbers = numbers.set(is_missing.fill_null(False), None)
        return numbers
