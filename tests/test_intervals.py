import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

import downslope as ds


def houses(rng, count, gaps=0.1):
    """With skewed noise, and gaps in a column that matters more than the noise does."""
    rooms = rng.normal(size=count)
    area = 0.8 * rooms + 0.6 * rng.normal(size=count)
    price = 30 + 3 * area + rooms + rng.exponential(size=count)
    area[rng.random(count) < gaps] = np.nan
    return pl.DataFrame({"area": area, "rooms": rooms, "price": price})


def misses(model, frame):
    """The shares of rows below and above their intervals."""
    lower, upper = model.predict_interval(frame).T
    return np.mean(frame["price"].to_numpy() < lower), np.mean(frame["price"].to_numpy() > upper)


@pytest.mark.parametrize(
    "model",
    [
        ds.LinearRegressor(),
        ds.LinearRegressor(alpha=0.3),
        ds.LinearRegressor(degree=2),
        ds.LinearRegressor(log_target=True),
        ds.LinearRegressor(solver="descent"),
        ds.LinearRegressor("huber"),
        ds.LinearRegressor("poisson"),
        ds.LinearRegressor("quantile", quantile=0.8),
        ds.MLPRegressor(),
        ds.MLPRegressor((16,)),
    ],
    ids=repr,
)
def test_whole_rows_and_rows_with_gaps_are_covered_on_skewed_noise(model, rng):
    model.fit(houses(rng, 4000), "price")
    for gaps in 0, 1:
        below, above = misses(model, houses(rng, 10_000, gaps))
        assert 0.87 < 1 - below - above < 0.93
        assert abs(below - above) < 0.04


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.01}, {"loss": "absolute"}])
def test_few_rows_for_many_terms_do_not_narrow_the_intervals(settings, rng):
    covered = []
    for _ in range(40):
        X = rng.normal(size=(580, 15))
        y = X.sum(axis=1) + rng.normal(size=580)
        model = ds.LinearRegressor(inference=True, **settings).fit(X[:80], y[:80])
        lower, upper = model.predict_interval(X[80:]).T
        covered.append((lower < y[80:]) & (y[80:] < upper))
    assert 0.87 < np.mean(covered) < 0.94


def test_without_inference_least_squares_has_students_intervals(rng):
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    expected = sm.OLS(y, sm.add_constant(X)).fit().get_prediction().conf_int(obs=True, alpha=0.2)
    found = ds.LinearRegressor().fit(X, y).predict_interval(X, level=0.8)
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    with pytest.raises(ds.InputError, match="inference=True"):
        ds.LinearRegressor("huber").fit(X, y).predict_interval(X)


def test_intervals_widen_with_the_level_and_survive_saving(rng, tmp_path):
    frame = houses(rng, 50)
    model = ds.LinearRegressor().fit(frame, "price")
    widths = [np.diff(model.predict_interval(frame, level)) for level in (0.5, 0.9, 0.99, 0.9999)]
    assert (np.diff(widths, axis=0) > 0).all()
    model.save(tmp_path / "m")
    loaded = ds.load(tmp_path / "m")
    assert np.array_equal(loaded.predict_interval(frame), model.predict_interval(frame))
    with pytest.raises(ds.InputError, match="between 0 and 1"):
        model.predict_interval(frame, 90)


def test_a_network_uses_given_validation_rows_or_else_makes_its_own(rng):
    frame = houses(rng, 1000)
    given = ds.MLPRegressor((8,)).fit(frame, "price", X_val=houses(rng, 2000))
    assert 0.07 < sum(misses(given, houses(rng, 5000))) < 0.13
    on_all = ds.MLPRegressor((8,), validation_fraction=0).fit(frame, "price")
    assert 0.06 < sum(misses(on_all, houses(rng, 5000))) < 0.14


@pytest.mark.parametrize("n_rows", [15, 30, 45])
def test_a_network_on_few_rows_does_not_narrow_the_intervals(n_rows, rng):
    model, new = ds.MLPRegressor((32, 32)), houses(rng, 500, gaps=0)
    missed = [sum(misses(model.fit(houses(rng, n_rows, 0), "price"), new)) for _ in range(20)]
    assert 0.04 < np.mean(missed) < 0.14


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", "poisson"])
def test_a_network_needs_five_rows_for_intervals(loss, rng):
    model, frame = ds.MLPRegressor((8,), loss=loss), houses(rng, 5, gaps=0)
    assert (np.diff(model.fit(frame, "price").predict_interval(frame)) > 0).all()
    with pytest.raises(ds.InputError, match="at least five"):
        model.fit(frame[:4], "price").predict_interval(frame)


def test_a_wide_ridge_takes_its_noise_from_folds(rng):
    X = rng.normal(size=(60, 400)) + rng.normal(size=(60, 1))
    y, folds = X[:, :5].sum(axis=1) + rng.normal(size=60), KFold(5)
    model = ds.LinearRegressor(alpha=0.5, scale=None, cv=folds, inference=True).fit(X, y)
    errors = y - cross_val_predict(Ridge(0.5 * 48), X, y, cv=folds)
    assert model._model.noise.deviation == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-9)
