"""Fits that the user runs side by side, in threads or processes, share the cores and all end."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info

import downslope as ds
from downslope.support import threads

WORK = """
import multiprocessing, sys, threading, joblib, numpy as np, pandas as pd, downslope as ds
rng = np.random.default_rng(0)
X = rng.normal(size=(200_000, 12))
y = X[:, 0] + rng.normal(size=len(X))
sold = pd.date_range("2020", periods=len(X), freq="10min")
table = pd.DataFrame({"x": X[:, 0], "town": rng.choice(["a", "b"], len(X)), "sold": sold, "y": y})
def fit(_=None):
    linear = ds.LinearRegressor().fit(X, y).predict(X[:3])
    encoded = ds.LinearRegressor().fit(table, "y").predict(table[:3])
    network = ds.MLPRegressor().fit(X[:300], y[:300]).predict(X[:3])
    helpers = sum(thread.name.startswith("downslope") for thread in threading.enumerate())
    return [*linear, *encoded, *network], helpers
"""

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")


def run(code):
    """In a fresh interpreter with no limit on threads, and with its workers ended if it hangs."""
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    command = [sys.executable, "-c", WORK + code]
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            assert process.wait(120) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise


@needs_fork
def test_worker_processes_give_the_same_answers_on_one_thread_each():
    run("""
expected, _ = fit()
with multiprocessing.get_context("fork").Pool(2) as pool:
    answers = pool.map(fit, range(2))
answers += joblib.Parallel(max(joblib.cpu_count(), 2), "loky")([joblib.delayed(fit)()] * 2)
for found, helpers in answers:
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert helpers == 0
""")


@needs_fork
def test_a_fork_that_polars_would_hang_in_is_refused_and_no_other(tmp_path):
    run(f"""
import polars as pl
table[:50].to_csv(path := {str(tmp_path / "rows.csv")!r})
def outcomes():
    frame = pl.DataFrame({{"town": ["a", "b"] * 9, "y": y[:18]}})
    for rows in frame, frame.lazy(), path, table[:50]:
        derive = {{"square": "x * x"}} if isinstance(rows, pd.DataFrame) else None
        try:
            yield ds.LinearRegressor(derive=derive).fit(rows, "y").result_.converged
        except ds.FitError as problem:
            yield "spawn" if "spawn" in str(problem) else problem
def in_child():
    return list(outcomes())
def forked(work):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(work)
assert forked(in_child) == in_child() == [True] * 4
assert forked(in_child) == ["spawn"] * 4
np.testing.assert_allclose(forked(fit)[0], fit()[0], rtol=1e-6)
""")


def test_threads_give_the_answers_of_fits_run_alone(rng):
    X = rng.normal(size=(200_000, 12))
    y = X[:, 0] + rng.normal(size=len(X))
    jobs = [(ds.LinearRegressor, len(X)), (ds.MLPRegressor, 300)] * 3

    def fit(make, count):
        return make().fit(X[:count], y[:count]).predict(X[:5])

    together = Parallel(4, "threading", timeout=120)(delayed(fit)(*job) for job in jobs)
    np.testing.assert_allclose(together, [fit(*job) for job in jobs], rtol=1e-12)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_small_wide_fits_hold_blas_to_one_thread_from_any_thread_and_then_free_it(rng):
    X, before, seen = rng.normal(size=(60, 200)), blas_threads(), set()

    class Folds:
        def split(self, X, y):
            seen.update(blas_threads())
            return [(range(40), range(40, 60))]

    def fit():
        ds.LinearRegressor(alpha="cv", cv=Folds()).fit(X, X[:, 0])

    fit()
    Parallel(3, "threading")([delayed(fit)()] * 6)
    assert seen == {1}
    assert blas_threads() == before


@pytest.mark.parametrize(("n_fits", "n_threads"), [(1, 2), (2, 2), (3, 3)])
def test_fits_in_threads_share_one_allowance(n_fits, n_threads, monkeypatch):
    monkeypatch.setattr(threads, "_allowed_threads", lambda _: 2)
    all_there, used = threading.Barrier(n_fits, timeout=60), set()

    def work(_):
        used.add(threading.get_ident())
        time.sleep(0.01)

    def fit():
        with threads.own_threads():
            all_there.wait()
            threads.parallel_map(work, range(20))
            all_there.wait()

    Parallel(n_fits, "threading")([delayed(fit)()] * n_fits)
    assert len(used) == n_threads
