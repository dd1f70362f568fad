"""Where PyTorch needs more than the array API standard says, or offers more."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from array_api_compat import torch as torch_namespace

from downslope.devices.base import Device, Scan, Step
from downslope.devices.graphs import ReplayedScan, record_cuda_graph
from downslope.support.arrays import Array, DeviceArray
from downslope.support.errors import InputError

_CACHED_VALUES = 1 << 19
# Pinned memory copies many times faster. PyTorch never returns it to the system, hence the limit.
_MIN_PINNED_BYTES, _MAX_PINNED_BYTES = 1 << 20, 1 << 28
_MIN_TRITON_CAPABILITY = (8, 0)  # The first with float64 tensor cores.
_MIN_TRITON_VERSION = (3, 6)
_LEAVE_OUT = "Leave device out to fit on the CPU."

if hasattr(os, "register_at_fork"):  # A child would wait for its parent's OpenMP threads forever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class TorchDevice(Device):
    @classmethod
    def at(cls, place: Any) -> TorchDevice:
        return cls(torch_namespace, place)

    @classmethod
    def named(cls, name: Any) -> TorchDevice:
        try:
            place = torch.device(name if isinstance(name, torch.device) else str(name))
        except RuntimeError:
            raise InputError(
                f"device must name a PyTorch device, such as 'cuda' or 'cuda:1', not {name!r}."
            ) from None
        if place.type == "cuda" and (place.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(
                f"device={name!r} is not available: PyTorch {torch.__version__} finds "
                f"{count or 'no'} CUDA device(s). {_LEAVE_OUT}"
            )
        try:
            probe = torch.zeros(1, device=place)
            probe.cpu()
        except (AssertionError, ImportError, RuntimeError) as error:  # It differs by backend.
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise InputError(
                f"device={name!r} is not available to PyTorch {torch.__version__}: {cause}. "
                f"{_LEAVE_OUT}"
            ) from error
        device = cls.at(probe.device)  # With its number, so that it equals a tensor's own.
        device.check_usable()
        return device

    @property
    def values_at_once(self) -> int:
        most = super().values_at_once
        return min(most, _CACHED_VALUES) if self.place.type == "cpu" else most

    @property
    def supports_triton(self) -> bool:
        return self.place.type == "cuda" and _can_run_triton(self.place)

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        """A caller's autocast would train a network in half precision."""
        is_cuda = self.place.type == "cuda"
        with (
            torch.cuda.device(self.place) if is_cuda else nullcontext(),
            torch.autocast(self.place.type, enabled=False),
        ):
            yield

    def adopt(self, X: DeviceArray) -> DeviceArray:
        return super().adopt(_readable(X))

    def fetch(self, values: DeviceArray) -> Array:
        values = _readable(values)
        if values.is_floating_point():
            values = self.floats(values)  # NumPy lacks most of the narrow kinds.
        if values.is_cuda and _MIN_PINNED_BYTES <= values.nbytes <= _MAX_PINNED_BYTES:
            buffer = torch.empty(values.shape, dtype=values.dtype, device="cpu", pin_memory=True)
            values = buffer.copy_(values)
        found: Array = values.numpy(force=True)
        return found

    def take(self, values: DeviceArray, index: DeviceArray, axis: int = 0) -> DeviceArray:
        return values.index_select(axis, index)  # One kernel, where the standard's takes four.

    def scanner(self, step: Step) -> Scan:
        if self.place.type == "cuda":
            return ReplayedScan(step, record_cuda_graph)
        return super().scanner(step)


@functools.cache
def _can_run_triton(device: torch.device) -> bool:
    if not torch.version.cuda or torch.cuda.get_device_capability(device) < _MIN_TRITON_CAPABILITY:
        return False
    # An older PyTorch brings an older Triton, and Triton builds its launcher from C on first use.
    versions = (package.version for package in importlib.metadata.distributions(name="triton"))
    version = tuple(map(int, next(versions, "0.0").split(".")[:2]))
    has_compiler = "CC" in os.environ or any(map(shutil.which, ("gcc", "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return version >= _MIN_TRITON_VERSION and has_compiler and has_headers


def _readable(tensor: DeviceArray) -> DeviceArray:
    if tensor.is_meta:
        raise InputError("A tensor on the meta device has no values.")
    if tensor.layout != torch.strided:
        raise InputError("A sparse tensor is not supported: pass its to_dense(), or SciPy's form.")
    return tensor.detach()
