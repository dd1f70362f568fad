"""Derived columns, the parts of dates, and the logarithm of the target."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import downslope as ds

AREA = {"area": "frontage * depth"}


@pytest.fixture
def plots(rng):
    frontage, depth = rng.uniform(5, 30, (2, 200))
    price = 2 * frontage * depth + rng.normal(0, 20, 200) + 100
    city = rng.choice(["Lyon", "Nice"], 200)
    return pd.DataFrame({"frontage": frontage, "depth": depth, "city": city, "price": price})


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_derived_column_is_the_column_made_by_hand(library, plots, tmp_path):
    formulas = AREA | {"large": "CASE WHEN area > 300 AND City = 'Nice' THEN 'y' ELSE 'n' END"}
    ds.LinearRegressor(derive=formulas).fit(library(plots), "price").save(tmp_path / "m")
    model, area = ds.load(tmp_path / "m"), plots["frontage"] * plots["depth"]
    large = np.where((area > 300) & (plots["city"] == "Nice"), "y", "n")
    by_hand = plots.assign(area=area, large=large)
    expected = ds.LinearRegressor().fit(by_hand, "price")
    assert (model.terms_, model.n_features_in_) == (expected.terms_, 3)
    np.testing.assert_allclose(model.predict(library(plots)), expected.predict(by_hand))
    with pytest.raises(ds.InputError, match="'depth'"):
        model.predict(library(plots.drop(columns="depth")))


def test_networks_validation_rows_and_batches_derive_too(plots):
    network = ds.MLPRegressor((8,), derive=AREA).fit(plots[:150], "price", X_val=plots[150:])
    assert "area" in network.summary().importance["column"]
    model = ds.LinearRegressor(derive=AREA)
    for _ in range(20):
        model.partial_fit(plots, "price")
    assert model.terms_[-1] == "area"
    assert model.score(plots, "price") > 0.95


def test_an_impossible_value_is_a_gap(plots):
    plots.loc[0, "depth"] = 0
    model = ds.LinearRegressor(derive={"ratio": "frontage / depth"}).fit(plots, "price")
    assert "1 in 'ratio'" in " ".join(model.summary().notes)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("depth + (SELECT max(a) FROM read_csv('{file}'))", "no file"),
        ("depth IN (FROM read_csv('{file}'))", "no file"),
        ("depth IN (/**/FROM '{file}')", "no comments"),
        ("\"read_csv\" ('{file}')", "no file"),
        ("depth - avg(depth)", "same row"),
        ("lag(depth) OVER (ORDER BY frontage)", "same row"),
        ("3", "at least one column"),
        ("price / depth", "target"),
        ("dept * 2", "Did you mean 'depth'"),
        ("depth *", "Cannot derive 'new'"),
        ("city * depth", "Cannot derive 'new'"),
        ("__import__('os')", "Cannot derive 'new'"),
    ],
)
def test_a_bad_formula_is_refused(formula, message, plots, tmp_path):
    (file := tmp_path / "other.csv").write_text("a\n1\n")
    with pytest.raises(ds.InputError, match=message):
        ds.LinearRegressor(derive={"new": formula.format(file=file)}).fit(plots, "price")


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_dates_give_trend_season_weekday_and_hour(library, rng):
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 24 * 1100, 4000), "h")
    y = 5 * np.sin(2 * np.pi * when.day_of_year / 365.25) + 3 * (when.day_of_week == 6)
    y = y.to_numpy() + 2 * (when.hour == 17) + rng.normal(0, 0.1, 4000)
    frame = library(pd.DataFrame({"when": when}))
    model = ds.LinearRegressor().fit(frame, y)
    effects = dict(zip(model.terms_, model.coef_, strict=True))
    assert effects["when.weekday[Sun]"] == pytest.approx(3, abs=0.05)
    assert effects["when.hour[17]"] == pytest.approx(2, abs=0.05)
    assert np.std(model.predict(frame) - y) < 0.11
    assert list(model.feature_names_in_) == ["when"]


@pytest.mark.parametrize(
    ("step", "count", "parts"),
    [
        ("YS", 60, set()),
        ("QS", 60, {"year_sin", "year_cos"}),
        ("MS", 200, {"year_sin", "year_cos", "half_year_sin", "half_year_cos"}),
        ("D", 100, {"weekday"}),
        ("D", 20, set()),
        ("10min", 500, {"hour"}),
    ],
)
def test_only_the_parts_that_the_dates_support(step, count, parts, rng):
    frame = pd.DataFrame({"t": pd.date_range("2001-01-01", periods=count, freq=step)})
    terms = ds.LinearRegressor().fit(frame, rng.random(count)).terms_
    assert {term[2:].partition("[")[0] for term in terms[1:]} == parts


def test_a_weekend_flag_is_not_repeated(rng):
    days = pd.date_range("2001-01-01", periods=200)
    frame = pd.DataFrame({"day": days, "weekend": days.day_of_week > 4})
    assert ds.LinearRegressor().fit(frame, rng.random(200)).terms_ == ["day", "weekend"]


def test_a_log_target_predicts_the_mean_in_its_own_units(rng):
    X = rng.normal(size=(20_000, 1))
    y = np.exp(2 + 0.5 * X[:, 0] + 0.8 * rng.normal(size=20_000))
    model = ds.LinearRegressor(log_target=True).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.polyfit(X[:, 0], np.log(y), 1)[:1])
    assert model.predict([[0.0]]) == pytest.approx(np.exp(2 + 0.32), rel=0.02)
    median = ds.LinearRegressor("absolute", log_target=True).fit(X, y)
    assert median.predict([[0.0]]) == pytest.approx(np.exp(2), rel=0.02)
    network = ds.MLPRegressor((8,), log_target=True).fit(X, y)
    assert network.predict(X).mean() == pytest.approx(y.mean(), rel=0.03)
    y[7] = 0
    with pytest.raises(ds.InputError, match="row 7"):
        model.fit(X, y)
