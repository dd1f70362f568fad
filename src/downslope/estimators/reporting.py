"""`downslope.report`."""

import os
from dataclasses import replace
from typing import Any

from downslope.estimators.base import Estimator
from downslope.models.model import Model
from downslope.support.errors import InputError


def report(
    model: Any, X: Any, y: Any, path: str | os.PathLike[str], sample_weight: Any = None
) -> None:
    """Write a fitted model's report: one HTML file that needs no network.

    Args:
        model: A fitted estimator.
        X, y, sample_weight: The rows to draw and to measure the errors on, as `fit` takes them.
            Rows that the model was not fitted on give the honest errors.
        path: The file to write.
    """
    from downslope.views.report.fit import write_report

    write_report(replace(fitted_model(model), assessment=None), X, y, path, sample_weight)


def fitted_model(estimator: Any) -> Model:
    if not isinstance(estimator, Estimator):
        raise InputError(f"This needs one of downslope's models, not a {type(estimator).__name__}.")
    model: Model = estimator._fitted()
    return model
