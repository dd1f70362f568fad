"""Caching, processes and threads. Each test starts fresh interpreters."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import downslope
from downslope.formulas.losses import Squared
from downslope.matrices.basis import Basis
from downslope.matrices.kernel_rows import KernelRows
from downslope.matrices.storage import Storage
from downslope.support.threads import own_threads, parallel_map, stop_if_abandoned, usable_cores

PASS = """
import sys, numpy as np
from contextlib import nullcontext
from downslope.formulas import losses
from downslope.matrices.basis import Basis
from downslope.matrices.kernel_rows import KernelRows
from downslope.matrices.storage import Storage
from downslope.support import progress
compiled = []
def one_pass(loss=losses.Squared()):
    rows = KernelRows(Storage(np.ones((200_000, 2))), Basis.plain(2))
    with progress.watched_by(lambda title, steps: nullcontext(compiled.append(title))):
        return rows.loss_sums(loss, np.ones(3), np.zeros(200_000), None)[0] / 200_000
"""


def start(code, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        [sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    said, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return said.split()


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, and a way to run one kernel from it."""
    package = Path(downslope.__file__).parent
    shutil.copytree(package, tmp_path / "downslope", ignore=shutil.ignore_patterns("__pycache__"))

    def run(**environment):
        code = PASS + "print(one_pass(), len(compiled))"
        return output(start(code, PYTHONPATH=tmp_path, **{"NUMBA_CACHE_DIR": ""} | environment))

    return tmp_path / "downslope", run


def test_a_second_process_compiles_nothing_and_an_upgrade_is_never_stale(installed):
    package, run = installed
    assert run() == ["4.5", "1"]
    assert run() == ["4.5", "0"]
    formulas = package / "formulas" / "losses.py"
    formulas.write_text(formulas.read_text().replace("0.5 * error * error", "2.00 * error * error"))
    assert run() == ["18.0", "1"]


def test_an_install_with_nowhere_to_write_still_works(installed, tmp_path):
    package, run = installed
    # A file where the folder should be stops even the superuser.
    (package / "kernels" / "__pycache__").touch()
    (blocked := tmp_path / "blocked").touch()
    assert run(XDG_CACHE_HOME=blocked, HOME=blocked) == ["4.5", "1"]


def test_racing_processes_each_get_their_own_formula(tmp_path):
    expected = {"Squared()": "4.5", "Huber(1.0)": "2.5", "SquaredHinge()": "16.0"}
    for _ in ("racing to write", "reading what was written"):
        racers = [
            start(f"{PASS}print(one_pass(losses.{loss}))", NUMBA_CACHE_DIR=tmp_path)
            for loss in expected
        ]
        assert [output(racer)[0] for racer in racers] == list(expected.values())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_can_use_threads_and_compile():
    code = """
import os
one_pass()
if (child := os.fork()) == 0:
    print(one_pass(), one_pass(losses.Huber(1.0)), flush=True)
    os._exit(0)
os.waitpid(child, 0)
"""
    assert output(start(PASS + code)) == ["4.5", "2.5"]


def test_one_thread_can_import_kernels_while_another_compiles_the_first():
    code = """
import faulthandler, threading
from numba.core.compiler_lock import global_compiler_lock
faulthandler.dump_traceback_later(60, exit=True)
importing = threading.Thread(target=__import__, args=["downslope.kernels.network_learner"])
with global_compiler_lock:
    importing.start()
    importing.join(0.5)
    rows = KernelRows(Storage(np.ones((1, 2))), Basis.plain(2))
    print(rows.loss_sums(losses.Squared(), np.ones(3), np.zeros(1), None)[0])
"""
    assert output(start(PASS + code)) == ["4.5"]


def test_kernels_are_right_on_a_generic_processor(tmp_path):
    code = """
X = np.random.default_rng(0).normal(size=(99, 30))
gram = KernelRows(Storage(X), Basis.plain(30)).gram(None)
print(np.allclose(gram[1:, 1:], X.T @ X), round(one_pass(losses.Logistic()), 12))
"""
    found = output(start(PASS + code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=tmp_path))
    assert found == ["True", str(round(np.logaddexp(0, 3), 12))]


def test_a_small_fit_loads_neither_numba_nor_polars():
    code = """
import sys, numpy as np, downslope as ds
X = np.random.default_rng(0).normal(size=(5000, 10))
ds.LinearRegressor(alpha="cv", l1_ratio=1).fit(X, X[:, 0]).predict(X)
print("numba" in sys.modules, "polars" in sys.modules)
"""
    assert output(start(code)) == ["False", "False"]


def test_a_formula_from_outside_is_not_mistaken_for_ours():
    class Lookalike(NamedTuple):
        def value(self, score, target):
            return 7.0 * score

        slope = curvature = value

    Lookalike.__name__ = Lookalike.__qualname__ = "Squared"
    rows = KernelRows(Storage(np.ones((1, 1))), Basis.plain(1))
    values = [rows.loss_sums(f, np.ones(2), np.zeros(1), None)[0] for f in (Squared(), Lookalike())]
    assert values == [2.0, 14.0]


def threads_used():
    def work(_):
        time.sleep(0.01)
        return threading.get_ident()

    return len(set(parallel_map(work, range(16))))


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_environment_limits_are_honoured(variable, monkeypatch):
    monkeypatch.setenv(variable, "1")
    assert threads_used() == 1


def test_threadpoolctl_limits_are_honoured_and_restored(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # A local Dask cluster leaves it set.
    before = threadpool_info()
    with threadpool_limits(1):
        assert threads_used() == 1
    allowed = min(usable_cores(), *(p["num_threads"] for p in before if p["user_api"] == "blas"))
    with own_threads():
        assert threads_used() == min(allowed, 16) or allowed > 4
    assert threadpool_info() == before


def test_a_failing_task_stops_its_siblings_and_is_the_one_reported():
    def work(number):
        if number == 0:
            time.sleep(0.02)
            raise KeyError("first")
        for _ in range(2000):
            stop_if_abandoned()
            time.sleep(0.005)
        finished.append(number)

    finished = []
    with pytest.raises(KeyError, match="first"):
        parallel_map(work, range(4))
    assert not finished
