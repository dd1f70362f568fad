"""Public calls that explore a model's settings without fitting the model itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.devices.finding import on_host
from downslope.estimators.base import Estimator
from downslope.estimators.linear import LinearEstimator
from downslope.estimators.loading import estimator_of
from downslope.estimators.plottable import LossSurface
from downslope.models import comparison, surface
from downslope.models.sampling import gathered
from downslope.models.settings import Settings, check_choice
from downslope.models.training import Training
from downslope.support.errors import InputError

if TYPE_CHECKING:
    from downslope.views.comparison import Comparison

_VARIABLE = [
    "model",
    "penalty",
    *(f.name for f in fields(Settings) if f.name not in ("task", "family", "own_loss")),
]


def loss_surface(
    model: LinearEstimator, X: Any, y: Any, w: Any = None, b: Any = None, sample_weight: Any = None
) -> LossSurface:
    """The objective of `w * x + b` at every pair of the slopes `w` and the intercepts `b`.

    `model` supplies the loss and the penalty, and `X` is one column. An axis that is not given
    is laid around the optimum.

    >>> import downslope as ds
    >>> ds.loss_surface(ds.LinearRegressor(), [[1], [2]], [3, 5], w=[1, 2, 3], b=[0, 1, 2]).best
    (2.0, 1.0)
    """
    if not isinstance(model, LinearEstimator):
        raise InputError("A loss surface needs a LinearRegressor or a LinearClassifier.")
    w, b = surface.read_grid(w, b)
    X = np.asarray(X) if isinstance(X, list | tuple | range) else X
    if len(getattr(X, "shape", ())) == 1:
        X = (X if hasattr(X, "chunks") else np.asarray(on_host(X)))[:, None]
    settings, data = model._prepared(X, y, sample_weight)
    return LossSurface(**vars(surface.loss_surface(settings, data, w, b)))


def compare(model: Any, /, X: Any, y: Any, sample_weight: Any = None, **values: Any) -> Comparison:
    """Fit `model` once for each combination of `values`, and judge all on the same held-out rows.

    Those are a fifth of the rows, or the last split of the model's `cv`. A run that diverges is
    shown as such, and does not stop the others. `model` itself is not changed. Of data in parts,
    up to 20 million values are used, in rows from all over it.

    >>> import downslope as ds
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> ds.compare(ds.LinearRegressor(), X, X[:, 0] ** 2, degree=[1, 2]).best
    1

    Args:
        model: The estimator whose other parameters the fits share.
        X, y, sample_weight: As `fit` takes them.
        **values: A list for each parameter to vary, or a dict that gives each value a name. Two
            more can vary: `penalty`, over "none", "l1" and "l2"; and `model`, over "linear",
            "mlp" and estimators.
    """
    from downslope.views.comparison import Comparison

    for name in values:
        check_choice("A parameter to vary", name, _VARIABLE)
    choices = {name: _named_values(name, given) for name, given in values.items()}
    variations = [_variation(model, chosen) for chosen in comparison.combinations(choices)]
    comparison.check_variations(variations)
    rows = gathered(X, y, sample_weight)
    trials = comparison.run_trials(
        variations, lambda own: Training.prepare(own, rows.X, rows.y, rows.weight)
    )
    found = Comparison(trials, rows)
    found.models = [fitted and estimator_of(fitted) for fitted in found.models]
    return found


def _named_values(name: str, given: Any) -> list[tuple[Any, Any]]:
    """What the table shows for each value, and the value. Reading stops past the limit."""
    if isinstance(given, Mapping):
        return list(islice(given.items(), comparison.MOST_FITS + 1))
    if isinstance(given, str) or not np.iterable(given) or hasattr(given, "_fields"):
        raise InputError(f"{name} must be a list of values to compare, like {name}=[{given!r}].")
    return [(value, value) for value in islice(given, comparison.MOST_FITS + 1)]


def _variation(model: Any, chosen: dict[str, tuple[Any, Any]]) -> comparison.Variation:
    changes = {name: value for name, (_, value) in chosen.items()}
    parameters = _parameters_of(model)
    if "model" in changes and not isinstance(changes["model"], str):
        own = _parameters_of(changes.pop("model"))
        if own["task"] != parameters["task"]:
            raise InputError("A regressor and a classifier cannot be compared.")
        parameters = own
    shown = {name: label for name, (label, _) in chosen.items()}
    return comparison.Variation(shown, Settings(**comparison.changed(parameters, changes)))


def _parameters_of(model: Any) -> dict[str, Any]:
    if not isinstance(model, Estimator):
        raise InputError(f"compare needs downslope's models, not a {type(model).__name__}.")
    return dict(vars(model._settings()))
