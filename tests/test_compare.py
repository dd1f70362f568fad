import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

import downslope as ds
from downslope.cli.main import run

SPLIT = [(np.arange(150), np.arange(150, 200))]


@pytest.fixture
def houses(rng):
    area, age = rng.normal(0, [[5], [3]], (2, 200))
    price = 2 * area - 3 * age + 0.1 * area**2 + rng.normal(size=200)
    return pl.DataFrame({"area": area, "age": age, "price": price})


@pytest.fixture
def command(houses, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    houses.write_csv("houses.csv")

    def call(*flags, status=0):
        assert run(["compare", "houses.csv", "--target", "price", *flags]) == status
        return capsys.readouterr()

    return call


def picture(comparison):
    return comparison.plot(ax=Figure().gca()).axes[0]


def test_each_row_is_the_fit_that_one_would_make_by_hand(houses, rng):
    weights, model = rng.uniform(1, 2, 200), ds.LinearRegressor(cv=SPLIT)
    found = ds.compare(model, houses, "price", weights, degree=[1, 2], alpha=[0, 0.5])
    assert found.table["degree", "alpha"].rows() == [(1, 0), (1, 0.5), (2, 0), (2, 0.5)]
    for row, fitted in zip(found.table.iter_rows(named=True), found.models, strict=True):
        own = ds.LinearRegressor(degree=row["degree"], alpha=row["alpha"])
        own.fit(houses[:150], "price", weights[:150])
        assert fitted.coef_ == pytest.approx(own.coef_)
        for name, rows in ("training_error", slice(150)), ("held_out_error", slice(150, None)):
            pair = houses["price"][rows], own.predict(houses[rows])
            error = metrics.root_mean_squared_error(*pair, sample_weight=weights[rows])
            assert row[name] == pytest.approx(error)
    assert (found.metric, found.best) == ("rmse", 2)
    assert not hasattr(model, "coef_")


def test_the_split_is_shared_whatever_varies_and_respects_time(houses):
    seeds = ds.compare(ds.LinearRegressor(), houses, "price", random_state=[0, 1, 2])
    assert seeds.table["held_out_error"].n_unique() == 1
    timed = ds.compare(ds.LinearRegressor(cv=TimeSeriesSplit(3)), houses, "price", degree=[1])
    earlier = ds.LinearRegressor().fit(houses[:150], "price")
    assert timed.models[0].coef_ == pytest.approx(earlier.coef_)


def test_a_diverging_rate_is_shown_and_the_largest_steady_one_is_named(houses):
    terms = np.column_stack([np.ones(150), houses[:150, :2]])
    limit = 2 / np.linalg.eigvalsh(terms.T @ terms / 150).max()
    rates = [limit * share for share in (3, 0.1, 0.9, 1.02)]
    model = ds.LinearRegressor(scale=None, max_epochs=40, cv=SPLIT)
    found = ds.compare(model, houses, "price", learning_rate=rates)
    assert found.table["verdict"][0] == "diverged"
    assert found.table["steady"].to_list() == [False, True, True, False]
    assert (found.models[0], found.table["held_out_error"][0]) == (None, None)
    assert found.steady_rate == rates[2]
    assert f"falls steadily is {rates[2]:g}" in str(found)
    lines = picture(found).lines
    assert lines[0].get_label().endswith("(diverged)")
    assert lines[0].get_xydata()[0] == pytest.approx(lines[1].get_xydata()[0])  # Epoch 0.
    assert lines[1].get_ydata()[1:] == pytest.approx(found.models[1].history_.loss)


def test_when_every_run_diverges(houses, tmp_path):
    found = ds.compare(ds.LinearRegressor(), houses, "price", learning_rate=[1e3, 1e200])
    assert (found.best, found.steady_rate, found.models) == (None, None, [None, None])
    assert picture(found).get_ylabel() == "squared loss, in price²"
    found.report(tmp_path / "race.html")
    assert "Try smaller ones" in (tmp_path / "race.html").read_text(encoding="utf-8")


def test_classes_are_judged_without_their_class_weights(houses):
    X, y = houses[:, :1], (houses["price"] > 15).to_numpy()
    found = ds.compare(ds.LinearClassifier(cv=SPLIT), X, y, class_weight=[None, "balanced"])
    losses = [metrics.log_loss(y[150:], model.predict_proba(X[150:])) for model in found.models]
    assert found.table["held_out_error"].to_list() == pytest.approx(losses)
    found = ds.compare(ds.LinearClassifier(cv=SPLIT, alpha=0.1), X, y, loss=["log", "hinge"])
    wrong = [1 - model.score(X[150:], y[150:]) for model in found.models]
    assert found.metric == "error_rate"
    assert found.table["held_out_error"].to_list() == pytest.approx(wrong)


def test_models_by_name_or_as_estimators(houses):
    by_name = ds.compare(
        ds.LinearRegressor(solver="exact"), houses, "price", model=["linear", "mlp"]
    )
    assert [type(model) for model in by_name.models] == [ds.LinearRegressor, ds.MLPRegressor]
    rivals = {"line": ds.LinearRegressor(), "$_[b]": ds.LinearRegressor(degree=2)}
    named = ds.compare(ds.LinearRegressor(), houses, "price", model=rivals)
    assert named.table["model"].to_list() == list(rivals)
    assert named.table["held_out_error"][0] == by_name.table["held_out_error"][0]
    assert "comes from model=$_[b]" in str(named)
    bars = [bar.get_width() for bar in picture(named).patches]
    assert bars == [*named.table["held_out_error"], *named.table["training_error"]]


@pytest.mark.parametrize(
    ("columns", "values", "x_title"),
    [
        (["area", "age"], {"optimizer": ["sgd", "adam"]}, "epoch"),
        (["area", "age"], {"penalty": ["none", "l1", "l2"]}, "change in price"),
        (["area", "age"], {"alpha": [0, *np.logspace(-3, 1, 6)]}, "alpha"),
        (["area", "age"], {"degree": [3, 1, 2]}, "degree"),
        (["area", "age"], {"scale": [None, "zscore"]}, "RMSE of price"),
        (["area"], {"loss": ["squared", "absolute", "quantile"]}, "area"),
    ],
)
def test_the_picture_suits_what_varies(columns, values, x_title, houses):
    found = ds.compare(ds.LinearRegressor(), houses[columns], houses["price"], **values)
    assert picture(found).get_xlabel().startswith(x_title)


def test_errors_are_drawn_in_the_order_of_the_parameter(houses):
    found = ds.compare(ds.LinearRegressor(), houses, "price", degree=[3, 1, 2])
    expected = found.table["degree", "held_out_error"].sort("degree").to_numpy()
    assert picture(found).lines[0].get_xydata() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "Name a parameter"),
        ({"optimiser": ["sgd"]}, "Did you mean 'optimizer'"),
        ({"optimizer": "sgd"}, "must be a list"),
        ({"optimizer": []}, "no values"),
        ({"optimizer": ["sgd", "adom"]}, "Did you mean 'adam'"),
        ({"activation": ["relu"]}, "no effect"),
        ({"model": [ds.LinearClassifier()]}, "cannot be compared"),
        ({"alpha": range(30), "degree": range(1, 8)}, "210 fits"),
    ],
)
def test_bad_requests(values, cause, houses):
    with pytest.raises(ds.InputError, match=cause):
        ds.compare(ds.LinearRegressor(), houses, "price", **values)


