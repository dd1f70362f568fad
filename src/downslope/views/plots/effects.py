"""What a model, and above all a network, makes of each column."""

import numpy as np
from matplotlib.axes import Axes

from downslope.models.model import Model
from downslope.models.network import NetworkModel
from downslope.models.sampling import MOST_VALUES
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.views.plots import style
from downslope.views.plots.columns import Columns, commonest
from downslope.views.plots.influence import leading_columns
from downslope.views.plots.sample import MOST_POINTS, Sample, class_names, response_name, responses

_MOST_BARS = 15
_GRID_POINTS, _MOST_LEVELS = 41, 12
_MAX_ROWS, _MAX_NETWORK_ROWS = 1_000_000, 50_000
_BATCH_VALUES = 2_000_000
_BAND = (0.1, 0.9)
_TAIL = 0.01


def draw_column_effect(ax: Axes, sample: Sample, column: str | int | None) -> None:
    """Partial dependence: the mean response when every row is given each value in turn."""
    model = sample.model
    if column is None:
        column = next(iter(leading_columns(sample, list(sample.columns.kinds))))
    name = sample.resolve_column(column)
    row_limit = max(MOST_VALUES // sample.columns.values_per_row, MOST_POINTS)
    max_rows = _MAX_NETWORK_ROWS if isinstance(model, NetworkModel) else _MAX_ROWS
    sample = sample.thinned(min(row_limit, max_rows))
    table = sample.columns
    grid = _values_to_try(table, name)
    means, (low, high) = _compute_partial_dependence(sample, name, grid)
    positions, is_single = [means.shape[-1] - 1], model.n_scores == 1
    if not is_single:
        positions = np.sort(np.argsort(-np.ptp(means, axis=0))[: len(style.COLOURS)]).tolist()
    labels = ["mean of the rows"] if is_single else [class_names(model)[at] for at in positions]
    title = response_name(model, positions[0] if is_single else None)
    title = f"predicted {title}" if model.classes is None else title
    title = sample.qualify_label(title)
    shading: style.Look = {"color": style.BLUE, "alpha": 0.16, "label": "middle 80% of the rows"}

    if table.is_continuous(name):
        x = table.on_axis(name, grid)
        for order, (at, label) in enumerate(zip(positions, labels, strict=True)):
            ax.plot(x, means[:, at], label=label, **style.line_style(order))
        if is_single:
            ax.fill_between(x, low, high, linewidth=0, **shading)
        style.finish(ax, name, title)
        return
    places = np.arange(len(grid))
    for order, (at, label) in enumerate(zip(positions, labels, strict=True)):
        ax.plot(means[:, at], places, style.MARKERS[order], color=style.COLOURS[order], label=label)
    if is_single:
        ax.hlines(places, low, high, linewidth=7, **shading)
    style.name_rows(ax, (grid.astype(bool) if grid.dtype != object else grid).tolist())
    style.finish(ax, title, name, grid="x")


def _compute_partial_dependence(sample: Sample, name: str, grid: Array) -> tuple[Array, Array]:
    """Return the mean responses at each grid value, and the last one's 10% and 90% quantiles."""
    model, row_count, means, quantiles = sample.model, sample.n_rows, [], []
    width = max(sample.columns.values_per_row, model.n_scores)
    # A network predicts large batches several times faster than small ones.
    batch_size = max(_BATCH_VALUES // (row_count * width), 1)
    for start in range(0, len(grid), batch_size):
        values = grid[start : start + batch_size]
        rows = sample.columns if len(values) == 1 else sample.columns.repeated(len(values))
        rows = rows.with_values({name: np.repeat(values, row_count)})
        for response in np.split(responses(model, model.scores(rows.X)), len(values)):
            means.append(sample.shares @ response)
            quantiles.append(
                np.quantile(response[:, -1], _BAND, weights=sample.weights, method="inverted_cdf")
            )
    return np.array(means), np.array(quantiles).T


def _values_to_try(table: Columns, name: str) -> Array:
    """Where the rows are: a curve out among a few outliers would be mostly guesswork."""
    if not table.has_values(name):
        raise InputError(f"{name!r} is empty in these rows.")
    if table.kinds[name] == "flag":
        return np.array([0.0, 1.0])
    values = table.values(name)
    if table.kinds[name] == "category":
        grid = np.array(sorted(commonest(values, _MOST_LEVELS)), dtype=object)
    elif len(grid := np.unique(values[~np.isnan(values)])) > _GRID_POINTS:
        low, high = np.nanquantile(values, [_TAIL, 1 - _TAIL])
        low, high = (low, high) if low < high else (grid[0], grid[-1])
        grid = np.linspace(low, high, _GRID_POINTS)
    return grid


def draw_importance(ax: Axes, model: Model) -> None:
    if not isinstance(model, NetworkModel) or model.importance is None:
        raise InputError("Importance needs a network of up to 500 columns, with inference=True.")
    names = list(model.importance)[:_MOST_BARS]
    ax.barh(range(len(names)), [model.importance[name] for name in names], 0.62, color=style.BLUE)
    style.name_rows(ax, names)
    some = f"top {len(names)} of {len(model.importance)}" * (len(names) < len(model.importance))
    style.finish(ax, "loss added by shuffling, as a share of the loss of guessing", some, grid="x")
