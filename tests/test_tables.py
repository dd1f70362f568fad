from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import downslope as ds

LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas, objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas, Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "Polars, categorical": lambda c: pl.DataFrame(c).cast({pl.String: pl.Categorical}),
    "Polars, lazy": pl.LazyFrame,
    "Arrow": pa.table,
}


@pytest.fixture(params=LIBRARIES.values(), ids=LIBRARIES)
def table(request):
    return request.param


@pytest.fixture
def houses(rng):
    city, area = rng.choice(["Nice", "Lyon", "Paris"], 90), rng.uniform(30, 150, 90)
    garden, days = rng.random(90) < 0.4, rng.integers(0, 900, 90) // 90 * 30
    price = 3 * area + 80 * (city == "Paris") + 9 * garden + days / 10 + rng.normal(0, 5, 90)
    sold = [date(2020, 1, 1) + timedelta(days=day) for day in days.tolist()]
    columns = {"city": city, "area": area, "garden": garden, "price": price}
    return {name: values.tolist() for name, values in columns.items()} | {"sold": sold}


def test_every_library_gives_statsmodels_answer(table, houses):
    model = ds.LinearRegressor().fit(table(houses), "price")
    frame = pd.DataFrame(houses).assign(days=[(d - date(1970, 1, 1)).days for d in houses["sold"]])
    fit = smf.ols("price ~ city + area + I(1 * garden) + days", frame).fit()
    assert model.terms_ == ["city[Nice]", "city[Paris]", "area", "garden", "sold"]
    found = model.summary().coefficients
    np.testing.assert_allclose(found["estimate"], fit.params, rtol=1e-8)
    np.testing.assert_allclose(found["std_error"], fit.bse, rtol=1e-8)
    shuffled = table({"extra": houses["city"]} | dict(reversed(houses.items())))
    np.testing.assert_allclose(model.predict(shuffled), fit.fittedvalues)
    assert model.score(table(houses), "price") == pytest.approx(fit.rsquared)


def test_gaps_are_the_same_in_every_library_and_every_row_is_scored(table, houses):
    for at, name in enumerate(houses):
        houses[name][at] = houses[name][10 + at] = None
    model = ds.LinearRegressor().fit(table(houses), "price")
    other = ds.LinearRegressor().fit(pl.DataFrame(houses), "price")
    np.testing.assert_allclose(model.predict(table(houses)), other.predict(pd.DataFrame(houses)))
    assert "city[(missing)]" in model.terms_
    assert "on 88 rows" in str(model.summary())


def test_an_unseen_level_gets_the_weighted_average_effect(table):
    model = ds.LinearRegressor().fit(
        table({"shop": ["n", "s", "w"] * 2}), [1, 2, 6] * 2, [1, 1, 2] * 2
    )
    found = model.predict(table({"shop": ["w", "new", None, " N"]}))
    np.testing.assert_allclose(found, [6, 3.75, 3.75, 1])


def test_a_penalty_treats_levels_alike_whatever_their_names(houses):
    renamed = houses | {"city": [name[::-1] for name in houses["city"]]}
    first, second = (
        ds.LinearRegressor(alpha=0.5).fit(pl.DataFrame(h), "price").predict(pl.DataFrame(h))
        for h in (houses, renamed)
    )
    np.testing.assert_allclose(first, second)


def test_indicators_are_not_scaled(houses):
    frame = pd.DataFrame(houses)
    model = ds.LinearRegressor(alpha=0.2).fit(frame[["city", "garden"]], frame["price"])
    indicators = pd.get_dummies(frame["city"]).join(frame["garden"]).to_numpy(float)
    plain = ds.LinearRegressor(alpha=0.2, scale=None).fit(indicators, frame["price"])
    np.testing.assert_allclose(model.coef_, plain.coef_)


def test_a_declared_order_sets_the_reference_and_unused_levels_are_dropped():
    sizes = ["S", "M", "L"] * 3
    for frame in (
        pd.DataFrame({"size": pd.Categorical(sizes, ["XS", "S", "M", "L"])}),
        pl.DataFrame({"size": sizes}, {"size": pl.Enum(["XS", "S", "M", "L"])}),
    ):
        assert ds.LinearRegressor().fit(frame, np.arange(9)).terms_ == ["size[M]", "size[L]"]


def test_without_an_intercept_the_first_category_keeps_every_level():
    model = ds.LinearRegressor(fit_intercept=False).fit(
        pl.DataFrame({"k": list("abab")}), [1, 5, 3, 7]
    )
    assert dict(zip(model.terms_, model.coef_, strict=True)) == {"k[a]": 2, "k[b]": 6}