def test_the_command_agrees_with_the_library(houses, command):
    flags = (
        "--vary",
        "l1-ratio=0,1",
        "--vary",
        "derive=none;square = pow(area, 2)",
        "--alpha",
        "0.1",
    )
    runs = json.loads(command(*flags, "--json").out)["runs"]
    values = {"l1_ratio": [0, 1], "derive": [None, {"square": "pow(area, 2)"}]}
    expected = ds.compare(ds.LinearRegressor(alpha=0.1), houses, "price", **values).table
    assert [one["held_out_error"] for one in runs] == pytest.approx(
        list(expected["held_out_error"])
    )
    assert [one["l1_ratio"] for one in runs] == [0, 0, 1, 1]


def test_the_command_prints_and_reports_a_ladder(command):
    said = command("--vary", "learning_rate=0.1,0.5,30", "--report", "race.html").out
    page = Path("race.html").read_text(encoding="utf-8")
    for part in "Read 200 rows", "diverged", "falls steadily is 0.5":
        assert part in said
        assert part in page
    assert "No run ended" in command("--vary", "learning_rate=30", status=1).out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--vary takes"),
        (["--vary", "degree"], "--vary takes"),
        (["--vary", "degree=1", "--vary", "degree=2"], "each parameter once"),
        (["--vary", "degre=1,2"], "Did you mean 'degree'"),
        (["--vary", "l1_ratio=0,half"], "must be a number"),
        (["--vary", "loss=squared,log"], "not 'log'"),
        (["--vary", "degree=1,2", "--report", "houses.csv"], "overwrite an input"),
    ],
)
def test_bad_flags(flags, cause, command):
    assert cause in command(*flags, status=2).err
