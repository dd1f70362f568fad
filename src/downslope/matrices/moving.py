"""Moving rows to the device that a user has asked for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from downslope.devices.base import Device
from downslope.matrices.device_numbers import Resident
from downslope.matrices.storage import Codes, Numbers, Storage, WrittenOut
from downslope.support.errors import InputError

_FEW_VALUES = 1 << 28
_MOST_ZEROS_PER_VALUE = 16
_MOST_ZEROS_PER_CODE = 256  # Levels are written out only a run of rows at a time.
_RUN_VALUES = 1 << 22


def moved(storage: Storage, device: Device) -> Storage:
    """Categories stay as codes. A sparse matrix becomes dense columns."""
    if storage.device == device:
        return storage
    dense = storage.dense
    if isinstance(dense, Resident) and dense.device.xp is device.xp:
        values = device.xp.asarray(dense.values, device=device.place)
        return replace(storage, dense=Resident(values, device, dense.host))
    if storage.sparse is not None:
        _refuse_if_mostly_zeros(storage)
        if not isinstance(storage.sparse, Codes):
            storage = Storage(WrittenOut(dense, storage.sparse), index=storage.index)
    return replace(storage, dense=_copied(storage.dense, device))


def _copied(numbers: Numbers, device: Device) -> Resident:
    xp, whole = device.xp, Storage(numbers)
    dtype = xp.float32 if numbers[:1].dtype == np.float32 else xp.float64
    values = xp.empty(numbers.shape, dtype=dtype, device=device.place)
    step = max(_RUN_VALUES // max(whole.n_dense, 1), 1)
    for start in range(0, whole.n_rows, step):
        rows = slice(start, min(start + step, whole.n_rows))
        values[rows, :] = device.floats(device.put(numbers[rows]))
    return Resident(values, device, numbers)


def _refuse_if_mostly_zeros(storage: Storage) -> None:
    has_codes = isinstance(storage.sparse, Codes)
    most = _MOST_ZEROS_PER_CODE if has_codes else _MOST_ZEROS_PER_VALUE
    is_small = storage.dense.shape[0] * storage.n_columns <= _FEW_VALUES
    if is_small or storage.n_columns <= most * storage.values_per_row:
        return
    what = (
        f"The categories have {storage.n_sparse:,} levels"
        if has_codes
        else f"X is a sparse matrix of {storage.n_sparse:,} columns"
    )
    raise InputError(
        f"{what}, and a device would have to write out all their zeros. "
        "Leave device out: the CPU skips them."
    )
