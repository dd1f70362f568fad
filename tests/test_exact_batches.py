"""With squared loss, `partial_fit` gives what `fit` gives on all the rows so far."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from problems import correlated
from scipy import sparse
from sklearn.base import clone

import downslope as ds
from downslope.models.sums import MOST_TERMS

ENDS = [1, 3, 4, 9, 30, 31, 120]


@pytest.fixture
def rows(rng):
    """In raw units, and drifting, so that the first batches say little about the last."""
    X = correlated(rng, 120, 3) + np.linspace(0, 4, 120)[:, None] * [1, -1, 0]
    y = 50 + X @ [1, 0, -2] + X[:, 0] * X[:, 1] / 3 + rng.normal(size=120)
    return (X + np.array([3, 0, -2])) * [20, 1, 0.01], y


def assert_same_fit(found, expected, X):
    def assert_near(values, wanted, size):
        np.testing.assert_allclose(values, wanted, rtol=0, atol=1e-9 * np.abs(size).max())

    assert found.result_.converged
    assert_near(found.predict(X), expected.predict(X), expected.predict(X))
    if found.degree_ == 1 and isinstance(X, np.ndarray):
        assert_near(found.coef_ * X.std(0), expected.coef_ * X.std(0), expected.predict(X))


def assert_follows_fit(model, X, y, weights=None, ends=ENDS):
    for start, end in zip([0, *ends], ends, strict=False):
        batch, seen = (
            (X[rows], y[rows], None if weights is None else weights[rows])
            for rows in (slice(start, end), slice(end))
        )
        assert_same_fit(model.partial_fit(*batch), clone(model).fit(*seen), X)


@pytest.mark.parametrize("scale", ["zscore", "minmax", "mean", None])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("penalty", [(0, 0), (0.1, 0), (0.1, 0.5)], ids=str)
def test_after_every_batch(scale, degree, fit_intercept, penalty, rows):
    alpha, ratio = penalty
    settings = {"scale": scale, "degree": degree, "fit_intercept": fit_intercept}
    assert_follows_fit(ds.LinearRegressor(alpha=alpha, l1_ratio=ratio, **settings), *rows)


def test_terms_that_two_rows_make_constant(rows):
    """Two scaled values are 1 and -1, so every product is constant but for rounding."""
    X, y = rows
    model = ds.LinearRegressor(degree=2).partial_fit(X[:1], y[:1]).partial_fit(X[1:2], y[1:2])
    assert model._model.special.constant == list(range(4, 10))
    np.testing.assert_allclose(model.predict(X[:2]), y[:2], rtol=1e-12)


@pytest.mark.parametrize("degree", [1, 3])
def test_the_lasso(degree, rows):
    model = ds.LinearRegressor(alpha=0.2, l1_ratio=1, degree=degree, penalty_factor=[0, 0, 1])
    assert_follows_fit(model, *rows, ends=[30, 31, 60, 120])


@pytest.mark.parametrize("degree", [1, 2])
def test_weights_count_across_batches(degree, rows, rng):
    weights = rng.uniform(0.5, 2, 120) * np.repeat([1e-3, 1, 30], [9, 22, 89]) * 1e100
    weights[50:60] = 0
    assert_follows_fit(ds.LinearRegressor(alpha=0.1, degree=degree), *rows, weights)


def test_timestamps_constants_and_collinear_columns(rows, rng):
    X, y = rows
    stamps = 1.7e9 + 60 * np.arange(120) + rng.integers(0, 600, 120)
    late = np.r_[np.zeros(40), rng.normal(size=80)]
    X = np.column_stack([X, stamps, np.full(120, 0.1), X[:, 0] - 3 * X[:, 1], late])
    model = ds.LinearRegressor(alpha=0)
    assert_follows_fit(model, X, y)
    assert model._model.special == clone(model).fit(X, y)._model.special


def test_a_long_stream_of_single_rows_after_an_outlier(rng):
    X = correlated(rng, 600, 3)
    y = X @ [1, 2, 3] + rng.normal(size=600)
    X[0], weights = 1e6, np.r_[1e-14, np.ones(599)]
    model = ds.LinearRegressor()
    for row in range(600):
        model.partial_fit(X[[row]], y[[row]], weights[[row]])
    terms = np.column_stack([np.ones(600), X]) * weights[:, None] ** 0.5
    best = np.linalg.lstsq(terms, y * weights**0.5)[0]
    np.testing.assert_allclose([model.intercept_, *model.coef_], best, rtol=1e-10)


def test_more_terms_than_rows(rng):
    X = correlated(rng, 120, 150)
    for alpha in 0, 0.1:
        assert_follows_fit(ds.LinearRegressor(alpha=alpha), X, X[:, 0] + 1, ends=[1, 50, 120])
    assert "too few" in ds.LinearRegressor().partial_fit(X, X[:, 0]).result_.message


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_and_dense_batches(fit_intercept, rng):
    X = rng.normal(size=(120, 8)) * (rng.random((120, 8)) < 0.3)
    y = X.sum(axis=1) + rng.normal(size=120)
    model = ds.LinearRegressor(alpha=0.01, scale="minmax", fit_intercept=fit_intercept)
    assert_follows_fit(model, sparse.csr_array(X[:60]), y[:60], ends=[1, 2, 9, 60])
    assert_same_fit(model.partial_fit(X[60:], y[60:]), clone(model).fit(X, y), X)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1}, {"alpha": 0.1, "degree": 2}], ids=str)
def test_tables(settings, rows, rng):
    city = pd.Categorical(np.r_[rng.choice(["b", "c"], 60), rng.choice(["a", "b"], 60)])
    table = pd.DataFrame(rows[0], columns=list("uvw")).assign(city=city, flag=rows[0][:, 1] > -2)
    y = rows[1] + 5 * city.codes
    assert_follows_fit(ds.LinearRegressor(**settings), table, y, ends=[20, 21, 60, 61, 120])


@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0.1, "degree": 2, "scale": "mean"}, {"solver": "exact"}], ids=str
)
def test_fit_and_then_partial_fit(settings, rows, rng):
    X, y, weights = *rows, rng.uniform(1, 9, 120)
    model = ds.LinearRegressor(**settings).fit(X[:40], y[:40], weights[:40])
    weights[40:] = 1
    assert_same_fit(model.partial_fit(X[40:], y[40:]), clone(model).fit(X, y, weights), X)


def test_a_streamed_fit_and_then_partial_fit(rows, lazy_frame):
    table = pd.DataFrame(rows[0], columns=list("abc")).assign(y=rows[1], w=np.linspace(9, 1, 120))
    model = ds.LinearRegressor(alpha=0.1, scale="minmax").fit(lazy_frame(table[:90]), "y", "w")
    assert_same_fit(
        model.partial_fit(table[90:], "y", "w"), clone(model).fit(table, "y", "w"), table
    )


def test_a_penalty_chosen_for_too_few_rows_goes_when_there_are_enough(rng):
    X, y = rng.normal(size=(60, 20)), rng.normal(size=60)
    model = ds.LinearRegressor().fit(X[:10], y[:10])
    assert model.alpha_ == model.partial_fit(X[10:15], y[10:15]).alpha_ > 0
    assert_same_fit(model.partial_fit(X[15:], y[15:]), clone(model).fit(X, y), X)


@pytest.mark.parametrize("degree", [1, 2])
def test_classical_errors_and_intervals(degree, rows, rng):
    X, y, weights = *rows, rng.uniform(1, 9, 120)
    model = ds.LinearRegressor(degree=degree)
    for part in np.split(np.arange(120), ENDS[:-1]):
        model.partial_fit(X[part], y[part], weights[part])
    whole = clone(model).fit(X, y, weights)
    found, expected = (m.summary().coefficients.drop("term", "p_value") for m in (model, whole))
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    np.testing.assert_allclose(model.predict_interval(X), whole.predict_interval(X), rtol=1e-9)
    assert model._model.r_squared == pytest.approx(whole._model.r_squared, rel=1e-9)


def test_the_sums_are_not_saved_so_a_loaded_model_descends(rows, tmp_path):
    ds.LinearRegressor().partial_fit(*rows).save(tmp_path / "m")
    assert b"sums" not in zipfile.ZipFile(tmp_path / "m").read("downslope.json")
    message = ds.load(tmp_path / "m").partial_fit(*rows).result_.message
    assert "ran one epoch" in message
    assert "after loading" in message
    with pytest.raises(ds.InputError, match="after loading"):
        ds.load(tmp_path / "m").set_params(solver="exact").partial_fit(*rows)


def test_very_wide_data_and_descent_settings_descend(rows, rng):
    X = sparse.random_array((50, MOST_TERMS), density=0.01, format="csr", rng=rng)
    assert "up to 2,000 terms" in ds.LinearRegressor().partial_fit(X, rows[1][:50]).result_.message
    assert "one epoch" in ds.LinearRegressor(solver="descent").partial_fit(*rows).result_.message


def test_a_bad_batch_changes_nothing(rows):
    X, y = rows
    model = ds.LinearRegressor().partial_fit(X[:60], y[:60])
    with pytest.raises(ds.InputError, match="row 99"):
        model.partial_fit(np.vstack([X[:99], [np.nan, 0, 0]]), y[:100])
    assert_same_fit(model.partial_fit(X[60:], y[60:]), clone(model).fit(X, y), X)
