import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from oracles import rational_least_squares, weighted_deviations
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

import downslope as ds


def all_coefficients(model):
    return np.r_[model.intercept_, model.coef_]


def ridge_by_svd(X, y, alpha, widths, weights=None, factors=1.0):
    roots = np.sqrt(np.ones(len(y)) / len(y) if weights is None else weights / weights.sum())
    means, level = roots**2 @ X, roots**2 @ y
    held = np.diag(np.sqrt(alpha * factors * np.ones(X.shape[1])))
    stacked = np.vstack([roots[:, None] * (X - means) / widths, held])
    right = np.r_[roots * (y - level), np.zeros(X.shape[1])]
    coef = np.linalg.lstsq(stacked, right, rcond=1e-13)[0] / widths
    return np.r_[level - means @ coef, coef]


@given(seed=st.integers(0, 2**32), weighted=st.booleans(), intercept=st.booleans())
def test_raw_units_give_the_exact_answer(seed, weighted, intercept):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(30, 4)) + 10 ** rng.uniform(0, 4, 4)) * 10 ** rng.uniform(-9, 9, 4)
    y, weights = rng.normal(size=30) + 1e5, rng.integers(1, 3, 30) * 1.0 if weighted else None
    model = ds.LinearRegressor(fit_intercept=intercept).fit(X, y, weights)
    expected = rational_least_squares(X, y, weights, intercept)
    np.testing.assert_allclose(all_coefficients(model)[not intercept :], expected, rtol=1e-13)
    assert model.result_.converged


@pytest.mark.parametrize("scale", ["zscore", "minmax", "mean", None])
@pytest.mark.parametrize("degree", [3, 8])
def test_powers_of_calendar_years_are_exact(scale, degree, rng):
    years = np.arange(1980.0, 2025)
    y = np.sin(years / 7) + rng.normal(0, 0.1, len(years))
    model = ds.LinearRegressor(degree=degree, scale=scale).fit(years[:, None], y)
    powers = [[Fraction(year) ** k for k in range(1, degree + 1)] for year in years]
    np.testing.assert_allclose(all_coefficients(model), rational_least_squares(powers, y), 1e-13)


@pytest.mark.parametrize("as_given", [np.asarray, sparse.csr_array])
def test_polynomial_terms_come_in_scikit_learns_order(as_given, rng):
    X, raw = rng.normal(2, 1, (200, 3)), PolynomialFeatures(3, include_bias=False)
    coef = rng.normal(size=19)
    model = ds.LinearRegressor(degree=3).fit(as_given(X), raw.fit_transform(X) @ coef + 4)
    np.testing.assert_allclose(all_coefficients(model), np.r_[4, coef], rtol=1e-9)
    assert model.terms_ == [name.replace(" ", "*") for name in raw.get_feature_names_out()]


@pytest.mark.parametrize("scale", ["zscore", "minmax", "mean", None])
def test_a_polynomials_penalty_falls_on_the_powers_of_the_scaled_columns(scale, rng):
    X, y = rng.normal(3, 2, (80, 2)), rng.normal(size=80)
    centre = {"minmax": X.min(0), None: 0}.get(scale, X.mean(0))
    width = {"zscore": X.std(0), None: 1}.get(scale, np.ptp(X, axis=0))
    terms = PolynomialFeatures(3, include_bias=False).fit_transform((X - centre) / width)
    expected = ridge_by_svd(terms, y, 0.1, 1.0)
    model = ds.LinearRegressor(alpha=0.1, degree=3, scale=scale).fit(X, y)
    np.testing.assert_allclose(model.predict(X), terms @ expected[1:] + expected[0], atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 5), (12, 40), (20, 300)])
@pytest.mark.parametrize("scale", ["zscore", "minmax", "mean", None])
@pytest.mark.parametrize("alpha", [0, 1e-9, 0.3])
def test_ridge_and_least_norm_match_the_svd(shape, scale, alpha, rng):
    X = (rng.normal(size=shape) + 5) * 10 ** rng.uniform(-1, 1, shape[1])
    y, weights = rng.normal(size=shape[0]), rng.uniform(0.5, 2, shape[0])
    widths = {"zscore": weighted_deviations(X, weights), None: 1.0}.get(scale, np.ptp(X, axis=0))
    model = ds.LinearRegressor(alpha=alpha, scale=scale).fit(X, y, weights)
    expected = ridge_by_svd(X, y, alpha, widths, weights)
    np.testing.assert_allclose(all_coefficients(model), expected, rtol=1e-6, atol=1e-8)
    assert model.result_.converged


