"""Linear models and small networks for tables: right by default, fast, and showing their work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from downslope.support import forks  # noqa: F401 (its hooks must be registered before a fork)
from downslope.support.errors import DivergenceError, FitError, FitWarning, InputError, ReadWarning

if TYPE_CHECKING:
    from downslope import activations, losses, optimizers, plots, primitives
    from downslope.estimators.experiments import compare, loss_surface
    from downslope.estimators.linear import LinearClassifier, LinearRegressor
    from downslope.estimators.loading import load
    from downslope.estimators.networks import MLPClassifier, MLPRegressor
    from downslope.estimators.reading import read_table
    from downslope.estimators.reporting import report
    from downslope.estimators.transformers import PolynomialFeatures, Scaler

__version__ = "0.1.0"
__all__ = [
    "DivergenceError",
    "FitError",
    "FitWarning",
    "InputError",
    "LinearClassifier",
    "LinearRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "PolynomialFeatures",
    "ReadWarning",
    "Scaler",
    "activations",
    "compare",
    "load",
    "loss_surface",
    "losses",
    "optimizers",
    "plots",
    "primitives",
    "read_table",
    "report",
]

# Imported on first use, so that the command line starts without scikit-learn.
_HOMES = {
    "LinearClassifier": "estimators.linear",
    "LinearRegressor": "estimators.linear",
    "MLPClassifier": "estimators.networks",
    "MLPRegressor": "estimators.networks",
    "PolynomialFeatures": "estimators.transformers",
    "Scaler": "estimators.transformers",
    "compare": "estimators.experiments",
    "load": "estimators.loading",
    "loss_surface": "estimators.experiments",
    "read_table": "estimators.reading",
    "report": "estimators.reporting",
}


def __getattr__(name: str) -> Any:
    if name in ("activations", "losses", "optimizers", "plots", "primitives"):
        return import_module(f"downslope.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'downslope' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"downslope.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
