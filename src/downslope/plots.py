"""Pictures of fitted models, in Matplotlib.

Each function draws on `ax`, or on a new figure, and returns the figure. `X`, `y` and
`sample_weight` are as `fit` takes them. A column is given by its name or by its index in
`feature_names_in_`, and by default is the one that matters most. A statistic that is computed from
a sample of the rows has both row counts in its label.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from downslope.estimators.plottable import Path
from downslope.estimators.reporting import fitted_model
from downslope.formulas.activations import ACTIVATIONS
from downslope.models.settings import check_boolean
from downslope.support.errors import InputError
from downslope.views.plots import classes, contours, effects, errors, learning, lines
from downslope.views.plots.activations import draw_activations
from downslope.views.plots.boundaries import draw_decision_boundary
from downslope.views.plots.canvas import drawing, drawn, figure_of
from downslope.views.plots.coefficients import draw_coefficients
from downslope.views.plots.penalties import draw_cross_validation
from downslope.views.plots.sample import Sample, class_position

__all__ = [
    "activations",
    "calibration",
    "coefficients",
    "column_effect",
    "confusion_matrix",
    "cross_validation",
    "decision_boundary",
    "epoch_lines",
    "fitted_line",
    "importance",
    "learning_curve",
    "loss_contours",
    "penalty_path",
    "predicted_against_actual",
    "residuals",
    "roc",
]


def fitted_line(
    model: Any,
    X: Any,
    y: Any,
    column: str | int | None = None,
    *,
    level: float = lines.DEFAULT_LEVEL,
    of_class: Any = None,
    ax: Any = None,
) -> Figure:
    """The data along one column, the fitted line or curve, and where `level` of new rows fall.

    Other columns are held at typical values, and a regression's points are moved to match. For a
    classifier the curve is the probability of `of_class`, by default the last class.
    """
    return drawn(ax, lines.draw_fitted_line, _section(model, X, y, column, of_class), level)


def epoch_lines(
    model: Any,
    X: Any,
    y: Any,
    column: str | int | None = None,
    *,
    of_class: Any = None,
    ax: Any = None,
) -> Figure:
    """As `fitted_line`, with the line as it stood at several epochs of a descent."""
    return drawn(ax, lines.draw_epoch_lines, _section(model, X, y, column, of_class))


def predicted_against_actual(model: Any, X: Any, y: Any, *, ax: Any = None) -> Figure:
    """Each row's target against its prediction."""
    return drawn(ax, errors.draw_predicted_against_actual, Sample.of(fitted_model(model), X, y))


def residuals(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Any = None) -> Figure:
    """Each row's error against its prediction, with their local mean, which should stay at zero."""
    return drawn(ax, errors.draw_residuals, _whole(model, X, y, sample_weight))


def coefficients(model: Any, X: Any = None, *, robust: bool = False, ax: Any = None) -> Figure:
    """A linear model's 15 leading coefficients, with 95% intervals where it has them.

    They are in the user's units. With `X`, each is multiplied by its term's standard deviation
    (levels and flags by 1), so that columns in different units can be compared. A rare level
    then gives way to terms that move more predictions.
    """
    check_boolean("robust", robust)
    sample = None if X is None else _whole(model, X)
    return drawn(ax, draw_coefficients, fitted_model(model), sample, robust)


def penalty_path(
    model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Any = None
) -> Figure:
    """A linear model's coefficients at each strength of the penalty.

    For a model that chose its strength by cross-validation, they span the strengths that it tried
    and mark its choice. This is `model.path(X, y).plot()`, which has more options.
    """
    if not hasattr(model, "path"):
        raise InputError("A penalty path needs a LinearRegressor or a LinearClassifier.")
    tried = getattr(model, "cv_alphas_", None)
    path: Path = model.path(X, y, tried, sample_weight)
    return path.plot(ax, alpha=None if tried is None else model.alpha_)


def cross_validation(model: Any, *, ax: Any = None) -> Figure:
    """The held-out loss at each strength that `alpha="cv"` tried."""
    return drawn(ax, draw_cross_validation, fitted_model(model))


