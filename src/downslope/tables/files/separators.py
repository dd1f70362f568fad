"""Working out what parts the cells of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from downslope.support.errors import InputError
from downslope.tables.files.cells import Kind, Row, kind_of
from downslope.tables.files.contents import Contents, blocks_of_lines
from downslope.tables.files.decoding import lines_of

_BY_NAME = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_ONE_SPACE_PARTS = r'"[^"]*"|\S+'
_TWO_SPACES_PART = r"\S+(?: \S+)*"


def find_separator(lines: Sequence[str], given: str | None) -> str:
    """The separator that gives the most even rows. A space stands for any run of spaces."""
    if given is not None:
        separator = _BY_NAME.get(given.lower(), given)
        if len(separator.encode()) != 1 or separator in '"\r\n\0':
            raise InputError(f"--separator takes one character, 'tab' or 'space', not {given!r}.")
        return separator
    lines = [line for line in lines if line.strip()]
    if not lines or _is_one_column_with_decimal_commas(lines):
        return ";"
    scores = {mark: _score(_split(lines, mark)) for mark in "\t;|,"}
    spaced = _split_at_spaces(lines, _cell_pattern(lines))
    # Any sentence splits at its spaces, so only numbers show that spaces are meant.
    is_spaced = _share_of_values(spaced) and kind_of(lines[-1]) is not Kind.DATE
    scores[" "] = _score(spaced) if is_spaced else 0
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ","


def spaces_to_tabs(contents: Contents, sample: Sequence[str]) -> Iterator[bytes]:
    """Space-aligned lines as tab-separated text, line for line."""
    pattern = _cell_pattern(sample)
    for block in blocks_of_lines(contents):
        # The added line keeps Polars from taking the first bytes for a sign of compression.
        lines = lines_of(b"\n" + block)[1:]
        # NumPy writes its header as a comment.
        cells = lines.str.strip_chars_start("\ufeff#").str.extract_all(pattern)
        yield (cells.list.join("\t") + "\n").str.join().item().encode()


def _is_one_column_with_decimal_commas(lines: Sequence[str]) -> bool:
    name, *rest = (line.strip() for line in lines)
    numbers = all(re.fullmatch(r"-?[0-9]+(,[0-9]+)?", line) for line in rest)
    return bool(rest) and numbers and not re.search(r"[,;\t ]", name)


def _cell_pattern(lines: Sequence[str]) -> str:
    """Let cells hold single spaces, as in "New York", where that gives more even rows."""
    patterns = _ONE_SPACE_PARTS, _TWO_SPACES_PART
    return max(patterns, key=lambda pattern: _evenness(_split_at_spaces(lines, pattern)))


def _split(lines: Sequence[str], separator: str) -> list[Row]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line.split(separator) for line in lines]


def _split_at_spaces(lines: Sequence[str], pattern: str) -> list[Row]:
    return [re.findall(pattern, line) for line in lines]


def _score(rows: Sequence[Row]) -> float:
    evenness = _evenness(rows)
    return evenness + _share_of_values(rows) if evenness else 0


def _evenness(rows: Sequence[Row]) -> float:
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if 3 * lengths.total() < len(rows) or not lengths:
        return 0
    return (max(lengths.values()) + lengths.total()) / len(rows)


def _share_of_values(rows: Sequence[Row]) -> float:
    cells = [cell for row in rows[-20:] if len(row) > 1 for cell in row[:20]]
    # A split at the wrong mark leaves the right one in what passes for a number's unit.
    values = [cell for cell in cells if kind_of(cell) in (Kind.NUMBER, Kind.DATE)]
    return sum(not re.search(r"[;|\t]|,\D", cell) for cell in values) / max(len(cells), 1)
