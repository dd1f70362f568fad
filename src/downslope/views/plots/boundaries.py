"""Which class a classifier chooses over a plane of two columns."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from downslope.support.arrays import Array
from downslope.views.plots import style
from downslope.views.plots.influence import axis_columns
from downslope.views.plots.sample import Sample, class_names, class_scores

_GRID_VALUES = 1_500_000
_FEWEST_STEPS, _MOST_STEPS = 24, 120
_MARGIN = 0.1


def draw_decision_boundary(ax: Axes, sample: Sample, columns: Sequence[str | int] | None) -> None:
    names, points = class_names(sample.model), sample.thinned()
    pair, table = axis_columns(sample, columns, 2), points.columns
    width = max(len(table.kinds), len(names))
    steps = int(np.clip(np.sqrt(_GRID_VALUES / width), _FEWEST_STEPS, _MOST_STEPS))
    sides = [_side(sample.columns.values(name), steps) for name in pair]
    plane = dict(zip(pair, map(np.ravel, np.meshgrid(*sides)), strict=True))
    rows = sample.columns.typical().repeated(steps**2).with_values(plane)
    scores = class_scores(sample.model.scores(rows.X)).reshape(steps, steps, -1)
    runner_up, winner = np.moveaxis(np.sort(scores, axis=-1)[..., -2:], -1, 0)

    x, y = (table.on_axis(name, table.values(name)) for name in pair)
    areas = np.bincount(scores.argmax(axis=-1).ravel(), minlength=len(names))
    named = sorted(np.argsort(-areas, kind="stable")[: len(style.COLOURS) - 1].tolist())
    colours = dict(zip(named, style.COLOURS, strict=False))
    for position, marker in zip(named, style.MARKERS, strict=False):
        own = points.target == position
        look = style.point_style(int(own.sum()) * 2)
        ax.scatter(
            x[own], y[own], color=colours[position], marker=marker, label=names[position], **look
        )
    if (rest := ~np.isin(points.target, named)).any():
        style.draw_points(ax, x[rest], y[rest], "other classes", color=style.GREY, zorder=0.95)

    grid = [table.on_axis(name, side) for name, side in zip(pair, sides, strict=True)]
    for position in np.flatnonzero(areas).tolist():
        own = scores[..., position]
        lead = own - np.where(own == winner, runner_up, winner)
        colour = colours.get(position, style.GREY)
        ax.contourf(*grid, lead, [0, lead.max() + 1], colors=[colour], alpha=0.15, zorder=0.6)
        if lead.min() < 0 < lead.max():
            ax.contour(*grid, lead, [0], colors=[style.COLOURS[-1]], linewidths=1)
    others = " (other columns typical)" * (len(table.kinds) > 2)
    style.finish(ax, pair[0] + others, points.qualify_label(pair[1]), grid="")


def _side(values: Array, steps: int) -> Array:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.asarray(low + (high - low) * np.linspace(-_MARGIN, 1 + _MARGIN, steps))
