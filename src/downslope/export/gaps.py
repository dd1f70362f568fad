"""`GapFiller.fill` in plain operators. ONNX cannot solve equations, so a loop eliminates."""

from __future__ import annotations

from typing import Any

import numpy as np

from downslope.export.graph import WHOLE, Symbol
from downslope.tables.gaps import GapFiller


def filled(filler: GapFiller, values: Any, n_numbers: int) -> Any:
    """The first `n_numbers` columns of `values`, with no NaN. The others only help."""
    graph, numbers = values.graph, np.arange(n_numbers)
    gaps = np.isnan(values)
    known = (values - filler.mean) / np.where(filler.deviation, filler.deviation, np.inf)
    known = np.where(gaps, 0.0, known)
    is_gappy = gaps.take(numbers, 1).astype(WHOLE).sum(1) > 0
    counts = gaps.astype(WHOLE).sum(1) * is_gappy.astype(WHOLE)
    # Rows with equally many gaps are solved together. The count of 0 is put in to be skipped.
    distinct = graph.value([0]).then("Concat", counts, axis=0).then("Unique")
    precision = graph.value(filler.precision)

    def solve_alike(turn: Symbol, scores: Symbol) -> Symbol:
        count = distinct.take(turn + 1, 0)
        rows = _true_places(counts == count, 0)
        shape = graph.value([-1]).then("Concat", count.with_axis(0), axis=0)
        missing: Any = _true_places(gaps.take(rows, 0), 1).then("Reshape", shape)
        pull = (known.take(rows, 0) @ precision).then("GatherElements", missing, axis=1)
        width = len(filler.mean)
        among = _flat(precision).take(missing.with_axis(2) * width + missing.with_axis(1), 0)
        places = _flat(rows.with_axis(1) * width + missing)
        return scores.then("ScatterElements", places, _flat(_solved(among, -pull, count)))

    scores = graph.repeat(distinct.then("Size") - 1, solve_alike, _flat(known))
    scores = scores.then("Reshape", [-1, len(filler.mean)])
    return np.where(gaps, filler.mean + scores * filler.deviation, values).take(numbers, 1)


def _flat(values: Any) -> Any:
    return values.then("Reshape", [-1])


def _true_places(truths: Any, axis: int) -> Any:
    return truths.then("NonZero", dtype=WHOLE).take(axis, 0)


def _solved(matrices: Any, sides: Any, size: Symbol) -> Any:
    """Gauss-Jordan elimination on a stack of positive definite systems, which need no pivoting."""
    graph = size.graph
    equations = graph.value(0).then("Range", size, 1).with_axis(1)

    def eliminate(turn: Symbol, system: Symbol) -> Any:
        at = turn.with_axis(0)
        column, row = system.take(at, 2), system.take(at, 1)
        row = row / row.take(at, 2)
        return np.where(equations == turn, row, system - column * row)

    system = matrices.then("Concat", sides.with_axis(2), axis=2)
    return graph.repeat(size, eliminate, system).take(-1, 2)
