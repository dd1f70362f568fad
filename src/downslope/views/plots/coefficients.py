"""A linear model's coefficients with their intervals, or those of several models side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from downslope.models.linear import LinearModel
from downslope.models.model import Model
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.views import wording
from downslope.views.coefficients import LEVEL, coefficient_table, get_intervals
from downslope.views.plots import style
from downslope.views.plots.influence import leading_terms, term_spreads, term_steps
from downslope.views.plots.sample import Sample, class_names

_MOST_TERMS = 15
_MOST_CLASSES = 4
_BREADTH = 0.6  # Of the distance between two terms.


def linear(model: Model) -> LinearModel:
    if not isinstance(model, LinearModel):
        raise InputError("This picture needs a linear model. For a network, see column_effect.")
    return model


def draw_coefficients(ax: Axes, model: Model, sample: Sample | None, robust: bool) -> None:
    """With a sample, each is multiplied by a usual change in its term, so that they compare."""
    model = linear(model if sample is None else sample.model)
    spreads = np.ones(len(model.raw_coef)) if sample is None else term_spreads(sample)
    steps, chosen = term_steps(model, spreads), leading_terms(model, spreads)[:_MOST_TERMS]
    terms = list(filter(set(chosen).__contains__, leading_terms(model, steps)))
    figures = get_intervals(coefficient_table(model, robust))
    by_term = np.zeros((model.n_scores, len(steps), 3))
    by_term[:, np.r_[0, model.shown]] = figures.reshape(model.n_scores, -1, 3)
    effects = by_term[:, terms] * steps[terms, None]

    if model.n_scores == 1:
        has_intervals = not np.isnan(effects[..., 1]).all()
        series = {f"estimate and {LEVEL:.0%} interval" * has_intervals: effects[0]}
        changed = wording.score_name(model)
    else:
        largest = np.sort(np.argsort(-np.abs(effects[..., 0]).max(axis=1))[:_MOST_CLASSES])
        series = {class_names(model)[at]: effects[at] for at in largest}
        some = f" ({len(series)} of {model.n_scores} classes)" * (len(series) < model.n_scores)
        changed = f"a class's score{some}"
    _draw_dots(ax, series, [model.terms.names[term] for term in terms])
    _finish(ax, len(model.shown), changed, sample)


def draw_rival_coefficients(ax: Axes, sample: Sample, models: Mapping[str, Model | None]) -> None:
    """Terms are matched by name. Of more than two classes, the last is shown."""
    effects: dict[str, dict[str, float]] = {label: {} for label in models}
    for label, model in models.items():
        if model is not None:
            steps = term_steps(model := linear(model), term_spreads(sample.for_model(model)))
            scaled = model.raw_coef.reshape(len(steps), -1)[:, -1] * steps
            effects[label] = {model.terms.names[term]: scaled[term] for term in model.shown}
    sizes: dict[str, float] = {}
    for name, effect in (pair for own in effects.values() for pair in own.items()):
        sizes[name] = max(sizes.get(name, 0.0), abs(effect))
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_TERMS]
    series = {
        label: np.array([[own.get(name, np.nan), np.nan, np.nan] for name in names])
        for label, own in effects.items()
    }
    _draw_dots(ax, series, names)
    _finish(ax, len(sizes), wording.score_name(sample.model), sample)


def _draw_dots(ax: Axes, series: Mapping[str, Array], names: list[str]) -> None:
    """Each series has an estimate and two ends for each term. An exact zero is drawn hollow."""
    ax.axvline(0, color=style.GREY, linewidth=1)
    for order, (label, figures) in enumerate(series.items()):
        estimate, low, high = figures.T
        y = np.arange(len(figures)) + _BREADTH * ((order + 0.5) / len(series) - 0.5)
        colour, marker = style.line_style(order)["color"], style.MARKERS[order % len(style.MARKERS)]
        ax.hlines(y, low, high, color=colour, linewidth=1.8)
        if not np.isnan(estimate).all():
            ax.plot(estimate, y, marker, color=colour, markersize=5, label=label)
        is_zero = estimate == 0
        ax.plot(estimate[is_zero], y[is_zero], marker, color=colour, mfc="white", markersize=5)
    style.stripe_rows(ax, len(names))
    style.name_rows(ax, names, marks=len(series))


def _finish(ax: Axes, n_terms: int, changed: str, sample: Sample | None) -> None:
    step = "unit" if sample is None else "standard deviation"
    if sample is not None and {"flag", "category"} & set(sample.columns.kinds.values()):
        step += " or level"
    step = step if sample is None else sample.qualify_label(step)
    some = f"the leading {_MOST_TERMS} of {n_terms:,} terms" * (n_terms > _MOST_TERMS)
    style.finish(ax, f"change in {changed} per {step}", some, grid="x")
