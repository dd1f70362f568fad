"""Cutting delimited text into runs of whole rows, while reading little of it."""

import mmap
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from downslope.tables.files.contents import Span, opened
from downslope.tables.files.delimited import Delimited

_LONGEST_CELL = 1 << 20
_QUOTE, _SPACE = b'" '


def cut(table: Delimited, size: int) -> list[Delimited]:
    """Runs of about `size` bytes."""
    if isinstance(table.contents, bytes):
        return [table]
    whole = Span.of(table.contents)
    with opened(whole) as stream:
        first_row = whole.start + sum(map(len, islice(stream, table.skipped)))
    ends = list(_row_ends(whole, first_row, size, table.separator.encode()))

    def run(start: int, stop: int) -> Delimited:
        # Later runs begin with the line end before them: Polars looks for marks in the first bytes.
        start, skipped = (start - 1, 1) if start > whole.start else (start, table.skipped)
        before, own, after = (
            whole._replace(start=low, stop=high)
            for low, high in pairwise([whole.start, start, stop, whole.stop])
        )
        return replace(table, contents=own, skipped=skipped, before=before, after=after)

    return [run(start, stop) for start, stop in pairwise([whole.start, *ends, whole.stop])]


def _row_ends(whole: Span, row_start: int, size: int, separator: bytes) -> Iterator[int]:
    # Equal runs keep the cores equally busy.
    rest = whole.stop - row_start
    size = rest // (rest // size + 1) + 1
    while row_start + size < whole.stop:
        # Mapped afresh each time, since pages that have been read count as our memory.
        with (
            whole.path.open("rb") as file,
            mmap.mmap(file.fileno(), whole.stop, access=mmap.ACCESS_READ) as text,
        ):
            end = text.find(b"\n", row_start + size - 1) + 1
            while end and _is_quoted(text, row_start, end, separator):
                end = text.find(b"\n", max(end, text.find(b'"', end, end + _LONGEST_CELL))) + 1
        if end in (0, whole.stop):
            return
        yield (row_start := end)


def _is_quoted(text: mmap.mmap, row_start: int, at: int, separator: bytes) -> bool:
    """Whether a position lies within quotation marks, given an earlier one that does not.

    Marks in pairs change nothing. An odd one where a cell could begin either opens or closes a
    cell. Any other closes one or is an inch mark, so there is no need to look further back.
    """
    is_quoted = False
    while stop := text.rfind(b'"', max(row_start, at - _LONGEST_CELL), at) + 1:
        at = _start_of_repeats(text, _QUOTE, row_start, stop)
        if (stop - at) % 2:
            cell = _start_of_repeats(text, _SPACE, row_start, at)
            if cell > row_start and text[cell - 1 : cell] not in (separator, b"\n"):
                break
            is_quoted = not is_quoted
    return is_quoted


def _start_of_repeats(text: mmap.mmap, byte: int, lowest: int, at: int) -> int:
    while at > lowest and text[at - 1] == byte:
        at -= 1
    return at
