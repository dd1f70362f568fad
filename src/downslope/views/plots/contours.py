"""The objective over two parameters, and the way that a descent took across it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from downslope.matrices.storage import Codes
from downslope.models.landscape import Landscape, check_term_count, landscape
from downslope.models.surface import LossSurface
from downslope.models.training import Series, Training
from downslope.support.arrays import Array
from downslope.support.errors import InputError, listed
from downslope.views import wording
from downslope.views.plots import style
from downslope.views.plots.coefficients import linear
from downslope.views.plots.influence import leading_terms, term_spreads
from downslope.views.plots.sample import Sample, score_of

_RINGS = 12
_MOST_DOTS = 60
_MOST_STEPS_A_SIDE = 400


def chosen_pair(sample: Sample, parameters: Sequence[str] | None, position: int) -> tuple[int, int]:
    """The terms that are named, or else the two weightiest, or a line's slope and intercept."""
    model = linear(sample.model)
    check_term_count(model)
    intercept = [0] * model.settings.fit_intercept
    if parameters is None:
        ranked = leading_terms(model, term_spreads(sample.thinned()), score_of(model, position))
        pair = [*sorted(ranked[:2]), *intercept][:2]
    else:
        terms = {model.terms.names[term]: int(term) for term in [*model.shown, *intercept]}
        is_single = isinstance(parameters, str) or not np.iterable(parameters)
        names = [str(parameters)] if is_single else list(parameters)
        for name in (name for name in names if name not in terms):
            raise InputError(f"There is no parameter {name!r}. They are {listed(terms, 20)}.")
        pair = list(dict.fromkeys(terms[name] for name in names))
    if len(pair) != 2:
        raise InputError(f"Loss contours need two different parameters, and have {len(pair)}.")
    return pair[0], pair[1]


def draw_loss_contours(
    ax: Axes, sample: Sample, pair: tuple[int, int], position: int, same_scale: bool = False
) -> Landscape:
    """`position` is that of the class whose parameters they are, of more than two."""
    model = linear(sample.model)
    rows = _drop_unseen_levels(sample)
    y = rows.target if model.classes is None else model.classes[rows.target]
    series = Series(model.classes, model.terms, is_held_out=True)
    data = Training.prepare(
        replace(model.settings, device=None), rows.columns.X, y, rows.weights, series=series
    )
    found = landscape(model, data, pair, score_of(model, position), same_scale)

    _draw_rings(ax, found.x, found.y, found.values, wording.loss_name(model))
    if found.path is not None:
        dots = slice(_MOST_DOTS)
        look: style.Look = {"color": style.VERMILION, "markersize": 2.5, "linewidth": 1.4}
        ax.plot(*found.path.T, "o-", markevery=dots, label="descent", **look)
        ax.plot(*found.path[0], "s", color=style.VERMILION, mfc="white", label="start")
    _mark_best(ax, tuple(found.best), rows.qualify_label(found.best_kind))
    if same_scale:
        ax.set_aspect("equal")
    of_class = f" for {model.classes[position]}" if model.classes is not None else ""
    x_title, y_title = (
        ("coefficient of " * bool(term)) + model.terms.names[term] + of_class * (model.n_scores > 1)
        for term in pair
    )
    style.finish(ax, x_title, y_title, grid="")
    return found


def _drop_unseen_levels(sample: Sample) -> Sample:
    """The objective has no parameter for such a level. If every row has one, all are kept."""
    terms = sample.model.terms
    if terms.encoding is None or not terms.categories:
        return sample
    codes = terms.storage(sample.columns.X).sparse
    assert isinstance(codes, Codes)
    rows = np.flatnonzero((codes.columns < terms.encoding.level_starts[-1]).all(axis=1))
    return sample.take(rows) if rows.size else sample


def draw_surface(ax: Axes, surface: LossSurface) -> None:
    w, b = (_thinned(axis) for axis in (surface.w, surface.b))
    if min(len(w), len(b)) < 2:
        raise InputError("Contours need at least two different values of both w and b.")
    title = wording.objective_name(surface.settings, surface.target_name, bool(surface.alpha))
    _draw_rings(ax, surface.w[w], surface.b[b], surface.values[np.ix_(w, b)].T, title)
    _mark_best(ax, surface.best, "best on the grid" + ", at its edge" * surface.on_edge)
    style.finish(ax, f"w, the coefficient of {surface.column}", "b, the intercept", grid="")


def _thinned(axis: Array) -> Array:
    """The positions of some distinct values, in rising order."""
    order = np.unique(axis, return_index=True)[1]
    count = min(len(order), _MOST_STEPS_A_SIDE)
    return order[np.linspace(0, len(order) - 1, count).round().astype(np.intp)]


def _draw_rings(ax: Axes, x: Array, y: Array, values: Array, title: str) -> None:
    """The levels rise as squares, so that a quadratic bowl's rings are evenly spaced."""
    low = values.min()
    # An exponential wall would take all the levels for itself.
    high = min(values.max(), low + 12 * (np.median(values) - low))
    levels = low + max(high - low, 1e-9 * abs(low), 1e-300) * np.linspace(0, 1, _RINGS + 1) ** 2
    shades = style.BLUES(np.linspace(0.02, 0.5, _RINGS))
    filled = ax.contourf(x, y, values.clip(None, levels[-1]), levels, colors=shades)
    if high > low:
        ax.contour(x, y, values, levels[1:-1], colors=[style.BLUE], linewidths=0.5, alpha=0.6)
    style.colour_bar(ax, filled, title, levels[::3])


def _mark_best(ax: Axes, place: tuple[float, ...], label: str) -> None:
    look: style.Look = {"color": "black", "mec": "white", "mew": 0.5, "ms": 11, "zorder": 6}
    ax.plot(*place, "*", label=label, clip_on=False, **look)
