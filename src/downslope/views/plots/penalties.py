"""What the penalty's strength does to the coefficients, and to the loss on held-out rows."""

import numpy as np
from matplotlib.axes import Axes

from downslope.models.model import Model
from downslope.models.paths import Path
from downslope.models.settings import check_boolean, is_number, require
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.views import wording
from downslope.views.plots import style, ticks
from downslope.views.plots.coefficients import linear

_MOST_FAINT_LINES = 200
_ALPHA_TITLE = "alpha, the penalty's strength"


def draw_penalty_path(ax: Axes, path: Path, chosen: float | None, scaled: bool) -> None:
    """The largest coefficients are named, and the others are grey."""
    require(chosen is None or (is_number(chosen) and chosen >= 0), "alpha", chosen, "from 0 up")
    check_boolean("scaled", scaled)
    scaled_coefs, order = path.scaled_coefs if scaled else None, np.argsort(path.alphas)
    coefs = (path.coefs if scaled_coefs is None else scaled_coefs)[order]
    alphas, lines = path.alphas[order], coefs.reshape(len(order), -1)
    largest = np.argsort(-np.abs(lines).max(axis=0), kind="stable")
    named, faint = np.split(largest[:_MOST_FAINT_LINES], [len(style.COLOURS)])
    marker = "o" if len(alphas) == 1 else ""
    for rank, line in enumerate(named):
        own_class, term = divmod(int(line), len(path.terms))
        label = path.terms[term] + (f" for {path.classes[own_class]}" if coefs.ndim == 3 else "")
        ax.plot(alphas, lines[:, line], label=label, marker=marker, **style.line_style(rank))
    if faint.size:
        ax.plot(alphas, lines[:, faint], color=style.GREY, alpha=0.35, linewidth=0.7, zorder=1)
    ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=1)
    _alpha_axis(ax, alphas, chosen)
    style.finish(
        ax, _ALPHA_TITLE, "coefficient" + " of the scaled column" * (scaled_coefs is not None)
    )


def draw_cross_validation(ax: Axes, model: Model) -> None:
    if (selection := linear(model).selection) is None:
        raise InputError("This model chose no alpha by cross-validation. Fit it with alpha='cv'.")
    label = f"mean of {selection.n_folds} folds"
    ax.plot(selection.alphas, selection.losses, "o-", color=style.BLUE, markersize=2.5, label=label)
    if 0 < 10 * selection.losses.min() < selection.losses.max():
        ax.set_yscale("log")
    _alpha_axis(ax, selection.alphas, model.alpha)
    loss = wording.objective_name(model.settings, model.target_name, is_penalised=False)
    style.finish(ax, _ALPHA_TITLE, f"held-out {loss}")


def _alpha_axis(ax: Axes, alphas: Array, chosen: float | None) -> None:
    ticks.spread_out(ax, alphas)
    if chosen is not None:
        look: style.Look = {"color": style.COLOURS[-1], "linestyle": "--", "linewidth": 1}
        ax.axvline(chosen, label=f"chosen: {chosen:.3g}", **look)
