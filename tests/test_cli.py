import io
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import downslope as ds
from downslope.cli.main import run


@pytest.fixture
def houses(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    area, city = rng.uniform(30, 150, 200).round(1), rng.choice(["Lyon", "Nice"], 200)
    price = (3 * area + 50 * (city == "Nice") + rng.normal(0, 10, 200)).round(1)
    sold = np.where(area + rng.normal(0, 30, 200) > 90, "yes", "no")
    frame = pl.DataFrame({"area": area, "city": city, "price": price, "sold": sold})
    frame[3, "area"] = None
    frame.write_csv("houses.csv", null_value="NA")
    frame.write_parquet("houses.parquet")
    return frame


@pytest.fixture
def command(capsys):
    def call(line, status=0):
        assert run(line.split()) == status
        return capsys.readouterr()

    return call


def test_fit_says_what_it_read_found_and_reached(houses, command):
    said = command("fit houses.csv --target price --drop sold").out
    for part in "Read 200 rows", "price = ", "* area", "always guessing the mean", "Converged":
        assert part in said
    assert sorted(path.name for path in Path().iterdir()) == ["houses.csv", "houses.parquet"]


@pytest.mark.parametrize("file", ["houses.csv", "houses.parquet"])
def test_fit_predict_evaluate_and_show_agree_with_the_library(file, houses, command):
    fitted = json.loads(command(f"fit {file} --target Price --out m.model --json").out)
    model = ds.LinearRegressor().fit(houses, "price")
    assert (fitted["rows"], fitted["converged"]) == (200, True)
    # The command adds up its folds' sums, which rounds differently from one sum over all rows.
    expected = model.summary().coefficients
    assert_frame_equal(pl.DataFrame(fitted["coefficients"]), expected, rel_tol=1e-10, abs_tol=0)
    assert json.loads(command("show m.model --json").out) == fitted
    assert "5-fold cross-validation" in command("show m.model").out

    scored = pl.read_csv(io.StringIO(command(f"predict m.model {file}").out), null_values="NA")
    assert scored.drop("prediction", "flags").equals(houses)
    np.testing.assert_allclose(scored["prediction"], model.predict(houses))
    command(f"predict m.model {file} --out scored.parquet")
    assert pl.read_parquet("scored.parquet").equals(scored)

    found = json.loads(command(f"evaluate m.model {file} --json").out)["metrics"]
    assert found["r2"] == pytest.approx(model.score(houses, "price"))


def test_the_error_from_sums_is_that_of_refitting_each_fold(houses, command):
    complete = houses.drop_nulls()
    complete.write_csv("complete.csv")
    found = json.loads(command("fit complete.csv --target price --cv 199 --json").out)["metrics"]
    X = np.column_stack(
        [np.ones(199), complete["area"], complete["city"] == "Nice", complete["sold"] == "no"]
    )
    y, hat = complete["price"].to_numpy(), X @ np.linalg.pinv(X)
    assert found["rmse"] == pytest.approx(
        np.sqrt(np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2))
    )
    assert found["baseline_rmse"] == pytest.approx(y.std() * 199 / 198)


def test_classification_is_inferred_stated_and_scored(houses, command):
    assert (
        "Classification, since 'sold' is text"
        in command("fit houses.csv --target sold --out m").out
    )
    scored = pl.read_csv(io.StringIO(command("predict m houses.csv").out))
    assert scored.columns[4:] == ["prediction", "probability_no", "probability_yes", "flags"]
    found = json.loads(command("evaluate m houses.csv --json").out)["metrics"]
    truth, chances = houses["sold"] == "yes", scored["probability_yes"]
    assert found["accuracy"] == pytest.approx(
        metrics.accuracy_score(houses["sold"], scored["prediction"])
    )
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, chances > 0.5)
    )
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, chances))
    houses.with_columns(pl.col("sold") + ".").write_csv("other.csv")
    assert "does not know: 'no.', 'yes.'" in command("evaluate m other.csv", 2).err


