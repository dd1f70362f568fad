"""The intercept-only model that solvers start from."""

import numpy as np
import pytest

import downslope as ds


@pytest.mark.filterwarnings("ignore::downslope.FitWarning")
@pytest.mark.parametrize(("loss", "level"), [("absolute", 0.5), ("huber", 0.5), ("quantile", 0.8)])
def test_descent_starts_at_the_weighted_quantile(loss, level, rng):
    X, y = rng.normal(size=(5000, 2)), rng.normal(size=5000)
    weights = np.exp(2 * y)
    model = ds.LinearRegressor(loss, quantile=level, max_epochs=1).fit(X, y, weights)
    expected = np.quantile(y, level, weights=weights, method="inverted_cdf")
    assert model.history_.start.intercept[0] == pytest.approx(expected, abs=0.01)
