"""Descent, networks and `partial_fit` on data with an extreme target."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import downslope as ds
from downslope.solvers.descent.engine import Run

ROBUST_LOSSES = ["huber", "absolute"]


@pytest.fixture
def regression_data(rng):
    X = rng.normal(size=(2000, 3))
    return X, X @ [1.0, 2.0, -1.0] + 0.3 * rng.normal(size=2000)


def replace_target(y, index, value):
    return np.where(np.arange(len(y)) == index, value, y)


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
@pytest.mark.parametrize("outlier", [1e4, 1e12, -1e37])
@pytest.mark.parametrize("validation_fraction", [0.2, 0.0])
def test_network_learns_despite_an_extreme_target(
    loss, outlier, validation_fraction, regression_data
):
    X, y = regression_data
    model = ds.MLPRegressor((16,), loss=loss, validation_fraction=validation_fraction)
    model.fit(X, replace_target(y, 9, outlier))
    assert model.result_.converged
    assert model.score(X, y) > 0.97


def test_extreme_target_does_not_hide_an_unfinished_network(regression_data):
    X, y = regression_data
    model = ds.MLPRegressor(
        (16,), loss="absolute", learning_rate=1e-3, max_epochs=5, validation_fraction=0.0
    )
    with pytest.warns(ds.FitWarning, match="larger max_epochs"):
        model.fit(X, replace_target(y, 9, 1e12))


@pytest.mark.filterwarnings("ignore::downslope.FitWarning")
@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_initial_network_loss_covers_all_rows(class_count, regression_data, rng, monkeypatch):
    X, y = regression_data
    weights, initial_losses, advance = rng.lognormal(0, 2, len(y)), [], Run.advance

    def record_and_advance(run):
        initial_losses.append(run.start.loss)
        advance(run)

    monkeypatch.setattr(Run, "advance", record_and_advance)
    settings = {"alpha": 0.0, "max_epochs": 1, "validation_fraction": 0.0}
    if class_count:
        labels = rng.integers(class_count, size=len(y))
        ds.MLPClassifier((16,), **settings).fit(X, labels, weights)
        shares = np.bincount(labels, weights) / weights.sum()
        expected = -shares @ np.log(shares)
    else:
        ds.MLPRegressor((16,), **settings).fit(X, replace_target(y, 9, 1e4), weights)
        expected = 0.5
    assert initial_losses[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
@pytest.mark.parametrize("outlier", [1e12, 1e20, -1e40])
def test_linear_descent_reaches_the_optimum(loss, outlier, regression_data):
    X, y = regression_data
    contaminated = replace_target(y, 9, outlier)
    expected = ds.LinearRegressor(loss).fit(X, contaminated)
    model = ds.LinearRegressor(loss, solver="descent").fit(X, contaminated)
    assert model.result_.converged
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=0.01)
    assert model.history_.loss[-1] == pytest.approx(expected.history_.loss[-1])


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
@pytest.mark.parametrize("batch_size", [4, 100])
@pytest.mark.parametrize(("index", "outlier"), [(0, 1e12), (300, 1e4), (300, -1e12)])
def test_partial_fit_ignores_an_extreme_target(loss, batch_size, index, outlier, regression_data):
    X, y = regression_data
    contaminated, model = replace_target(y, index, outlier), ds.LinearRegressor(loss)
    for rows in np.arange(1200).reshape(-1, batch_size):
        model.partial_fit(X[rows], contaminated[rows])
    assert model.score(X, y) > LinearRegression().fit(X, y).score(X, y) - 0.03


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_loaded_model_survives_two_rows_with_an_extreme_target(loss, regression_data, tmp_path):
    X, y = regression_data
    ds.LinearRegressor(loss).fit(X, y).save(path := tmp_path / "robust.model")
    model = ds.load(path).partial_fit(X[:2], [y[0], 1e12]).partial_fit(X[2:4], y[2:4])
    assert model.score(X, y) > 0.97
