"""The report on one fitted model."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from downslope.models.evaluation import errors_beside_guess
from downslope.models.linear import LinearModel
from downslope.models.model import Assessment, Model
from downslope.models.network import NetworkModel
from downslope.views import wording
from downslope.views.plots import classes, effects, errors
from downslope.views.plots.boundaries import draw_decision_boundary
from downslope.views.plots.coefficients import draw_coefficients
from downslope.views.plots.influence import drawable, leading_columns
from downslope.views.plots.lines import DEFAULT_LEVEL, Section, draw_fitted_line
from downslope.views.plots.penalties import draw_cross_validation
from downslope.views.plots.sample import Sample, class_position
from downslope.views.report.page import check_path, write_page
from downslope.views.report.pictures import Picture, house_style
from downslope.views.report.player import player_for
from downslope.views.report.tables import column_cells, estimate_cells
from downslope.views.report.verdict import verdict_on
from downslope.views.summary import Summary
from downslope.views.text import counted

_NETWORK_EFFECTS = 3
_EFFECT_ROW_COUNT = 5000


def write_report(
    model: Model,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    weight: Any = None,
    *,
    remarks: Sequence[str] = (),
    robust: bool = False,
) -> None:
    """The fit's own figures come from the model, so `X` and `y` may be any sample of its rows.

    `remarks` say how the data was read.
    """
    check_path(path)
    sample = Sample.of(model, X, y, weight)
    model, summary = sample.model, Summary(sample.model, robust)
    scores, loss = model.unlogged(sample.scores), model.settings.loss
    given = errors_beside_guess(model.settings, scores, sample.target, sample.weights)
    # A linear model's folds are solved exactly, so they would flatter an unfinished descent.
    unseen = model.assessment if model.result.converged or isinstance(model, NetworkModel) else None
    assessment = unseen or Assessment(sample.description, given)
    rows = "rows that it had not seen" if unseen else f"the {sample.description} given"
    leaders = leading_columns(sample, list(sample.columns.kinds))
    axes = drawable(sample, leaders)
    has_epochs = wording.step_name(model) == "epoch" and len(model.history) > 0
    with house_style():
        write_page(
            "fit.html",
            path,
            title=f"Predicting {sample.target_name}",
            model=model,
            heading=wording.heading(model),
            verdict=verdict_on(model, assessment, rows, leaders, len(summary.findings)),
            remarks=[*(remarks or [_what_was_fitted(model)]), *wording.data_notes(model)],
            columns=column_cells(model),
            is_linear=isinstance(model, LinearModel),
            equation=wording.equation_parts(model) if isinstance(model, LinearModel) else [],
            estimates=estimate_cells(summary),
            estimate_notes=wording.estimate_notes(model, robust),
            model_pictures=list(_model_pictures(sample, list(leaders), axes, robust)),
            unseen=unseen,
            metric_cells=wording.metric_cells(loss, assessment),
            drawn_rows=sample.description,
            error_pictures=list(_error_pictures(sample)),
            findings=summary.findings,
            was_examined=model.settings.wants_inference(model.terms.encoding is not None),
            selection_pictures=list(_selection_pictures(model)),
            player=player_for(sample, axes[0] if axes else None) if has_epochs else None,
        )


def _what_was_fitted(model: Model) -> str:
    encoding = model.terms.encoding
    width = model.terms.n_inputs if encoding is None else len(encoding.needed)
    text = f"The model was fitted on {counted(model.n_rows, 'row')} of {counted(width, 'column')}"
    text += "." if encoding else ", which have no names and are called x0, x1 and so on."
    return text if model.classes is None else f"{text} There are {len(model.classes):,} classes."


def _model_pictures(
    sample: Sample, leaders: list[str], axes: list[str], robust: bool
) -> Iterator[Picture]:
    model, has_others = sample.model, len(sample.columns.kinds) > 1
    if isinstance(model, LinearModel) and len(model.shown) > 1:
        caption = "Each coefficient times a usual change in its term, so that they can be compared."
        yield (picture := Picture("Size of each effect", caption))
        draw_coefficients(picture.ax, model, sample, robust)
    if isinstance(model, NetworkModel) and model.importance and has_others:
        caption = "The longer the bar, the more the network needs it."
        yield (picture := Picture("Importance", caption))
        effects.draw_importance(picture.ax, model)
    if isinstance(model, NetworkModel) and has_others:
        for name in filter(sample.columns.has_values, leaders[:_NETWORK_EFFECTS]):
            caption = "The prediction when every row is given each value in turn."
            yield (picture := Picture(f"Effect of {name}", caption))
            effects.draw_column_effect(picture.ax, sample.thinned(_EFFECT_ROW_COUNT), name)
    elif model.classes is not None and len(axes) > 1:
        caption = "The class that the model chooses, over the two numbers that matter most."
        yield (picture := Picture("Decision boundary", caption))
        draw_decision_boundary(picture.ax, sample, axes[:2])
    elif axes:
        section = Section.of(sample, axes[0], class_position(model, None))
        caption = "The rows, and the model's prediction."
        if section.is_adjusted:
            caption = "Each point is moved to where it would lie if its other columns were typical."
        yield (picture := Picture(f"The fit along {axes[0]}", caption))
        draw_fitted_line(picture.ax, section, DEFAULT_LEVEL)


def _error_pictures(sample: Sample) -> Iterator[Picture]:
    if sample.model.classes is None:
        yield (picture := Picture("Predicted and actual", "The nearer to the line, the better."))
        errors.draw_predicted_against_actual(picture.ax, sample)
        caption = "Any bend away from zero is a pattern missed."
        yield (picture := Picture("Residuals", caption))
        errors.draw_residuals(picture.ax, sample)
        return
    caption = "Right answers lie on the diagonal. Shades are shares of each actual class."
    yield (picture := Picture("Confusion matrix", caption))
    classes.draw_confusion_matrix(picture.ax, sample)
    if sample.target.min() == sample.target.max():
        return
    each = " Each of the commonest classes is set against the rest." * (sample.model.n_scores > 1)
    yield (picture := Picture("ROC curve", f"The nearer to the top left corner, the better.{each}"))
    classes.draw_roc(picture.ax, sample)
    if sample.model.settings.loss == "log":
        caption = "On the diagonal, what is given a 70% chance happens 70% of the time."
        yield (picture := Picture("Calibration", caption))
        classes.draw_calibration(picture.ax, sample)


def _selection_pictures(model: Model) -> Iterator[Picture]:
    if isinstance(model, LinearModel) and model.selection is not None:
        caption = "The strength with the lowest loss on held-out rows was chosen."
        yield (picture := Picture("Choosing the penalty", caption))
        draw_cross_validation(picture.ax, model)
