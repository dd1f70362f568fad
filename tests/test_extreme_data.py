"""Fits under default settings, on data with extreme values, extreme weights or dead units."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from decimal_oracle import DecimalObjective, to_decimal
from oracles import rational_least_squares
from problems import correlated, estimator, target_for
from scipy import sparse
from scipy.special import log_softmax

import downslope as ds

XOR_INPUTS, XOR_LABELS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def compute_excess(loss, X, y, model, l1=0.0, l2=0.0):
    """Return the relative distance of `model` from the optimum."""
    ones = np.ones(X.shape[1])
    objective = DecimalObjective(loss, X, y, np.ones(len(y)), l1 * ones, l2 * ones)
    fitted = to_decimal(np.vstack([model.intercept_, np.atleast_2d(model.coef_).T]))
    return float(objective.evaluate(fitted) / objective.evaluate(objective.minimize()) - 1)


@pytest.mark.parametrize("loss", ["huber", "absolute", "quantile"])
@pytest.mark.parametrize("row_count", [150, 40_000])
@pytest.mark.parametrize("outlier", [1e7, -1e13, 1e100])
def test_the_size_of_an_extreme_target_does_not_change_a_robust_fit(loss, row_count, outlier, rng):
    X = correlated(rng, row_count, 3)
    y = X @ [2.0, -1, 0.5] + rng.normal(size=row_count)
    moderate, extreme = (
        ds.LinearRegressor(loss).fit(X, np.r_[value, y[1:]])
        for value in (np.sign(outlier) * 100, outlier)
    )
    np.testing.assert_allclose(extreme.predict(X), moderate.predict(X), atol=1e-4)
    if loss == "huber":
        assert extreme.delta_ == pytest.approx(1.345, rel=0.25)


def test_a_large_target_that_the_model_explains_is_not_clipped(rng):
    X = correlated(rng, 40, 2)
    X[0] *= 1e6
    y = X @ [1.0, 2] + rng.normal(size=40)
    y[1] = 1e9
    model = ds.LinearRegressor("absolute").fit(X, y)
    assert model.predict(X)[0] == pytest.approx(y[0], rel=1e-9)
    assert model.history_.loss[-1] == pytest.approx(abs(y - model.predict(X)).mean(), rel=1e-12)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("decades", [6, 12, 30])
def test_weights_over_many_decades_give_the_exact_least_squares_fit(convert, decades, rng):
    X = np.column_stack([10 ** rng.uniform(0, decades, 90), rng.normal(size=90)])
    y, weights = 3 + X[:, 0] * rng.normal(-4, 0.1, 90), X[:, 0] ** -2
    model = ds.LinearRegressor().fit(convert(X), y, weights)
    expected = rational_least_squares(X, y, weights)
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], expected, rtol=1e-7)


@pytest.mark.parametrize("loss", ["log", "poisson", "squared_hinge"])
@pytest.mark.parametrize("value", [-1e13, 1e9, 1e20])
def test_an_extreme_value_is_not_mistaken_for_separation(loss, value, rng):
    X = correlated(rng, 60, 2)
    y = target_for(loss, 2 * (loss != "poisson"), X, rng)
    X[0, 0], y[0] = value, 0
    model = estimator(loss).fit(X, y)
    assert "separated" not in model.result_.message
    assert compute_excess(loss, X, y, model) < 1e-6


def test_separation_blames_only_its_own_column_beside_an_extreme_value(rng):
    X = np.column_stack([correlated(rng, 200, 2), np.arange(200) >= 195])
    y = np.where(X[:, 2], 1, X[:, 0] + rng.logistic(size=200) > 0)
    X[0, 0], y[0] = 1e12, 1
    model = ds.LinearClassifier().fit(X, y)
    assert "separated from the rest by 'x2', which" in model.result_.message
    expected = ds.LinearClassifier().fit(X[1:], y[1:]).coef_[0, :2]
    np.testing.assert_allclose(model.coef_[0, :2], expected, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::downslope.FitWarning")
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "log", "hinge"])
@pytest.mark.parametrize(
    ("sentinel", "dtype"),
    [(1e9, np.float32), (1e13, np.float64), (1e16, np.float64), (1e30, np.float64)],
)
def test_a_shared_sentinel_does_not_make_columns_collinear(loss, sentinel, dtype, rng):
    X = correlated(rng, 50, 3).astype(dtype)
    y = target_for(loss, 2 * (loss in ("log", "hinge")), X, rng)
    X[0, :2] = sentinel
    model = estimator(loss, alpha=0).fit(X, y)
    assert "Collinear" not in str(model.summary())
    # Beyond about 1e12, float64 coefficients cannot represent the optimum.
    assert model.result_.converged or sentinel > 1e12
    assert not model.result_.converged or compute_excess(loss, X, y, model) < 1e-5


@pytest.mark.filterwarnings("ignore::downslope.FitWarning")
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
@pytest.mark.parametrize("sentinel", [1e6, 1e13])
def test_an_unpenalized_wide_fit_converges_only_if_it_interpolates(loss, sentinel, rng):
    X, y = correlated(rng, 20, 150), rng.normal(size=20)
    X[0, :2] = sentinel
    model = estimator(loss, alpha=0, scale=None).fit(X, y)
    assert model.result_.converged or sentinel > 1e12
    assert not model.result_.converged or abs(model.predict(X) - y).max() < 1e-2


@pytest.mark.parametrize("loss", ["squared", "absolute", "log"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_every_fit_of_a_path_is_optimal_with_a_sentinel_row(loss, l1_ratio, rng):
    X = correlated(rng, 30, 3)
    y = target_for(loss, 2 * (loss == "log"), X, rng)
    X[0, :2] = 1e9
    path = estimator(loss, l1_ratio=l1_ratio, scale=None).path(X, y, np.geomspace(0.1, 1e-4, 6))
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        model = SimpleNamespace(coef_=coef, intercept_=intercept)
        assert compute_excess(loss, X, y, model, alpha * l1_ratio, alpha * (1 - l1_ratio)) < 1e-5


@pytest.mark.parametrize("hidden", [(3,), (4, 4)])
def test_a_network_whose_units_died_is_not_converged(hidden, rng):
    X = rng.normal(size=(200, 2))
    model = ds.MLPRegressor(hidden, "relu", optimizer="adam", learning_rate=5.0, max_epochs=200)
    with pytest.warns(ds.FitWarning, match="inactive or saturated"):
        model.fit(X, X[:, 0] * X[:, 1])
    assert not model.result_.converged


def test_a_network_that_never_left_its_start_is_not_converged():
    model = ds.MLPClassifier((4,), "tanh", optimizer="sgd", learning_rate=1e-7, max_epochs=50)
    with pytest.warns(ds.FitWarning, match="same for every row"):
        model.fit(XOR_INPUTS, XOR_LABELS)
    assert not model.result_.converged


@pytest.mark.parametrize("target", ["noise", "constant"])
def test_a_network_converges_where_a_constant_is_the_best_prediction(target, rng):
    y = rng.normal(size=600) * (target == "noise")
    assert ds.MLPRegressor().fit(rng.normal(size=(600, 3)), y).result_.converged


@pytest.mark.filterwarnings("ignore::downslope.FitWarning")
@pytest.mark.parametrize("sentinel", [9.2e18, 1e20, 3.4e38])
@pytest.mark.parametrize(("class_count", "seed"), [(3, 1), (3, 2), (4, 1)])
def test_softmax_has_no_false_verdict_beside_a_fill_value(sentinel, class_count, seed):
    """Any point bounds the optimum from above, such as the fit without the extreme row."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3))
    y = target_for("log", class_count, X, rng)
    X[0, 0] = sentinel * (-1) ** seed
    model, other = (ds.LinearClassifier(alpha=0, scale=None).fit(X[i:], y[i:]) for i in (0, 1))
    actual, bound = (
        -log_softmax(fit.decision_function(X), axis=1)[np.arange(200), y].mean()
        for fit in (model, other)
    )
    assert actual <= bound * (1 + 1e-6) or (sentinel > 1e19 and not model.result_.converged)
