"""How well a classifier does: its confusions, its ranking and its probabilities."""

import numpy as np
from matplotlib.axes import Axes

from downslope.models import metrics
from downslope.models.model import best_classes
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.views.plots import style
from downslope.views.plots.errors import binned_means
from downslope.views.plots.sample import (
    Sample,
    class_names,
    class_scores,
    commonest_classes,
    responses,
)
from downslope.views.text import number

_MOST_NAMED_CLASSES = 30
_MOST_COUNTED_CLASSES = 12
_CURVE_POINTS = 400
_MOST_BINS, _ROWS_A_BIN = 10, 20


def draw_confusion_matrix(ax: Axes, sample: Sample) -> None:
    """Shaded by the share of each actual class, so that rare classes show too."""
    names, kept = class_names(sample.model), commonest_classes(sample, _MOST_NAMED_CLASSES - 1)
    places = np.arange(len(names))
    if len(names) > _MOST_NAMED_CLASSES:
        places = np.where(np.isin(places, kept), np.searchsorted(kept, places), len(kept))
        names = [*(names[position] for position in kept), f"({len(names) - len(kept)} others)"]
    size, predicted = len(names), best_classes(sample.scores)
    cells = places[sample.target] * size + places[predicted]
    counts = np.bincount(cells, sample.weights, size * size).reshape(size, size)
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)

    edges = np.arange(size + 1) - 0.5
    mesh = ax.pcolormesh(edges, edges, shares, cmap=style.BLUES, vmin=0, vmax=1)
    style.name_rows(ax, names, share=0.45)
    style.name_columns(ax, names)
    digits = len(number(float(counts.max()), 3))
    if size <= _MOST_COUNTED_CLASSES and size * (digits + 1) <= style.letters_below(ax, 1.3):
        for (row, column), share in np.ndenumerate(shares):
            text = number(float(counts[row, column]), 3) + f"\n{share:.1%}" * (size <= 4)
            colour = "white" if share > 0.55 else "black"
            scale = "small" if size <= 4 else "x-small"
            ax.text(column, row, text, ha="center", va="center", color=colour, size=scale)
    else:
        style.colour_bar(ax, mesh, "share of the actual class")
    rows = sample.description + ", weighted" * (sample.weights is not None)
    name = sample.target_name
    style.finish(ax, f"predicted {name} ({rows})", f"actual {name}", grid="")
    ax.tick_params(length=0, labelsize="small" if size <= 15 else "x-small")


def _one_against_rest(sample: Sample) -> dict[str, tuple[int, Array]]:
    """For each class worth a curve: its position, and whether each row belongs to it."""
    names = class_names(sample.model)
    positions = [1] if len(names) == 2 else commonest_classes(sample, len(style.COLOURS)).tolist()
    found = {names[at]: (at, sample.target == at) for at in positions}
    found = {name: pair for name, pair in found.items() if 0 < pair[1].sum() < sample.n_rows}
    if not found:
        raise InputError("This picture needs rows of more than one class.")
    return found


def draw_roc(ax: Axes, sample: Sample) -> None:
    model, classes = sample.model, _one_against_rest(sample)
    ranking = (
        class_scores(sample.scores) if model.n_scores == 1 else responses(model, sample.scores)
    )
    for order, (name, (position, belongs)) in enumerate(classes.items()):
        alarms, hits = _roc(ranking[:, position], belongs, sample.shares)
        area = metrics.area_under_roc(ranking[:, position], belongs, sample.weights)
        ax.plot(alarms, hits, label=f"{name}: AUC {area:.3f}", **style.line_style(order))
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=1, label="chance")
    style.finish(ax, sample.qualify_label("false positive rate"), "true positive rate")


def _roc(scores: Array, belongs: Array, weights: Array) -> tuple[Array, Array]:
    """Of very many thresholds, some that are evenly spaced along the curve."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    sums = [np.r_[0, np.bincount(ranks, weights * side).cumsum()] for side in (~belongs, belongs)]
    alarms, hits = (part / part[-1] for part in sums)
    kept = np.unique(np.searchsorted(alarms + hits, np.linspace(0, 2, _CURVE_POINTS)))
    kept = np.union1d(kept, kept[1:] - 1) if len(hits) > _CURVE_POINTS else np.arange(len(hits))
    return alarms[kept], hits[kept]


def draw_calibration(ax: Axes, sample: Sample) -> None:
    classes, chances = _one_against_rest(sample), sample.model.probabilities(sample.scores)
    n_bins = min(max(sample.n_rows // _ROWS_A_BIN, 2), _MOST_BINS)
    for order, (name, (position, belongs)) in enumerate(classes.items()):
        x, y = binned_means(chances[:, position], belongs, sample.shares, n_bins)
        ax.plot(x, y, label=name, **style.marked_line_style(order))
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=1, label="calibrated", zorder=1)
    style.finish(ax, sample.qualify_label("predicted probability"), "share of rows in the class")
