"""Standard errors, against statsmodels, published tables and simulations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import downslope as ds


@pytest.fixture
def X(rng):
    a = rng.normal(size=400)
    columns = {"a": 50 + 10 * a, "b": a + rng.normal(size=400), "k": rng.choice(list("pqr"), 400)}
    return pd.DataFrame(columns)


def written_out(X):
    return sm.add_constant(pd.get_dummies(X, drop_first=True).to_numpy(float))


def signal(X):
    return ((X["a"] - 50) / 20 - 0.4 * X["b"] + 0.5 * (X["k"] == "q")).to_numpy()


def assert_agrees(summary, fit):
    expected = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])
    np.testing.assert_allclose(summary.coefficients.drop("term"), expected, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_least_squares(is_weighted, X, rng):
    y, weights = signal(X) + rng.normal(size=400), rng.uniform(1, 5, 400) ** is_weighted
    model = ds.LinearRegressor().fit(X, y, weights if is_weighted else None)
    oracle = sm.WLS(y, written_out(X), weights)
    assert_agrees(model.summary(), oracle.fit())
    assert_agrees(model.summary(robust=True), oracle.fit(cov_type="HC1", use_t=True))
    assert model.summary().r_squared == pytest.approx(oracle.fit().rsquared)


@pytest.mark.parametrize("loss", ["log", "poisson"])
def test_logistic_and_poisson(loss, X, rng):
    if loss == "log":
        y, family = 1 * (signal(X) + rng.logistic(size=400) > 0), sm.families.Binomial()
    else:
        y, family = rng.poisson(np.exp(signal(X))), sm.families.Poisson()
    model = (ds.LinearClassifier if loss == "log" else ds.LinearRegressor)(loss).fit(X, y)
    oracle = sm.GLM(y, written_out(X), family)
    fit, summary = oracle.fit(tol=1e-14), model.summary()
    assert_agrees(summary, fit)
    assert_agrees(model.summary(robust=True), oracle.fit(tol=1e-14, cov_type="HC0"))
    assert summary.deviance == pytest.approx(fit.deviance)
    np.testing.assert_allclose(summary.ratios["ratio"], np.exp(fit.params[1:]))
    expected = [variance_inflation_factor(written_out(X), term) for term in range(1, 5)]
    np.testing.assert_allclose(summary.inflation["vif"], expected)


@pytest.mark.parametrize("kind", ["nonrobust", "HC0"])
def test_softmax(kind, X, rng):
    y = (np.outer(signal(X), [0, 1, -1]) + rng.gumbel(size=(400, 3))).argmax(axis=1)
    fit = sm.MNLogit(y, written_out(X)).fit(disp=0, tol=1e-12, cov_type=kind)
    from_average = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    found = ds.LinearClassifier().fit(X, y).summary(robust=kind == "HC0").coefficients
    np.testing.assert_allclose(found["estimate"], from_average @ fit.params.T.ravel(), rtol=1e-8)
    variance = np.diag(from_average @ fit.cov_params() @ from_average.T)
    np.testing.assert_allclose(found["std_error"], np.sqrt(variance), rtol=1e-8)
    counts = np.bincount(y)
    expected = -2 * fit.llf, -2 * counts @ np.log(counts / 400)
    assert ds.LinearClassifier().fit(X, y)._model.deviance == pytest.approx(expected)


@pytest.mark.parametrize(
    "settings", [{"loss": "huber"}, {"loss": "absolute"}, {"loss": "quantile", "quantile": 0.8}]
)
def test_sandwich_errors_match_the_spread_of_repeated_fits(settings, rng):
    found = []
    for _ in range(120):
        x = rng.uniform(0, 2, 400)
        model = ds.LinearRegressor(inference=True, **settings)
        model.fit(x[:, None], x + (0.3 + x) * rng.standard_t(4, 400))
        found.append(model.summary().coefficients.row(1)[1:3])
    estimates, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.2)


@pytest.mark.parametrize("kind", [ds.LinearRegressor, ds.LinearClassifier])
def test_descent_has_the_exact_fits_errors(kind, X, rng):
    y = 1 * (signal(X) + rng.logistic(size=400) > 0)
    exact, descent = (
        kind(solver=solver).fit(X, y).summary().coefficients["std_error"]
        for solver in ("exact", "descent")
    )
    np.testing.assert_allclose(descent, exact, rtol=0.02)


def test_only_terms_held_finite_or_collinear_lose_their_p_values(X, rng):
    y = 1 * (signal(X) + rng.logistic(size=400) > 0)
    X.loc[:3, "k"], y[:4] = "rare", 1
    found = ds.LinearClassifier().fit(X.assign(twice=2 * X["b"]), y).summary().coefficients
    assert found.filter(pl.col("p_value").is_null())["term"].to_list() == ["b", "k[rare]", "twice"]
    fit = sm.Logit(y[4:], written_out(X[4:])).fit(disp=0)
    assert found["std_error"][1] == pytest.approx(fit.bse[1], rel=0.01)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"alpha": 0.1}, "penalty"), ({"inference": False}, "inference=True")],
)
def test_a_summary_without_errors_says_why(settings, reason, X, rng):
    summary = ds.LinearClassifier(**settings).fit(X, rng.integers(0, 2, 400)).summary()
    assert summary.coefficients["p_value"].is_null().all()
    assert reason in " ".join(summary.notes)


def test_robust_errors_need_inference(rng):
    model = ds.LinearRegressor().fit(rng.random((30, 2)), rng.random(30))
    with pytest.raises(ds.InputError, match="inference=True"):
        model.summary(robust=True)


@pytest.mark.parametrize("noise", [0.3, 3.0])
def test_coefficient_intervals_hold_with_gaps_in_a_correlated_column(noise, rng):
    held = []
    for _ in range(400):
        rooms = rng.normal(size=300)
        area = 0.8 * rooms + 0.6 * rng.normal(size=300)
        y = 1 + 3 * area + rooms + noise * rng.normal(size=300)
        frame = pl.DataFrame(
            {"area": np.where(rng.random(300) < 0.1, np.nan, area), "rooms": rooms}
        )
        found = ds.LinearRegressor().fit(frame, y).summary().coefficients
        held.append(
            (found["lower"].to_numpy() < [1, 3, 1]) & (found["upper"].to_numpy() > [1, 3, 1])
        )
    np.testing.assert_allclose(np.mean(held, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize("table", ["ESL 3.2", "ISL 3.4", "ISL 4.1", "ISL 4.2", "ISL 4.3"])
def test_published_coefficients(table, reference_data):
    published = pl.read_csv(reference_data / "published_coefficients.csv", infer_schema=False)
    published = published.filter(table=table)
    frame = ds.read_table(reference_data / published["file"][0], quiet=True)
    terms, model, target = published["term"][1:].to_list(), ds.LinearRegressor(), "Sales"
    if table == "ESL 3.2":
        columns, target = pl.col(terms), "lpsa"
        frame = frame.with_columns((columns - columns.mean()) / columns.std())
        frame = frame.filter(pl.col("train").cast(str).str.to_lowercase().str.starts_with("t"))
    elif table.startswith("ISL 4"):
        frame = frame.with_columns(pl.col("income") / 1000, pl.col("student") == "Yes")
        model, target = ds.LinearClassifier(), "default"
    found = model.fit(frame[[*terms, target]], target).summary().coefficients
    ours = found["estimate", "std_error", "statistic"].to_numpy().ravel()
    theirs = published["coefficient", "std_error", "statistic"].to_numpy().ravel()
    for value, text in zip(ours, theirs, strict=True):
        digits = len(text.partition(".")[2])
        assert round(value, digits) == pytest.approx(float(text), abs=1.01 * 10**-digits)
