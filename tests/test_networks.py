import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import DELTA, QUANTILE, REGRESSION, losses_and_slopes
from problems import CASES, target_for
from scipy import sparse, special
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import downslope as ds
from downslope.formulas.activations import ACTIVATIONS
from downslope.formulas.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from downslope.formulas.network import Network
from downslope.formulas.optimizers import SGD, Pull
from downslope.matrices.array_rows import ArrayRows
from downslope.matrices.basis import Basis
from downslope.matrices.held import HeldMatrix
from downslope.matrices.storage import Storage
from downslope.solvers.descent.packed_network import PackedNetwork

TEXTBOOK = {
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "selu": lambda z: 1.05070098 * np.where(z > 0, z, 1.67326324 * np.expm1(z)),
    "gelu": lambda z: z * special.ndtr(z),
    "swish": lambda z: z * special.expit(z),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "identity": lambda z: z,
}
cut_short = pytest.mark.filterwarnings("ignore::downslope.FitWarning")


@pytest.fixture
def surface(rng):
    X = rng.normal(size=(1500, 4))
    y = X[:, 0] + X[:, 1] ** 2 - abs(X[:, 2]) + rng.normal(0, 0.1, 1500)
    return X[:1000], y[:1000], X[1000:], y[1000:]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_derivatives(name):
    z, activation = np.linspace(-12, 12, 2000), ACTIVATIONS[name]()
    value, derivative = activation.apply(z)
    np.testing.assert_allclose(value, TEXTBOOK[name](z), atol=5e-7)
    difference = (TEXTBOOK[name](z + 1e-6) - TEXTBOOK[name](z - 1e-6)) / 2e-6
    np.testing.assert_allclose(derivative, difference, atol=5e-7)
    for dtype in np.float32, np.float64:
        assert np.isfinite(activation.apply(np.array([-1e30, -800, 0, 800, 1e30], dtype))).all()


def assert_kernel_matches_arrays(activation, loss, classes, rng, sizes=(19, 35), n_sparse=0):
    """One step of SGD at a rate of 1 reveals the kernel's gradient."""
    X, S = (
        rng.normal(size=(150, 5)),
        sparse.random_array((150, n_sparse), density=0.2, format="csr", rng=rng),
    )
    y, weights = target_for(loss, classes, X, rng).astype(float), rng.uniform(0.5, 2, 150)
    shapes = list(zip((5 + n_sparse, *sizes), (*sizes, classes if classes > 2 else 1), strict=True))
    parameters = [
        rng.normal(0, 0.3, s).astype("f4").astype("f8") for s in shapes + [s[1] for s in shapes]
    ]

    def network(values):
        return Network(ACTIVATIONS[activation](), values[: len(shapes)], values[len(shapes) :])

    def mean_loss(values):
        scores = network(values).scores(X, S).reshape(150, -1)
        return np.average(losses_and_slopes(loss, scores, y)[0].sum(1), weights=weights)

    matrix = HeldMatrix(ArrayRows(Storage(X, S if n_sparse else None), Basis.plain(5)), y, weights)
    packed = PackedNetwork(
        network(parameters), matrix, 150, Pull(0.0, 0.0, 1.0), np.ones((len(shapes), 2)), True
    )
    np.testing.assert_allclose(
        packed.scores(packed.state.values, matrix), network(parameters).scores(X, S), atol=2e-5
    )
    formula = (
        REGRESSION_LOSSES[loss](QUANTILE, DELTA)
        if loss in REGRESSION
        else CLASSIFICATION_LOSSES[loss](classes)
    )
    assert packed.run(formula, SGD(), np.arange(150), (1.0, 1.0), True) == pytest.approx(
        mean_loss(parameters), rel=1e-5
    )
    stepped = packed.network(packed.state.values)
    for at, after in enumerate(stepped.weights + stepped.biases):
        nudges = [
            (at == other) * 1e-7 * rng.normal(size=p.shape) for other, p in enumerate(parameters)
        ]
        up, down = (
            mean_loss([p + sign * n for p, n in zip(parameters, nudges, strict=True)])
            for sign in (1, -1)
        )
        found = np.sum((parameters[at] - after) * nudges[at])
        assert found / 1e-7 == pytest.approx((up - down) / 2e-7, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_for_every_activation(activation, rng):
    assert_kernel_matches_arrays(activation, "squared", 0, rng)


@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_gradients_for_every_loss(loss, classes, rng):
    assert_kernel_matches_arrays("relu", loss, classes, rng)


@pytest.mark.parametrize(("sizes", "n_sparse"), [((1,), 0), ((16, 1, 70, 3), 0), ((20,), 30)])
def test_gradients_for_odd_shapes_and_sparse_inputs(sizes, n_sparse, rng):
    assert_kernel_matches_arrays("relu", "log", 3, rng, sizes, n_sparse)


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "identity"])
def test_xor(activation):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    scores = [
        ds.MLPClassifier((4,), activation, random_state=seed).fit(X, y).score(X, y)
        for seed in range(20)
    ]
    assert scores.count(1) >= 19


