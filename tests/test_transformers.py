import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing

import downslope as ds


@pytest.mark.parametrize(
    ("method", "spans"),
    [
        ("mean", [[-0.176471, -0.46], [0.823529, 0.54]]),
        ("zscore", [[-0.666667, -1.642857], [3.111111, 1.928571]]),
        ("minmax", [[0, 0], [1, 1]]),
    ],
)
def test_the_textbooks_sizes_and_bedrooms(method, spans):
    columns = []
    for low, high, mean, deviation in (300, 2000, 600, 450), (0, 5, 2.3, 1.4):
        values = np.array([low, mean, high])
        weights = np.linalg.solve(
            [[1, 1, 1], values, (values - mean) ** 2], [1, mean, deviation**2]
        )
        scaler = ds.Scaler(method).fit(values[:, None], sample_weight=weights)
        columns.append(scaler.transform([[low], [high]]))
    np.testing.assert_allclose(np.hstack(columns), spans, atol=1e-6)


@pytest.mark.parametrize("method", ["zscore", "minmax", "mean"])
@pytest.mark.parametrize(("size", "offset"), [(1e-19, 0), (1e160, 0), (1, 1e12)])
def test_units_and_offsets_do_not_change_the_scaled_values(method, size, offset, rng):
    X = rng.integers(0, 9, (50, 2)).astype(float)
    scaler, moved = ds.Scaler(method), X * size + offset
    found = scaler.fit_transform(moved)
    np.testing.assert_allclose(
        found, ds.Scaler(method).fit_transform(X), atol=1e-4 if offset else 1e-12
    )
    np.testing.assert_allclose(scaler.inverse_transform(found), moved, atol=1e-12 * size)


def test_a_constant_column_becomes_zero_and_float32_becomes_float64():
    found = ds.Scaler().fit_transform(np.full((1000, 1), 0.7, np.float32))
    assert found.dtype == np.float64
    assert not found.any()


@pytest.mark.parametrize("degree", [1, 2, 4])
def test_polynomial_features_match_scikit_learn_without_overflowing(degree, rng):
    X = rng.integers(0, 50_000, (20, 3), np.int32)
    peer = preprocessing.PolynomialFeatures(degree, include_bias=False)
    np.testing.assert_allclose(
        ds.PolynomialFeatures(degree).fit_transform(X), peer.fit_transform(X * 1.0)
    )


def test_columns_are_matched_by_name_and_named_on_the_way_out():
    frame = pd.DataFrame({"a": [2.0], "b": [3.0]})
    found = (
        ds.PolynomialFeatures()
        .set_output(transform="pandas")
        .fit(frame)
        .transform(frame[["b", "a"]])
    )
    assert found.iloc[0].to_dict() == {"a": 2, "b": 3, "a^2": 4, "a*b": 6, "b^2": 9}
