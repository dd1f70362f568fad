"""A path given to the library stands for the rows that the same frame would hold."""

from datetime import time, timedelta

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.cli.main import run

pytestmark = pytest.mark.filterwarnings("ignore:Read 'code' as text")
CODES = {"01": 0.0, "02": 100.0, "1.10": 200.0, "X9": 300.0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def coded(rng):
    """The new rows' codes all look like numbers."""
    codes = list(CODES) * 50
    y = [CODES[code] for code in codes] + rng.normal(0, 0.1, len(codes))
    frame = pl.DataFrame({"code": codes, "x": rng.normal(size=len(codes)), "y": y})
    new = frame.filter(pl.col("code") != "X9")
    frame.write_csv("train.csv")
    for name, rows in {"new.csv": new, "part-1.csv": new[:70], "part-2.csv": new[70:]}.items():
        rows.write_csv(name)
    return new


@pytest.mark.parametrize("path", ["new.csv", "ne*.csv", "part-*.csv"])
def test_new_rows_are_read_as_the_models_columns_were(coded, path):
    model = ds.LinearRegressor().fit("train.csv", "y")
    np.testing.assert_allclose(model.predict(path), coded["y"], atol=0.5)
    np.testing.assert_allclose(model.predict_interval(path), model.predict_interval(coded))
    assert model.score(path, "y") == pytest.approx(model.score(coded, "y"), rel=1e-12)
    drawn = ds.plots.predicted_against_actual(model, path, "y").axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(drawn[:, 0], drawn[:, 1], atol=0.5)


@pytest.mark.parametrize("path", ["new.csv", "part-*.csv"])
def test_batches_and_validation_rows_may_be_files(coded, path):
    found, expected = (
        ds.LinearRegressor().partial_fit("train.csv", "y").partial_fit(rows, "y")
        for rows in (path, coded)
    )
    np.testing.assert_allclose(found.coef_, expected.coef_)
    found, expected = (
        ds.MLPRegressor((8,), tol=0.5).fit("train.csv", "y", X_val=rows) for rows in (path, coded)
    )
    np.testing.assert_allclose(found.history_.validation_loss, expected.history_.validation_loss)


@pytest.fixture
def typed(rng):
    hours, sizes = rng.integers(1, 20, (2, 120)), ["lo", "mid", "hi"] * 40
    frame = pl.DataFrame(
        {
            "wait": [timedelta(hours=int(hour)) for hour in hours[0]],
            "at": [time(int(hour)) for hour in hours[1]],
            "size": pl.Series(sizes, dtype=pl.Enum(["lo", "mid", "hi", "never"])),
            "y": hours.sum(axis=0) + rng.normal(size=120),
        }
    )
    for name, rows in {"all": frame, "part-1": frame[:50], "part-2": frame[50:]}.items():
        rows.write_parquet(f"{name}.parquet")
    return frame


@pytest.mark.parametrize("path", ["all.parquet", "part-*.parquet"])
def test_durations_times_and_enums_mean_the_same_in_a_file(typed, path):
    expected, found = (ds.LinearRegressor().fit(rows, "y") for rows in (typed, path))
    assert found.terms_ == expected.terms_ == ["wait", "at", "size[mid]", "size[hi]"]
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-9)
    np.testing.assert_allclose(expected.predict(path), expected.predict(typed))
    expected.save("m.model")
    assert run(["predict", "m.model", path, "--out", "scored.csv"]) == 0
    scored = pl.read_csv("scored.csv")
    np.testing.assert_allclose(scored["prediction"], expected.predict(typed))
    assert scored["wait"][0] == f"PT{typed['wait'][0].seconds // 3600}H"


@pytest.mark.parametrize("column", [pl.lit(None), pl.lit("hi", pl.Enum(["hi"])), pl.lit("hi")])
@pytest.mark.parametrize("name", ["part-0", "part-3"])
def test_files_may_hold_one_text_column_in_different_ways(typed, column, name):
    more = typed.with_columns(column.alias("size"))
    more.write_parquet(f"{name}.parquet")
    frames = [frame.cast({"size": pl.String}) for frame in (typed, more)]
    expected = ds.LinearRegressor().fit(pl.concat(frames), "y")
    found = ds.LinearRegressor().fit("part-*.parquet", "y")
    np.testing.assert_allclose(found.predict(typed), expected.predict(typed))
