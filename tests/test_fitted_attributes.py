"""Fitted attributes agree with the model, and scikit-learn's selectors read them correctly."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import downslope as ds

ROW_COUNT = 600
ESTIMATORS = [
    ds.LinearRegressor(alpha="cv"),
    ds.LinearClassifier(),
    ds.MLPRegressor((4,), max_epochs=2, tol=9),
    ds.MLPClassifier((4,), max_epochs=2, tol=9),
]


@pytest.fixture
def table(rng):
    return pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "region": rng.choice(list("abcdefgh"), ROW_COUNT),
            "empty": np.nan,
            "day": np.datetime64("2020-01-01") + rng.integers(0, 1000, ROW_COUNT),
            "length": rng.normal(5000, 1000, ROW_COUNT),
            "width": rng.normal(0, 0.001, ROW_COUNT),
        }
    )


def select_columns(estimator, X, y, **options):
    selector = SelectFromModel(estimator, **options).set_output(transform="pandas").fit(X, y)
    assert selector.transform(X).shape == (len(X), selector.get_support().sum())
    return selector.get_feature_names_out().tolist()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_fitted_attributes_reject_assignment_and_mutation(estimator, rng):
    X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
    model = pickle.loads(pickle.dumps(estimator.fit(X, rng.integers(0, 3, 80))))
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    assert {"alpha_", "n_features_in_", "feature_names_in_"} < set(names)
    for name in names:
        value = getattr(model, name)
        with pytest.raises(AttributeError, match=f"{name} is read-only"):
            setattr(model, name, value)
        if isinstance(value, np.ndarray):
            with pytest.raises(ValueError, match="read-only"):
                value[0] = value[-1]


def test_changed_network_weights_are_used_for_predicting_and_saving(rng, tmp_path):
    X = rng.normal(size=(80, 2))
    model = ds.MLPClassifier((4,), max_epochs=2, tol=9).fit(X, X[:, 0] > 0)
    expected = model.decision_function(X) + 3
    model.networks_[0].biases[-1] += 3
    model.save(tmp_path / "model")
    for candidate in model, ds.load(tmp_path / "model"):
        np.testing.assert_allclose(candidate.decision_function(X), expected, atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.01, "l1_ratio": 1}, {"degree": 2}], ids=str)
@pytest.mark.parametrize("column", ["region", "day", "length", "width"])
def test_selector_finds_the_only_informative_column(table, column, settings, rng):
    signal = table[column].isin(["c", "d"]) if column == "region" else table[column].rank()
    y = 3 * (signal - signal.mean()) / signal.std() + rng.normal(size=ROW_COUNT)
    assert select_columns(ds.LinearRegressor(**settings), table, y) == [column]
    labels = np.digitize(y, [-1, 1])
    classifier = ds.LinearClassifier(**{"alpha": 0.01, **settings})
    assert select_columns(classifier, table, labels, max_features=1) == [column]


def test_selector_credits_added_terms_to_their_source_columns(table, rng):
    noise = rng.normal(size=ROW_COUNT)
    y = 5 * (table["day"].dt.day_of_week > 4) + noise
    assert select_columns(ds.LinearRegressor(), table, y) == ["day"]
    model = ds.LinearRegressor(derive={"size": "abs(width)", "area": "size * length"})
    y = table["width"].abs() * table["length"] + noise
    assert select_columns(model, table, y) == ["length", "width"]


@pytest.mark.parametrize("selector", [RFE, RFECV])
def test_recursive_elimination_with_polynomial_terms(selector, rng):
    X = rng.normal(size=(ROW_COUNT, 4))
    y = X[:, 1] * X[:, 3] + 0.1 * rng.normal(size=ROW_COUNT)
    fitted = selector(ds.LinearRegressor(degree=2)).fit(X, y)
    assert fitted.support_.tolist() == [False, True, False, True]
    assert len(fitted.estimator_.coef_) == len(fitted.estimator_.terms_) == 5


def test_selector_reads_plain_columns_by_their_raw_coefficients(rng):
    X = pd.DataFrame(rng.normal(size=(50, 2)) * [100, 1], columns=["a", "b"])
    assert select_columns(ds.LinearRegressor(), X, X @ [1, 2], threshold=1.5) == ["b"]


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (ds.Scaler(), StandardScaler()),
        (ds.PolynomialFeatures(), PolynomialFeatures(include_bias=False)),
    ],
)
def test_integer_column_labels_are_not_feature_names(actual, expected, rng):
    X = pd.DataFrame(rng.normal(size=(20, 3)))
    names = [
        [name.replace("*", " ") for name in step.fit(X).get_feature_names_out()]
        for transformer in (actual, expected)
        for step in (transformer, ColumnTransformer([("step", transformer, [2, 0])]))
    ]
    assert names[:2] == names[2:]
    np.testing.assert_array_equal(actual.transform(X[[2, 1, 0]]), actual.transform(X))
    pipeline = make_pipeline(SelectFromModel(ds.LinearRegressor()), actual).fit(X, X[1])
    assert pipeline.get_feature_names_out()[0] == "x1"


@pytest.mark.parametrize("value", ["HC3", "False", 0, None])
def test_boolean_arguments_reject_other_values(value, tmp_path):
    X, y = [[1], [2], [4]], [1, 3, 4]
    with pytest.raises(ds.InputError, match="robust must be True or False"):
        ds.LinearRegressor(inference=True).fit(X, y).summary(robust=value)
    with pytest.raises(ds.InputError, match="with_mean must be True or False"):
        ds.Scaler(with_mean=value).fit(X)
    for name in ["quiet"] if value is None else ["quiet", "header", "day_first"]:
        with pytest.raises(ds.InputError, match=f"{name} must be True"):
            ds.read_table(tmp_path / "rows.csv", **{name: value})
