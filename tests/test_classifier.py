import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import correlated, target_for
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import downslope as ds


@pytest.fixture
def data(rng):
    X = correlated(rng, 300, 3)
    return X, target_for("log", 3, X, rng)


@pytest.mark.parametrize(
    "labelled",
    [
        lambda y: np.array(["ant", "bee", "猫"])[y],
        lambda y: pd.Series(["ant", "bee", "cat"], dtype="category")[y],
        lambda y: pl.Series(["ant", "bee", "cat"])[y],
        lambda y: [(-7, 0, 2**60)[label] for label in y],
        lambda y: np.datetime64("2020-01-01") + y,
        lambda y: y > 0,
        lambda y: np.where(y > 0, 1.5, 0.5),
    ],
)
def test_any_label_type_comes_back_as_given_and_survives_saving(labelled, data, tmp_path):
    X, y = data
    classes, codes = np.unique(np.asarray(labelled(y)), return_inverse=True)
    ds.LinearClassifier().fit(X, labelled(y)).save(tmp_path / "m")
    model = ds.load(tmp_path / "m")
    assert (
        model.predict(X).tolist()
        == classes[ds.LinearClassifier().fit(X, codes).predict(X)].tolist()
    )


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5, 1: 0.5}])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_and_class_weights_match_scikit_learn(class_weight, classes, data):
    X, y = data[0], data[1] % classes
    model = ds.LinearClassifier(class_weight=class_weight).fit(X, y)
    peer = LogisticRegression(C=np.inf, class_weight=class_weight, solver="newton-cg", tol=1e-10)
    np.testing.assert_allclose(model.predict_proba(X), peer.fit(X, y).predict_proba(X), atol=1e-8)
    assert (model.coef_.shape, model.intercept_.shape) == (peer.coef_.shape, peer.intercept_.shape)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_smallest_probabilities_keep_their_digits(classes, data):
    model = ds.LinearClassifier().fit(data[0], data[1] % classes)
    far = np.tile(data[0], (1000, 1)) * np.geomspace(1, 1e4, 1000 * len(data[0]))[:, None]
    scores = model.decision_function(far)
    expected = softmax(scores if classes > 2 else np.column_stack([0 * scores, scores]), axis=1)
    np.testing.assert_allclose(model.predict_proba(far), expected, rtol=1e-12, atol=1e-300)


def test_a_class_with_no_weight_is_no_class(data):
    assert ds.LinearClassifier(class_weight={1: 0}).fit(*data).classes_.tolist() == [0, 2]


def test_hinge_offers_no_probabilities():
    assert not hasattr(ds.LinearClassifier("hinge"), "predict_proba")
