"""What a date says besides its trend: the season, the weekday and the hour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from downslope.formulas.primitives import Values
from downslope.matrices.hessian import spread_rows
from downslope.support.arrays import Array
from downslope.tables.frames import Computed, Table

_YEAR = 365.2425
_NEARLY_A_YEAR = 360
_ROWS_PER_TERM = 12
SAMPLED_ROWS = 5000
_MONTHS_PER_WAVE = 4
_LONGEST_DAILY_STEP = 3
_THURSDAY = 3  # The weekday of 1 January 1970.
_SECOND = 1 / 86_400
_WAVES = {
    "year_sin": (np.sin, 1),
    "year_cos": (np.cos, 1),
    "half_year_sin": (np.sin, 2),
    "half_year_cos": (np.cos, 2),
}
_LABELS = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [f"{hour:02}" for hour in range(24)],
}


@dataclass(frozen=True)
class DatePart:
    source: str
    part: str

    @property
    def name(self) -> str:
        return f"{self.source}.{self.part}"

    @property
    def labels(self) -> list[str] | None:
        """`None` for a wave."""
        return _LABELS.get(self.part)

    def values(self, days: Values) -> Values:
        """A wave's height, or the position of a label."""
        if self.part in _WAVES:
            wave, per_year = _WAVES[self.part]
            return wave(2 * np.pi * per_year / _YEAR * days)
        days = days + _SECOND / 2  # A time on the hour may have been rounded down.
        return np.floor((days + _THURSDAY) % 7 if self.part == "weekday" else days % 1 * 24)

    def column(self, days: Array) -> Computed:
        return Computed(self.values(days), self.labels)


def with_date_parts(table: Table, parts: Sequence[DatePart]) -> Table:
    days = {source: table[source].numbers() for source in {part.source for part in parts}}
    return table.with_columns({part.name: part.column(days[part.source]) for part in parts})


def supported_parts(table: Table, with_season: bool) -> list[DatePart]:
    """The parts that the dates' span, resolution and number can determine."""
    if not table.dates:
        return []
    sample = table.take(spread_rows(table.n_rows, min(table.n_rows, SAMPLED_ROWS)))
    parts: list[DatePart] = []
    for name in table.dates:
        days = sample[name].numbers()
        for part in _resolved_parts(name, days[np.isfinite(days)], with_season):
            if part.name not in table.names and not _is_told_already(part, days, sample):
                parts.append(part)
        sample = with_date_parts(sample, [part for part in parts if part.source == name])
    return parts


def find_new_parts(name: str, days: Array, with_season: bool, batch: Table) -> list[DatePart]:
    """Return the parts that a stream's `days` can determine, and that its `batch` lacks."""
    return [
        part
        for part in _resolved_parts(name, days, with_season)
        if part.name not in batch.names and not _is_told_already(part, batch[name].numbers(), batch)
    ]


def _resolved_parts(name: str, days: Array, with_season: bool) -> list[DatePart]:
    room = len(days) // _ROWS_PER_TERM
    if not room:
        return []
    span, parts = np.ptp(days), []
    whole_days = np.unique(np.floor(days))
    if with_season and span >= _NEARLY_A_YEAR:
        months = np.unique(
            whole_days.astype("datetime64[D]").astype("datetime64[M]").view(int) % 12
        )
        parts += list(_WAVES)[: 2 * min(len(months) // _MONTHS_PER_WAVE, room // 2)]
        room -= len(parts)
    is_daily = span >= 14 and np.median(np.diff(whole_days)) <= _LONGEST_DAILY_STEP
    for part, repeats in ("weekday", is_daily), ("hour", span >= 2):
        # Two hours may be one, with and without summer time.
        n_terms = len(np.unique(DatePart(name, part).values(days))) - 1
        if repeats and 2 <= n_terms <= room:
            parts.append(part)
            room -= n_terms
    return [DatePart(name, part) for part in parts]


def _is_told_already(part: DatePart, days: Array, sample: Table) -> bool:
    """Whether some column, such as a weekend flag, follows from the part, and would repeat it."""
    if part.part in _WAVES:
        return False
    if not len(rows := np.flatnonzero(np.isfinite(days))):
        return True
    _, first, level = np.unique(part.values(days[rows]), return_index=True, return_inverse=True)
    for column in map(sample.__getitem__, sample.names):
        values = (column.levels().codes if column.kind == "category" else column.numbers())[rows]
        if (values != values[0]).any() and (values == values[first][level]).all():
            return True
    return False