@pytest.mark.parametrize("shape", [(60, 5), (20, 300)])
def test_penalty_factors_can_free_a_column(shape, rng):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    factors = np.r_[0, 0, rng.uniform(1, 3, shape[1] - 2)]
    model = ds.LinearRegressor(alpha=0.5, penalty_factor=factors).fit(X, y)
    expected = ridge_by_svd(X, y, 0.5, X.std(0), factors=factors)
    np.testing.assert_allclose(all_coefficients(model), expected, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_collinear_columns_share_their_effect_and_are_named(dtype, rng):
    celsius, other = rng.normal(15, 80, (2, 300))
    X = np.column_stack([celsius, other, celsius + 273.15, np.full(300, 0.7)]).astype(dtype)
    y = 3 * celsius - other + rng.normal(size=300)
    model = ds.LinearRegressor().fit(X, y)
    _, both, alone = rational_least_squares(X[:, :2].astype(float), y)
    np.testing.assert_allclose(model.coef_, [both / 2, alone, both / 2, 0], rtol=1e-5)
    summary = model.summary()
    assert "Collinear: 'x0', 'x2'" in str(summary)
    assert "Constant, and so given no effect: 'x3'" in str(summary)
    assert summary.coefficients["std_error"].is_null().to_list()[1:] == [True, False, True, True]


@pytest.mark.parametrize("n_rows", [200, 40_000])
def test_nearly_collinear_columns_are_still_told_apart(n_rows, rng):
    first, difference = rng.normal(size=(2, n_rows))
    X = np.column_stack([first, first + 1e-9 * difference])
    model = ds.LinearRegressor().fit(X, X[:, 0] + 1e9 * (X[:, 1] - X[:, 0]))
    np.testing.assert_allclose(model.coef_, [1 - 1e9, 1e9], rtol=1e-6)
    assert model.result_.converged


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_units_at_the_edge_of_the_float_range(size, rng):
    X = rng.normal(size=(50, 2))
    model = ds.LinearRegressor().fit(X * [size, 1], X @ [2, 3])
    np.testing.assert_allclose(model.coef_, [2 / size, 3])


def test_a_timestamp_in_a_sparse_matrix_keeps_its_digits(rng):
    X = np.column_stack([1.7e9 + rng.uniform(0, 60, 200), rng.random(200) < 0.1])
    y = X @ [0.5, 2] + rng.normal(size=200)
    model = ds.LinearRegressor().fit(sparse.csr_array(X), y)
    np.testing.assert_allclose(all_coefficients(model), rational_least_squares(X, y), rtol=1e-10)
    np.testing.assert_allclose(model.predict(sparse.csc_array(X)), model.predict(X), rtol=1e-14)


def test_tiny_tables():
    line = ds.LinearRegressor().fit([[1], [2], [4]], [5, 7, 11])
    assert (line.coef_[0], line.intercept_, line.alpha_) == (2, 3, 0)
    assert ds.LinearRegressor().fit([[1]], [5]).predict([[9]]) == [5]
    wide = ds.LinearRegressor().fit(np.eye(3), [1, 2, 3])
    assert wide.alpha_ > 0
    assert "too few distinct rows" in wide.result_.message


def test_repeating_rows_does_not_make_a_wide_table_determined(rng):
    X, y = rng.normal(size=(5, 8)).repeat(10, axis=0), rng.normal(size=5).repeat(10)
    assert ds.LinearRegressor().fit(X, y).alpha_ > 0


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
def test_errors_and_intervals_match_statsmodels(intercept, degree, rng):
    X = rng.normal(5, 2, (60, 2))
    y, weights = X[:, 0] + rng.normal(size=60), rng.integers(0, 4, 60).astype(float)
    model = ds.LinearRegressor(fit_intercept=intercept, degree=degree).fit(X, y, weights)
    terms, used = PolynomialFeatures(degree, include_bias=intercept).fit_transform(X), weights > 0
    fit = sm.WLS(y[used], terms[used], weights[used]).fit()
    expected = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])
    table = model.summary().coefficients
    assert table["term"][0] == "intercept"
    np.testing.assert_allclose(table.drop("term").to_numpy()[not intercept :], expected, rtol=1e-9)
    assert f"R² {fit.rsquared:.4f}" in str(model.summary())


def test_a_penalised_fit_shows_no_p_values(rng):
    summary = ds.LinearRegressor(alpha=1).fit(rng.normal(size=(20, 2)), rng.random(20)).summary()
    assert summary.coefficients["p_value"].is_null().all()
    assert "p-values would mislead" in str(summary)


@pytest.mark.parametrize("order", ["C", "F"])
def test_large_data_is_exact_and_neither_copied_nor_changed(order, rng):
    X = np.asarray(rng.integers(2000, 3000, (400_000, 12)), np.float32, order)
    y, before = X.astype(float) @ np.arange(12) + 7, X.copy()
    ds.LinearRegressor().fit(X, y)  # Compiling takes memory of its own.
    tracemalloc.start()
    model = ds.LinearRegressor().fit(X, y + rng.normal(size=len(y)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - 2 * y.nbytes < 0.1 * X.nbytes
    np.testing.assert_allclose(model.coef_, np.arange(12), atol=1e-4)
    exact = ds.LinearRegressor().fit(X, y)
    np.testing.assert_allclose(all_coefficients(exact), np.r_[7, np.arange(12)], atol=1e-8)
    assert np.array_equal(X, before)
