import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from oracles import KINKED, Objective
from problems import CASES, correlated, estimator, target_for
from scipy import sparse

import downslope as ds
from downslope.solvers.descent.shuffling import shuffled

OPTIMIZERS = ["sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw"]
TEXTBOOK = {"scale": None, "tol": 0, "alpha": 0}
cut_short = pytest.mark.filterwarnings("ignore::downslope.FitWarning")


@pytest.fixture
def houses(rng):
    size = rng.uniform(10, 40, 300)
    return size[:, None], 35 * size + 600 + rng.normal(0, 200, 300)


def excess(model, X, y):
    """How far a least-squares fit's objective is above the best."""
    best = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[1][0]
    return np.sum((model.predict(X) - y) ** 2) / best - 1


def batches_of(n_rows, size, epochs):
    """The rows of each step, in the order that a seed of 0 gives."""
    generator = np.random.default_rng(0)
    for _ in range(epochs):
        order = shuffled(n_rows, 1, generator) if size < n_rows else np.arange(n_rows)
        yield from (order[start : start + size] for start in range(0, n_rows, size))


@cut_short
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("batch_size", [50, 16, 1])
def test_steps_are_pytorchs(name, batch_size, rng):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    X, y = rng.normal(1, 1, (50, 3)), rng.normal(2, 1, 50)
    w, b = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (3, 1))
    groups = [{"params": [w]}, {"params": [b], "weight_decay": 0}]
    kind, options = {
        "sgd": (torch.optim.SGD, {}),
        "momentum": (torch.optim.SGD, {"momentum": 0.9}),
        "nesterov": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        "rmsprop": (torch.optim.RMSprop, {"alpha": 0.9}),
        "adam": (torch.optim.Adam, {}),
        "adamw": (torch.optim.AdamW, {}),
    }[name]
    peer = kind(groups, lr=0.01, **options)
    for rows in batches_of(50, batch_size, 4):
        peer.zero_grad()
        errors = torch.tensor(X[rows]) @ w + b - torch.tensor(y[rows])
        (errors.square().mean() / 2 + 0.1 * w.square().sum() / 2).backward()
        peer.step()
    settings = TEXTBOOK | {"alpha": 0.1, "learning_rate": 0.01, "max_epochs": 4}
    model = ds.LinearRegressor(optimizer=name, batch_size=batch_size, **settings).fit(X, y)
    np.testing.assert_allclose(
        [*model.coef_, model.intercept_], [*w.tolist(), b.item()], rtol=1e-11
    )


@cut_short
@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        ("auto", lambda t: 1),
        ("inverse", lambda t: 1 / (1 + t)),
        ("cosine", lambda t: (1 + np.cos(np.pi * t / 9)) / 2),
    ],
)
def test_a_given_rate_takes_the_textbooks_steps_and_records_them(schedule, factor, houses):
    X, y = houses
    model = ds.LinearRegressor(learning_rate=1e-3, schedule=schedule, max_epochs=9, **TEXTBOOK).fit(
        X, y
    )
    w = b = 0.0
    history = model.history_
    for epoch in range(9):
        errors, rate = w * X[:, 0] + b - y, 1e-3 * factor(epoch)
        w, b = w - rate * np.mean(errors * X[:, 0]), b - rate * np.mean(errors)
        loss = np.mean((w * X[:, 0] + b - y) ** 2) / 2
        recorded = history.coef[epoch, 0], history.intercept[epoch], history["loss"][epoch]
        assert (*recorded, history.learning_rate[epoch]) == pytest.approx(
            (w, b, loss, rate), rel=1e-10
        )
    assert (model.n_iter_, model.coef_[0]) == (9, pytest.approx(w))


