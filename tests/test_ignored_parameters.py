"""A parameter of a plot or a comparison takes effect as written, or is refused."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from libraries import LIBRARIES, onto
from matplotlib.figure import Figure

import downslope as ds
from downslope.cli.main import run

X = np.random.default_rng(0).normal(size=(60, 2))
Y = X[:, 0] + np.random.default_rng(1).normal(size=60)


def test_a_column_index_counts_the_tables_columns_in_order():
    table = pd.DataFrame({"empty": np.nan, "town": ["a", "b"] * 30, "p": X[:, 0], "q": X[:, 1]})
    model = ds.LinearRegressor().fit(table, Y)
    figure = ds.plots.fitted_line(model, table, Y, 2, ax=Figure().gca())
    assert figure.axes[0].get_xlabel() == "p"
    assert ds.plots.column_effect(model, table, 1, ax=Figure().gca()).axes[0].get_ylabel() == "town"
    with pytest.raises(ds.InputError, match="does not use 'empty', which is empty"):
        ds.plots.column_effect(model, table, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: ds.plots.coefficients(model, robust="HC3"), "robust must be True or False"),
        (lambda model: ds.plots.loss_contours(model, X, Y > 0, same_scale="no"), "same_scale"),
        (lambda model: ds.plots.loss_contours(model, X, Y > 0, of_class=False), "no parameters"),
        (lambda model: ds.plots.loss_contours(model, X, Y > 0, 1), "no parameter '1'"),
        (lambda model: ds.plots.decision_boundary(model, X, Y > 0, 1), "two different columns"),
        (lambda model: ds.plots.fitted_line(model, X, Y > 0, level=0.5), "level=0.5 would have no"),
        (lambda model: model.path(X, Y > 0, 2).plot(scaled="no"), "scaled must be"),
        (lambda model: model.path(X, Y > 0, 2).plot(alpha=-1), "alpha must be"),
        (lambda model: model.to_onnx(None), "path must be the name of a file"),
    ],
)
def test_a_parameter_that_would_be_misread_is_refused(call, message):
    with pytest.raises(ds.InputError, match=message):
        call(ds.LinearClassifier().fit(X, Y > 0))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"penalty": ["l1", "l2"], "l1_ratio": [0.2, 0.8]}, "penalty sets l1_ratio"),
        ({"penalty": ["none", "l1"]}, "no effect with alpha=0"),
        ({"penalty": ["none"], "alpha": [1, 2]}, "alpha has no effect"),
        ({"loss": ["squared", "huber"], "quantile": [0.1, 0.9]}, "quantile has no effect"),
        ({"loss": ["squared", "absolute"], "delta": [1, 2]}, "delta has no effect"),
        ({"model": ["linear"], "dropout": [0, 0.5]}, "dropout has no effect"),
        ({"class_weight": [None, "balanced"]}, "class_weight has no effect"),
        ({"own_loss": [True]}, "A parameter to vary"),
    ],
)
def test_compare_refuses_a_parameter_that_every_fit_would_ignore(values, message):
    with pytest.raises(ds.InputError, match=message):
        ds.compare(ds.LinearRegressor(alpha=0), X, Y, **values)


def test_the_compare_command_refuses_it_too(tmp_path, capsys):
    pd.DataFrame({"x": X[:, 0], "y": Y}).to_csv(path := tmp_path / "rows.csv", index=False)
    flags = "--target y --vary loss=squared,absolute --vary delta=1,2"
    assert run(["compare", str(path), *flags.split()]) == 2
    assert "delta has no effect" in capsys.readouterr().err


class ShiftedSquared(NamedTuple):
    def value(self, score, target):
        return 0.5 * (score - target - 9.0) ** 2

    def slope(self, score, target):
        return score - target - 9.0

    def curvature(self, score, target):
        return 1.0 + 0.0 * score


def test_a_varied_loss_replaces_the_models_custom_loss():
    actual, expected = (
        ds.compare(ds.LinearRegressor(loss), X, Y, loss=["squared"]).models[0].intercept_
        for loss in (ShiftedSquared(), "squared")
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_loss_surface_takes_its_grid_from_a_device(library):
    w, b = np.arange(3.0), np.arange(2.0)
    surface = ds.loss_surface(ds.LinearRegressor(), X[:, 0], Y, onto(library, w), onto(library, b))
    errors = w[:, None, None] * X[:, 0] + b[:, None] - Y
    assert surface.values == pytest.approx(0.5 * np.mean(errors**2, axis=-1))
