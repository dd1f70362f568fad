"""Exported models give in onnxruntime what `predict` gives."""

import dataclasses
import datetime
import sys
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from problems import CASES, correlated, estimator, target_for
from scipy import sparse

import downslope as ds
from downslope.cli.main import run
from downslope.export import graph
from downslope.formulas.activations import ACTIVATIONS
from downslope.formulas.primitives import exp, log1p, maximum, sqrt, where

pytestmark = pytest.mark.filterwarnings("ignore::downslope.FitWarning")


def sales(rng, count, gaps=0.1):
    numbers = correlated(rng, count, 3) * [30, 1, 1e-3] + [100, 0, 0]
    hours = rng.integers(-400 * 24, 500 * 24, count)  # On both sides of 1970.
    table = pl.DataFrame(
        {
            "area": numbers[:, 0],
            "city": rng.choice(["Lyon", "Nice", "東京"], count),
            "lot size": numbers[:, 1],
            "tiny": numbers[:, 2],
            "sold": pl.Series(hours * 3_600_000).cast(pl.Datetime("ms")),
            "garden": rng.random(count) < 0.4,
        }
    )
    holed = [column.scatter(np.flatnonzero(rng.random(count) < gaps), None) for column in table]
    return pl.DataFrame([*holed, pl.Series("heating", rng.choice(["gas", "oil"], count))])


def target_from(table, loss, classes, rng):
    return target_for(loss, classes, table[["area", "lot size"]].fill_null(0).to_numpy(), rng)


@pytest.fixture(scope="module")
def table():
    return sales(np.random.default_rng(1), 600)


@pytest.fixture(scope="module")
def new_rows():
    """With every number of gaps, unseen levels, and gaps in a column that had none."""
    rng = np.random.default_rng(2)
    rows = pl.concat([sales(rng, 40, gaps) for gaps in (0, 0.2, 0.6, 1)])
    return rows.with_columns(
        pl.col("city").replace("Nice", "Oslo"), pl.col("heating").replace("oil", None)
    )


@pytest.fixture(scope="module")
def network(table):
    y = target_from(table, "squared", 0, np.random.default_rng(3))
    return ds.MLPRegressor(max_epochs=3, inference=False).fit(table, y)


def as_input(column):
    if column.dtype == pl.String:
        return column.fill_null("").to_numpy()
    if column.dtype == pl.Datetime:
        return column.dt.epoch("ms").cast(pl.Float64).to_numpy() / 86_400_000
    return column.cast(pl.Float64).to_numpy()


@pytest.fixture
def exported(tmp_path):
    def export(model):
        model.to_onnx(tmp_path / "m.onnx")
        onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(tmp_path / "m.onnx", options)

    return export


def outputs(session, X):
    if isinstance(X, pl.DataFrame):
        feed = {given.name: as_input(X[given.name]) for given in session.get_inputs()}
    else:
        feed = {"X": X.toarray() if sparse.issparse(X) else X}
    names = [made.name for made in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-11)


def assert_agrees(session, model, X):
    found = outputs(session, X)
    if not hasattr(model, "classes_"):
        assert_close(found.pop("prediction"), model.predict(X))
    else:
        assert found.pop("prediction").tolist() == model.predict(X).tolist()
        assert_close(found.pop("scores"), model.decision_function(X))
        if hasattr(model, "predict_proba"):
            assert_close(found.pop("probabilities"), model.predict_proba(X))
    assert not found


@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_every_loss_on_a_table(loss, classes, table, new_rows, rng, exported):
    y = target_from(table, loss, classes, rng)
    model = estimator(loss, alpha=0.01, inference=False).fit(table, y)
    assert {"sold.year_sin", "sold.weekday[Mon]", "sold.hour[23]"} <= set(model.terms_)
    assert_agrees(exported(model), model, new_rows)


