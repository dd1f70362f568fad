"""Data in parts gives the answers of data in memory, whether it is streamed or on a cluster."""

import numpy as np
import pandas as pd
import pytest
from parted import sales
from sklearn.base import clone, is_classifier
from sklearn.model_selection import TimeSeriesSplit

import downslope as ds
from downslope.matrices import parted

REGRESSIONS = [
    {},
    {"alpha": 0.1},
    {"alpha": 0.05, "l1_ratio": 1.0, "scale": "minmax"},
    {"alpha": "cv"},
    {"alpha": "cv", "l1_ratio": 0.5},
    {"degree": 2, "alpha": [0.001, 0.1]},
    {"degree": "cv", "fit_intercept": False},
    {"log_target": True},
    {"loss": "absolute"},
    {"loss": "quantile", "quantile": 0.8, "alpha": 0.01, "l1_ratio": 1.0},
    {"loss": "huber"},
    {"loss": "poisson"},
    {"solver": "descent"},
]
CLASSIFICATIONS = [
    ("sold", {}),
    ("sold", {"alpha": 0.01, "l1_ratio": 1.0, "class_weight": "balanced"}),
    ("sold", {"alpha": [0.1, 0.001]}),
    ("sold", {"loss": "hinge", "alpha": 0.01}),
    ("sold", {"loss": "squared_hinge", "alpha": 0.01}),
    ("grade", {}),
    ("grade", {"loss": "hinge", "alpha": 0.01}),
]


@pytest.fixture(params=["streamed", "dask alone", "cluster"])
def in_parts(request):
    """Cuts a pandas table into parts."""
    if request.param == "streamed":
        return request.getfixturevalue("lazy_frame")
    import dask.dataframe

    if request.param == "cluster":
        request.getfixturevalue("on_cluster")
    return lambda table: dask.dataframe.from_pandas(table, npartitions=4, sort=False)


def assert_same(found, expected, tolerance):
    assert found.terms_ == expected.terms_
    assert found.result_.converged
    assert found.alpha_ == pytest.approx(expected.alpha_, rel=1e-6)
    assert found.history_.loss[-1] == pytest.approx(expected.history_.loss[-1], rel=1e-9)
    if found.loss in ("absolute", "quantile", "hinge"):
        tolerance = 1e-4  # Their best objective may be reached over a whole small region.
    size = np.abs(expected.coef_).max()
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=tolerance, atol=tolerance * size)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=tolerance, atol=1e-9)
    ours, theirs = (m.summary().coefficients["std_error"].to_numpy() for m in (found, expected))
    np.testing.assert_allclose(ours, theirs, rtol=10 * tolerance)
    assert found._model.findings == expected._model.findings


@pytest.mark.parametrize("settings", REGRESSIONS, ids=str)
def test_regression_on_rows_sorted_by_the_target(in_parts, settings):
    table = sales().drop(columns=["sold", "grade"]).sort_values("price", ignore_index=True)
    expected = ds.LinearRegressor(**settings).fit(table, "price", "weight")
    found = ds.LinearRegressor(**settings).fit(in_parts(table), "price", "weight")
    is_least_squares = not settings.keys() & {"loss", "solver", "l1_ratio"}
    assert_same(found, expected, 1e-9 if is_least_squares else 1e-6)
    if not settings:
        np.testing.assert_allclose(found.predict_interval(table), expected.predict_interval(table))
        robust = (m.summary(robust=True).coefficients["std_error"] for m in (found, expected))
        np.testing.assert_allclose(*robust)


@pytest.mark.parametrize(("target", "settings"), CLASSIFICATIONS, ids=str)
def test_classification_on_rows_sorted_by_class(in_parts, target, settings):
    table = sales()[["area", "age", "city", target]].sort_values(target, ignore_index=True)
    expected = ds.LinearClassifier(**settings).fit(table, target)
    found = ds.LinearClassifier(**settings).fit(in_parts(table), target)
    assert found.classes_.tolist() == expected.classes_.tolist()
    assert_same(found, expected, 1e-5)


@pytest.fixture(params=["dask alone", "cluster"])
def chunked(request, dask_array):
    if request.param == "cluster":
        request.getfixturevalue("on_cluster")
    return dask_array


def sorted_problem(rng, n_rows, n_columns, has_classes=False):
    X = rng.standard_normal((n_rows, n_columns))
    y = X[:, :3] @ [1.0, -2.0, 0.5] + rng.standard_normal(n_rows)
    X[:, 0] += 1e6
    order = np.argsort(y)
    return X[order], (y[order] > 0 if has_classes else y[order])


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((20_000, 4), {"loss": "absolute"}),
        ((20_000, 4), {"loss": "hinge", "alpha": 1e-3}),
        ((60_000, 4), {"loss": "log"}),
        ((60_000, 4), {"loss": "huber"}),
        ((60, 300), {"loss": "squared", "alpha": 0.1}),
        ((60, 300), {"loss": "squared", "alpha": 0.1, "l1_ratio": 1.0}),
        ((60, 300), {"loss": "absolute", "alpha": 0.1, "l1_ratio": 1.0}),
        ((60, 300), {"loss": "hinge", "alpha": 0.1}),
        ((400, 300), {"loss": "log", "alpha": 0.05, "l1_ratio": 1.0}),
        ((100, 500), {"loss": "log", "alpha": 0.1}),
    ],
    ids=str,
)
def test_every_exact_solver_on_arrays(chunked, rng, shape, settings):
    has_classes = settings["loss"] in ("log", "hinge")
    X, y = sorted_problem(rng, *shape, has_classes)
    kind = ds.LinearClassifier if has_classes else ds.LinearRegressor
    expected, found = kind(**settings).fit(X, y), kind(**settings).fit(chunked(X), chunked(y))
    assert found.result_.converged
    gap = 1e-4 if settings["loss"] == "hinge" else 1e-6
    assert found.history_.loss[-1] == pytest.approx(expected.history_.loss[-1], rel=gap)
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=gap**0.5 * 2)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_rows_too_many_to_gather_are_never_gathered(dask_array, rng, monkeypatch, loss):
    monkeypatch.setattr(parted, "_MOST_GATHERED_VALUES", 100)
    monkeypatch.setattr(parted.PartedMatrix, "gathered", None)
    X, y = sorted_problem(rng, 3000, 4)
    expected = ds.LinearRegressor(loss, tol=1e-7).fit(X, y.round())
    found = ds.LinearRegressor(loss, tol=1e-7).fit(dask_array(X), y.round())
    assert found.result_.converged
    assert found.history_.loss[-1] == pytest.approx(expected.history_.loss[-1], rel=1e-6)


