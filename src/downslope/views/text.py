"""Numbers, names and tables as plain text, or for a notebook."""

import html
import math
import textwrap
from collections.abc import Sequence

from downslope.support.escaping import printable as printable

WIDTH = 100


def number(value: float | None, digits: int = 4) -> str:
    """At least `digits` significant digits, in plain notation where that is short."""
    if value is None or math.isnan(value):
        return ""
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def wrapped(text: str, bullet: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> list[str]:
    """Columns padded to one width: the first few to the left, and the numbers to the right."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(position: int, cell: str) -> str:
        padding = " " * (widths[position] - cell_len(cell))
        return cell + padding if position < text_columns else padding + cell

    return ["  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells]


def notebook_html(heading: str, table: Sequence[Sequence[str]], after: Sequence[str]) -> str:
    """A heading, a table whose first row is its header, and some paragraphs."""

    def cells(row: Sequence[str], tag: str) -> str:
        return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)

    rows = "".join(f"<tr>{cells(row, 'td' if at else 'th')}</tr>" for at, row in enumerate(table))
    # These classes stop notebooks from reading dollar signs in names as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{html.escape(heading)}</strong></p>"
        f"<table>{rows}</table>{cells(after, 'p')}</div>"
    )
