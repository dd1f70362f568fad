"""`partial_fit` learns the levels and columns that a table's first batch does not show."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import downslope as ds

ROW_COUNT = 2400
ESTIMATORS = [
    ds.LinearRegressor(),
    ds.LinearRegressor(degree=2, alpha=1e-4, scale="minmax"),
    ds.LinearRegressor(optimizer="adam"),
    ds.LinearRegressor("absolute", degree=2),
    ds.MLPRegressor((32,)),
    ds.MLPRegressor(),
]


def stream(model, X, y, batch_size=60, start=0):
    for first in range(start, len(y), batch_size):
        model.partial_fit(X[first : first + batch_size], y[first : first + batch_size])
    return model


@pytest.fixture
def sales(rng):
    """`sensor` and `colour` begin empty, and `city` with one level. All three matter."""
    sensor, colour, city = rng.normal(size=ROW_COUNT), *rng.integers(0, 3, (2, ROW_COUNT))
    city[:300] = 1
    table = pd.DataFrame(
        {
            "sensor": 4000 + 500 * sensor,
            "colour": np.array(["red", "green", "blue"], object)[colour],
            "size": rng.normal(size=ROW_COUNT),
            "city": np.array(["Lyon", "Oslo", "Bern"])[city],
        }
    )
    y = sensor + colour + city + table["size"].to_numpy() + 0.2 * rng.normal(size=ROW_COUNT)
    table.loc[:178, "sensor"], table.loc[:239, "colour"] = np.nan, None
    return table, y


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("start", ["one row", "fit", "load"])
def test_late_columns_and_levels_are_learned(sales, estimator, start, tmp_path):
    table, y = sales
    model, first_size = clone(estimator), 1 if start == "one row" else 120
    (model.partial_fit if start == "one row" else model.fit)(table[:first_size], y[:first_size])
    if start == "load":
        model.save(tmp_path / "model")
        model = ds.load(tmp_path / "model")
    stream(model, table, y, start=first_size).save(tmp_path / "model")
    assert model.score(table[300:], y[300:]) > 0.93
    np.testing.assert_array_equal(ds.load(tmp_path / "model").predict(table), model.predict(table))
    assert "Left out" not in str(model.summary())


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1, "degree": 2}, {"fit_intercept": False}])
def test_exact_updates_with_new_levels_equal_fit(sales, settings, library):
    table, y = library(sales[0].drop(columns="sensor")), sales[1]
    actual = stream(ds.LinearRegressor(**settings), table, y)
    expected = ds.LinearRegressor(**settings).fit(table, y)
    assert actual.terms_ == expected.terms_
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"degree": 2}, {"fit_intercept": False}], ids=str)
def test_earlier_rows_count_exactly_with_a_late_columns_first_mean(sales, settings):
    table, y = sales[0][["sensor", "size"]].copy(), sales[1]
    table.loc[179, "sensor"] = np.nan
    actual = stream(ds.LinearRegressor(**settings), table, y)
    imputed = table.fillna(table["sensor"][:240].mean())
    expected = ds.LinearRegressor(**settings).fit(imputed, y)
    np.testing.assert_allclose(actual.predict(imputed), expected.predict(imputed), atol=1e-8)


@pytest.mark.parametrize("estimator", ESTIMATORS[2:], ids=repr)
def test_extending_the_encoding_keeps_the_predictions(sales, estimator):
    table, y = sales
    model = clone(estimator).fit(table[:150], y[:150])
    expected = model.predict(table[300:400])
    model.partial_fit(table[300:400], y[300:400], sample_weight=1e-12)
    assert model._model.terms.encoding.left_out == {}
    np.testing.assert_allclose(model.predict(table[300:400]), expected, atol=1e-4)


@pytest.mark.parametrize("first_size", [1, 30])
def test_many_levels_are_told_from_identifiers(rng, first_size):
    shop, x = rng.integers(0, 150, ROW_COUNT), rng.normal(size=ROW_COUNT)
    table = pd.DataFrame({"shop": [f"s{code}" for code in shop], "x": x})
    table["customer"] = [f"c{row}" for row in range(ROW_COUNT)]
    y = x + 2 * rng.normal(size=150)[shop]
    model = ds.LinearRegressor().partial_fit(table[:first_size], y[:first_size])
    for _ in range(2):  # A second epoch repeats each identifier, which makes it no category.
        stream(model, table, y, start=first_size)
    assert model.score(table, y) > 0.99
    assert sum(term.startswith("customer") for term in model.terms_) <= 1


def test_calendar_terms_are_added_when_the_dates_support_them(rng):
    days = np.sort(rng.integers(0, 1500, 3000))
    table = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    y = 3.0 * (table["day"].dt.day_of_week > 4).to_numpy() + np.sin(days * 2 * np.pi / 365.25)
    model = stream(ds.LinearRegressor(), table, y, batch_size=20)
    assert model.score(table[1000:], y[1000:]) > 0.97
    assert model.feature_names_in_.tolist() == ["day"]


def test_an_extended_model_exports_to_onnx(sales, tmp_path):
    import onnxruntime

    table, y = sales
    model = stream(ds.MLPRegressor(), table[:480], y[:480])
    model.to_onnx(tmp_path / "model.onnx")
    rows = table[400:420]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {name: rows[name].to_numpy() for name in rows}
    np.testing.assert_allclose(session.run(None, inputs)[0], model.predict(rows), atol=1e-4)


def test_imputation_is_relearned_after_a_first_batch_of_one_row(rng):
    a = rng.normal(size=800)
    table = pd.DataFrame({"a": a, "b": a + 0.1 * rng.normal(size=800)})
    y = table["b"].to_numpy()
    model = stream(ds.LinearRegressor().partial_fit(table[:1], y[:1]), table, y, start=1)
    assert model.score(table.assign(b=np.nan), y) > 0.97


def test_coefficients_give_the_predictions_when_the_reference_level_changes(rng):
    codes = np.r_[np.ones(60, int), rng.integers(0, 3, 600)]
    table = pd.DataFrame({"group": np.array(list("abc"))[codes], "x": rng.normal(size=660)})
    model = ds.LinearRegressor("absolute", alpha=0.01, penalty_factor={"group": 0})
    stream(model, table, codes + table["x"].to_numpy())
    terms = pd.get_dummies(table["group"]).add_prefix("group[").add_suffix("]").assign(x=table["x"])
    expected = terms[model.terms_].to_numpy(float) @ model.coef_ + model.intercept_
    np.testing.assert_allclose(model.predict(table), expected, atol=1e-9)


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[4]], ids=repr)
def test_a_rejected_batch_does_not_extend_the_model(sales, estimator):
    table, y = sales
    model, expected = (stream(clone(estimator), table[:120], y[:120]) for _ in range(2))
    with pytest.raises(ds.InputError, match="'sensor' has infinity"):
        model.partial_fit(table[400:460].assign(sensor=np.inf), y[400:460])
    for candidate in model, expected:
        stream(candidate, table[:480], y[:480], start=120)
    np.testing.assert_array_equal(model.predict(table), expected.predict(table))
