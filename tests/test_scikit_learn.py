import pickle

import numpy as np
import pytest
from problems import correlated, target_for
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import downslope as ds

N = 120


@parametrize_with_checks(
    [
        ds.LinearRegressor(),
        ds.LinearRegressor(alpha="cv", l1_ratio=0.5),
        ds.LinearRegressor("huber"),
        ds.LinearRegressor("absolute"),
        ds.LinearRegressor("poisson"),
        ds.LinearClassifier(),
        ds.LinearClassifier("squared_hinge"),
        ds.LinearClassifier("hinge", alpha=0.01),
        ds.Scaler(),
        ds.Scaler("minmax", with_mean=False),
        ds.PolynomialFeatures(),
    ]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_searches_clones_and_pickles(rng):
    X = rng.normal(size=(N, 2))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.1, N)
    pipeline = make_pipeline(ds.Scaler(), ds.PolynomialFeatures(), ds.LinearRegressor())
    grid = {"polynomialfeatures__degree": [1, 2], "linearregressor__alpha": [1e-3, 10]}
    search = GridSearchCV(clone(pipeline), grid).fit(X, y)
    assert search.best_params_ == {"polynomialfeatures__degree": 2, "linearregressor__alpha": 1e-3}
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert np.array_equal(restored.predict(X), search.predict(X))
    assert (
        restored[-1]
        .summary()
        .coefficients.equals(search.best_estimator_[-1].summary().coefficients)
    )


A, C, R, Q = 0.05, 2.0, 0.3, 0.8
TIGHT = {"tol": 1e-10, "max_iter": 1_000_000}
# The rows of the table in docs/api.md.
TRANSLATIONS = [
    (linear_model.LinearRegression(), ds.LinearRegressor(alpha=0)),
    (linear_model.Ridge(A), ds.LinearRegressor(alpha=A / N)),
    (linear_model.Lasso(A, **TIGHT), ds.LinearRegressor(alpha=A, l1_ratio=1)),
    (linear_model.ElasticNet(A, l1_ratio=R, **TIGHT), ds.LinearRegressor(alpha=A, l1_ratio=R)),
    (linear_model.PoissonRegressor(alpha=A, **TIGHT), ds.LinearRegressor("poisson", alpha=A)),
    (
        linear_model.QuantileRegressor(quantile=Q, alpha=A),
        ds.LinearRegressor("quantile", quantile=Q, alpha=A, l1_ratio=1),
    ),
    (linear_model.LogisticRegression(C=C, **TIGHT), ds.LinearClassifier(alpha=1 / (C * N))),
    (
        linear_model.LogisticRegression(C=C, l1_ratio=R, solver="saga", **TIGHT),
        ds.LinearClassifier(alpha=1 / (C * N), l1_ratio=R),
    ),
    (svm.SVC(kernel="linear", C=C, tol=1e-8), ds.LinearClassifier("hinge", alpha=1 / (C * N))),
    (
        svm.LinearSVC(C=C, intercept_scaling=1e3, **TIGHT),
        ds.LinearClassifier("squared_hinge", alpha=1 / (C * N)),
    ),
]


@pytest.mark.parametrize(("theirs", "ours"), TRANSLATIONS, ids=lambda e: type(e).__name__)
def test_the_documented_translations(theirs, ours, rng):
    X = correlated(rng, N, 4) * [1, 2, 0.5, 1]
    y = target_for(ours.loss, 2 * isinstance(ours, ds.LinearClassifier), X, rng)
    theirs, ours = theirs.fit(X, y), clone(ours).set_params(scale=None).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-5)
