"""The array libraries that stand in for a GPU.

With DOWNSLOPE_TEST_DEVICE=cuda, PyTorch's tensors are on a real one, and Triton compiles its
kernels. Otherwise Triton interprets them on the CPU.
"""

import os

import array_api_strict
import numpy as np
import pytest

from downslope.devices.finding import device_of

LIBRARIES = ["strict", "torch"]
TORCH_DEVICE = os.environ.get("DOWNSLOPE_TEST_DEVICE", "cpu")

# Triton reads this when it is first imported, which PyTorch's optimizers can also cause.
os.environ.setdefault("TRITON_INTERPRET", str(int(TORCH_DEVICE == "cpu")))


def needs_torch():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    torch.set_num_threads(1)
    return torch


def enable_triton(monkeypatch):
    """Send even the smallest tensors through the Triton kernels."""
    needs_torch()
    pytest.importorskip("triton", reason="Triton is not installed")
    monkeypatch.setattr("downslope.devices.pytorch.TorchDevice.supports_triton", True)
    monkeypatch.setattr("downslope.matrices.rows.TRITON_ABOVE", 0)


def onto(library, values):
    """A copy of a NumPy array: a tensor, or on a device that NumPy cannot read."""
    values = np.array(values)
    if library == "torch":
        return needs_torch().from_numpy(values).to(TORCH_DEVICE)
    return array_api_strict.asarray(values, device=array_api_strict.Device("device1"))


def device_for(library):
    return device_of(onto(library, 0.0))
