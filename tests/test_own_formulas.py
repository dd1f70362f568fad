"""A loss from outside the package does what the built-in one with the same formula does."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from problems import correlated, target_for

import downslope as ds
from downslope.formulas.network import Network
from downslope.losses import kinked_slope, kinked_value
from downslope.matrices.basis import Basis
from downslope.matrices.storage import Storage
from downslope.primitives import exp, log, log1p, maximum, minimum, where
from downslope.solvers.descent.packed_network import mean_scores


class MyHuber(NamedTuple):
    reach: float

    def value(self, score, target):
        inside = minimum(abs(score - target), self.reach)
        return inside * (abs(score - target) - 0.5 * inside)

    def slope(self, score, target):
        return minimum(maximum(score - target, -self.reach), self.reach)

    def curvature(self, score, target):
        return where(abs(score - target) <= self.reach, 1.0, 0.0 * score)


class MyQuantile(NamedTuple):
    def kink(self, target):
        return target, -0.8, 0.2

    def value(self, score, target):
        return kinked_value(self, score, target)

    def slope(self, score, target):
        return kinked_slope(self, score, target)

    def curvature(self, score, target):
        return 0.0 * score


class MySquaredHinge(NamedTuple):
    def value(self, score, target):
        shortfall = maximum(1.0 - (2.0 * target - 1.0) * score, 0.0)
        return shortfall * shortfall

    def slope(self, score, target):
        side = 2.0 * target - 1.0
        return -2.0 * side * maximum(1.0 - side * score, 0.0)

    def curvature(self, score, target):
        return where((2.0 * target - 1.0) * score < 1.0, 2.0, 0.0 * score)


@pytest.fixture
def data(rng):
    """Far from zero and in large units, to which a loss with a threshold is not indifferent."""
    X = correlated(rng, 500, 4)
    return X, 1e6 + 1000 * target_for("huber", 0, X, rng, strength=3)


TWINS = [
    (MyHuber(800), {"loss": "huber", "delta": 800}),
    (MyQuantile(), {"loss": "quantile", "quantile": 0.8}),
]


@pytest.mark.parametrize(("own", "named"), TWINS, ids=["smooth", "kinked"])
@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0.01, "l1_ratio": 1}, {"alpha": [1e-6, 1e-4, 1.0]}], ids=str
)
def test_exact_regression(own, named, settings, data):
    found, expected = (ds.LinearRegressor(**s, **settings) for s in ({"loss": own}, named))
    np.testing.assert_allclose(
        found.fit(*data).predict(data[0]), expected.fit(*data).predict(data[0]), atol=0.5
    )


def test_errors_and_intervals(data):
    X, (own, named) = data[0], TWINS[0]
    found, expected = (
        ds.LinearRegressor(**s, inference=True).fit(*data) for s in ({"loss": own}, named)
    )
    errors = (model.summary().coefficients["std_error"] for model in (found, expected))
    np.testing.assert_allclose(*errors, rtol=1e-6)
    np.testing.assert_allclose(found.predict_interval(X), expected.predict_interval(X), rtol=1e-9)
    assert "MyHuber(reach=800) loss" in str(found.summary())
    kinked = ds.LinearRegressor(MyQuantile(), inference=True).fit(*data)
    assert "only in a smooth regression" in str(kinked.summary())


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("settings", [{}, {"solver": "descent"}], ids=str)
def test_classifiers(classes, settings, data, rng):
    X, y = data[0], target_for("log", classes, data[0], rng)
    found = ds.LinearClassifier(MySquaredHinge(), alpha=0.01, inference=True, **settings).fit(X, y)
    expected = ds.LinearClassifier("squared_hinge", alpha=0.01).fit(X, y)
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=0.01 if settings else 1e-7)
    assert not hasattr(found, "predict_proba")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separated_classes_get_a_penalty(n_classes, rng):
    y = np.arange(90) % n_classes
    X = 10 * np.eye(3)[y] + rng.normal(size=(90, 3))
    found = ds.LinearClassifier(MySquaredHinge()).fit(X, y)
    assert "separated" in found.result_.message
    assert found.alpha_ == pytest.approx(ds.LinearClassifier("squared_hinge").fit(X, y).alpha_)


def test_descent_and_networks_see_the_targets_own_units(data):
    X, y = data
    best = ds.LinearRegressor("huber", delta=800).fit(X, y).history_.loss[-1]
    descended = ds.LinearRegressor(MyHuber(800), solver="descent").fit(X, y)
    assert descended.history_.loss.min() == pytest.approx(best, rel=1e-4)
    network = ds.MLPRegressor((8,), loss=MyHuber(800), validation_fraction=0).fit(X, y)
    reached = MyHuber(800).value(network.predict(X), y).mean()
    assert reached == pytest.approx(network.history_.loss[-1], rel=0.01)
    assert reached < 1.02 * best


def test_a_saved_model_predicts_without_the_code(data, tmp_path):
    table = pl.DataFrame(data[0]).with_columns(y=data[1])
    model = ds.LinearRegressor(MyHuber(800)).fit(table, "y")
    model.save(tmp_path / "m")
    loaded = ds.load(tmp_path / "m")
    assert np.array_equal(loaded.predict_interval(table), model.predict_interval(table))
    assert str(loaded.summary()) == str(model.summary())
    for fit in loaded.fit, loaded.partial_fit:
        with pytest.raises(ds.InputError, match=r"MyHuber\(reach=800\).*holds no code"):
            fit(table, "y")
    assert np.array_equal(loaded.set_params(loss=MyHuber(800)).fit(table, "y").coef_, model.coef_)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (MyHuber, "an instance of a NamedTuple"),
        (lambda score, target: score, "an instance of a NamedTuple"),
        (MyHuber("far"), "finite numbers"),
    ],
    ids=["class", "function", "field"],
)
def test_what_is_no_loss(loss, message, data):
    with pytest.raises(ds.InputError, match=message):
        ds.LinearRegressor(loss).fit(*data)


def test_logarithms_in_a_compiled_activation():
    class Logs(NamedTuple):
        def apply(self, z):
            return log(maximum(z, 1e-30)) + log1p(exp(-abs(z))), z

    z, one, zero = np.geomspace(1e-20, 1e20, 81)[:, None], np.ones((1, 1)), np.zeros(1)
    found = mean_scores([Network(Logs(), [one, one], [zero, zero])], Storage(z), Basis.plain(1))
    np.testing.assert_allclose(found, Logs().apply(z[:, 0])[0], rtol=1e-6)


def test_the_manuals_formulas_are_short_and_use_public_names():
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    code = ast.parse("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S))).body
    lengths = [c.end_lineno - c.lineno + 1 for c in code if isinstance(c, ast.ClassDef)]
    assert len(lengths) == 3
    assert max(lengths) < 25
    imported = {line.module for line in code if isinstance(line, ast.ImportFrom)} - {"typing"}
    assert imported <= {f"downslope.{name}" for name in ds.__all__}
