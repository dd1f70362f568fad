"""One suite over every loss, penalty and storage."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import KINKED, Objective, weighted_deviations
from problems import CASES, correlated, estimator, target_for
from scipy import sparse

PENALTIES = {"none": (0, 0), "ridge": (0.05, 0), "lasso": (0.03, 1), "mixed": (0.05, 0.5)}


def with_wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


STORAGES = {
    "F order": np.asfortranarray,
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_matrix,
    "CSR, 64-bit": lambda X: with_wide_indices(sparse.csr_array(X)),
    "CSC, 64-bit": lambda X: with_wide_indices(sparse.csc_array(X)),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
}
pytestmark = [
    pytest.mark.parametrize(("loss", "classes"), CASES),
    pytest.mark.parametrize("penalty", PENALTIES),
]
seeded = given(seed=st.integers(0, 2**32))
few = settings(max_examples=4)


def drawn(loss, classes, seed):
    """Rows come in pairs of different classes, so that no column can separate them."""
    rng = np.random.default_rng(seed)
    X = correlated(rng, 36, 4) * (rng.random((36, 4)) < 0.8)
    y = target_for(loss, classes, X, rng)
    if classes:
        X[: 6 * classes] = X[:6].repeat(classes, axis=0) + np.eye(6, 4).repeat(classes, axis=0)
        y[: 6 * classes] = np.arange(6 * classes) % classes
    return rng, X, y


def model_for(loss, penalty, **more):
    alpha, l1_ratio = PENALTIES[penalty]
    return estimator(loss, alpha=alpha, l1_ratio=l1_ratio, **more)


def assert_same_fit(loss, objective, first, second):
    """A kinked loss can have a whole face of optima, so only its objective must agree."""
    assert objective.value(*first) == pytest.approx(objective.value(*second), rel=1e-8)
    if loss not in KINKED:
        np.testing.assert_allclose(first[0], second[0], atol=1e-7)


@few
@seeded
def test_the_fit_is_optimal(loss, classes, penalty, seed):
    rng, X, y = drawn(loss, classes, seed)
    X = (X + rng.normal(0, 5, 4)) * 10 ** rng.uniform(-3, 3, 4)
    weights, factors = rng.uniform(0.2, 2, len(y)), rng.choice([0, 1, 1, 3], 4)
    model = model_for(loss, penalty, penalty_factor=factors).fit(X, y, weights)
    widths = weighted_deviations(X, weights)
    objective = Objective(loss, X, y, *PENALTIES[penalty], weights, widths, factors)
    assert model.result_.converged
    found = objective.value(model.coef_, model.intercept_)
    assert model.history_.loss[-1] == pytest.approx(found, rel=1e-7)
    if loss in KINKED:
        assert found == pytest.approx(objective.best_kinked(), rel=1e-7)
    else:
        assert objective.violation(model.coef_, model.intercept_) < 1e-8


@few
@seeded
def test_storage_does_not_change_the_answer(loss, classes, penalty, seed):
    _, X, y = drawn(loss, classes, seed)
    objective = Objective(loss, X, y, *PENALTIES[penalty], widths=X.std(0))
    dense = model_for(loss, penalty).fit(X, y)
    for stored in STORAGES.values():
        model = model_for(loss, penalty).fit(stored(X), y)
        assert_same_fit(loss, objective, *((m.coef_, m.intercept_) for m in (model, dense)))
        scores = getattr(model, "decision_function", model.predict)
        np.testing.assert_allclose(scores(stored(X)), scores(X), atol=1e-10)


@few
@seeded
def test_weights_equal_repeated_rows(loss, classes, penalty, seed):
    rng, X, y = drawn(loss, classes, seed)
    counts = np.r_[rng.integers(1, 4, 18), rng.integers(0, 4, 18)]
    repeated = X.repeat(counts, axis=0), y.repeat(counts)
    models = model_for(loss, penalty).fit(X, y, counts), model_for(loss, penalty).fit(*repeated)
    objective = Objective(loss, *repeated, *PENALTIES[penalty], widths=repeated[0].std(0))
    assert_same_fit(loss, objective, *((m.coef_, m.intercept_) for m in models))


@few
@seeded
def test_units_do_not_change_predictions(loss, classes, penalty, seed):
    rng, X, y = drawn(loss, classes, seed)
    units, origins = 10 ** rng.uniform(-8, 8, 4), rng.normal(0, 1e3, 4)
    plain, moved = (model_for(loss, penalty).fit(Z, y) for Z in (X, (X + origins) * units))
    restored = moved.coef_ * units, moved.intercept_ + moved.coef_ @ (origins * units)
    objective = Objective(loss, X, y, *PENALTIES[penalty], widths=X.std(0))
    assert_same_fit(loss, objective, (plain.coef_, plain.intercept_), restored)


def test_a_path_is_the_separate_fits(loss, classes, penalty):
    _, X, y = drawn(loss, classes, 0)
    l1_ratio = PENALTIES[penalty][1]
    alphas = [0.01, 0.3, 0, 0.1] if penalty == "none" else 8
    path = model_for(loss, penalty).path(X, y, alphas)
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        alone = estimator(loss, alpha=alpha, l1_ratio=l1_ratio).fit(X, y)
        objective = Objective(loss, X, y, alpha, l1_ratio, widths=X.std(0))
        best = objective.value(alone.coef_, alone.intercept_)
        assert objective.value(coef, intercept) == pytest.approx(best, rel=1e-5)
    if l1_ratio:
        assert not path.coefs[0].any()
        assert path.coefs[-1].any()
