"""The routes that large, wide and awkward data take, each held to the promised accuracy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from oracles import KINKED, Objective, weighted_deviations
from problems import CASES, correlated, estimator, target_for
from scipy import sparse

import downslope as ds
from downslope.models.separation import minimise_watchfully
from downslope.solvers.problem import STANDARD


def assert_as_good_as_a_tight_fit(loss, X, y, alpha, l1_ratio, scale="zscore"):
    """The tight fit is itself checked, by the optimality conditions where the loss has them."""
    settings = {"alpha": alpha, "l1_ratio": l1_ratio, "scale": scale}
    usual, tight = (estimator(loss, inference=i, **settings).fit(X, y) for i in (False, True))
    widths = X.std(0) if scale else 1.0
    objective = Objective(loss, X, y, alpha, l1_ratio, widths=widths)
    assert usual.result_.converged
    assert tight.result_.converged
    excess = objective.value(usual.coef_, usual.intercept_) / objective.value(
        tight.coef_, tight.intercept_
    )
    assert excess - 1 < (1e-4 if loss == "hinge" else 1e-6)
    if loss not in KINKED:
        assert objective.violation(tight.coef_, tight.intercept_) < 1e-6
        assert (
            abs((usual.coef_ - tight.coef_) * widths).max() < 1e-3 * abs(tight.coef_ * widths).max()
        )
    return usual, objective


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("twist", ["sorted", "rare flag", "correlated"])
def test_tall_data_in_raw_units(loss, classes, l1_ratio, twist, rng):
    X = correlated(rng, 60_000, 36, shared=50 if twist == "correlated" else 1)
    y = target_for(loss, classes, X, rng)
    if twist == "rare flag":
        X[:, -1] = np.arange(len(y)) < 30
    if twist == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    X = (X + 3) * 10 ** rng.uniform(-2, 2, 36)
    assert_as_good_as_a_tight_fit(loss, X, y, 1e-4, l1_ratio)


@pytest.mark.parametrize("loss", KINKED)
@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("ties", [False, True])
def test_merging_far_rows_leaves_the_linear_programs_answer(loss, alpha, ties, rng):
    X = np.column_stack([correlated(rng, 2500, 4), np.arange(2500) < 9])
    y = target_for(loss, 2 * (loss == "hinge"), X, rng)
    X, y = (X.round(), y.round()) if ties else (X, y)
    model = estimator(loss, alpha=alpha, l1_ratio=1).fit(X, y)
    objective = Objective(loss, X, y, alpha, 1, widths=X.std(0))
    found = objective.value(model.coef_, model.intercept_)
    assert found == pytest.approx(objective.best_kinked(), rel=1e-8)


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("n_columns", [300, 700, 3000])
def test_wide_data(loss, classes, l1_ratio, n_columns, rng):
    X = correlated(rng, 60, n_columns)
    y = target_for(loss, classes, X, rng, strength=3)
    model, objective = assert_as_good_as_a_tight_fit(loss, X, y, 0.02, l1_ratio)
    if l1_ratio == 1:
        assert np.count_nonzero(model.coef_) <= 60 * max(classes, 1)
        if loss in KINKED:
            found = objective.value(model.coef_, model.intercept_)
            assert found == pytest.approx(objective.best_kinked(), rel=1e-4 if classes else 1e-6)


@pytest.mark.parametrize("loss", ["huber", "poisson", "log", "squared_hinge"])
@pytest.mark.parametrize("repeats_a_row", [False, True])
def test_a_wide_smooth_fit_uses_the_row_space_unless_rows_repeat(loss, repeats_a_row, rng):
    X, weights = correlated(rng, 30, 200), rng.uniform(0.5, 2, 30)
    y = target_for(loss, 3 * (loss in ("log", "squared_hinge")), X, rng)
    X[1] = X[1 - repeats_a_row]
    model = estimator(loss, alpha=0.05).fit(X, y, weights)
    objective = Objective(loss, X, y, 0.05, 0, weights, weighted_deviations(X, weights))
    assert objective.violation(model.coef_, model.intercept_) < 1e-6
    assert ("row space" in model.result_.solver) != repeats_a_row


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_many_classes_need_no_whole_hessian(alpha, rng):
    X, weights = correlated(rng, 3000, 12, shared=5), rng.uniform(0.5, 2, 3000)
    y = target_for("log", 30, X, rng, strength=0.5)
    model = ds.LinearClassifier(alpha=alpha).fit(X * 100 + 7, y, weights)
    widths = weighted_deviations(X * 100, weights)
    objective = Objective("log", X * 100 + 7, y, alpha, 0, weights, widths)
    assert objective.violation(model.coef_, model.intercept_) < 1e-6
    assert model.result_.solver == "Newton-CG"
    np.testing.assert_allclose(model.coef_.sum(axis=0), 0, atol=1e-12)


class NeverDense(sparse.csr_array):
    def toarray(self, *arguments, **options):
        raise AssertionError("made dense")


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_sparse_data_with_too_many_columns_for_a_hessian(loss, classes, l1_ratio, rng):
    odds = 1 / np.arange(1, 7001)
    columns = rng.choice(7000, 3000 * 15, p=odds / odds.sum())
    X = NeverDense((rng.random(len(columns)), (np.arange(3000).repeat(15), columns)), (3000, 7000))
    y = target_for(loss, classes, X, rng, strength=2)
    assert_as_good_as_a_tight_fit(loss, X, y, 3e-4, l1_ratio, scale=None)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_thousands_of_levels_give_each_levels_mean(loss, rng):
    shop = np.arange(40_000) % 8000
    y = rng.poisson(5 + shop % 7) + 1.0
    model = ds.LinearRegressor(loss).fit(pd.DataFrame({"shop": pd.Categorical(shop)}), y)
    found = model.predict(pd.DataFrame({"shop": np.arange(8000)}))
    np.testing.assert_allclose(found, np.bincount(shop, y) / 5, rtol=1e-6)
    assert model.result_.converged


@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_repeated_columns_share_their_effect_equally(loss, classes, rng):
    X = correlated(rng, 200, 2)
    y = target_for(loss, classes, X, rng)
    alone, twice = (estimator(loss, alpha=0).fit(Z, y) for Z in (X, X[:, [0, 1, 1]] * [1, 1, 10]))
    np.testing.assert_allclose(twice.coef_[..., 1], 10 * twice.coef_[..., 2], rtol=1e-8)
    np.testing.assert_allclose(2 * twice.coef_[..., 1], alone.coef_[..., 1], atol=1e-5)
    assert "Collinear: 'x1', 'x2'" in str(twice.summary())


@pytest.mark.parametrize("loss", ["squared", "absolute", "quantile", "huber"])
@pytest.mark.parametrize("n_rows", [20, 5000])
def test_a_target_with_no_noise_is_recovered(loss, n_rows, rng):
    X = rng.normal(size=(n_rows, 2))
    for coef in [2.0, -3], [0.0, 0]:
        model = ds.LinearRegressor(loss).fit(X, X @ coef + 1e6)
        np.testing.assert_allclose(model.coef_, coef, atol=1e-6)
        assert model.result_.converged


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("loss", ["absolute", "huber", "poisson"])
def test_the_targets_units_do_not_matter(loss, unit, rng):
    X = correlated(rng, 3000, 3)
    y = target_for(loss, 0, X, rng)
    plain, scaled = (ds.LinearRegressor(loss).fit(X, y * u).predict(X) for u in (1, unit))
    np.testing.assert_allclose(scaled / unit, plain, atol=1e-4)


def test_huber_with_a_tiny_delta_is_median_regression(rng):
    X = correlated(rng, 400, 30)
    y = 1e6 * target_for("huber", 0, X, rng)
    huber, median = ds.LinearRegressor("huber", delta=0.01), ds.LinearRegressor("absolute")
    np.testing.assert_allclose(huber.fit(X, y).coef_, median.fit(X, y).coef_, atol=1.0)
    assert huber.result_.converged


def test_hubers_delta_comes_from_a_median_regressions_residuals(rng):
    X = rng.normal(size=(500, 2))
    y = 100 * X[:, 0] + rng.normal(0, 2, 500) + 500 * (rng.random(500) < 0.1)
    errors = y - ds.LinearRegressor("absolute").fit(X, y).predict(X)
    expected = 1.345 * 1.4826 * np.median(abs(errors - np.median(errors)))
    assert ds.LinearRegressor("huber").fit(X, y).delta_ == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("loss", KINKED)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("route", ["dense", "sparse", "table"])
def test_dual_ascent_is_as_close_as_it_says(loss, l1_ratio, route, rng, monkeypatch):
    X = correlated(rng, 300, 5) * (rng.random((300, 5)) < 0.5)
    y, weights = target_for(loss, 2 * (loss == "hinge"), X, rng), rng.uniform(0.5, 2, 300)
    table = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(np.arange(300) % 40))
    X = {"dense": X, "sparse": sparse.csr_array(X), "table": table}[route]
    model = estimator(loss, alpha=0.02, l1_ratio=l1_ratio, penalty_factor={"x0": 0})
    best = model.fit(X, y, weights).history_.loss[-1]
    monkeypatch.setattr("downslope.solvers.exact.is_direct", lambda _: False)
    for finest in 1e-2, 1e-4:
        monkeypatch.setattr("downslope.solvers.many_kinked._FINEST_GAP", finest)
        with warnings.catch_warnings(action="ignore", category=ds.FitWarning):
            result = model.fit(X, y, weights).result_
        assert result.gap <= finest
        assert -1e-9 < 1 - best / model.history_.loss[-1] <= result.gap + 1e-9


@pytest.mark.parametrize("loss", KINKED)
@pytest.mark.parametrize("decades", [0, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_row_space_holds_the_answer(loss, decades, fit_intercept, rng, monkeypatch):
    X = correlated(rng, 20, 150)
    y = target_for(loss, 2 * (loss == "hinge"), X, rng)
    X[1], X[:, 5] = X[0], X[:, 5] * 10**decades
    settings = {"scale": None, "penalty_factor": {"x0": 0}, "fit_intercept": fit_intercept}
    reduced = estimator(loss, alpha=3.0, **settings).fit(X, y)
    monkeypatch.setattr("downslope.solvers.exact._is_wide", lambda _: False)
    whole = estimator(loss, alpha=3.0, **settings).fit(X, y)
    assert "row space" in reduced.result_.solver
    np.testing.assert_allclose(reduced.coef_, whole.coef_, atol=1e-5)


@pytest.mark.parametrize("loss", KINKED)
@pytest.mark.parametrize("n_columns", [6, 400])
def test_a_few_rows_with_very_unequal_weights(loss, n_columns, rng):
    X, weights = correlated(rng, 4, n_columns), np.array([1e-3, 1, 1e3, 1e4])
    y = target_for(loss, 2 * (loss == "hinge"), X, rng)
    model = estimator(loss, alpha=1e-3, l1_ratio=1).fit(X, y, weights)
    objective = Objective(loss, X, y, 1e-3, 1, weights, weighted_deviations(X, weights))
    assert objective.value(model.coef_, model.intercept_) < objective.best_kinked() * (1 + 1e-6)


@pytest.mark.parametrize("loss", ["huber", "squared_hinge"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_weak_penalty_where_few_rows_bend_the_loss(loss, l1_ratio, rng):
    X = correlated(rng, 100, 300)
    y = target_for(loss, 2 * (loss != "huber"), X, rng)
    X *= 10 ** rng.uniform(-2, 2, 300)
    model = estimator(loss, alpha=1e-4, l1_ratio=l1_ratio, scale=None).fit(X, y)
    objective = Objective(loss, X, y, 1e-4, l1_ratio)
    assert objective.violation(model.coef_, model.intercept_) < 1e-6


@pytest.mark.parametrize("repeats_a_column", [False, True])
def test_a_guess_shortens_an_unpenalised_fit(repeats_a_column, rng, monkeypatch):
    X = correlated(rng, 300, 3)
    y = target_for("log", 2, X, rng)
    problems = []

    def record(problem, accuracy):
        problems.append(problem)
        return minimise_watchfully(problem, accuracy)

    monkeypatch.setattr("downslope.models.strength.minimise_watchfully", record)
    ds.LinearClassifier().fit(X[:, [0, 1, 2, 2]] if repeats_a_column else X, y)
    cold, _ = minimise_watchfully(problems[0], STANDARD)
    warm, _ = minimise_watchfully(problems[0], STANDARD, cold.coef)
    assert len(warm.history) == 1 < len(cold.history)
    np.testing.assert_allclose(warm.coef, cold.coef, atol=1e-5)


def test_a_fit_that_is_cut_short_says_so(rng, monkeypatch):
    monkeypatch.setattr("downslope.solvers.exact.MOST_STEPS", 1)
    X = correlated(rng, 200, 2)
    with pytest.warns(ds.FitWarning, match="Not converged"):
        model = ds.LinearClassifier().fit(X, target_for("log", 2, X, rng))
    assert not model.result_.converged
    assert model.result_.gap > 1e-6
