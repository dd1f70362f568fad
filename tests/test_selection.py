"""Cross-validation, and what `alpha="auto"` decides."""

import numpy as np
import pandas as pd
import pytest
from oracles import Objective
from parted import sales
from problems import CASES, correlated, estimator, target_for
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import downslope as ds
from downslope.matrices.array_rows import ArrayRows
from downslope.models.folds import make_splits
from downslope.models.settings import Settings
from downslope.models.training import Training

ALPHAS = [1.0, 0.3, 0.1, 0.03, 0.01]


def losses_by_refitting(loss, X, y, weights, splits, **settings):
    """Each fold fitted from scratch on its own rows, so that nothing can leak into it."""
    totals = np.zeros(len(ALPHAS))
    for training, held_out in splits:
        for at, alpha in enumerate(ALPHAS):
            model = estimator(loss, alpha=alpha, **settings)
            model.fit(X[training], y[training], weights[training])
            terms = ds.PolynomialFeatures(settings.get("degree", 1)).fit_transform(X[held_out])
            objective = Objective(loss, terms, y[held_out], weights=weights[held_out])
            totals[at] += weights[held_out].sum() * objective.value(model.coef_, model.intercept_)
    return totals / sum(weights[held_out].sum() for _, held_out in splits)


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize(
    "settings", [{}, {"l1_ratio": 0.5, "scale": "minmax"}, {"degree": 2}], ids=str
)
def test_held_out_losses_are_those_of_separate_fits(loss, classes, settings, rng):
    X = correlated(rng, 61, 3)
    y, weights = target_for(loss, classes, X, rng), rng.uniform(0.5, 2, 61)
    X[0] *= 3  # Scaling by held-out rows would show.
    splits = list(KFold(3, shuffle=True, random_state=1).split(X))
    model = estimator(loss, alpha=ALPHAS, cv=splits, **settings).fit(X, y, weights)
    expected = losses_by_refitting(loss, X, y, weights, splits, **settings)
    np.testing.assert_allclose(model.cv_losses_, expected, rtol=2e-3)
    assert model.alpha_ == model.cv_alphas_[model.cv_losses_.argmin()]


@pytest.mark.parametrize(
    "cv",
    [ShuffleSplit(4, test_size=0.25, random_state=0), TimeSeriesSplit(3), LeaveOneOut()],
    ids=repr,
)
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_any_splitter_works(loss, cv, rng):
    X = correlated(rng, 36, 3)
    y = target_for(loss, 0, X, rng)
    expected = losses_by_refitting(loss, X, y, np.ones(36), list(cv.split(X)))
    found = estimator(loss, alpha=ALPHAS, cv=cv).fit(X, y).cv_losses_
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_splitter_that_needs_groups_is_told_how_to_pass_them(rng):
    with pytest.raises(ds.InputError, match=r"cv=list\(splitter.split"):
        ds.LinearRegressor(alpha="cv", cv=GroupKFold(2)).fit(rng.random((9, 1)), rng.random(9))


def test_the_lasso_agrees_with_scikit_learns_choice(rng):
    X = correlated(rng, 25_000, 100)
    y, alphas = target_for("squared", 0, X, rng), np.geomspace(0.3, 1e-4, 30)
    model = ds.LinearRegressor(alpha=alphas, l1_ratio=1, scale=None, cv=KFold(5)).fit(X, y)
    peer = LassoCV(alphas=alphas, cv=5, tol=1e-10, max_iter=100_000).fit(X, y)
    assert model.alpha_ == peer.alpha_
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-6)
    assert np.array_equal(model.coef_ == 0, peer.coef_ == 0)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_least_squares_reads_each_row_once_to_cross_validate(l1_ratio, rng, monkeypatch):
    read, gram = [], ArrayRows.gram
    monkeypatch.setattr(
        ArrayRows, "gram", lambda s, *a: read.append(s.storage.n_rows) or gram(s, *a)
    )
    monkeypatch.delattr(ArrayRows, "times")
    X = correlated(rng, 5000, 4)
    ds.LinearRegressor(alpha="cv", l1_ratio=l1_ratio).fit(X, target_for("squared", 0, X, rng))
    assert sum(read) == 5000


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_our_own_grid_finds_a_penalty_that_helps(loss, classes, l1_ratio, rng):
    X = correlated(rng, 2100, 50, shared=0.3)
    y = target_for(loss, classes, X, rng, strength=2)
    chosen = estimator(loss, alpha="cv", l1_ratio=l1_ratio).fit(X[:100], y[:100])
    unseen = Objective(loss, X[100:], y[100:])
    for alpha in 1e-5, 1e3:
        other = estimator(loss, alpha=alpha, l1_ratio=l1_ratio).fit(X[:100], y[:100])
        assert unseen.value(chosen.coef_, chosen.intercept_) < 1.001 * unseen.value(
            other.coef_, other.intercept_
        )