def test_a_polynomial_expands_numbers_and_leaves_categories(houses):
    frame = pd.DataFrame(houses)
    model = ds.LinearRegressor(degree=2).fit(frame[["city", "area"]], frame["price"])
    assert model.terms_ == ["area", "area^2", "city[Nice]", "city[Paris]"]
    fit = smf.ols("price ~ area + I(area**2) + city", frame).fit()
    np.testing.assert_allclose(model.predict(frame), fit.fittedvalues)


def test_gaps_in_a_correlated_column_do_not_bias_the_coefficients(rng):
    rooms = rng.normal(size=20_000)
    area = rooms + 0.3 * rng.normal(size=20_000)
    y = 3 * area + rng.normal(size=20_000)
    frame = pd.DataFrame({"area": np.where(rng.random(20_000) < 0.2, np.nan, area), "rooms": rooms})
    before = frame.copy()
    np.testing.assert_allclose(ds.LinearRegressor().fit(frame, y).coef_, [3, 0], atol=0.08)
    assert frame.equals(before)


def test_identifiers_are_left_out_but_a_week_is_not(rng):
    count = np.arange(1, 41)
    frame = pd.DataFrame(
        {
            "id": np.where(count == 9, np.nan, count),
            "week": count,
            "name": [f"n{i}" for i in count],
            "none": np.nan,
        }
    )
    model = ds.LinearRegressor().fit(frame, rng.random(40))
    assert model.terms_ == ["week"]
    assert "Left out: 'id' numbers the rows" in str(model.summary())
    assert len(model.predict(frame[["week"]])) == 40


def test_a_large_table_takes_the_compiled_route_to_the_same_answer(rng):
    frame = pd.DataFrame(rng.normal(size=(300_000, 6))).assign(k=rng.choice(list("abcde"), 300_000))
    y = frame[0] + (frame["k"] == "c") + rng.normal(size=300_000)
    X = np.column_stack([np.ones(300_000), pd.get_dummies(frame, drop_first=True).to_numpy(float)])
    expected = np.linalg.lstsq(X, y)[0]
    model = ds.LinearRegressor().fit(frame, y)
    np.testing.assert_allclose(model.coef_, expected[1:], atol=1e-12)
    np.testing.assert_allclose(model.predict(frame), X @ expected, atol=1e-11)


ARRANGEMENTS = {
    "one block": lambda X: pd.DataFrame(X),
    "by rows": lambda X: pd.DataFrame(X, copy=False),
    "by columns": lambda X: pd.DataFrame(dict(enumerate(X.T)), copy=False),
    "out of order": lambda X: pd.DataFrame(X).iloc[:, ::-1].assign(note="same"),
    "Polars": lambda X: pl.DataFrame(np.asfortranarray(X), schema=list("01234")),
    "Polars, by columns": lambda X: pl.DataFrame({str(j): X[:, j].copy() for j in range(5)}),
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("n_rows", [50, 120_000])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_it_does_not_matter_how_a_frame_holds_its_numbers(arrangement, n_rows, offset, rng):
    centred = rng.normal(size=(n_rows, 5)).round(3) + offset - offset
    X, y = centred + offset, centred @ np.arange(5) + rng.normal(size=n_rows)
    frame, with_ones = ARRANGEMENTS[arrangement](X), np.column_stack([centred, np.ones(n_rows)])
    model, expected = (
        ds.LinearRegressor().fit(frame, y),
        with_ones @ np.linalg.lstsq(with_ones, y)[0],
    )
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-10)
    X[7, 2] = np.nan
    found = model.predict(ARRANGEMENTS[arrangement](X))
    assert np.flatnonzero(~np.isclose(found, expected)).tolist() == [7]
    assert np.isfinite(found[7])
    X[9, 3] = np.inf
    with pytest.raises(ds.InputError, match="'3' has infinity at row 9"):
        model.predict(ARRANGEMENTS[arrangement](X))


@pytest.mark.parametrize("n_levels", [127, 128, 129])
def test_levels_past_a_bytes_range_keep_their_own_effects(n_levels):
    labels = [f"k{level:03}" for level in range(n_levels)] * 4
    frame = pl.DataFrame({"first": labels, "second": np.repeat(["a", "b"], 2 * n_levels)})
    y = np.tile(np.arange(n_levels), 4) + np.repeat([0, 0.5], 2 * n_levels)
    np.testing.assert_allclose(ds.LinearRegressor().fit(frame, y).predict(frame), y, atol=1e-9)


def test_names_stay_text_in_a_terminal_and_a_notebook(rng):
    frame = pl.DataFrame({"<b>面积</b>\x1b[2J": rng.random(9)})
    summary = ds.LinearRegressor().fit(frame, rng.random(9)).summary()
    assert r"<b>面积</b>\x1b[2J" in str(summary)
    assert "\x1b" not in str(summary)
    assert "&lt;b&gt;面积" in summary._repr_html_()
