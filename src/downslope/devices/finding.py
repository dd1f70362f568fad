"""Which device an array is on, or a name stands for. NumPy's arrays load no other library."""

import sys
from typing import Any

import numpy as np

from downslope.devices.base import Device
from downslope.support.arrays import Array
from downslope.support.errors import InputError


def device_of(values: Any) -> Device | None:
    """`None` for NumPy's arrays, and for anything that is not an array."""
    if isinstance(values, np.ndarray | np.generic):
        return None
    # PyTorch is loaded already if anything made a tensor.
    if (torch := sys.modules.get("torch")) is not None and isinstance(values, torch.Tensor):
        from downslope.devices.pytorch import TorchDevice

        return TorchDevice.at(values.device)
    if hasattr(type(values), "__array_namespace__") and hasattr(type(values), "__dlpack__"):
        return Device(values.__array_namespace__(), values.device)
    return None


def device_named(name: Any) -> Device:
    """The PyTorch device that a user has asked for, if it is here and usable."""
    try:
        from downslope.devices.pytorch import TorchDevice
    except ImportError as problem:
        raise InputError(
            f"device={name!r} needs PyTorch ({problem}). Install downslope[gpu], "
            "or leave device out."
        ) from None
    return TorchDevice.named(name)


def on_host(values: Any) -> Any:
    """Another library's array as NumPy's, and anything else as it is."""
    device = device_of(values)
    return values if device is None else device.fetch(values)


def fetch_float64(values: Any) -> Any:
    """`on_host`, but a real array is first converted to float64 on its device, which is faster."""
    if (device := device_of(values)) is None or device.xp.isdtype(values.dtype, "complex floating"):
        return on_host(values)
    return device.fetch(device.xp.astype(values, device.xp.float64, copy=False))


def beside(X: Any, answer: Array) -> Any:
    """The answer in X's library and on its device. Only NumPy can hold text."""
    device = device_of(X)
    return answer if device is None or answer.dtype.kind not in "biuf" else device.put(answer)
