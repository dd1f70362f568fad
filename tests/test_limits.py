"""Input past a limit in the guide's table is refused before anything large is allocated."""

import itertools
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import downslope as ds
from downslope.models import model_file

X, Y = np.random.default_rng(0).normal(size=(50, 3)), np.arange(50.0)


def wide(n_columns):
    return sparse.eye_array(50, n_columns, format="csr")


PAST_A_LIMIT = {
    "alphas": (lambda: ds.LinearRegressor(alpha=range(10**9)).fit(X, Y), "limit is 100,000"),
    "coefficients": (lambda: ds.LinearRegressor().fit(wide(10**10), Y), "100,000,000 coeff"),
    "coefficients by class": (lambda: ds.LinearClassifier().fit(wide(10**7), Y), "100,000,000"),
    "coefficients in a batch": (
        lambda: ds.LinearRegressor().partial_fit(wide(10**10), Y),
        "100,000,000 coefficients",
    ),
    "path": (lambda: ds.LinearRegressor().path(X, Y, 10**10), "limit is 1,000,000,000"),
    "wide path": (lambda: ds.LinearRegressor().path(wide(3 * 10**7), Y), "limit is 1,000,000,000"),
    "path by class": (
        lambda: ds.LinearClassifier().path(wide(10**6), Y % 20),
        "2,000,002,000 coefficients",
    ),
    "polynomial path": (
        lambda: ds.LinearRegressor(degree=2).path(np.eye(50, 100), Y, 10**6),
        "5,151,000,000 coefficients",
    ),
    "path over a range": (lambda: ds.LinearRegressor().path(X, Y, range(10**30)), "limit is 1,0"),
    "path with a NumPy count": (
        lambda: ds.LinearRegressor().path(X, Y, np.int64(2**62)),
        "limit is 1,0",
    ),
    "layers from a range": (lambda: ds.MLPRegressor(range(1, 10**8)).fit(X, Y), "1 to 60 sizes"),
    "surface with one default axis": (
        lambda: ds.loss_surface(ds.LinearRegressor(), Y, Y, b=range(10**7)),
        "1,010,000,000 points",
    ),
    "surface over a broadcast axis": (
        lambda: ds.loss_surface(ds.LinearRegressor(), Y, Y, np.broadcast_to(1, 10**8), []),
        "limit is 25,000,000",
    ),
    "surface over a nested range": (
        lambda: ds.loss_surface(ds.LinearRegressor(), Y, Y, [range(10**7)]),
        "w must be a list of finite numbers",
    ),
    "surface of wide rows": (
        lambda: ds.loss_surface(ds.LinearRegressor(), wide(10**7), Y),
        "one number column",
    ),
    "fits from an endless iterator": (
        lambda: ds.compare(ds.LinearRegressor(), X, Y, alpha=itertools.count()),
        "limit is 200",
    ),
    "degree": (lambda: ds.LinearRegressor(degree=31).fit(X, Y), "from 1 to 30"),
    "terms": (lambda: ds.LinearRegressor(degree=9).fit(np.eye(50, 100), Y), "here is 20,000"),
    "network terms": (lambda: ds.MLPRegressor(degree=9).fit(np.eye(50), Y), "here is 20,000"),
    "features": (lambda: ds.PolynomialFeatures(9).fit(np.eye(100)), "4,263,421,511,270 terms"),
    "classes": (lambda: ds.LinearClassifier().fit(np.ones((1001, 1)), range(1001)), "is 1,000"),
    "network classes": (lambda: ds.MLPClassifier().fit(np.ones((1001, 1)), range(1001)), "1,000"),
    "layers": (lambda: ds.MLPRegressor([1] * 61).fit(X, Y), "1 to 60 sizes"),
    "weights": (lambda: ds.MLPRegressor((10**5, 10**5)).fit(X, Y), "limit is 200,000,000"),
    "inputs": (lambda: ds.MLPRegressor().fit(wide(10**10), Y), "limit is 200,000,000"),
    "target": (lambda: ds.LinearRegressor().fit(X, Y * 1e151), r"1e\+?150"),
    "surface": (
        lambda: ds.loss_surface(ds.LinearRegressor(), Y, Y, w=range(6000), b=range(6000)),
        "limit is 25,000,000",
    ),
    "fits": (lambda: ds.compare(ds.LinearRegressor(), X, Y, alpha=range(201)), "limit is 200"),
}


def peak_bytes_of_refusing(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(ds.InputError, match=message):
            call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("call", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_refused_before_allocating(call, message):
    with pytest.raises(ds.InputError, match=message):
        call()  # What this imports must not count.
    assert peak_bytes_of_refusing(call, message) < 5e6


def test_too_many_levels():
    frame = pd.DataFrame({"code": pd.Categorical(np.arange(2_000_002) // 2), "y": 1.0})
    with pytest.raises(ds.InputError, match="'code' has over 1,000,000 levels"):
        ds.LinearRegressor().fit(frame, "y")


def test_an_oversized_model_file_is_not_read(tmp_path):
    ds.LinearRegressor().fit(X, Y).save(path := tmp_path / "m")
    os.truncate(path, model_file.MOST_BYTES + 1)  # The added bytes take no room on the disk.
    assert peak_bytes_of_refusing(lambda: ds.load(path), "limit for a model file") < 1e6


def test_an_oversized_model_is_not_written(tmp_path):
    model = ds.MLPRegressor((2,), max_epochs=1, tol=0).fit(X, Y)
    model.networks_[0].weights[0] = np.broadcast_to(0.0, (model_file.MOST_BYTES // 8,))
    with pytest.raises(ds.InputError, match="limit for a model file"):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())
