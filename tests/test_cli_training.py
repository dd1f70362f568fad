"""Descent and networks from the command line."""

import json

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.cli.main import run
from downslope.solvers.descent.engine import Run


@pytest.fixture
def curve(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = rng.uniform(0, 6, 600)
    frame = pl.DataFrame({"x": x, "y": 50 * np.sin(x) + rng.normal(0, 5, 600)})
    frame.write_csv("curve.csv")
    return frame


def test_descent_flags_are_the_estimators_parameters(curve, capsys):
    flags = "--optimizer adam:beta1=0.8 --learning-rate 0.05 --schedule cosine --batch-size 20"
    flags += " --max-epochs 60 --tol 0"
    assert run(f"fit curve.csv --target y {flags} --out m --history h.csv".split()) == 0
    optimizer = ds.optimizers.Adam(beta1=0.8)
    settings = {
        "learning_rate": 0.05,
        "schedule": "cosine",
        "batch_size": 20,
        "max_epochs": 60,
        "tol": 0,
    }
    model = ds.LinearRegressor(optimizer=optimizer, **settings).fit(curve, "y")
    assert ds.load("m").get_params() == model.get_params()
    np.testing.assert_allclose(pl.read_csv("h.csv")["loss"], model.history_.loss)
    assert "Adam on batches of 20" in capsys.readouterr().out.replace("\n", " ")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--learning-rate 50", 1, "works"),
        ("--solver exact --batch-size 8", 2, "no effect"),
        ("--dropout 0.1", 2, "no effect with model='linear'"),
        ("--optimizer adam:beta=1", 2, "'beta1'"),
    ],
)
def test_failures_get_one_message(flags, status, message, curve, capsys):
    assert run(f"fit curve.csv --target y {flags}".split()) == status
    assert message in capsys.readouterr().err


def test_a_network_is_fitted_measured_saved_and_used(curve, capsys):
    assert run(["fit", "curve.csv", "--target", "y", "--model", "mlp", "--out", "m", "--json"]) == 0
    fitted = json.loads(capsys.readouterr().out)
    assert fitted["metrics"]["r2"] > 0.95
    assert (fitted["converged"], fitted["coefficients"]) == (True, [])
    assert run(["predict", "m", "curve.csv", "--out", "scored.csv"]) == 0
    expected = ds.MLPRegressor().fit(curve, "y").predict(curve)
    np.testing.assert_allclose(pl.read_csv("scored.csv")["prediction"], expected)


@pytest.mark.parametrize(
    "flags", ["--learning-rate 0.5 --batch-size 1", "--model mlp --hidden-layer-sizes 9"]
)
def test_ctrl_c_keeps_the_best_model_so_far(flags, curve, capsys, monkeypatch):
    def interrupted_at_the_tenth(run):
        if run.epochs == 9:
            raise KeyboardInterrupt
        advance(run)

    advance = Run.advance
    monkeypatch.setattr(Run, "advance", interrupted_at_the_tenth)
    assert run(f"fit curve.csv --target y --out m {flags}".split()) == 130
    assert "the best model so far" in capsys.readouterr().out.replace("\n", " ")
    model = ds.load("m")
    assert model.n_iter_ == 9
    assert model.score(curve, "y") > 0.3
