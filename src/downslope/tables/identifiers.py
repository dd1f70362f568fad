"""Columns that name rows and do not describe them. A model could only memorise these."""

import re

import numpy as np

from downslope.support.arrays import Array

_FEWEST_ROWS = 12
_NEARLY_ALL = 0.9
_MOST_ROWS = 0.75
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_UNNAMED = re.compile(r"(unnamed\W*_?\d*|__index_level_\d+__|)", re.IGNORECASE)
_LAST_WORDS = {"id", "key", "index", "idx", "row", "rowid", "rownames", "instant", "serial", "no"}
_WHOLE_NAMES = {"rownumber", "rownum", "recordnumber", "serialnumber", "nr", "编号", "序号", "序號"}


def _words(name: str) -> tuple[list[str], bool]:
    """A name's words, and whether it is no real name."""
    words = [word.casefold() for word in _WORD_BREAK.split(name) if word] or [""]
    return words, _UNNAMED.fullmatch(name.strip()) is not None or name == "#"


def names_an_identifier(name: str) -> bool:
    """No name at all counts. A `week` does not."""
    words, is_unnamed = _words(name)
    return is_unnamed or words[-1] in _LAST_WORDS or "".join(words) in _WHOLE_NAMES


def is_row_number(name: str, lowest: Array | None, n_values: int, n_gaps: int) -> bool:
    """`lowest` has the first of the values in order, if they are whole numbers that all differ."""
    if lowest is None or n_values < max(3, _NEARLY_ALL * (n_values + n_gaps)):
        return False
    words, is_unnamed = _words(name)
    # A "price index" is no identifier: such names must also count, one by one.
    counts = bool((np.diff(lowest) == 1).mean() > _NEARLY_ALL)
    return is_unnamed or len(words) == 1 or words[-1] == "id" or counts


def is_free_text(n_alone: int, n_values: int) -> bool:
    """Whether most rows have a level of their own."""
    return n_values >= _FEWEST_ROWS and n_alone > _MOST_ROWS * n_values