def test_folds_do_not_depend_on_the_parts(dask_array, rng):
    X, y = sorted_problem(rng, 30_000, 3, has_classes=True)
    model = ds.LinearClassifier(alpha=[1.0, 0.01])
    expected = model.fit(X, y).cv_losses_
    np.testing.assert_allclose(model.fit(dask_array(X), y).cv_losses_, expected, rtol=1e-4)
    model = ds.LinearRegressor(alpha="cv", cv=TimeSeriesSplit(3))
    expected = model.fit(X[:, 1:], X[:, 0]).cv_losses_
    np.testing.assert_allclose(model.fit(dask_array(X[:, 1:]), X[:, 0]).cv_losses_, expected)


def test_separated_classes_and_collinear_columns_are_named(lazy_frame, rng):
    in_parts = lazy_frame
    table = pd.DataFrame({"a": np.arange(200.0), "b": rng.standard_normal(200)})
    table = table.assign(twice=2 * table["b"], late=table["a"] > 120)
    expected, found = (ds.LinearClassifier().fit(X, "late") for X in (table, in_parts(table)))
    assert "completely separated by 'a'" in found.result_.message
    assert found.alpha_ == pytest.approx(expected.alpha_)
    expected, found = (ds.LinearRegressor().fit(X, "a") for X in (table, in_parts(table)))
    assert_same(found, expected, 1e-9)
    assert "twice" in str(found.summary())


def test_identifiers_are_judged_on_all_the_rows(in_parts, rng):
    n_rows = 1000
    table = pd.DataFrame(
        {
            "id": rng.permutation(n_rows),
            "shop_id": np.arange(n_rows) % 250,
            "note": [f"note {row}" for row in range(n_rows)],
            "shop": [f"shop {row % 250}" for row in range(n_rows)],
            "late": np.where(np.arange(n_rows) > 990, "yes", None),
            "y": rng.standard_normal(n_rows),
        }
    )
    encoding = ds.LinearRegressor(alpha=1).fit(in_parts(table), "y")._model.terms.encoding
    assert list(encoding.left_out) == ["id", "note"]
    assert [len(column.levels) for column in encoding.categories] == [250, 2]


def test_errors_name_rows_by_their_place_in_the_whole(chunked, rng):
    X, y = sorted_problem(rng, 1000, 3)
    X[900, 2] = np.nan
    with pytest.raises(ds.InputError, match="NaN at row 900, column 2"):
        ds.LinearRegressor().fit(chunked(X), chunked(y))
    with pytest.raises(ds.InputError, match="X has 1,000 rows"):
        ds.LinearRegressor().fit(chunked(X), y[1:])
    with pytest.raises(ds.InputError, match="only one class"):
        ds.LinearClassifier().fit(chunked(X[:800]), np.zeros(800))


@pytest.mark.parametrize(
    "model",
    [
        ds.LinearClassifier(batch_size=64),
        ds.MLPClassifier(),
        ds.MLPRegressor((32,), max_epochs=10, tol=0.5),
    ],
    ids=repr,
)
def test_descent_on_rows_sorted_by_the_target(chunked, rng, model):
    def problem(n_rows):
        X, y = sorted_problem(rng, n_rows, 4)
        y += 2 * np.abs(X[:, 3]) - 1.6
        order = np.argsort(y)
        return X[order], y[order] > 0 if is_classifier(model) else y[order]

    (X, y), unseen = problem(8000), problem(20_000)
    alone, in_parts = (1 - clone(model).fit(rows, y).score(*unseen) for rows in (X, chunked(X)))
    assert in_parts < 1.05 * alone


def test_errors_in_new_rows_name_their_place_in_the_whole(dask_array, lazy_frame, rng):
    import dask.dataframe

    X = rng.normal(size=(900, 2))
    model, y = ds.LinearRegressor().fit(X, X[:, 0] ** 3), X[:, 0].copy()
    X[850, 1] = np.inf
    table = pd.DataFrame(X, columns=["a", "b"])
    for rows in dask_array(X), lazy_frame(table):
        with pytest.raises(ds.InputError, match="row 850"):
            model.score(rows, y)
        with pytest.raises(ds.InputError, match="row 850"):
            np.asarray(model.predict(rows))
    with pytest.raises(ds.InputError, match=r"row 250.*in its partition"):
        model.predict(dask.dataframe.from_pandas(table, npartitions=3)).compute()


def test_a_target_may_be_cut_into_as_many_parts_of_other_lengths(rng):
    import dask.array
    import dask.dataframe

    table, y = pd.DataFrame(rng.normal(size=(900, 2)), columns=["a", "b"]), rng.normal(size=900)
    parts = dask.dataframe.from_pandas(table, npartitions=4), dask.array.from_array(y, chunks=250)
    assert_same(ds.LinearRegressor().fit(*parts), ds.LinearRegressor().fit(table, y), 1e-9)
