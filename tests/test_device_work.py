"""Counts of the work in a fit on a GPU, which bound its time and need no hardware."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libraries import device_for, enable_triton, needs_torch, onto
from problems import correlated, estimator, target_for

from downslope.formulas.activations import ReLU
from downslope.formulas.losses import Logistic, Squared
from downslope.formulas.optimizers import Adam, Pull
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import Resident
from downslope.matrices.device_rows import DeviceRows
from downslope.matrices.rows import rows_of
from downslope.matrices.storage import Storage
from downslope.solvers.descent.network_layout import NetworkLayout

pytestmark = pytest.mark.triton
PRODUCTS = ["times", "transposed_times", "gram", "column_sums", "loss_sums", "hessian_times"]


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels launched so far. They are not run."""
    enable_triton(monkeypatch)
    from triton.runtime.jit import KernelInterface

    names = []
    monkeypatch.setattr(
        KernelInterface,
        "__getitem__",
        lambda kernel, grid: lambda *_, **__: names.append(kernel.fn.__name__),
    )
    return names


@pytest.mark.parametrize(("loss", "max_read_count"), [("squared", 4), ("log", 8), ("poisson", 8)])
def test_fit_reads_rows_few_times(loss, max_read_count, rng, monkeypatch):
    """Solvers ask the array form for the same products as they ask the slower interpreter."""
    X, row_counts = correlated(rng, 200_000, 16), []

    def count_rows(product):
        return lambda rows, *args: row_counts.append(rows.storage.n_rows) or product(rows, *args)

    for name in PRODUCTS:
        monkeypatch.setattr(DeviceRows, name, count_rows(getattr(DeviceRows, name)))
    y = target_for(loss, 2 * (loss == "log"), X, rng)
    assert estimator(loss).fit(onto("torch", X), y).result_.converged
    assert 1 <= sum(row_counts) / len(X) <= max_read_count


def test_each_product_of_one_score_is_one_kernel(launches):
    storage = Storage(Resident(onto("torch", np.ones((9, 3))), device_for("torch")))
    rows, coef, per_row = rows_of(storage, Basis.plain(3)), np.ones(4), np.ones(9)
    rows.times(coef)
    rows.transposed_times(per_row)
    rows.gram(per_row, per_row)
    rows.column_sums(per_row)
    rows.loss_sums(Logistic(), coef, per_row, per_row)
    rows.hessian_times(per_row, per_row, coef)
    assert len(launches) == len(PRODUCTS)


def test_network_step_only_allocates_and_launches(launches):
    """Any other operation could copy from the host or wait for the device."""
    from torch.utils._python_dispatch import TorchDispatchMode

    from downslope.solvers.descent.triton_step import TritonNetworkStep

    operations = set()

    class RecordOperations(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if not operation.is_view:
                operations.add(operation)
            return operation(*args, **(kwargs or {}))

    layout = NetworkLayout(ReLU(), [(4, 8), (8, 8), (8, 1), (8,), (8,), (1,)])
    flat = onto("torch", np.zeros(layout.offsets[-1], np.float32))
    step = TritonNetworkStep(
        device_for("torch"), layout, Squared(), Adam(), Pull(*[flat] * 3), flat
    )
    losses, *entries = (onto("torch", np.ones(shape)) for shape in (16, 3, (3, 16), (16, 4)))
    with RecordOperations():
        step([flat, flat, flat, losses], entries)
    assert operations == {needs_torch().ops.aten.new_empty.default}
    assert len(launches) == 6


def compile_kernels(*arguments):
    script = Path(__file__).with_name("triton_compilation.py")
    output = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", script, *map(str, arguments)],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    kernels = json.loads(output)
    assert len({kernel["name"] for kernel in kernels}) == 7
    return kernels


@pytest.mark.usefixtures("launches")
def test_kernels_compile_for_sm90_without_spills():
    shapes = [f"{count}:float{bits}" for count in (64, 256, 1024) for bits in (32, 64)]
    assert not [kernel for kernel in compile_kernels(90, 10, 1, *shapes) if kernel["spilled_bytes"]]


@pytest.mark.usefixtures("launches")
def test_widest_kernels_compile_for_sm80_within_consumer_shared_memory():
    kernels = compile_kernels(80, 64, 128, "4096:float64")
    assert max(kernel["shared_bytes"] for kernel in kernels) <= 99 * 1024
