"""`predict` and `evaluate` give the same answers on a file in parts as on the file in memory."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from downslope.cli.main import run
from downslope.models import metrics, part_metrics
from downslope.models.settings import Settings
from downslope.parts.local import LocalParts
from downslope.tables import table_parts
from downslope.tables.files import paths


@pytest.fixture
def command(rng, tmp_path, monkeypatch, capsys):
    """Runs a command beside `old.csv` and `new.csv`, whose last row alone has a new city."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table_parts, "PART_BYTES", 2000)
    area, city = rng.uniform(30, 150, 300).round(1), rng.choice(["Lyon", "Nice"], 300)
    price = (3 * area + 50 * (city == "Nice") + rng.normal(0, 10, 300)).round(1)
    sold = np.where(area + rng.normal(0, 30, 300) > 90, "yes", "no")
    frame = pl.DataFrame({"area": area, "city": city, "price": price, "sold": sold}).sort("sold")
    frame.write_csv("old.csv")
    frame[299, "city"] = "Paris"
    frame[list(range(100)), "price"] = None
    frame.rename({"area": "Area"}).write_csv("new.csv", float_precision=2)

    def call(line, status=0, in_parts=False):
        monkeypatch.setattr(paths, "LARGE_BYTES", 0 if in_parts else 10**9)
        assert run(line.split()) == status
        return capsys.readouterr()

    return call


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(("target", "flags"), [("price", "--interval 0.9"), ("sold", "")])
def test_predict(command, target, flags, out):
    command(f"fit old.csv --target {target} --columns area,city --out model")
    read = pl.read_parquet if out.endswith("parquet") else pl.read_csv
    line = f"predict model new.csv --out {out} {flags}"
    said, expected = command(line).err, read(out)
    assert command(line, in_parts=True).err == said
    assert "unseen category in city (1)" in said
    assert_frame_equal(read(out), expected, rel_tol=1e-12)
    assert expected["flags"].is_not_null().arg_true().to_list() == [299]


def test_predict_on_a_glob(command):
    command("fit old.csv --target price --out model")
    Path("older.csv").write_text(Path("old.csv").read_text())
    single, both = (
        pl.read_csv(command(f"predict model {path}").out.encode())
        for path in ("old.csv", "old*.csv")
    )
    # BLAS rounds the last few rows of a product differently from the others.
    assert_frame_equal(both, pl.concat([single, single]), rel_tol=1e-15, abs_tol=0)
    assert "flags" not in single.columns
    assert "overwrite an input" in command("predict model old*.csv --out older.csv", 2).err


@pytest.mark.parametrize("fit", ["price", "price --loss absolute", "sold"])
def test_evaluate(command, fit):
    command(f"fit old.csv --columns area,city --out model --target {fit}")
    line = "evaluate model new.csv --json --weight area"
    whole, streamed = command(line), command(line, in_parts=True)
    expected, found = json.loads(whole.out), json.loads(streamed.out)
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=1e-12)
    assert found["rows"] == expected["rows"]
    assert streamed.err == whole.err


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("loss", "n_scores"),
    [("squared", 1), ("poisson", 1), ("quantile", 1), ("log", 1), ("log", 3), ("hinge", 1)],
)
def test_metrics_add_up_over_parts_sorted_by_the_target(rng, loss, n_scores, is_weighted):
    n_rows, is_class = 100_000, loss in ("log", "hinge")
    task = "classification" if is_class else "regression"
    settings = Settings(task=task, loss=loss, quantile=0.9 if loss == "quantile" else 0.5)
    odds = [0.98, 0.02] if n_scores == 1 else None
    target = rng.choice(max(n_scores, 2), n_rows, p=odds) if is_class else rng.gamma(2, 1, n_rows)
    target = np.sort(target).astype(float)
    scores = (rng.normal(size=(n_scores, n_rows)) + target / 2).T.squeeze()
    weights = rng.exponential(size=n_rows) * (np.arange(n_rows) > 99) if is_weighted else None
    runs = np.split(np.arange(n_rows), [0, 100, 60_000, 99_990])
    parts = LocalParts(
        [(scores[r], target[r], None if weights is None else weights[r]) for r in runs]
    )
    best = metrics.constant_scores(settings, n_scores, target, weights)
    for guess in None, best + 1:
        constant = np.broadcast_to(best if guess is None else guess, scores.shape)
        expected = metrics.beside_baseline(
            *(metrics.measure(settings, one, target, weights) for one in (scores, constant))
        )
        found = part_metrics.measure_parts(settings, parts, guess)
        assert list(found) == list(expected)
        assert found.pop("auc", 0) == pytest.approx(expected.pop("auc", 0), abs=1e-5)
        assert found == pytest.approx(expected, rel=1e-10)