@pytest.mark.parametrize(
    "settings",
    [
        {"log_target": True},
        {"degree": 3, "alpha": 0.1},
        {"degree": 2, "scale": None, "alpha": 0.1},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_settings(settings, table, new_rows, rng, exported):
    y = np.exp(target_from(table, "squared", 0, rng) / 5)
    model = ds.LinearRegressor(**settings, inference=False).fit(table.drop("sold"), y)
    assert_agrees(exported(model), model, new_rows)


@pytest.mark.parametrize("columns", [["city"], ["area"], ["sold"], ["garden", "heating"]], ids=str)
def test_few_columns_and_few_rows(columns, table, new_rows, rng, exported):
    model = ds.LinearRegressor().fit(table[columns], rng.normal(size=len(table)))
    session = exported(model)
    assert [given.name for given in session.get_inputs()] == columns
    for rows in new_rows, new_rows[:1], new_rows[-1:], new_rows[:0]:
        assert_agrees(session, model, rows)


@pytest.mark.parametrize("width", [60, 401])
def test_many_gaps_in_a_wide_table(width, rng, exported):
    X = correlated(rng, 450, width)
    X[:, 5] = 7.0
    model = ds.LinearRegressor(alpha=0.1, inference=False).fit(pl.DataFrame(X), X[:, :9].sum(1))
    holed = np.where(rng.random((30, width)) < np.linspace(0, 1, 30)[:, None], np.nan, X[:30])
    assert_agrees(exported(model), model, pl.DataFrame(holed))


def test_gaps_in_columns_that_repeat_each_other(rng, exported):
    """Such gaps make equations that `predict` too can solve to only a few digits."""
    X = correlated(rng, 200, 4)
    X[:, 3] = X[:, 0] + X[:, 1]
    model = ds.LinearRegressor().fit(pl.DataFrame(X), X.sum(1) + rng.normal(size=200))
    holed = pl.DataFrame(np.where(rng.random(X.shape) < 0.5, np.nan, X))
    found = outputs(exported(model), holed)["prediction"]
    np.testing.assert_allclose(found, model.predict(holed), atol=0.01 * X.sum(1).std())


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_arrays_and_sparse_matrices(form, degree, rng, exported):
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.3)
    X[:, 0] = 1.7e9 + rng.normal(size=200)
    model = ds.LinearRegressor(degree=degree).fit(form(X), X[:, :3].sum(1) - 1.7e9)
    assert_agrees(exported(model), model, X)


@pytest.mark.parametrize(
    "labels",
    [["no", "sí"], [False, True], [0.5, 1.5], np.array([3, 1, 2], np.uint8), np.array([4, 9], "O")],
    ids=str,
)
def test_labels_keep_their_type(labels, rng, exported):
    X = rng.normal(size=(60, 2))
    model = ds.LinearClassifier().fit(X, np.resize(labels, 60))
    assert_agrees(exported(model), model, X)


def test_the_default_network(network, new_rows, exported):
    assert len(network._model.members) > 1
    assert len(network._model.features.ramps.columns)
    assert_agrees(exported(network), network, new_rows)
    assert_agrees(exported(network), network, new_rows.with_columns(pl.col("area") * 1e200))


def test_a_network_classifier(rng, exported):
    X = rng.normal(size=(200, 4))
    model = ds.MLPClassifier(max_epochs=3).fit(X, target_for("log", 3, X, rng))
    assert_agrees(exported(model), model, X)


def test_a_network_of_categories_alone_with_a_log_target(table, new_rows, rng, exported):
    model = ds.MLPRegressor((8,), max_epochs=2, log_target=True, inference=False)
    model.fit(table[["city", "heating"]], 1 + rng.random(len(table)))
    assert_agrees(exported(model), model, new_rows)


@pytest.mark.parametrize(("width", "degree"), [(4, 2), (300, 1)])
def test_networks_of_sparse_rows(width, degree, rng, exported):
    X = sparse.random_array((100, width), density=3 / width, format="csr", rng=rng)
    model = ds.MLPClassifier((16,), max_epochs=2, degree=degree).fit(X, X.sum(axis=1) > 1.5)
    assert bool(model._model.features.sparse_units.size) == (degree == 1)
    assert_agrees(exported(model), model, X)


def with_activation(network, activation):
    members = [dataclasses.replace(m, activation=activation) for m in network._model.members]
    return ds.MLPRegressor._from_model(dataclasses.replace(network._model, members=members))


class Homemade(NamedTuple):
    def apply(self, z):
        value = maximum(z, 0.0) + log1p(exp(-abs(z))) + where(z != 1.0, sqrt(1.0 + z * z), z)
        return value * (z >= -1.0), z


@pytest.mark.parametrize("activation", [*ACTIVATIONS.values(), Homemade])
def test_every_activation(activation, network, new_rows, exported):
    model = with_activation(network, activation())
    assert_agrees(exported(model), model, new_rows)


FORMULAS = [
    'AREA * "lot size" - tiny / 3 + 1.5',
    'ln("lot size") + log10(area) + log1p(tiny) + power(area, 1.0 / 3) - exp(-tiny)',
    "sqrt(abs(area)) + floor(area) % 7 + ceil(tiny) + sin(area) * cos(area)",
    'area / floor("lot size")',
    'greatest(area / 100, ln("lot size"), tiny) + least(area, sqrt(tiny))',
    "coalesce(area, tiny, 5) * nullif(floor(area / 50), 1)",
    "area > 100 AND garden",
    'NOT garden OR ln("lot size") >= 0',
    "area BETWEEN 80 AND 120",
    "CASE WHEN city = 'Lyon' THEN area WHEN city IS NULL THEN 0 WHEN tiny <> 0 THEN -tiny END",
    "CASE WHEN area < 90 THEN 'small' WHEN area IS NOT NULL THEN city END",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_derived_columns(formula, table, new_rows, rng, exported):
    derive = {"made": formula, "again": "CASE WHEN made IS NULL THEN tiny ELSE tiny * area END"}
    model = ds.LinearRegressor(derive=derive, alpha=0.01, inference=False)
    model.fit(table.drop("sold"), rng.normal(size=len(table)))
    assert any(term.startswith("made") for term in model.terms_)
    assert_agrees(exported(model), model, new_rows)


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        ("round(area)", "Round"),
        ("upper(city)", "the operation"),
        ("city > 'M'", "Gt on text"),
        ("city = heating", "comparison of text"),
        ("sold", "the date 'sold'"),
    ],
)
def test_other_formulas_are_refused_by_name(formula, named, table, rng, tmp_path):
    model = ds.LinearRegressor(derive={"made": formula}, alpha=1, inference=False)
    model.fit(table, rng.normal(size=len(table)))
    with pytest.raises(ds.InputError, match=f"derived column 'made'.*{named}"):
        model.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_other_refusals(network, rng, tmp_path, monkeypatch):
    class Direct(NamedTuple):
        def apply(self, z):
            return np.arctan(z), z

    with pytest.raises(ds.InputError, match=r"activation Direct\(\)"):
        with_activation(network, Direct()).to_onnx(tmp_path / "m.onnx")
    days = np.resize([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)], 30)
    with pytest.raises(ds.InputError, match="class labels '2020-01-01'"):
        ds.LinearClassifier().fit(rng.normal(size=(30, 2)), days).to_onnx(tmp_path / "m.onnx")
    monkeypatch.setattr(graph, "_MOST_BYTES", 1000)
    with pytest.raises(ds.InputError, match="GB of parameters"):
        network.to_onnx(tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ds.InputError, match=r"pip install 'downslope\[onnx\]'"):
        network.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_columns_named_like_parts_of_the_graph(rng, exported):
    table = pl.DataFrame(rng.normal(size=(30, 3)), schema=["prediction", "v0", "v7"])
    model = ds.LinearRegressor().fit(table, rng.normal(size=30))
    assert_close(outputs(exported(model), table)["prediction_"], model.predict(table))


