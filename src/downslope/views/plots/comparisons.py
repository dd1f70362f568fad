"""The picture that suits what a comparison varies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from downslope.models.comparison import Trial
from downslope.models.linear import LinearModel
from downslope.models.settings import check_choice, is_number
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.views.plots import style, ticks
from downslope.views.plots.coefficients import draw_rival_coefficients
from downslope.views.plots.learning import Curve, draw_learning_curves
from downslope.views.plots.lines import Section, draw_rival_lines
from downslope.views.plots.sample import class_position
from downslope.views.text import number
from downslope.views.wording import objective_name, step_name

if TYPE_CHECKING:
    from downslope.views.comparison import Comparison

_KINDS = ("curves", "coefficients", "lines", "errors")
_OF_THE_PENALTY = {"alpha", "l1_ratio", "penalty", "penalty_factor"}
_OF_THE_LOSS = {"loss", "quantile", "delta", "class_weight"}
_OF_THE_TERMS = {"model", "degree", "derive", "log_target"}
_MOST_RIVALS = 5
_ROWS = {"held_out_error": "held-out rows", "training_error": "training rows"}
_BAR_COLOURS = (style.BLUE, style.BLUES(0.3))


def suited_kind(comparison: Comparison) -> str:
    varied, models = set(comparison.varied), comparison.fitted
    if not models:
        return "curves"
    is_linear = all(isinstance(model, LinearModel) for model in models)
    if varied & _OF_THE_LOSS and comparison.has_one_axis:
        return "lines"
    if varied <= _OF_THE_PENALTY | _OF_THE_LOSS and is_linear:
        return "coefficients" if len(models) <= _MOST_RIVALS else "errors"
    shares_objective = not varied & (_OF_THE_PENALTY | _OF_THE_LOSS | _OF_THE_TERMS)
    descends = any(step_name(model) == "epoch" for model in models)
    return "curves" if shares_objective and descends else "errors"


def draw_comparison(ax: Axes, comparison: Comparison, kind: str) -> None:
    check_choice("kind", kind, _KINDS)
    named = dict(zip(comparison.labels, comparison.trials, strict=True))
    if kind == "curves":
        draw_learning_curves(ax, [_curve(*run, comparison.target_name) for run in named.items()])
        return
    if (sample := comparison.sample) is None:
        raise InputError("No run ended with a model, so there are only their curves to draw.")
    models = {label: trial.model for label, trial in named.items()}
    if kind == "coefficients":
        draw_rival_coefficients(ax, sample, models)
    elif kind == "lines":
        draw_rival_lines(ax, Section.of(sample, None, class_position(sample.model, None)), models)
    else:
        _draw_errors(ax, comparison)


def _curve(label: str, trial: Trial, target_name: str | None) -> Curve:
    settings, model = trial.variation.settings, trial.model
    alpha = settings.alpha if model is None else model.alpha
    loss = objective_name(settings, target_name, is_number(alpha) and alpha != 0)
    step = "epoch" if model is None else step_name(model)
    return Curve(label, trial.epochs, trial.losses, loss, step, trial.verdict == "diverged")


def _draw_errors(ax: Axes, comparison: Comparison) -> None:
    """Along the parameter's own axis if it is one number, and otherwise as bars for each run."""
    table, (name, *others) = comparison.table, comparison.varied
    values = [trial.variation.values[name] for trial in comparison.trials]
    both = {label: table[key].to_numpy() for key, label in _ROWS.items()}
    both = {label: errors for label, errors in both.items() if not np.isnan(errors).all()}
    if others or len(values) < 3 or not all(map(is_number, values)):
        _draw_bars(ax, comparison, both)
        return
    order = np.argsort(places := np.array(values))
    for at, (label, errors) in enumerate(both.items()):
        ax.plot(places[order], errors[order], label=label, **style.marked_line_style(at))
    if 0 < 20 * np.nanmin(every := list(both.values())) < np.nanmax(every):
        ax.set_yscale("log")
    ticks.spread_out(ax, places)
    style.finish(ax, name, comparison.error_name)


def _draw_bars(ax: Axes, comparison: Comparison, both: dict[str, Array]) -> None:
    thickness, rows = 0.72 / len(both), np.arange(len(comparison.trials))
    for at, ((label, errors), colour) in enumerate(zip(both.items(), _BAR_COLOURS, strict=False)):
        places = rows + thickness * (at - (len(both) - 1) / 2)
        bars = ax.barh(places, errors, thickness, color=colour, label=label)
        ax.bar_label(bars, [number(error, 3) for error in errors], padding=3, size="small")
    ax.margins(x=0.2)
    endings = ["" if trial.model else f" ({trial.verdict})" for trial in comparison.trials]
    style.name_rows(ax, list(map(str.__add__, comparison.labels, endings)), marks=3 * len(both))
    style.finish(ax, comparison.error_name, "", grid="x")
