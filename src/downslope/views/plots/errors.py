"""A regression's predictions against the truth."""

import numpy as np
from matplotlib.axes import Axes

from downslope.support.arrays import Array
from downslope.views.plots import style
from downslope.views.plots.sample import Sample, require_regression

_MOST_BINS, _ROWS_A_BIN, _FEWEST_ROWS = 15, 30, 15


def draw_predicted_against_actual(ax: Axes, sample: Sample) -> None:
    require_regression(sample.model)
    points = sample.thinned()
    predicted = points.model.predictions(points.scores)
    style.draw_points(ax, predicted, points.target, points.description)
    ends = [min(predicted.min(), points.target.min()), max(predicted.max(), points.target.max())]
    ax.plot(ends, ends, color=style.VERMILION, linewidth=1.6, label="exactly right")
    style.finish(ax, f"predicted {sample.target_name}", f"actual {sample.target_name}")


def draw_residuals(ax: Axes, sample: Sample) -> None:
    require_regression(sample.model)
    points = sample.thinned()
    predicted = points.model.predictions(points.scores)
    style.draw_points(ax, predicted, points.target - predicted, points.description)
    ax.axhline(0, color=style.GREY, linewidth=1)
    if n_bins := bins_for(sample.n_rows):
        predicted = sample.model.predictions(sample.scores)
        x, y = binned_means(predicted, sample.target - predicted, sample.shares, n_bins)
        label = sample.qualify_label("local mean")
        ax.plot(x, y, "o-", color=style.VERMILION, markersize=3.5, label=label)
    name = sample.target_name
    style.finish(ax, f"predicted {name}", f"actual \N{MINUS SIGN} predicted {name}")


def bins_for(n_rows: int) -> int:
    """None, if the rows are too few to show a trend."""
    return 0 if n_rows < 3 * _ROWS_A_BIN else min(n_rows // _ROWS_A_BIN, _MOST_BINS)


def binned_means(x: Array, y: Array, weights: Array, n_bins: int) -> tuple[Array, Array]:
    """In bins of `x`, leaving out any that has too few rows to trust.

    The bins are halfway between equal in rows, which hides the tails, and equal in width, which
    lumps a skewed `x` together.
    """
    ordered = np.sort(x)
    places = np.searchsorted(ordered, x) / len(x) + (x - ordered[0]) / (np.ptp(x) or 1.0)
    bins = (places / 2 * n_bins).astype(np.intp)
    totals, x_sums, y_sums = (np.bincount(bins, weights * values) for values in (1.0, x, y))
    is_used = np.bincount(bins) >= min(_FEWEST_ROWS, len(x) / n_bins / 2)
    return x_sums[is_used] / totals[is_used], y_sums[is_used] / totals[is_used]
