"""Figures that others have published or certified."""

import re

import numpy as np
import polars as pl
import pytest

import downslope as ds

NIST = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": 1}
NIST |= {f"Wampler{number}": 5 for number in range(1, 6)}


@pytest.mark.parametrize(("name", "degree"), NIST.items())
def test_nist_to_twelve_digits(name, degree, reference_data):
    path = reference_data / "nist" / f"{name}.dat"
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", path.read_text(), re.M), float)
    data, has_intercept = np.loadtxt(path, skiprows=60), not name.startswith("NoInt")
    model = ds.LinearRegressor(degree=degree, fit_intercept=has_intercept).fit(
        data[:, 1:], data[:, 0]
    )
    table = model.summary().coefficients[int(not has_intercept) :]
    np.testing.assert_allclose(table["estimate"], certified[:, 0], rtol=1e-12)
    np.testing.assert_allclose(table["std_error"], certified[:, 1], rtol=1e-8, atol=1e-9)
    assert model.result_.converged


def test_the_house_line(reference_data):
    houses = ds.read_table(reference_data / "tables" / "house_ping_price.csv")
    model = ds.LinearRegressor().fit(houses, "price_10k")
    assert (model.coef_[0], model.intercept_) == pytest.approx(
        (34.9737811694, 602.5411293093), abs=1e-10
    )
    assert model.score(houses, "price_10k") == pytest.approx(0.6603, abs=5e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"alpha": 0}, [3.027627, 2.020428, 0.456814, 0.024953, -0.008880]),
        ({"alpha": 0.05, "l1_ratio": 1}, [3.098156, 1.954352, 0.284900, 0, -0.009467]),
        ({"alpha": 0.1}, [2.012324, 1.785610, 1.315002, -0.032712, -0.042760]),
    ],
)
def test_the_penalty_table(settings, expected):
    area, age, u, noise, e = np.random.RandomState(42).randn(5, 100)
    rooms = 0.8 * area + 0.2 * u
    X, y = np.column_stack([area, age, rooms, noise]), 3 * area + 2 * age + 0.5 * rooms + 0.1 * e
    model = ds.LinearRegressor(scale=None, **settings).fit(X, y)
    np.testing.assert_allclose([*model.coef_, model.intercept_], expected, atol=1e-6)
    assert (model.coef_[3] == 0) == (expected[3] == 0)


def test_the_textbook_prediction(rng):
    X = rng.uniform(1, 2000, (9, 4))
    model = ds.LinearRegressor().fit(X, X @ [0.1, 4, 10, -2] + 80)
    assert model.predict([[1416, 3, 2, 40]]) == pytest.approx([173.6])


@pytest.mark.parametrize(
    ("file", "target", "floor"),
    [
        ("penguins.csv", "species", 0.97),
        ("gasoline_nir.csv", "octane", 0.95),
        ("letter-recognition.data", "Letter", 0.76),
    ],
)
def test_separable_wide_and_many_class_tables_need_no_options(file, target, floor, reference_data):
    frame = ds.read_table(reference_data / "tables" / file, quiet=True)
    X, y = frame.drop(target, pl.selectors.starts_with("unnamed")), frame[target].to_numpy()
    model = ds.LinearClassifier()
    if target == "octane":
        X, model = X.to_numpy(), ds.LinearRegressor()
    held_out = np.arange(len(y)) % 5 == 0
    training, held_out = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    assert model.fit(X[training], y[training]).result_.converged
    assert model.score(X[held_out], y[held_out]) > floor
