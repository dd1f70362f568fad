"""Opening a saved model as the estimator that made it."""

import os
from typing import Any

from downslope.estimators.linear import LinearClassifier, LinearRegressor
from downslope.estimators.networks import MLPClassifier, MLPRegressor
from downslope.models import model_file
from downslope.models.model import Model


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file that `save` or the command line wrote. Loading runs no code from the file."""
    return estimator_of(model_file.load(path))


def estimator_of(model: Model) -> Any:
    kinds: list[Any] = [LinearRegressor, LinearClassifier, MLPRegressor, MLPClassifier]
    wanted = model.settings.family, model.settings.task
    return next(kind for kind in kinds if (kind._family, kind._task) == wanted)._from_model(model)
