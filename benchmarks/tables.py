"""Real tables for judging default networks. Every fifth row is held out."""

import warnings

import numpy as np
import pandas as pd
from datasets import TABLES

# The file, its target, whether that is a class, and how to read it.
FILES = {
    "california": ("california_housing.csv", "median_house_value", False, {}),
    "concrete": ("concrete.csv", "strength", False, {}),
    "white wine": ("winequality-white.csv", "quality", False, {"sep": ";"}),
    "bike": (
        "bike_hour.csv",
        "cnt",
        False,
        {"usecols": lambda name: name not in ("instant", "dteday", "casual", "registered")},
    ),
    "letter": ("letter-recognition.data", "Letter", True, {}),
    "adult": (
        "adult.data",
        "14",
        True,
        {"header": None, "skipinitialspace": True, "na_values": "?"},
    ),
}


def from_file(name):
    file, target, has_classes, options = FILES[name]
    X = pd.read_csv(TABLES / file, **options).rename(columns=str)
    return X, X.pop(target).to_numpy(), has_classes


def from_packages():
    """Tables that scikit-learn and statsmodels ship, and two that scikit-learn generates."""
    from sklearn import datasets
    from statsmodels import datasets as more

    found = {}
    for name, has_classes in {"diabetes": False, "breast_cancer": True, "digits": True}.items():
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
        found[name] = X, y.to_numpy(), has_classes
    for name, target, has_classes in [
        ("randhie", "mdvis", False),
        ("fair", "affairs", False),
        ("anes96", "vote", True),
        ("star98", "NABOVE", False),
    ]:
        with warnings.catch_warnings(action="ignore"):
            X = getattr(more, name).load_pandas().data
        found[name] = X.drop(columns=target), X[target].to_numpy(), has_classes
    X, y = datasets.make_friedman1(3000, 20, noise=1, random_state=0)
    found["friedman"] = pd.DataFrame(X).rename(columns=str), y, False
    X, y = datasets.make_classification(6000, 30, n_informative=8, n_classes=3, random_state=0)
    found["clusters"] = pd.DataFrame(X).rename(columns=str), y, True
    return found


def held_out_error(fit, X, y, has_classes):
    """The error rate, or RMSE over the target's deviation. `fit(X, y)` returns a model."""
    held_out = np.arange(len(y)) % 5 == 0
    predicted = fit(X[~held_out], y[~held_out]).predict(X[held_out])
    if has_classes:
        return float(np.mean(predicted != y[held_out]))
    return float(np.sqrt(np.mean((predicted - y[held_out]) ** 2)) / y[held_out].std())
