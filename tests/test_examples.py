"""The experiments run, and show what the gallery says that they do."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(ROOT.glob("examples/[0-9]*.py"))


def three_ways_agree(exact, descent, grid, **_):
    assert descent.coef_ == pytest.approx(exact.coef_, rel=1e-4)
    assert grid.best == pytest.approx((exact.coef_[0], exact.intercept_), rel=0.02)


def momentum_overshoots_and_returns(model, **_):
    assert model.result_.converged
    assert model.history_.coef.max() > 1.05 * model.coef_[0]


def smaller_batches_start_faster_and_single_rows_never_settle(race, **_):
    full, batches, single = (model.history_.loss for model in race.models)
    assert single[0] < batches[0] < full[0]
    assert single[-20:].std() > 10 * batches[-20:].std()


def l1_drops_noise_and_l2_shares_the_weight(penalties, **_):
    none, l1, l2 = (dict(zip(m.terms_, m.coef_, strict=True)) for m in penalties.models)
    assert l1["noise"] == 0 != none["noise"]
    assert l2["rooms"] > none["rooms"]
    assert l2["area"] < none["area"]


def every_activation_solves_xor(race, xor, **_):
    assert [model.score(xor, "a xor b") for model in race.models] == [1, 1, 1]


def the_sigmoids_slope_is_at_most_a_quarter(classic, **_):
    assert classic[1].lines[0].get_ydata().max() == pytest.approx(0.25, abs=1e-3)


def momentum_wins_and_sgd_is_last(race, **_):
    order = race.table.sort("held_out_error")["optimizer"]
    assert (order[0], order[-1]) == ("momentum", "sgd")


def scaling_saves_most_epochs(before, after, **_):
    assert before.n_iter_ > 10 * after.n_iter_


def the_top_of_the_ladder_diverges(ladder, **_):
    assert (ladder.steady_rate, ladder.table["verdict"][-1]) == (0.03, "diverged")


def the_product_helps_and_high_degrees_overfit(derived, degrees, **_):
    assert derived.table["held_out_error"][1] < derived.table["held_out_error"][0] / 2
    held_out, training = degrees.table["held_out_error", "training_error"]
    assert held_out[-1] > 1.3 * held_out[2] < held_out[0]
    assert (np.diff(training) < 1e-9).all()


def the_loop_gives_the_same_answers(looped, model, X, **_):
    assert looped(X[:50].tolist()) == pytest.approx(model.predict(X[:50]))


CLAIMS = [
    three_ways_agree,
    momentum_overshoots_and_returns,
    smaller_batches_start_faster_and_single_rows_never_settle,
    l1_drops_noise_and_l2_shares_the_weight,
    every_activation_solves_xor,
    the_sigmoids_slope_is_at_most_a_quarter,
    momentum_wins_and_sgd_is_last,
    scaling_saves_most_epochs,
    the_top_of_the_ladder_diverges,
    the_product_helps_and_high_degrees_overfit,
    the_loop_gives_the_same_answers,
]


@pytest.mark.parametrize(
    ("script", "claim"), list(zip(SCRIPTS, CLAIMS, strict=True)), ids=[s.stem for s in SCRIPTS]
)
def test_experiment(script, claim):
    names = runpy.run_path(str(script))
    names["figure"].draw_without_rendering()
    pyplot.close(names["figure"])
    claim(**names)
    assert f"(gallery/{script.stem}.png)" in (ROOT / "docs/gallery.md").read_text(encoding="utf-8")
    assert (ROOT / f"docs/gallery/{script.stem}.png").is_file()