def learning_curve(model: Any, *, ax: Any = None) -> Figure:
    """The loss after each epoch: of one model, or of each in a dict from names to models."""
    if not isinstance(model, Mapping):
        return drawn(ax, learning.draw_learning_curves, learning.curves_of(fitted_model(model)))
    if not model:
        raise InputError("There are no models to draw.")
    firsts = {str(name): learning.curves_of(fitted_model(one))[0] for name, one in model.items()}
    curves = [curve._replace(label=name) for name, curve in firsts.items()]
    return drawn(ax, learning.draw_learning_curves, curves)


def loss_contours(
    model: Any,
    X: Any,
    y: Any,
    parameters: Sequence[str] | None = None,
    *,
    of_class: Any = None,
    same_scale: bool = False,
    sample_weight: Any = None,
    ax: Any = None,
) -> Figure:
    """A linear model's objective over two parameters, with the path of its descent if it has one.

    The objective and its optimum are those of the rows given, whichever rows the model was fit on.

    Args:
        parameters: Two of `terms_` and "intercept". By default the two that matter most. The
            others are held at their best values, but for the intercept, which keeps the mean
            prediction as it is.
        of_class: Whose parameters they are, of more than two classes. By default the last's.
        same_scale: Whether a unit is as long on both axes, which shows a valley's true shape.
    """
    check_boolean("same_scale", same_scale)
    sample = _whole(model, X, y, sample_weight)
    position = class_position(sample.model, of_class)
    if sample.model.n_scores == 1 and position != class_position(sample.model, None):
        raise InputError(
            f"of_class={of_class!r} has no parameters: with two classes, they are the last's."
        )
    pair = contours.chosen_pair(sample, parameters, position)
    return drawn(ax, contours.draw_loss_contours, sample, pair, position, same_scale)


def decision_boundary(
    model: Any, X: Any, y: Any, columns: Sequence[str | int] | None = None, *, ax: Any = None
) -> Figure:
    """The class chosen over the plane of two columns, with any others at typical values."""
    return drawn(ax, draw_decision_boundary, Sample.of(fitted_model(model), X, y), columns)


def confusion_matrix(
    model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Any = None
) -> Figure:
    """How many rows of each class were given each class. Past 30, the rarest are pooled."""
    return drawn(ax, classes.draw_confusion_matrix, _whole(model, X, y, sample_weight))


def roc(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Any = None) -> Figure:
    """True against false positives at every threshold. Of many classes, each against the rest."""
    return drawn(ax, classes.draw_roc, _whole(model, X, y, sample_weight))


def calibration(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Any = None) -> Figure:
    """How often a class occurs against its predicted probability, in up to ten bins."""
    return drawn(ax, classes.draw_calibration, _whole(model, X, y, sample_weight))


def column_effect(model: Any, X: Any, column: str | int | None = None, *, ax: Any = None) -> Figure:
    """The mean prediction when every row is given each value of a column: partial dependence."""
    return drawn(ax, effects.draw_column_effect, _whole(model, X), column)


def importance(model: Any, *, ax: Any = None) -> Figure:
    """How much a network's held-out loss grows when each column is shuffled."""
    return drawn(ax, effects.draw_importance, fitted_model(model))


def activations(*which: Any, ax: Any = None) -> Figure:
    """Activations, by name or as objects, beside their derivatives. `ax` is a pair of axes."""
    if len(which) == 1 and isinstance(which[0], list):
        which = tuple(which[0])
    with drawing(ax, 2) as (values, derivatives):
        draw_activations(values, derivatives, which or [n for n in ACTIVATIONS if n != "identity"])
    return figure_of(values)


def _whole(model: Any, X: Any, y: Any = None, weight: Any = None) -> Sample:
    return Sample.of(fitted_model(model), X, y, weight, whole=True)


def _section(model: Any, X: Any, y: Any, column: str | int | None, of_class: Any) -> lines.Section:
    sample = Sample.of(fitted_model(model), X, y)
    return lines.Section.of(sample, column, class_position(sample.model, of_class))