@pytest.mark.parametrize("sizes", ["auto", (32, 32)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_raw_units_need_no_preparation(sizes, form, surface, tmp_path):
    X, y, X_new, y_new = surface
    units = np.array([1e-6, 1, 1e6, 1])
    model = ds.MLPRegressor(sizes).fit(form((X + 50) * units), 5e4 * y + 3e5)
    assert model.score((X_new + 50) * units, 5e4 * y_new + 3e5) > 0.97
    assert model.result_.converged
    model.save(tmp_path / "m")
    loaded = ds.load(tmp_path / "m")
    assert np.array_equal(loaded.predict(form(X_new)), model.predict(form(X_new)))
    assert (loaded.get_params(), str(loaded.summary())) == (
        model.get_params(),
        str(model.summary()),
    )


def test_many_rows_are_scored_as_a_few_are(surface):
    model, X = ds.MLPRegressor().fit(*surface[:2]), surface[2]
    np.testing.assert_allclose(
        model.predict(np.tile(X, (100, 1)))[-500:], model.predict(X), atol=1e-4
    )


def test_given_sizes_give_exactly_that_plain_network(surface):
    X, y, *_ = surface
    model = ds.MLPRegressor((7, 3), "tanh").fit(X, y)
    (network,) = model.networks_
    signals = (X - X.mean(0)) / X.std(0)
    assert [weights.shape for weights in network.weights] == [(4, 7), (7, 3), (3, 1)]
    for weights, bias in zip(network.weights[:-1], network.biases, strict=False):
        signals = np.tanh(signals @ weights + bias)
    scores = signals @ network.weights[-1][:, 0] + network.biases[-1]
    np.testing.assert_allclose(model.predict(X), y.mean() + y.std() * scores, atol=1e-9)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw"])
def test_every_optimizer_finds_its_own_rate(optimizer, surface):
    assert ds.MLPRegressor((32,), optimizer=optimizer).fit(*surface[:2]).score(*surface[2:]) > 0.93


@pytest.mark.parametrize(
    ("settings", "centre"),
    [
        ({"loss": "quantile", "quantile": 0.9}, lambda y: np.quantile(y, 0.9)),
        ({"loss": "absolute"}, np.median),
        ({"loss": "poisson"}, np.mean),
        ({"loss": "huber", "delta": 1e6}, np.mean),
    ],
)
def test_the_output_follows_the_loss(settings, centre, rng):
    x = rng.integers(0, 2, 6000)
    y = rng.exponential(100, 6000) * (1 + 2 * x)
    found = (
        ds.MLPRegressor((8,), validation_fraction=0, **settings)
        .fit(x[:, None], y)
        .predict([[0], [1]])
    )
    np.testing.assert_allclose(found, [centre(y[x == 0]), centre(y[x == 1])], rtol=0.08)


def test_row_and_class_weights_shift_the_probabilities(rng):
    X, y = rng.normal(size=(4000, 1)), rng.integers(0, 2, 4000)
    for model in (
        ds.MLPClassifier((4,), class_weight={1: 3}).fit(X, y),
        ds.MLPClassifier((4,)).fit(X, y, 1 + 2 * y),
    ):
        assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.75, abs=0.03)


def test_default_probabilities_are_calibrated(rng):
    X = rng.normal(size=(24_000, 5))
    y = rng.random(24_000) < special.expit(2 * X[:, 0] * X[:, 1] + X[:, 2])
    chances = ds.MLPClassifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    tenths = np.array_split(np.argsort(chances), 10)
    assert np.mean([abs(chances[rows].mean() - y[4000:][rows].mean()) for rows in tenths]) < 0.025


def test_the_best_epoch_on_the_users_rows_is_restored(rng):
    X, y = rng.normal(size=(300, 10)), rng.normal(size=300)
    y += X[:, 0]
    model = ds.MLPRegressor((128, 128), max_epochs=200).fit(
        X[:100], y[:100], X_val=X[100:], y_val=y[100:]
    )
    losses = model.history_.validation_loss
    assert model.n_iter_ < 200
    assert np.mean((model.predict(X[100:]) - y[100:]) ** 2) / 2 == pytest.approx(
        losses.min(), rel=1e-4
    )
    assert losses.min() < 0.95 * losses[-1]


@cut_short
def test_penalties_and_dropout_do_their_jobs(surface):
    X, y, X_new, y_new = surface
    plain, ridge, lasso, dropped = (
        ds.MLPRegressor((64,), validation_fraction=0, **settings).fit(X, y)
        for settings in ({}, {"alpha": 0.01}, {"alpha": 0.003, "l1_ratio": 1}, {"dropout": 0.3})
    )
    first = [model.networks_[0].weights[0] for model in (plain, ridge, lasso)]
    assert np.square(first[1]).sum() < 0.3 * np.square(first[0]).sum()
    assert np.mean(first[2] == 0) > 0.3
    assert dropped.history_.loss[-1] > 2 * plain.history_.loss[-1]
    assert dropped.score(X_new, y_new) > 0.93


def test_dead_units_are_revived(surface, monkeypatch):
    random, calls = Network.random, []

    def dead_at_first(*arguments):
        calls.append(network := random(*arguments))
        return dataclasses.replace(
            network, biases=[b - 100 * (len(calls) == 1) * (len(b) > 1) for b in network.biases]
        )

    monkeypatch.setattr(Network, "random", dead_at_first)
    assert ds.MLPRegressor((32,), max_epochs=80).fit(*surface[:2]).score(*surface[2:]) > 0.9


@cut_short
def test_a_wide_network_is_the_same_on_any_number_of_threads(surface):
    model = ds.MLPRegressor((200, 200), batch_size=400, max_epochs=5, dropout=0.1)
    with threadpool_limits(1):
        alone = model.fit(*surface[:2]).predict(surface[2])
    assert np.array_equal(model.fit(*surface[:2]).predict(surface[2]), alone)


def test_tables_get_importance_by_column_and_unseen_levels_the_average(rng):
    frame = pd.DataFrame(
        {
            "noise": rng.normal(size=900),
            "k": rng.choice(list("abc"), 900),
            "x": rng.normal(size=900),
        }
    )
    y = 6 * (frame["k"] == "a") + frame["x"] ** 2
    frame.loc[:20, "x"] = np.nan
    model = ds.MLPRegressor().fit(frame, y)
    importance = model.summary().importance
    assert importance["column"].to_list() == ["k", "x", "noise"]
    assert abs(importance["importance"][2]) < 0.03
    assert 0.3 < model.predict(pd.DataFrame({"noise": [0], "k": ["new"], "x": [0]}))[0] < 4


def test_wide_sparse_input(rng):
    words = rng.integers(2, 5000, (3000, 6))
    words[:, :2] = np.where(rng.random((3000, 2)) < 0.5, [0, 1], words[:, :2])
    X = sparse.csr_array(
        (np.ones(18_000), (np.arange(3000).repeat(6), words.ravel())), (3000, 5000)
    )
    y = (words[:, 0] == 0) | (words[:, 1] == 1)
    model = ds.MLPClassifier((16,)).fit(X[:2500], y[:2500])
    assert model.score(X[2500:], y[2500:]) > 0.9  # Always guessing gets 0.75.
    np.testing.assert_allclose(model.predict_proba(X[:9].toarray()), model.predict_proba(X[:9]))


@pytest.mark.parametrize("sizes", ["auto", (32,)])
def test_partial_fit_keeps_learning_across_a_save(sizes, surface, tmp_path):
    X, y, *unseen = surface
    ds.MLPRegressor(sizes).partial_fit(X[:200], y[:200]).save(tmp_path / "m")
    model = ds.load(tmp_path / "m")
    for rows in np.split(np.arange(1000), 5) * 20:
        model.partial_fit(X[rows], y[rows])
    assert model.score(*unseen) > 0.9


def test_too_few_epochs_and_a_diverging_rate_are_reported(surface):
    with pytest.warns(ds.FitWarning, match="larger max_epochs"):
        ds.MLPRegressor((16,), max_epochs=2).fit(*surface[:2])
    with pytest.raises(ds.DivergenceError, match="works"):
        ds.MLPRegressor((16,), optimizer="sgd", learning_rate=30).fit(*surface[:2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_layer_sizes": (8, 0)}, "sizes above 0"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "the limit is"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"dropout": 1}, "below 1"),
        ({"alpha": "cv"}, "a number for a network"),
    ],
)
def test_bad_settings(settings, message, surface):
    with pytest.raises(ds.InputError, match=message):
        ds.MLPRegressor(**settings).fit(*surface[:2])


def batches_differ(_):
    reason = "repeating a row changes the batches"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [ds.MLPRegressor(), ds.MLPClassifier(), ds.LinearRegressor(batch_size=8, alpha=0.01)],
    expected_failed_checks=batches_differ,
    xfail_strict=True,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("sizes", [(16,), "auto"], ids=str)
def test_a_level_that_only_the_validation_rows_have_is_scored_as_predict_scores_it(sizes, rng):
    def towns(names, count):
        town, x = rng.choice(names, count), rng.normal(size=count)
        y = x + 10.0 * (town == "Lyon") - 10.0 * (town == "Nice") + rng.normal(0, 0.1, count)
        return pl.DataFrame({"x": x, "town": town, "y": y})

    unseen = towns(["Lyon", "Metz", "Metz"], 200)
    model = ds.MLPRegressor(sizes).fit(towns(["Lyon", "Nice"], 600), "y", X_val=unseen)
    errors = model.predict(unseen) - unseen["y"].to_numpy()
    assert np.mean(errors**2) < 2  # Taking Metz for Lyon would give 67.
    if sizes != "auto":  # One network, whose best epoch is the model.
        assert model.history_.validation_loss.min() == pytest.approx(np.mean(errors**2) / 2, 1e-4)
    lower, upper = model.predict_interval(unseen).T
    assert (
        0.85 < np.mean((lower < unseen["y"].to_numpy()) & (unseen["y"].to_numpy() < upper)) < 0.95
    )