def test_a_level_must_be_spelled_exactly(table, rng, exported):
    model = ds.LinearRegressor().fit(table[["city"]], rng.normal(size=len(table)))
    found = outputs(exported(model), pl.DataFrame({"city": ["LYON", "(missing)"]}))
    assert_close(found["prediction"], model.predict(pl.DataFrame({"city": ["Oslo", None]})))


def test_the_command(network, new_rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    network.save("m.model")
    assert run(["export", "m.model", "--onnx", "m.onnx"]) == 0
    assert "takes 'area', 'city'" in capsys.readouterr().err
    assert_agrees(onnxruntime.InferenceSession("m.onnx"), network, new_rows)
    assert run(["export", "m.model", "--onnx", "./m.model"]) == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert np.array_equal(ds.load("m.model").predict(new_rows), network.predict(new_rows))


def test_a_cosine_is_accurate_without_the_cos_operator(rng, exported, tmp_path):
    """onnxruntime 1.22 to 1.28 cannot load a graph that has Cos on float64."""
    x = rng.normal(size=200) * np.geomspace(1e-3, 1e9, 200)
    table = pl.DataFrame({"x": x, "y": np.cos(x)})
    session = exported(ds.LinearRegressor(derive={"wave": "cos(x)"}).fit(table, "y"))
    assert "Cos" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert_close(outputs(session, table)["prediction"], np.cos(x))


@pytest.mark.parametrize("unit", [1e-170, 1e120])
def test_a_single_columns_scale_keeps_float64_precision(unit, rng, exported):
    X = unit * rng.normal(size=(60, 1))
    model = ds.LinearRegressor().fit(X, X[:, 0] / unit + rng.normal(size=60))
    assert_agrees(exported(model), model, X)