def test_folds_are_stratified_and_never_hold_out_a_class_of_one():
    y = np.r_[np.zeros(40), np.ones(10), 2]
    settings = Settings("classification", "log")
    splits = make_splits(settings, Training.prepare(settings, y[:, None], y))
    assert [np.bincount(y[split.held_out].astype(int)).tolist() for split in splits] == [[8, 2]] * 5


@pytest.mark.parametrize("degree", [1, 2, 5])
def test_the_degree_is_found(degree, rng):
    x = rng.uniform(-1, 1, 300)
    y = np.polynomial.Chebyshev.basis(degree)(x) + rng.normal(0, 0.1, 300)
    model = ds.LinearRegressor(degree="cv").fit(100 + x[:, None], y)
    assert model.degree_ == degree
    assert f"degree={degree} was chosen" in model.result_.message


def test_a_circle_needs_degree_two(rng):
    X = rng.normal(size=(400, 2))
    y = np.hypot(*X.T) + rng.normal(0, 0.2, 400) > 1.2
    assert ds.LinearClassifier(degree="cv").fit(X, y).degree_ == 2


@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_auto_penalises_only_hinge_on_ordinary_data(loss, classes, rng):
    X = correlated(rng, 200, 3)
    model = estimator(loss).fit(X, target_for(loss, classes, X, rng))
    assert (model.alpha_ > 0) == (loss == "hinge") == ("cross-validation" in model.result_.message)


@pytest.mark.parametrize("loss", ["log", "squared_hinge"])
@pytest.mark.parametrize("cuts", [[0], [-0.5, 0.5]])
def test_complete_separation(loss, cuts, rng):
    X = pd.DataFrame(rng.normal(size=(150, 2)), columns=["noise", "leak"])
    y = np.digitize(X["leak"], cuts)
    model = ds.LinearClassifier(loss).fit(X, y)
    assert model.alpha_ > 0
    assert model.result_.converged
    assert "completely separated by 'leak'" in model.result_.message
    with pytest.warns(ds.FitWarning, match="separated by 'leak'"):
        model = ds.LinearClassifier(loss, alpha=0).fit(X, y)
    assert not model.result_.converged
    assert model.score(X, y) > 0.85


@pytest.mark.parametrize(("loss", "classes"), [("log", 2), ("log", 3), ("poisson", 0)])
@pytest.mark.parametrize("rare", ["a (first)", "z (last)"])
def test_a_level_with_one_outcome_is_held_and_the_rest_left_alone(loss, classes, rare, rng):
    X = pd.DataFrame({"x": rng.normal(size=3000), "shop": rng.choice(["m", "n"], 3000)})
    y = target_for(loss, classes, X[["x"]].to_numpy(), rng)
    without = estimator(loss).fit(X[4:], y[4:])
    X.loc[:3, "shop"], y[:4] = rare, 0
    model = estimator(loss).fit(X, y)
    assert (model.alpha_, model.result_.converged) == (0, True)
    assert f"separated from the rest by 'shop[{rare}]'," in model.result_.message
    kept = [model.terms_.index(term) for term in without.terms_]
    np.testing.assert_allclose(model.coef_[..., kept], without.coef_, atol=5e-3)
    assert abs(model.coef_).max() < 5
    with pytest.warns(ds.FitWarning, match="separated.*shop"):
        estimator(loss, alpha=0).fit(X, y)


def test_cancelling_coefficients_do_not_pass_for_a_small_error():
    """Uncentred powers of a date leave a fold's sums no digits for its error. Price is linear."""
    table = sales().drop(columns=["sold", "grade"]).sort_values("price")
    model = ds.LinearRegressor(degree="cv", fit_intercept=False).fit(table, "price", "weight")
    assert "degree=1 was chosen" in model.result_.message