@pytest.mark.parametrize(
    ("flags", "task"),
    [("", "classification"), ("--task regression", "regression"), ("--loss huber", "regression")],
)
def test_two_numbers_mean_classes_unless_overruled(flags, task, houses, command):
    houses.with_columns(sold=(pl.col("sold") == "yes").cast(int)).write_csv("flags.csv")
    assert json.loads(command(f"fit flags.csv --target sold --json {flags}").out)["task"] == task


@pytest.mark.parametrize(
    ("target", "flags", "model", "metric"),
    [
        (
            "price",
            "--loss quantile --quantile 0.9",
            ds.LinearRegressor("quantile", quantile=0.9),
            "pinball_loss",
        ),
        ("price", "--loss poisson --degree 2", ds.LinearRegressor("poisson", degree=2), "deviance"),
        (
            "price",
            "--alpha 1,0.1 --l1-ratio 1 --scale none --penalty-factor area=0 --no-fit-intercept",
            ds.LinearRegressor(
                alpha=[1, 0.1],
                l1_ratio=1,
                scale=None,
                penalty_factor={"area": 0},
                fit_intercept=False,
            ),
            "rmse",
        ),
        (
            "sold",
            "--loss hinge --class-weight Yes=3",
            ds.LinearClassifier("hinge", class_weight={"yes": 3}),
            "auc",
        ),
    ],
)
def test_flags_are_the_estimators_parameters(target, flags, model, metric, houses, command):
    assert (
        metric
        in json.loads(command(f"fit houses.csv --target {target} --out m --json {flags}").out)[
            "metrics"
        ]
    )
    np.testing.assert_allclose(ds.load("m").coef_, model.fit(houses, target).coef_)


def test_choosing_columns_weights_and_categories(houses, command):
    frame = houses.with_columns(zip=pl.Series(["01", "02"] * 100), w=pl.Series([1, 3, 0, 2] * 50))
    frame.write_csv("more.csv")
    command("fit more.csv --target price --columns area,zip --categorical zip --weight w --out m")
    model = ds.LinearRegressor().fit(frame[["area", "zip", "price", "w"]], "price", "w")
    assert ds.load("m").terms_ == ["area", "zip[02]"]
    scored = pl.read_csv(io.StringIO(command("predict m more.csv").out))
    np.testing.assert_allclose(scored["prediction"], model.predict(frame))


