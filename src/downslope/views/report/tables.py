"""The report's tables of the columns and of the estimates."""

from itertools import groupby

from downslope.models.model import Model
from downslope.views import wording
from downslope.views.summary import Summary

Cells = tuple[list[list[str]], list[str]]
"""A header and rows, and a line about any rows that are left out."""

_MOST_ROWS = 600
_MOST_NAMED_LEVELS = 8
_MOST_CLASSES_ABREAST = 4


def estimate_cells(summary: Summary) -> Cells:
    """A few classes that have only estimates stand side by side."""
    cells, unlisted = summary.cells(_MOST_ROWS)
    if cells[:1] != [["class", "term", "estimate"]] or unlisted:
        return cells, unlisted
    by_class = {name: list(rows) for name, rows in groupby(cells[1:], lambda row: row[0])}
    if len(by_class) > _MOST_CLASSES_ABREAST:
        return cells, unlisted
    terms = zip(*by_class.values(), strict=True)
    return [["term", *by_class], *([rows[0][1], *(row[2] for row in rows)] for rows in terms)], []


def column_cells(model: Model) -> Cells:
    """Each of a table's columns as the fit saw it."""
    if (encoding := model.terms.encoding) is None:
        return [], []
    rows = {}
    for column in encoding.numbers:
        ends = [wording.value_of(column.kind, end) for end in (column.low, column.high)]
        values = (", " if column.kind == "flag" else " to ").join(dict.fromkeys(ends))
        rows[column.position] = [column.name, column.kind, values, f"{column.n_gaps:,}"]
    for category in encoding.categories:
        levels = category.levels[:_MOST_NAMED_LEVELS]
        more = len(category.levels) - len(levels)
        values = ", ".join(levels) + f" and {more:,} more" * bool(more)
        rows[category.position] = [category.name, "category", values, ""]
    listed = [rows[position] for position in sorted(rows)[:_MOST_ROWS]]
    unlisted = [f"... and {len(rows) - len(listed):,} more"] * (len(rows) > len(listed))
    width = 3 + any(column.n_gaps for column in encoding.numbers)
    header = ["column", "read as", "values", "gaps filled"]
    return [row[:width] for row in (header, *listed)], unlisted