@cut_short
@pytest.mark.parametrize(
    ("optimizer", "alpha", "l1_ratio"),
    [("sgd", 0.01, 0.5), ("momentum", 0, 0), ("nesterov", 0, 0), ("rmsprop", 0, 0)],
)
@pytest.mark.parametrize(("loss", "classes"), [("squared", 0), ("log", 3)])
def test_skipped_sparse_steps_are_made_up_exactly(optimizer, alpha, l1_ratio, loss, classes, rng):
    X = sparse.random_array((200, 150), density=0.02, format="csr", rng=rng)
    y = target_for(loss, classes, X, rng)
    settings = {
        "alpha": alpha or 1e-30,
        "l1_ratio": l1_ratio,
        "learning_rate": 0.03,
        "max_epochs": 3,
    }
    lazy, eager = (
        estimator(loss, optimizer=optimizer, batch_size=4, **TEXTBOOK | settings).fit(Z, y)
        for Z in (X, X.toarray())
    )
    np.testing.assert_allclose(lazy.coef_, eager.coef_, atol=1e-9)


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize("batch_size", ["auto", 32])
def test_every_loss_reaches_the_optimum_on_raw_weighted_data(loss, classes, batch_size, rng):
    X = correlated(rng, 1500, 6)
    y, weights = target_for(loss, classes, X, rng, strength=2), rng.uniform(0.5, 2, 1500)
    X = (X + 5) * 10 ** rng.uniform(-3, 3, 6)
    settings = {"alpha": 0.01, "l1_ratio": 0.5}
    best = estimator(loss, **settings).fit(X, y, weights).history_.loss[-1]
    tol = 2e-3 if loss in KINKED else "auto"
    model = estimator(loss, solver="descent", batch_size=batch_size, tol=tol, **settings).fit(
        X, y, weights
    )
    widths = np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    found = Objective(loss, X, y, 0.01, 0.5, weights, widths).value(model.coef_, model.intercept_)
    assert model.result_.converged
    assert model.result_.gap == pytest.approx(1 - best / found, abs=2e-6)
    assert model.result_.gap <= (2e-3 if loss in KINKED else 1e-4)


@pytest.mark.parametrize("kind", ["narrow sparse", "wide sparse", "table", "polynomial"])
@pytest.mark.parametrize("batch_size", ["full", 16])
def test_every_storage_reaches_the_optimum(kind, batch_size, rng):
    X = {
        "narrow sparse": sparse.csr_array(rng.normal(100, 1, (2000, 3))),
        "wide sparse": sparse.random_array((2000, 600), density=0.01, rng=rng),
        "table": pd.DataFrame(
            {"x": rng.normal(9, 1, 2000), "k": pd.Categorical(rng.zipf(1.5, 2000) % 200)}
        ),
    }.get(kind, rng.uniform(1990, 2020, (2000, 1)))
    settings = {"alpha": 0.05, "degree": 3 if kind == "polynomial" else 1}
    y = rng.normal(size=2000) + ds.LinearRegressor(**settings).fit(
        X, rng.normal(0, 20, 2000)
    ).predict(X)
    model = ds.LinearRegressor(batch_size=batch_size, **settings).fit(X, y)
    assert model.result_.converged
    np.testing.assert_allclose(
        model.predict(X), ds.LinearRegressor(**settings).fit(X, y).predict(X), atol=0.5
    )


