"""Finding the header, and the first row of data, among a file's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from downslope.support.errors import InputError
from downslope.tables.files.cells import Row, counted, filled, folded, shown
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.profile import Profile

_is_plain_number = re.compile(r"\s*-?[0-9]+(\.[0-9]+)?\s*").fullmatch


@dataclass(frozen=True)
class Layout:
    header: Row | None
    start: int
    """The position of the first row of data."""
    profile: Profile

    @property
    def width(self) -> int:
        return max(map(len, self.profile.rows)) if self.header is None else len(self.header)


def find_layout(sample: Sequence[Row], options: ReadOptions, notes: list[str]) -> Layout:
    if not any(map(filled, sample)):
        raise InputError("The file is empty.")
    profile = Profile(sample)
    used = [at for at, row in enumerate(sample) if filled(row)]
    top = None if options.header is False else _header_position(sample, profile, options)
    has_header = bool(options.header) or top is not None
    if top is None:
        top = next((at for at in used if not _is_title(sample[at], profile)), used[0])
    if titles := [sample[at] for at in used if at < top]:
        count = counted(len(titles), "line")
        notes.append(f"Skipped {count} above the table, from {shown(titles[0])}.")
    if not has_header:
        if options.header is None:
            notes.append(f"Took {shown(sample[top])} for data; if it is the header, give --header.")
        return Layout(None, top, profile)

    header, start = sample[top], top + 1
    if options.header is None and _is_numbered(header, profile):
        notes.append(f"Took {shown(header)} for the header; if it is data, give --no-header.")
    while start < used[-1] and _is_second_header(sample[start], profile):
        notes.append(f"Skipped a second line of header, {shown(sample[start])}.")
        start += 1
    return Layout(header, start, profile)


def with_row_names(layout: Layout, rows: Sequence[Row], notes: list[str]) -> Layout:
    """Allow for R, which writes a name before each row and none above those names."""
    rows = [row for row in rows if row]
    if layout.header is None or {len(row) for row in rows} != {layout.width + 1}:
        return layout
    names = [row[0].strip() for row in rows]
    if len(set(names)) < len(names) or not any(row[-1].strip() for row in rows):
        return layout
    notes.append("The header is one name short, so the first column was taken for row names.")
    return replace(layout, header=["", *layout.header])


def _header_position(sample: Sequence[Row], profile: Profile, options: ReadOptions) -> int | None:
    """The fullest row of names above the data; the first of them, unless a blank row parts them."""
    known = {folded(name) for name in options.text + options.numbers}
    best, best_fullness, rows_of_data = None, 0.0, 0
    for at, row in enumerate(sample):
        if not filled(row):
            continue
        after_blank = at > 0 and not filled(sample[at - 1])
        if rows_of_data and not after_blank:
            rows_of_data += 1
        elif _names_columns(row, profile) or _has_known_names(row, known):
            fullness = _fullness(row, profile)
            values, words = profile.values_and_words(row)
            wins_ties = after_blank and not values and words > (1 if rows_of_data else 0)
            if fullness > best_fullness or (wins_ties and fullness == best_fullness):
                best, best_fullness, rows_of_data = at, fullness, 0
        elif not _is_title(row, profile) and 4 * len(filled(row)) >= 3 * profile.usual_filled:
            rows_of_data += 1
        # Details of an export, such as "Rows,24", can pass for data, but only for a few lines.
        if rows_of_data > (8 if profile.width == 2 else 0):
            break
    if best is None:
        return None
    lone_cell = best_fullness <= 1 and profile.usual_filled > 1
    return None if lone_cell else best


def _has_known_names(row: Row, known: set[str]) -> bool:
    return bool(known) and 2 * len(known.intersection(map(folded, row))) > len(row)


def _fullness(row: Row, profile: Profile) -> float:
    """How many columns a row names. The first may go unnamed, and a longer row is likely prose."""
    names = len(set(filled(row))) + (not row[0].strip())
    return names if names <= profile.width else profile.width - 0.5


def _names_columns(row: Row, profile: Profile) -> bool:
    if not profile.value_kinds:
        # With nothing but text to go by, a header is a row whose words do not come again.
        pairs = zip(row, profile.columns, strict=False)
        repeats = sum(bool(cell) and column.count(cell) > 1 for cell, column in pairs)
        return 2 * repeats < len(row)
    values, words = profile.values_and_words(row)
    return words >= max(values, 1) or _is_numbered(row, profile)


def _is_numbered(row: Row, profile: Profile) -> bool:
    """Whether a row holds years, hours or wavelengths in order, as the rows of data do not."""
    others = [other for other in profile.rows[-3:] if other is not row]
    return _is_in_order(row) and bool(others) and not all(map(_is_in_order, others))


def _is_in_order(row: Row) -> bool:
    numbers = [float(cell) for cell in row if _is_plain_number(cell)]
    steps = {round(later - earlier, 6) for earlier, later in pairwise(numbers)}
    if not steps or not (min(steps) > 0 or max(steps) < 0):
        return False
    if all(number.is_integer() and 1900 <= number <= 2100 for number in numbers):
        return True
    if numbers[0] == 0 and steps == {1} and not row[0].strip():
        return True
    fewest_even = 3 if len(numbers) < len(row) or numbers[0] == 0 else 5
    return len(numbers) >= (fewest_even if len(steps) == 1 else 10)


def _is_title(row: Row, profile: Profile) -> bool:
    values, _ = profile.values_and_words(row)
    return not filled(row) or (not values and profile.is_sparse(row))


def _is_second_header(row: Row, profile: Profile) -> bool:
    """Whether a row holds units, translated names or a rule, and no values."""
    values, words = profile.values_and_words(row)
    cells = [cell for cell in filled(row) if cell != "-"]
    if cells and all(re.fullmatch("[-=:+]{3,}", cell) for cell in cells):
        return True
    # One word among the values may be just an odd cell, unless it stands alone or in brackets.
    is_unit = len(cells) == 1 < len(row) or all(cell[0] in "([" for cell in cells)
    return not values and words >= (1 if is_unit else 2)
