"""Descent through `partial_fit` approaches `fit`, whatever the order and size of the batches."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import downslope as ds
from downslope.models.streaming import reservoir

ROW_COUNT = 1600
ESTIMATORS = {
    "squared": ds.LinearRegressor(solver="descent"),
    "adam": ds.LinearRegressor(optimizer="adam"),
    "absolute": ds.LinearRegressor("absolute"),
    "huber": ds.LinearRegressor("huber", degree=2),
    "poisson": ds.LinearRegressor("poisson"),
    "log": ds.LinearClassifier(),
    "softmax": ds.LinearClassifier(),
    "hinge": ds.LinearClassifier("hinge", alpha=1e-3),
    "squared_hinge": ds.LinearClassifier("squared_hinge"),
    "network regressor": ds.MLPRegressor((16,)),
    "network classifier": ds.MLPClassifier((16,)),
}


class Problem:
    """Columns and a target in raw units, with the score of `fit` as the oracle."""

    def __init__(self, name):
        rng, self.estimator = np.random.default_rng(1), ESTIMATORS[name]
        standard = rng.normal(size=(ROW_COUNT, 3))
        self.X = standard * [300, 1, 0.002] + [-9000, 0, 0]
        signal = standard @ [1, -1.5, 1]
        noisy = signal + 0.6 * rng.normal(size=ROW_COUNT)
        if is_classifier(self.estimator):
            self.y = np.digitize(noisy, [-1, 1] if name == "softmax" else [1])
        elif name == "poisson":
            self.y = rng.poisson(np.exp(signal / 3)).astype(float)
        else:
            self.y = 20_000 + 700 * noisy
        self.fitted = clone(self.estimator).fit(self.X, self.y)

    def stream(self, X, y, weights=None, batch_size=40, first_size=None, model=None):
        model = clone(self.estimator) if model is None else model
        options = {"classes": np.unique(self.y)} if is_classifier(model) else {}
        starts = range(first_size or batch_size, len(y), batch_size)
        for rows in np.split(np.arange(len(y)), starts):
            batch_weights = None if weights is None else weights[rows]
            model.partial_fit(X[rows], y[rows], sample_weight=batch_weights, **options)
        return model

    def corrupt_target(self):
        return self.y.max() - self.y if is_classifier(self.estimator) else self.y + 4 * self.y.std()

    def assert_near_fit(self, model, tolerance=0.04):
        assert model.score(self.X, self.y) > self.fitted.score(self.X, self.y) - tolerance


@pytest.fixture(params=ESTIMATORS, scope="module")
def problem(request):
    return Problem(request.param)


def test_first_batch_of_one_row(problem):
    problem.assert_near_fit(problem.stream(problem.X, problem.y, first_size=1))


def test_single_rows(problem):
    problem.assert_near_fit(problem.stream(problem.X[:400], problem.y[:400], batch_size=1), 0.08)


@pytest.mark.parametrize("key", ["target", "column"])
def test_sorted_rows(problem, key):
    """The first batches have one class, a target of zero, or a narrow range."""
    order = np.argsort(problem.y if key == "target" else problem.X[:, 1], kind="stable")
    model = problem.stream(problem.X[order], problem.y[order])
    problem.assert_near_fit(model, 0.06)
    assert model.n_iter_ == ROW_COUNT // 40


@pytest.mark.parametrize("spread", [0, 1e-3])
def test_first_batch_with_constant_or_narrow_columns(problem, spread):
    X, y = problem.X.copy(), problem.y
    X[:80] = X.mean(axis=0) + spread * (X[:80] - X.mean(axis=0))
    problem.assert_near_fit(problem.stream(X, y, first_size=80))


@pytest.mark.parametrize("first_corrupt_batch", [0, 1])
def test_weights_are_relative_across_batches(problem, first_corrupt_batch):
    is_corrupt = np.arange(ROW_COUNT) // 40 % 2 == first_corrupt_batch
    y = np.where(is_corrupt, problem.corrupt_target(), problem.y)
    actual = problem.stream(problem.X, y, np.where(is_corrupt, 1e-3, 1e4))
    expected = problem.stream(problem.X[~is_corrupt], y[~is_corrupt])
    assert actual.score(problem.X, problem.y) > expected.score(problem.X, problem.y) - 0.04


def test_a_fitted_or_loaded_model_counts_its_earlier_rows(problem, tmp_path):
    X, y = problem.X, problem.y
    problem.fitted.save(tmp_path / "model")
    for start in range(0, 40, 4):
        rows = slice(start, start + 1 + start % 3)
        for model in ds.load(tmp_path / "model"), pickle.loads(pickle.dumps(problem.fitted)):
            problem.assert_near_fit(model.partial_fit(X[rows], y[rows]), 0.01)


def test_the_weights_of_a_saved_fit_count_against_later_batches(problem, tmp_path):
    X, y = problem.X, problem.y
    clone(problem.estimator).fit(X, y, np.full(ROW_COUNT, 1e7)).save(tmp_path / "model")
    model = problem.stream(X, problem.corrupt_target(), model=ds.load(tmp_path / "model"))
    problem.assert_near_fit(model, 0.01)


def test_a_common_factor_of_the_weights_changes_nothing(problem, rng):
    X, y, weights = problem.X[:400], problem.y[:400], rng.uniform(1, 3, 400)
    small, large = (problem.stream(X, y, factor * weights) for factor in (2.0**-40, 2.0**40))
    np.testing.assert_allclose(small.predict(X), large.predict(X), rtol=1e-4)


def test_class_weights_count_in_batches_of_one_class(rng):
    X, y = rng.normal(size=(3000, 1)), np.arange(3000) // 10 % 2
    model = ds.LinearClassifier(class_weight={0: 1, 1: 3})
    for rows in np.split(np.arange(3000), 300):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("scale", ["zscore", "minmax", "mean"])
def test_the_penalty_uses_the_scaling_of_all_the_rows(scale, rng):
    X = rng.uniform(0, 1, (6000, 2)) * [500, 0.01]
    y, model = X @ [0.01, 300], ds.LinearRegressor(alpha=0.2, scale=scale, solver="descent")
    for rows in np.split(np.arange(6000), [1, *range(100, 6000, 100)]):
        model.partial_fit(X[rows], y[rows])
    expected = ds.LinearRegressor(alpha=0.2, scale=scale).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=0.05)


def test_huber_delta_follows_the_noise_and_not_the_first_rows(rng):
    X = rng.normal(size=(1200, 2))
    y, model = X @ [900, 400] + 50 * rng.normal(size=1200), ds.LinearRegressor("huber")
    for rows in np.split(np.arange(1200), [1, *range(3, 1200, 57)]):
        model.partial_fit(X[rows], y[rows])
    assert model.delta_ == pytest.approx(1.345 * 50, rel=0.2)


@pytest.mark.parametrize("name", ["log", "network regressor"])
def test_a_sorted_stream_longer_than_the_reservoir(name, monkeypatch):
    monkeypatch.setattr(reservoir, "_MAX_ROWS", 256)
    problem = Problem(name)
    order = np.argsort(problem.y, kind="stable")
    model = problem.stream(problem.X[order], problem.y[order])
    problem.assert_near_fit(model)
    assert model._stream.descent.reservoir.row_count < 300


@pytest.mark.parametrize("sizes", [(16,), "auto"])
def test_a_network_learns_a_column_that_was_long_constant(sizes, rng, monkeypatch):
    monkeypatch.setattr(reservoir, "_MAX_ROWS", 256)
    X = rng.normal(size=(6000, 2)) * [1, 1000]
    X[:2000, 1] = 0
    y, model = X @ [1, 0.002], ds.MLPRegressor(sizes)
    for rows in np.split(np.arange(6000), 60):
        model.partial_fit(X[rows], y[rows])
        if rows[0] == 2000:
            assert model.score(X[:2000], y[:2000]) > 0.8
    assert model.score(X, y) > 0.95


def test_rescaling_a_network_keeps_its_predictions(rng):
    X = rng.normal(size=(400, 2))
    y = np.sin(X[:, 0]) + X[:, 1]
    model = ds.MLPRegressor((16,)).fit(X, y).set_params(learning_rate=1e-12)
    expected, before = model.predict(X), model._model
    model.partial_fit(40 * X + 90, 500 * y).partial_fit(40 * X + 90, 500 * y)
    assert (model._model.features.basis.unit < before.features.basis.unit / 10).all()
    assert model._model.target_scale.unit > 100 * before.target_scale.unit
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["log", "network classifier"])
def test_sparse_and_dense_batches_are_replayed_together(name):
    problem = Problem(name)
    model, order = clone(problem.estimator), np.argsort(problem.y, kind="stable")
    for index, rows in enumerate(np.split(order, 40)):
        X = sparse.csr_array(problem.X[rows]) if index % 2 else problem.X[rows]
        model.partial_fit(X, problem.y[rows], classes=[0, 1])
    problem.assert_near_fit(model)


def test_later_changes_to_a_batch_and_rejected_batches_have_no_effect(problem):
    order = np.argsort(problem.y, kind="stable")[::4]
    X, y = problem.X[order], problem.y[order]
    buffers = X[:200].copy(), y[:200].copy()
    model = problem.stream(*buffers, batch_size=200)
    model.partial_fit(*buffers)
    expected = pickle.loads(pickle.dumps(model))
    buffers[0][:], buffers[1][:] = np.nan, 0
    with pytest.raises(ds.InputError, match="NaN"):
        model.partial_fit(*buffers)
    for candidate in model, expected:
        problem.stream(X[200:], y[200:], model=candidate)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
