"""The graph's inputs, and `Encoding.encode` on them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from downslope.export.derived import GAP_TEXT, derived_column
from downslope.export.gaps import filled
from downslope.export.graph import NUMBER, TEXT, WHOLE, Graph
from downslope.support.arrays import Array
from downslope.tables.encoding import MISSING_LEVEL, CategoryColumn, Encoding
from downslope.tables.frames import Levels
from downslope.tables.terms import Terms

_ABOUT = {
    "number": "A number, or NaN for a gap.",
    "flag": "0 or 1, or NaN for a gap.",
    "date": "Days since 1970-01-01 00:00 UTC, or NaN for a gap.",
    "category": "A level, or the empty string for a gap.",
}


class Indicators:
    """Each row's levels, which multiply a matrix as a sparse matrix of their indicators would."""

    def __init__(self, positions: Any) -> None:
        self._positions = positions

    def __matmul__(self, weights: Array) -> Any:
        return self._positions.graph.value(weights).take(self._positions, 0).astype(NUMBER).sum(1)


class Encoded(NamedTuple):
    numbers: Any
    """Rows by columns, of which there may be none."""
    levels: Indicators | None


def encoded_inputs(graph: Graph, terms: Terms) -> Encoded:
    if (encoding := terms.encoding) is None:
        return Encoded(graph.input("X", NUMBER, "Finite numbers.", terms.n_inputs), None)
    places = {name: at for at, name in enumerate(encoding.inputs)}
    # In the table's order, and then the columns that only formulas read.
    needed = sorted(encoding.needed.items(), key=lambda pair: places.get(pair[0], len(places)))
    given = {
        name: graph.input(name, TEXT if kind == "category" else NUMBER, _ABOUT[kind])
        for name, kind in needed
    }
    date_parts = {part.name: part for part in encoding.date_parts}

    @functools.cache
    def column(name: str) -> Any:
        if name in given:
            return given[name]
        if name in date_parts:
            return date_parts[name].values(column(date_parts[name].source))
        assert encoding.derivation is not None
        return derived_column(encoding.derivation, name, column, graph)

    def codes_of(category: CategoryColumn) -> Any:
        values = column(category.name)
        if (part := date_parts.get(category.name)) is None:
            return _text_codes(category, values)
        assert part.labels is not None
        places = np.where(np.isnan(values), -1.0, values).astype(WHOLE)
        return graph.value(_codes(category, part.labels)).take(places, 0)

    codes = [codes_of(category) for category in encoding.categories]
    if not encoding.numbers:
        no_numbers = codes[0].with_axis(1).astype(NUMBER).then("Slice", [0], [0], [1])
        return Encoded(no_numbers, _indicators(encoding, codes))
    numbers = np.column_stack([column(number.name) for number in encoding.numbers])
    return Encoded(_without_gaps(encoding, numbers, codes), _indicators(encoding, codes))


def _codes(category: CategoryColumn, labels: list[str]) -> Array:
    """The code of each label, and last that of a gap."""
    return category.codes(Levels(np.r_[: len(labels), -1], labels, False)).astype(WHOLE)


def _text_codes(category: CategoryColumn, texts: Any) -> Any:
    *codes, gap = _codes(category, category.levels).tolist()
    known = dict(zip(category.levels, codes, strict=True))
    return texts.looked_up({GAP_TEXT: gap, MISSING_LEVEL: gap, **known}, -1)


def _indicators(encoding: Encoding, codes: list[Any]) -> Indicators | None:
    if not codes:
        return None
    *starts, n_levels = encoding.level_starts
    columns, spare = np.column_stack(codes), n_levels + np.arange(len(codes))
    return Indicators(np.where(columns < 0, spare, columns + np.array(starts)))


def _without_gaps(encoding: Encoding, numbers: Any, codes: list[Any]) -> Any:
    if encoding.filler is None:
        means = np.array([number.mean for number in encoding.numbers])
        return np.where(np.isnan(numbers), means, numbers)
    parts = [numbers]
    for column_codes, width in zip(codes, encoding.filling_widths, strict=True):
        if width:
            picked = column_codes.with_axis(1)
            parts.append(np.where(picked < 0, np.nan, picked == np.arange(1, width + 1)))
    return filled(encoding.filler, np.hstack(parts), len(encoding.numbers))
