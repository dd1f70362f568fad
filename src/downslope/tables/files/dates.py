"""Reading dates and timestamps in the usual spellings."""

import re
from typing import NamedTuple

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.cells import DATE
from downslope.tables.files.whole import Whole

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_NUMBER_OF_MONTH = {name: str(number) for number, name in enumerate(_MONTHS.split(), start=1)}
_iso_parts = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:(?P<mark>[T ])[0-9:]{8}(?:\.(?P<fraction>(?:[0-9]{3}){1,3}))?)?"
).fullmatch


def iso_dates(text: pl.Series, example: str, whole: Whole) -> pl.Series | None:
    """The quick way, where every cell is in the ISO form of the example."""
    if not (parts := _iso_parts(example)):
        return None
    time = f"{parts['mark']}%H:%M:%S" if parts["mark"] else ""
    fraction = f"%.{len(parts['fraction'])}f" if parts["fraction"] else ""
    format = f"%Y-%m-%d{time}{fraction}"
    # Polars would take 05-01-24 for the year 5.
    if whole.total((text.str.len_bytes() < len(example)).sum()):
        return None
    # A lazy query shares the rows among the cores.
    parsed = pl.first().str.to_datetime(format, time_unit="us", strict=False, cache=False)
    moments = text.to_frame().lazy().select(parsed).collect().to_series()
    with whole.together():
        n_unread = whole.total(moments.null_count() - text.null_count())
        dates = narrowed(moments, whole)
    return None if n_unread else dates


def typed_dates(
    text: pl.Series, day_first: bool | None, notes: list[str], whole: Whole
) -> pl.Series:
    """The moments in trimmed text, with null for each cell that holds none."""
    parts = text.str.extract_groups(DATE).struct.unnest()
    by_day = parts.select(_moment(day_first=True).alias(text.name)).to_series()
    by_month = parts.select(_moment(day_first=False).alias(text.name)).to_series()
    with whole.together():
        examples = _Examples(
            unclear=whole.first(text.filter(by_day != by_month)),
            only_by_day=whole.first(text.filter(by_day.is_not_null() & by_month.is_null())),
            only_by_month=whole.first(text.filter(by_month.is_not_null() & by_day.is_null())),
        )
        dotted = not whole.total((parts["mark"] != ".").sum())
        has_zones = whole.total(parts["zone_hours"].count())
    if day_first is None:
        day_first = _is_day_first(text.name, examples, dotted, notes)
    if has_zones:
        notes.append(f"Converted the times in {text.name!r} to UTC.")
    return by_day if day_first else by_month


class _Examples(NamedTuple):
    """The first cell that is a date with the day or the month first, or with only one of them."""

    unclear: str | None
    only_by_day: str | None
    only_by_month: str | None


def _is_day_first(name: str, examples: _Examples, dotted: bool, notes: list[str]) -> bool:
    unclear, only_by_day, only_by_month = examples
    if only_by_day and only_by_month:
        problem = f"{only_by_day!r} has the day first and {only_by_month!r} the month"
    elif only_by_day or only_by_month or not unclear:
        return not only_by_month
    elif dotted:  # Nobody writes the month first with points.
        notes.append(f"Read {unclear!r} with the day first; --month-first changes that.")
        return True
    else:
        problem = f"{unclear!r} could have the day or the month first"
    raise InputError(f"In column {name!r}, {problem}. Give --day-first or --month-first.")


def _moment(day_first: bool) -> pl.Expr:
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    year_first, month_only = first.str.contains("^[0-9]{4}$"), third.is_null()
    month_first = (
        first.str.contains("^[^0-9]")
        | month_only
        | (second.str.contains("^[0-9]") & (not day_first))
    )
    year = pl.when(year_first).then(first).when(month_only).then(second).otherwise(third)
    month = pl.when(month_first & ~year_first).then(first).otherwise(second)
    day = (
        pl.when(month_only).then(pl.lit("1")).when(year_first).then(third)
        .when(month_first).then(second).otherwise(first)
    )  # fmt: skip
    century = pl.when(year < "69").then(pl.lit("20")).otherwise(pl.lit("19"))
    year = (
        pl.when(year.str.contains("^[12][0-9]{3}$")).then(year)
        .when((year.str.len_bytes() == 2) & ~month_only).then(century + year)
    )  # fmt: skip
    month = month.str.to_lowercase().str.head(3).replace(_NUMBER_OF_MONTH)
    date = pl.concat_str(year, month, day, separator="-")
    return date.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False) + _time_of_day()


def _time_of_day() -> pl.Expr:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = pl.coalesce(number("hour") % 12 + 12 * (half == "pm"), number("hour"))
    west = pl.col("zone_hours").str.starts_with("-").fill_null(False)
    zone = 60 * number("zone_hours") + number("zone_minutes") * (1 - 2 * west)
    seconds = 60 * (60 * hour + number("minute") - zone) + number("seconds")
    return pl.duration(microseconds=(1e6 * seconds).round().cast(pl.Int64))


def narrowed(moments: pl.Series, whole: Whole) -> pl.Series:
    """Plain dates where no cell has a time of day."""
    dates = moments.cast(pl.Date)
    return moments if whole.total((dates.cast(moments.dtype) != moments).sum()) else dates
