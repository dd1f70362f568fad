"""Measures of error on rows that are in parts."""

from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope.models import metrics
from downslope.models.settings import Settings
from downslope.parts.base import Parts
from downslope.support.arrays import Array

Scored: TypeAlias = tuple[Array, Array, Array | None]
"""Some rows' scores, targets and weights, as `metrics.measure` takes them. There may be none."""

_EDGES = 1 << 15
"""Roughly how many bins values are counted in. Ranks are right to about one part in this."""


class _Outline(NamedTuple):
    """A part's targets in brief, and a sample of the values that will have to be ranked."""

    n_scores: int
    targets: Array
    weights: Array
    sample: Array


def measure_parts(
    settings: Settings, parts: Parts[Scored], guess: Array | None = None
) -> dict[str, float]:
    """The metrics beside those of a constant guess, by default the best one for these rows.

    All are exact but the AUC, for which scores that share a bin count as tied. Each part is
    computed once. The answer is empty if no row has any weight.
    """
    parts = parts.kept()
    outlines = parts.map(partial(_outline, settings, _EDGES // len(parts) + 1))
    if not (used := [number for number, one in enumerate(outlines) if one is not None]):
        return {}
    parts = parts.only(used)
    counts, *arrays = zip(*filter(None, outlines), strict=True)
    targets, weights, sample = map(np.concatenate, arrays)
    centre, edges = float(np.average(targets, weights=weights)), np.unique(sample)
    if guess is None:
        if metrics.aims_at_quantile(settings):
            targets, weights = _around_quantile(parts, edges, settings.quantile)
        guess = metrics.constant_scores(settings, counts[0], targets, weights)
    found, baseline = parts.total(partial(_sums, settings, centre, guess, edges))
    return metrics.beside_baseline(*(metrics.figures(settings, one) for one in (found, baseline)))


def _outline(settings: Settings, n_sampled: int, part: Scored) -> _Outline | None:
    scores, target, weights = part
    if not (weight := len(target) if weights is None else weights.sum()):
        return None

    def sample(values: Array) -> Array:
        return values[:: len(values) // n_sampled + 1]

    if settings.task == "regression":
        mean = np.average(target, weights=weights)
        return _Outline(1, np.array([mean]), np.array([weight]), sample(target))
    totals = np.bincount(target.astype(np.intp), weights)
    # A rare class needs as many edges as a common one.
    samples = [sample(scores[target == label]) for label in (0, 1) if scores.ndim == 1]
    return _Outline(scores[0].size, np.arange(len(totals)), totals, np.concatenate([[], *samples]))


def _binned(edges: Array, values: Array, weights: Array | None) -> Array:
    """The weight below the first edge, on it, between it and the next, and so on."""
    if weights is None:
        values, running = np.sort(values), np.arange(len(values) + 1)
    else:
        order = np.argsort(values)
        values, running = values[order], np.concatenate([[0], np.cumsum(weights[order])])
    places = np.column_stack([values.searchsorted(edges), values.searchsorted(edges, "right")])
    return np.diff(running[places.ravel()], prepend=0, append=running[-1])


def _around_quantile(parts: Parts[Scored], edges: Array, quantile: float) -> tuple[Array, Array]:
    """A few weighted values with the same quantile as the targets: only its bin is kept apart."""
    bins = parts.total(lambda part: _binned(edges, part[1], part[2]))
    at = np.quantile(np.arange(len(bins)), quantile, weights=bins, method="inverted_cdf")
    low, high = np.concatenate([[-np.inf], edges, [np.inf]])[at // 2 :][:2]

    def near(part: Scored) -> tuple[Array, Array]:
        values, places = np.unique(part[1].clip(low, high), return_inverse=True)
        return values, np.bincount(places, part[2])

    values, weights = map(np.concatenate, zip(*parts.map(near), strict=True))
    return values, weights


def _sums(
    settings: Settings, centre: float, guess: Array, edges: Array, part: Scored
) -> tuple[metrics.Sums, metrics.Sums]:
    scores, target, weights = part

    def by_rank() -> Array:
        classes = target == 0, target == 1
        return np.array(
            [
                _binned(edges, scores[own], None if weights is None else weights[own])
                for own in classes
            ]
        )

    constant = np.broadcast_to(guess, scores.shape)
    return (
        metrics.summed(settings, scores, target, weights, centre, by_rank),
        metrics.summed(settings, constant, target, weights, centre, None),
    )