@cut_short
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("batch_size", ["full", 32, 1])
@pytest.mark.parametrize(
    ("file", "target"),
    [("house_ping_price", "price_10k"), ("concrete", "strength"), ("winequality-white", "quality")],
)
def test_real_tables_need_no_tuning(optimizer, batch_size, file, target, reference_data):
    frame = ds.read_table(reference_data / "tables" / f"{file}.csv")
    X, y = frame.drop(target).to_numpy(), frame[target].to_numpy()
    model = ds.LinearRegressor(optimizer=optimizer, batch_size=batch_size).fit(X, y)
    allowed = 1e-3 if optimizer in OPTIMIZERS[3:] and batch_size != "full" else 1e-4
    assert excess(model, X, y) < (2e-2 if (optimizer, batch_size) == ("rmsprop", 1) else allowed)
    assert model.result_.converged == (excess(model, X, y) <= 1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("batch_size", ["full", 10])
@cut_short
def test_l1_gives_exact_zeros_with_every_optimizer(optimizer, batch_size):
    area, age, u, noise, e = np.random.RandomState(42).randn(5, 100)
    X = np.column_stack([area, age, 0.8 * area + 0.2 * u, noise])
    settings = {"alpha": 0.05, "l1_ratio": 1, "scale": None, "batch_size": batch_size}
    model = ds.LinearRegressor(optimizer=optimizer, **settings).fit(X, X @ [3, 2, 0.5, 0] + 0.1 * e)
    assert model.coef_[3] == 0
    assert model.coef_[:3].all()


def test_a_tiny_rate_on_raw_columns_is_reported_with_what_to_change(houses):
    with pytest.warns(ds.FitWarning, match="still falling.*zscore.*larger learning_rate"):
        model = ds.LinearRegressor(learning_rate=1e-7, max_epochs=3000, scale=None).fit(*houses)
    assert model.intercept_ < 1
    assert not model.result_.converged
    assert 1 / (1 - model.result_.gap) - 1 == pytest.approx(excess(model, *houses))


def test_a_noisy_rate_is_reported_with_what_to_change(houses):
    with pytest.warns(ds.FitWarning, match="bouncing.*smaller learning_rate"):
        ds.LinearRegressor(learning_rate=0.3, batch_size=1, max_epochs=30).fit(*houses)


def test_rmsprop_on_single_rows_says_why_it_stays_away(rng):
    X = rng.exponential(size=(500, 2))
    model = ds.LinearRegressor(optimizer=ds.optimizers.RMSProp(), batch_size=1)
    with pytest.warns(ds.FitWarning, match="settles away from the optimum"):
        model.fit(X, X[:, 0] + rng.exponential(size=500) ** 2)


def test_the_targets_units_do_not_change_when_descent_stops(houses):
    X, y = houses
    for unit in 1, 1e-3, 1e9:
        model = ds.LinearRegressor(optimizer="adam").fit(X, y * unit)
        assert model.n_iter_ < 1000
        assert excess(model, X, y * unit) < 1e-6


@cut_short
@pytest.mark.parametrize(("rate", "epochs"), [(1.0, 200), (0.003, 10), (1e300, 5)])
@pytest.mark.parametrize("batch_size", ["full", 1])
def test_a_diverging_rate_names_one_that_works(rate, epochs, batch_size, houses):
    model = ds.LinearRegressor(
        learning_rate=rate * (1 + 2 * (batch_size == 1)),
        batch_size=batch_size,
        max_epochs=epochs,
        scale=None,
    )
    with pytest.raises(ds.DivergenceError, match="diverged") as raised:
        model.fit(*houses)
    named = float(re.search(r"learning_rate=(\S+) works", str(raised.value))[1])
    assert named == raised.value.learning_rate
    assert model.set_params(learning_rate=named, max_epochs=300).fit(*houses).score(*houses) > 0


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@cut_short
def test_the_automatic_rate_survives_a_wild_row(loss, rng):
    X = rng.normal(size=(20_000, 2))
    y = target_for(loss, 0, X, rng)
    X[7] = 500
    model = ds.LinearRegressor(loss, batch_size=1, max_epochs=15).fit(X, y)
    null = ds.LinearRegressor(loss, alpha=1e9).fit(X, y).history_.loss[-1]
    assert model.history_.loss.max() <= 2.001 * null
    assert model.history_.loss.min() <= null * (1 + 1e-9)


@cut_short
def test_runs_repeat_from_their_seed(houses):
    first, again, other = (
        ds.LinearRegressor(batch_size=8, max_epochs=3, random_state=seed).fit(*houses).coef_
        for seed in (1, 1, 2)
    )
    assert first == again != other


@cut_short
def test_large_sorted_data_is_mixed_as_well_as_shuffled_and_not_copied(rng):
    X = correlated(rng, 150_001, 40)
    y = target_for("squared", 0, X, rng)
    assert np.array_equal(np.sort(shuffled(len(y), 40, rng)), np.arange(len(y)))
    model = ds.LinearRegressor(batch_size=1, learning_rate=1e-4, max_epochs=2, tol=0)
    as_drawn = excess(model.fit(X, y), X, y)
    X, y = X[np.argsort(y)], np.sort(y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert excess(model, X, y) < 2 * as_drawn
    assert peak < 0.2 * X.nbytes


def test_descent_settles_alpha_and_separation_as_the_exact_solver_does(rng):
    X = rng.normal(size=(80, 2))
    y = X[:, 0] > 0
    model = ds.LinearClassifier(solver="descent").fit(X, y)
    assert model.alpha_ == ds.LinearClassifier().fit(X, y).alpha_
    with pytest.warns(ds.FitWarning, match="separated by 'x0'"):
        ds.LinearClassifier(solver="descent", alpha=0).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "exact", "batch_size": 8}, "batch_size would have no effect"),
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"optimizer": ds.optimizers.Adam(beta1=1)}, "decays below 1"),
        ({"learning_rate": 0}, "above 0"),
        ({"batch_size": 0.5}, "whole number"),
        ({"schedule": "linear"}, "'cosine'"),
    ],
)
def test_bad_settings(settings, message, houses):
    with pytest.raises(ds.InputError, match=message):
        ds.LinearRegressor(**settings).fit(*houses)


