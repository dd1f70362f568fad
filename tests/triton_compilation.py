"""Compiles the kernels that a fit launches, for a GPU that need not be present, and runs none.

Run as a script, because a process that has imported Triton's interpreter cannot compile. It prints
each kernel's name, registers per thread, spilled bytes and shared memory as JSON.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from downslope.devices.pytorch import TorchDevice
from downslope.formulas.activations import Swish
from downslope.formulas.losses import Logistic, Softmax
from downslope.formulas.network import Network
from downslope.formulas.optimizers import AdamW, Pull
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import Resident
from downslope.matrices.held import HeldMatrix
from downslope.matrices.storage import Storage
from downslope.matrices.triton_rows import TritonRows
from downslope.solvers.descent.device_network import DeviceNetwork

ROW_COUNT = 256


def intercept_launches(capability):
    """Make every launch only compile, and return the list that collects the compiled kernels."""
    compiled_kernels, run = [], triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = lambda *arguments, **options: compiled_kernels.append(
        run(*arguments, **options | {"warmup": True})
    )
    TorchDevice.supports_triton = True
    return compiled_kernels


def create_rows(column_count, dtype):
    values = torch.zeros(ROW_COUNT, column_count, dtype=getattr(torch, dtype))
    storage = Storage(Resident(values, TorchDevice.at(values.device)))
    return TritonRows(storage, Basis.plain(column_count))


def launch_passes(rows, class_count):
    ones, term_count = np.ones(ROW_COUNT), 1 + rows.storage.n_columns
    rows.loss_sums(Logistic(), np.zeros(term_count), ones, None)
    rows.loss_sums(Softmax(), np.zeros((term_count, class_count)), ones, None)
    rows.gram(None, ones)


def launch_network_step(rows, score_count):
    generator, sizes = np.random.default_rng(0), [rows.storage.n_columns, 256, 256, score_count]
    network, matrix = Network.random(Swish(), sizes, 1.0, generator), HeldMatrix(rows, np.ones(256))
    stepper = DeviceNetwork(network, matrix, ROW_COUNT, Pull(0.0, 0.1, 1.0), np.ones((3, 2)))
    stepper.draw_dropout(0.1, generator)
    loss = Logistic() if score_count == 1 else Softmax()
    stepper.run(loss, AdamW(), np.arange(ROW_COUNT), (0.1, 0.1), False)


def measure_resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    register_count, stack_bytes = map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())
    return {
        "name": kernel.name,
        "registers": register_count,
        "spilled_bytes": stack_bytes,
        "shared_bytes": kernel.metadata.shared,
    }


def main(capability, class_count, network_score_count, *shapes):
    """Each of `shapes` is a column count and a dtype, such as `256:float32`."""
    compiled_kernels = intercept_launches(int(capability))
    for column_count, dtype in (shape.split(":") for shape in shapes):
        launch_passes(rows := create_rows(int(column_count), dtype), int(class_count))
    launch_network_step(rows, int(network_score_count))
    print(json.dumps(list(map(measure_resources, dict.fromkeys(compiled_kernels)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
