"""Reading numbers typed with separators, currency signs or units."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.cells import CURRENCY, QUANTITY
from downslope.tables.files.whole import Whole

DECIMAL_COMMAS = "Read commas in numbers as decimal marks."
_MOST_UNITS = 10_000
_OTHER_MARK = {".": ",", ",": "."}
_WRITTEN_WITH = {
    ".": r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3})(?:\.[0-9]*)?$",
    ",": r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]*)?$",
}
_SIGN = rf"^(?:%|{CURRENCY})$"
_MULTIPLIER = r"(?i)(k|m|b|mn|bn|million|billion)$|[千万萬亿億]"


@dataclass(frozen=True)
class NumberStyle:
    """How to read 1,234 and 1.234 in a column that holds no clue of its own."""

    decimal: str | None
    points_are_decimal: bool
    commas_part_thousands: bool = False

    @classmethod
    def of_text(cls, decimal: str | None, separator: str) -> "NumberStyle":
        """Where cells settle nothing, go by the separator: semicolons suggest another locale."""
        points_are_decimal = decimal == "." if decimal else separator != ";"
        return cls(decimal, points_are_decimal, commas_part_thousands=separator == ",")

    @property
    def plain_mark(self) -> str | None:
        """The mark of the floats that are parsed before their column is looked at, if any are."""
        return "." if self.points_are_decimal else self.decimal


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of most of the cells that can be read only one way."""
    quantity = re.compile(QUANTITY).match
    with_point, with_comma = (re.compile(pattern).match for pattern in _WRITTEN_WITH.values())
    lead = 0
    for cell in cells:
        if ("." in cell or "," in cell) and (parts := quantity(cell.strip())):
            lead += bool(with_point(parts["digits"])) - bool(with_comma(parts["digits"]))
            if abs(lead) > 50:
                break
    return None if lead == 0 else "." if lead > 0 else ","


def plain_numbers(text: pl.Series, whole: Whole) -> pl.Series:
    """Integers if all are, and otherwise floats. Anything else becomes null."""
    floats, integers = text.cast(pl.Float64, strict=False), text.cast(pl.Int64, strict=False)
    with whole.together():
        n_floats, n_integers = whole.total(floats.count()), whole.total(integers.count())
    return integers if n_integers == n_floats > 0 else floats


def plain_booleans(text: pl.Series) -> pl.Series:
    """Anything but true and false becomes null."""
    truth = {"true": True, "false": False}
    return text.str.to_lowercase().replace_strict(truth, default=None, return_dtype=pl.Boolean)


def typed_numbers(
    text: pl.Series, style: NumberStyle, given: str | None, notes: list[str], whole: Whole
) -> pl.Series:
    """The numbers in trimmed text, as bare text, with null for each cell that holds none."""
    parts = (
        text.str.replace("\u2212", "-", literal=True).str.extract_groups(QUANTITY).struct.unnest()
    )
    digits = parts["digits"].str.replace_all("[ '\u2019]", "")
    fits = {mark: digits.str.contains(pattern) for mark, pattern in _WRITTEN_WITH.items()}
    units = parts.select(pl.concat_str("currency", "unit", ignore_nulls=True)).to_series()
    with whole.together():
        only = {mark: whole.total((fits[mark] & ~fits[_OTHER_MARK[mark]]).sum()) for mark in fits}
        unclear = whole.first(text.filter(fits["."] & fits[","] & digits.str.contains("[.,]")))
        unit_counts = whole.tally(units.filter(units != ""), _MOST_UNITS)
        count = whole.total(digits.count())
    mark = given or _column_mark(text.name, only["."] - only[","], unclear, style, notes)
    other = _OTHER_MARK[mark]
    if mark == "," and only[","]:
        notes.append(DECIMAL_COMMAS)

    def read_with(mark: str) -> pl.Expr:
        bare = pl.lit(digits).str.replace_all(_OTHER_MARK[mark], "", literal=True)
        return pl.when(fits[mark]).then(bare.str.replace(",", ".", literal=True))

    # Accountants put losses in brackets.
    negative = (pl.col("sign") + pl.col("late_sign")).str.contains("[-(]")
    sign = pl.when(negative).then(pl.lit("-")).otherwise(pl.lit(""))
    number = sign + pl.coalesce(read_with(mark), read_with(other)) + pl.col("exponent")
    comparable = _in_usual_unit(units, unit_counts, count, text.name, notes)
    return parts.select(pl.when(comparable).then(number).alias(text.name)).to_series()


def _column_mark(
    name: str, lead_of_points: int, example: str | None, style: NumberStyle, notes: list[str]
) -> str:
    """`example` is a cell that either mark would explain."""
    if lead_of_points or example is None:
        return "," if lead_of_points < 0 else "."
    if "." in example and style.points_are_decimal:
        return "."
    if style.decimal:
        return style.decimal
    if "," in example and style.commas_part_thousands:
        notes.append(f"Read the comma in {example!r} as parting thousands; --decimal changes that.")
        return "."
    raise InputError(
        f"In column {name!r}, the mark in {example!r} could part decimals or thousands. "
        "Give --decimal . or --decimal , to name the decimal mark."
    )


def _in_usual_unit(
    units: pl.Series, unit_counts: dict[str, int], count: int, name: str, notes: list[str]
) -> pl.Series:
    """Which cells are in the column's one unit: 300 g among kilograms is not the number 300."""
    bare = units == ""
    if not unit_counts:
        return bare
    usual = max(sorted(unit_counts), key=unit_counts.__getitem__)
    matching = units == usual
    if 2 * unit_counts[usual] <= count and not re.match(_SIGN, usual):
        return bare
    notes.append(f"Read {name!r} as numbers, without the {usual!r}.")
    is_multiplier = re.match(_MULTIPLIER, re.sub(CURRENCY, "", usual))
    return matching if is_multiplier else matching | bare
