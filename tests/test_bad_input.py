import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import downslope as ds

X = np.random.default_rng(0).normal(size=(8, 3))
Y = np.arange(8.0)
TABLE = pd.DataFrame(X, columns=["area", "age", "price"])


def spoiled(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoiled(X, (5, 2), np.nan), Y), "NaN at row 5, column 2"),
        ((spoiled(X, (0, 1), -np.inf), Y), "infinity at row 0, column 1"),
        ((sparse.csc_array(spoiled(X, (5, 2), np.nan)), Y), "NaN at row 5, column 2"),
        ((np.ma.masked_array(X, spoiled(X * 0, (3, 1), 1)), Y), "NaN at row 3, column 1"),
        ((pd.DataFrame(spoiled(X, (5, 2), np.inf)), Y), "Column '2' has infinity at row 5"),
        ((X, spoiled(Y, 4, np.nan)), "y has NaN at row 4"),
        ((X, Y[:7]), "X has 8 rows but y has 7"),
        ((X, X), "1d array"),
        ((X[:, 0], Y), "Reshape your data"),
        ((X.astype(str).astype(object) + "m", Y), "Pass a table"),
        ((X, Y, spoiled(Y, 2, -1)), r"negative \(-1\) at row 2"),
        ((X, Y, Y[:3]), "sample_weight has 3"),
        ((X, Y, Y * 0), "Every weight"),
        ((X, "price"), "Only a table"),
        ((TABLE, "prise"), "Did you mean 'price'"),
        ((TABLE[:0], "price"), "no rows"),
        ((TABLE[["price"]], "price"), "no column to predict from"),
        ((TABLE[["age", "age"]], Y), "More than one column is named 'age'"),
        ((TABLE.assign(price="dear"), "price"), "should hold numbers, but has 'dear'"),
        ((pl.DataFrame({"tags": [[1]] * 8}), Y), "no number, date or category"),
    ],
)
@pytest.mark.parametrize(
    "settings", [{}, {"loss": "absolute", "alpha": "cv"}, {"degree": 2}], ids=str
)
def test_bad_data(arguments, message, settings):
    with pytest.raises(ds.InputError, match=message):
        ds.LinearRegressor(**settings).fit(*arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "hubert"}, "'squared', 'absolute', .*Did you mean 'huber'"),
        ({"scale": "standard"}, "'zscore', 'minmax', 'mean', None"),
        ({"loss": "quantile", "quantile": 1}, "between 0 and 1"),
        ({"quantile": 0.9}, "use loss='quantile'"),
        ({"loss": "huber", "delta": 0}, "above 0"),
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": np.nan}, "alpha must be"),
        ({"alpha": []}, "alpha must be"),
        ({"l1_ratio": 2}, "between 0 and 1"),
        ({"degree": 1.5}, "whole number"),
        ({"alpha": "cv", "cv": 9}, "9 folds needs as many rows, but there are 8"),
        ({"cv": 9}, "9 folds needs as many rows, but there are 8"),
        ({"alpha": "cv", "cv": [([0], [99])]}, "from 0 to 7"),
        ({"alpha": 1, "penalty_factor": [1]}, "1 values for 3 columns"),
        ({"alpha": 1, "penalty_factor": {"x11": 0}}, "Did you mean 'x1'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ds.InputError, match=message):
        ds.LinearRegressor(**settings).fit(X, Y)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (ds.LinearClassifier(), ["a"] * 8, r"only one class \('a'\)"),
        (ds.LinearClassifier(), Y / 3, "continuous"),
        (ds.LinearClassifier(), ["a", None] * 4, "no label at row 1"),
        (ds.LinearClassifier(), np.array(["a", 1] * 4, object), "mixed types"),
        (ds.LinearClassifier(class_weight={"A": 2}), ["a", "b"] * 4, "names 'A'"),
        (ds.LinearClassifier("squared"), Y, "'log', 'hinge', 'squared_hinge'"),
        (ds.LinearRegressor("poisson"), 2 - Y, "row 3 .* is negative"),
    ],
)
def test_bad_targets(model, y, message):
    with pytest.raises(ds.InputError, match=message):
        model.fit(X, y)


def test_a_bad_value_is_found_in_large_data_too():
    large = spoiled(np.ones((300_000, 11)), (299_999, 10), np.nan)
    with pytest.raises(ds.InputError, match="NaN at row 299999, column 10"):
        ds.LinearRegressor().fit(large, np.ones(300_000))


@pytest.mark.parametrize(
    ("trained_on", "given", "message"),
    [
        (X, X[:, :2], "X has 2 features"),
        (X, spoiled(X, (1, 1), np.nan), "NaN at row 1, column 1"),
        (TABLE, TABLE.rename(columns={"area": "Area "}), "no column 'area'. Did you mean 'Area '"),
        (TABLE, TABLE.assign(age="old"), "'age' should hold numbers"),
        (TABLE.assign(age=list("abababab")), X, "needs one to predict"),
    ],
)
def test_bad_rows_to_predict(trained_on, given, message):
    with pytest.raises(ds.InputError, match=message):
        ds.LinearRegressor().fit(trained_on, Y).predict(given)
