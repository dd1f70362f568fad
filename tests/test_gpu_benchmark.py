"""`benchmarks/gpu.py` at a small scale on the CPU, since it is seldom run where it belongs."""

from pathlib import Path

import pytest
from libraries import needs_torch

pytestmark = pytest.mark.filterwarnings("ignore::downslope.FitWarning")


@pytest.fixture
def run_benchmark(monkeypatch, capsys):
    needs_torch()
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import gpu

    def run(*names):
        monkeypatch.setattr(gpu, "RUN_COUNT", 1)
        monkeypatch.setattr("sys.argv", ["gpu.py", "--device", "cpu", "--scale", "0.0012", *names])
        return gpu.main(), *capsys.readouterr()

    return run


def test_every_check_passes_and_every_race_has_a_peer(run_benchmark):
    status, table, _ = run_benchmark()
    assert status == 0
    assert table.count("\nok ") == 28
    assert table.count(" float32 |") == 6
    assert "none ran" not in table


def test_failing_peer_does_not_end_race(run_benchmark, monkeypatch):
    monkeypatch.setattr("gpu_peers.run_newton", None)
    status, table, log = run_benchmark("logistic")
    assert status == 0
    assert "Newton failed" in log
    assert table.count("L-BFGS") == 2
