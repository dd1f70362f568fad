"""Least squares: arrays, a table with categories, and the whole command."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
from race import OURS, Entrant, Workload, ours, peer

HERE = Path(__file__).parent
CALIFORNIA = datasets.TABLES / "california_housing.csv"


def squared_error(data, answer):
    coef, intercept = answer
    return np.mean((data.X @ np.ravel(coef) + intercept - data.y) ** 2)


def on_array(key, title, target, n_rows, n_columns):
    entrants = [
        ours("LinearRegressor"),
        peer("scikit-learn-intelex", "sklearnex.linear_model.LinearRegression"),
        peer("scikit-learn Cholesky", "sklearn.linear_model.Ridge", alpha=0, solver="cholesky"),
        peer("scikit-learn", "sklearn.linear_model.LinearRegression"),
        peer("glum", "glum.GeneralizedLinearRegressor", alpha=0),
    ]
    make = datasets.regression(n_rows, n_columns)
    return Workload(key, title, target, make, squared_error, 1e-9, entrants)


def one_hot_pipeline(data, tol):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    categories = list(data.X.select_dtypes("category"))
    encoder = make_column_transformer((OneHotEncoder(), categories), remainder="passthrough")
    return lambda: make_pipeline(encoder, LinearRegression(tol=tol)).fit(data.X, data.y)


def the_model(entrant):
    return replace(entrant, read=lambda model: model)


def command(*arguments):
    def run():
        return json.loads(subprocess.run(arguments, check=True, capture_output=True).stdout)

    return lambda data, _: run


def reported_error(answer):
    return answer["metrics"]["rmse"]


WORKLOADS = [
    on_array("ols-tall", "Least squares, 1M x 50", 1.25, 1_000_000, 50),
    on_array("ols-broad", "Least squares, 100k x 500", 1, 100_000, 500),
    on_array("ols-small", "Least squares, 500 x 10", 2, 500, 10),
    Workload(
        "table",
        "Table, 2M rows, 16 numbers, 1,315 levels",
        8,
        datasets.table(2_000_000),
        lambda data, model: np.mean((model.predict(data.X) - data.y) ** 2),
        1e-9,
        [
            the_model(ours("LinearRegressor")),
            the_model(peer("glum", "glum.GeneralizedLinearRegressor", alpha=0, drop_first=True)),
            the_model(Entrant("scikit-learn pipeline", one_hot_pipeline, (1e-6, 1e-8))),
        ],
    ),
    Workload(
        "command",
        "Whole command, California housing",
        2,
        lambda seed: SimpleNamespace(),
        lambda data, error: error,
        0.01,  # Each has its own folds and its own way to fill gaps.
        [
            Entrant(
                OURS,
                command(
                    str(Path(sys.executable).with_name("downslope")),
                    *("fit", CALIFORNIA, "--target", "median_house_value", "--json"),
                ),
                environment=None,
                read=reported_error,
            ),
            Entrant(
                "pandas and scikit-learn script",
                command(sys.executable, HERE / "peers/script.py", CALIFORNIA, "median_house_value"),
                read=reported_error,
            ),
        ],
    ),
][: 5 if CALIFORNIA.exists() else 4]