def test_svmlight_files(houses, command, rng):
    X = rng.normal(size=(100, 4))
    y = np.where(X[:, 0] + rng.logistic(size=100) > 0, 1, -1)
    dump_svmlight_file(X, y, "train.svm", zero_based=False)
    dump_svmlight_file(X[:, :3], y, "fewer.svm", zero_based=False)
    command("fit train.svm --out m")
    scored = pl.read_csv(io.StringIO(command("predict m fewer.svm").out))
    expected = ds.LinearClassifier().fit(X, y).predict_proba(X * [1, 1, 1, 0])[:, 1]
    np.testing.assert_allclose(scored["probability_1"], expected)
    assert "accuracy" in command("evaluate m train.svm").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target price --out m", "absent.csv"),
        ("fit empty.csv --target price --out m", "empty"),
        ("fit houses.csv --target prise --out m", "Did you mean 'price'?"),
        ("fit houses.csv --out m", "--target"),
        ("fit houses.csv --target price --drop cty --out m", "Did you mean 'city'?"),
        ("fit houses.csv --target price --alpha lots --out m", "alpha must be"),
        ("fit houses.csv --target price --loss l2 --out m", "'squared'"),
        ("fit houses.csv --target price --cv 500 --out m", "500 folds"),
        ("fit houses.csv --target city --task regression --out m", "should hold numbers"),
        ("fit houses.csv --target price --out houses.csv", "would overwrite an input"),
        ("fit houses.csv --target price --out m.csv --history ./m.csv", "Two outputs"),
        ("fit houses.csv --target price --out nowhere/m", "folder does not exist"),
        ("predict houses.csv houses.csv --out m", "not a downslope model"),
        ("show absent.model", "absent.model: No such file"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(line, message, houses, command):
    Path("empty.csv").touch()
    said = command(line, status=2).err
    assert message in said
    assert len(said.splitlines()) == 1
    assert len(list(Path().iterdir())) == 3


def test_a_fit_with_no_optimum_exits_with_one(houses, command):
    houses.with_columns(dear=pl.col("price") > 300).write_csv("leak.csv")
    assert "separated by 'price'" in command("fit leak.csv --target dear --alpha 0", 1).out.replace(
        "\n", " "
    )


@pytest.mark.parametrize(
    ("arguments", "typed", "answer"),
    [
        (["--version"], None, f"downslope {ds.__version__}"),
        ([], "downslope pre", "predict"),
        ([], "downslope fit --check", "--checkpoint"),
    ],
)
def test_version_and_completion(arguments, typed, answer):
    asked = typed and {
        "_DOWNSLOPE_COMPLETE": "complete_bash",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(typed.count(" ")),
    }
    line = [sys.executable, "-m", "downslope", *arguments]
    assert subprocess.check_output(line, env=os.environ | (asked or {}), text=True) == f"{answer}\n"


def test_the_command_starts_without_the_slow_imports(houses):
    code = (
        "import sys; from downslope.cli.main import run;"
        "run('fit houses.csv --target price'.split());"
        "slow = ('sklearn', 'numba', 'pandas', 'matplotlib', 'scipy.stats', 'joblib');"
        "sys.exit(any(name in sys.modules for name in slow))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no pseudo-terminals")
def test_long_work_shows_a_bar_on_a_terminal_and_ctrl_c_stops_it(houses, rng):
    pl.DataFrame(rng.normal(size=(8000, 200))).write_parquet("long.parquet")
    line = "fit long.parquet --target column_0 --loss absolute --alpha cv --cv 500 --out m"
    reading_end, terminal = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "downslope", *line.split()],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        shown = b""
        while b"Cross-validating" not in shown:
            assert select.select([reading_end], [], [], 60)[0]
            shown += os.read(reading_end, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert not Path("m").exists()
    finally:
        process.kill()
        os.close(reading_end)
        os.close(terminal)


def test_california_is_fitted_and_every_row_scored(houses, command, reference_data):
    file = reference_data / "tables" / "california_housing.csv"
    fitted = json.loads(command(f"fit {file} --target median_house_value --out m --json").out)
    assert fitted["metrics"]["rmse"] < 0.6 * fitted["metrics"]["baseline_rmse"]
    scored = pl.read_csv(io.StringIO(command(f"predict m {file}").out))
    assert scored["prediction"].is_finite().sum() == 20_640


def test_predict_gives_intervals_and_flags(houses, command):
    command("fit houses.csv --target price --drop sold --out m")
    new = pl.DataFrame({"area": [80, None, 900, None], "city": ["Lyon", "Nice", "Lyon", "Metz"]})
    new.write_csv("new.csv")
    said = command("predict m new.csv --interval 0.8")
    scored = pl.read_csv(io.StringIO(said.out))
    np.testing.assert_allclose(scored["lower", "upper"], ds.load("m").predict_interval(new, 0.8))
    assert scored["flags"].to_list() == [
        None,
        "gap filled in area",
        "far outside the training range of area",
        "gap filled in area; unseen category in city",
    ]
    assert "gap filled in area (2)" in said.err


def test_derive_log_target_and_robust(houses, command):
    flags = "--derive size=ln(Area) --columns city --log-target --robust"
    fitted = json.loads(command(f"fit houses.csv --target price {flags} --out m --json").out)
    assert [row["term"] for row in fitted["coefficients"]] == ["intercept", "city[Nice]", "size"]
    assert fitted["coefficients"] == ds.load("m").summary(robust=True).coefficients.to_dicts()
    scored = pl.read_csv(io.StringIO(command("predict m houses.csv").out))
    error = metrics.root_mean_squared_error(scored["price"], scored["prediction"])
    found = json.loads(command("evaluate m houses.csv --json").out)["metrics"]
    assert found["rmse"] == pytest.approx(error)
    assert fitted["metrics"]["rmse"] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize(
    ("file", "target", "rows", "finding"),
    [
        ("tables/house_ping_price.csv", "price_10k", 1300, ""),
        ("tables/portland_ex1data2.txt", "column_3", 47, ""),
        ("tables/california_housing.csv", "median_house_value", 20_640, "collinear"),
        ("tables/concrete.csv", "strength", 1030, "curve with 'age'"),
        ("tables/winequality-white.csv", "quality", 4898, "rows 2781"),
        ("tables/bike_hour.csv", "cnt", 17_379, "--drop casual,registered."),
        ("tables/letter-recognition.data", "Letter", 20_000, ""),
        ("tables/adult.test", "column_15", 16_281, ""),
        ("tables/penguins.csv", "species", 344, ""),
        ("tables/prostate.data", "lpsa", 97, ""),
        ("tables/Advertising.csv", "Sales", 200, ""),
        ("tables/Default.xlsx", "default", 10_000, ""),
        ("tables/gasoline_nir.csv", "octane", 60, ""),
        ("tables/heart_scale", "label", 270, ""),
        ("messy/worldbank_gdp_per_capita.csv", "2016", None, ""),
        ("messy/china_nbs_gdp_gbk.csv", "2024年", 31, ""),
        ("messy/taipei_a_lvr_land_a.csv", "總價元", 366, ""),
        ("messy/AirQualityUCI.csv", "C6H6(GT)", 9357, "--missing -200"),
    ],
)
def test_public_files_need_only_a_target(file, target, rows, finding, command, reference_data):
    path = reference_data / file
    fitted = json.loads(command(f"fit {path} --target {target} --json").out)
    assert fitted["rows"] == (rows or ds.read_table(path, quiet=True)[target].count())
    assert finding in " ".join(fitted["findings"])


def test_adult_keeps_its_p_values_and_scores_its_test_file(houses, command, reference_data):
    stem = reference_data / "tables" / "adult"
    fitted = json.loads(command(f"fit {stem}.data --target column_15 --out m --json").out)
    assert fitted["rows"] == 32_561
    assert np.mean([row["p_value"] is not None for row in fitted["coefficients"]]) > 0.7
    scored = pl.read_csv(io.StringIO(command(f"predict m {stem}.test").out))
    assert (scored["prediction"] + "." == scored["column_15"].str.strip_chars()).mean() > 0.85
    assert "'<=50K.', '>50K.'" in command(f"evaluate m {stem}.test", 2).err


@pytest.mark.parametrize(
    ("saving", "encoding"),
    [
        ({"separator": ";", "decimal_comma": True, "null_value": "#N/A"}, "utf-8-sig"),
        ({"separator": "\t", "line_terminator": "\r\n", "null_value": "?"}, "utf-16"),
        ({"quote_style": "always"}, "cp1252"),
        (None, None),
    ],
)
def test_a_resaved_table_gives_the_same_fit(saving, encoding, houses, command):
    if saving is None:
        houses.to_pandas().to_excel("again.xlsx", index=False, startrow=2)
    else:
        Path("again.csv").write_bytes(f"Sales\n\n{houses.write_csv(**saving)}".encode(encoding))
    first, again = (
        json.loads(command(f"fit {file} --target price --json").out)["coefficients"]
        for file in ("houses.csv", *Path().glob("again.*"))
    )
    assert again == first