@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_partial_fit_learns_a_stream_of_raw_rows(loss, classes, rng):
    X = correlated(rng, 20_000, 3)
    y = target_for(loss, classes, X, rng, strength=2)
    X = (X + 9) * [1e-3, 1, 1e4]
    model, first = estimator(loss, alpha=1e-3), {"classes": range(classes)} if classes else {}
    for rows in np.split(np.arange(20_000), [1, 2, *range(100, 20_000, 400)]):
        model.partial_fit(X[rows], y[rows], **first)
    objective, best = Objective(loss, X, y), estimator(loss, alpha=1e-3).fit(X, y)
    assert objective.value(model.coef_, model.intercept_) < 1.02 * objective.value(
        best.coef_, best.intercept_
    )
    assert model.n_iter_ == 53


@cut_short
def test_partial_fit_with_a_given_rate_is_fit_one_epoch_at_a_time(houses):
    settings = {"optimizer": "adam", "learning_rate": 0.1, "batch_size": 50, **TEXTBOOK}
    model = ds.LinearRegressor(**settings)
    for _ in range(3):
        model.partial_fit(*houses)
    whole = ds.LinearRegressor(max_epochs=3, **settings).fit(*houses)
    np.testing.assert_allclose(model.history_.coef, whole.history_.coef, rtol=1e-10)


def test_partial_fit_on_tables_learns_a_declared_level_after_loading(tmp_path):
    first = pd.DataFrame({"k": pd.Categorical(list("aabb"), list("abc")), "y": [1.0, 1, 2, 2]})
    ds.LinearRegressor().partial_fit(first, "y").save(tmp_path / "m")
    model, later = ds.load(tmp_path / "m"), pd.DataFrame({"k": list("abc"), "y": [1.0, 2, 7]})
    for _ in range(400):
        model.partial_fit(later, "y")
    np.testing.assert_allclose(model.predict(later), [1, 2, 7], atol=0.1)


class Stopper:
    def __init__(self):
        self.scores = []

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context, *, X=None, y=None, fitted_estimator=None):
        if context.task_name == "epoch":
            self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) == 3


@pytest.mark.parametrize(
    "model", [ds.LinearRegressor(learning_rate=0.1), ds.MLPRegressor((8,), validation_fraction=0)]
)
def test_a_callback_sees_each_epochs_model_and_can_stop_the_run(model, houses):
    model.set_callbacks(stopper := Stopper()).fit(*houses)
    assert model.n_iter_ == 3
    assert stopper.scores[0] < stopper.scores[2] == model.score(*houses)
    assert "A callback stopped the run" in model.result_.message


@pytest.mark.parametrize(("loss", "classes"), [case for case in CASES if case[1] < 3])
def test_a_loss_surface_is_the_objective_at_every_point(loss, classes, rng):
    X = rng.normal(3, 2, (40, 1))
    y, w, b = target_for(loss, classes, X, rng), np.linspace(-1, 1, 5), np.linspace(-2, 2, 7)
    surface = ds.loss_surface(estimator(loss, alpha=0.1, l1_ratio=0.5), X, y, w=w, b=b)
    objective = Objective(loss, X, y, 0.1, 0.5, widths=X.std(0))
    np.testing.assert_allclose(
        surface.values, [[objective.value(s, i) for i in b] for s in w], rtol=1e-10
    )
    assert not ds.loss_surface(estimator(loss), X[:, 0], y).on_edge


def test_the_house_grids_best_point_is_on_its_edge(reference_data):
    houses = ds.read_table(reference_data / "tables" / "house_ping_price.csv")
    grid = {"w": np.arange(300, 500) / 10, "b": np.arange(200, 600)}
    surface = ds.loss_surface(ds.LinearRegressor(), houses, "price_10k", **grid)
    assert (surface.best, surface.on_edge) == ((35.1, 599), True)
