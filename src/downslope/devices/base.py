"""One device of one array library, reached through the array API standard."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from downslope.support.arrays import Array, DeviceArray
from downslope.support.errors import InputError
from downslope.support.threads import stop_if_abandoned

Arrays: TypeAlias = Sequence[DeviceArray]

Step: TypeAlias = Callable[[Arrays, Arrays], Arrays]
"""From a state and one entry of each table to the next state. It may overwrite the state."""

Scan: TypeAlias = Callable[[Arrays, Arrays], Arrays]
"""From a state and whole tables to the state after a step for each of their entries."""

Record = TypeVar("Record")

MOST_VALUES_AT_ONCE = 1 << 26  # Half a gigabyte of float64: a kernel's work dwarfs its launch.


def scan(step: Step, state: Arrays, tables: Arrays) -> Arrays:
    for entry in range(tables[0].shape[0]):
        stop_if_abandoned()
        state = step(state, [table[entry, ...] for table in tables])
    return state


@dataclass(frozen=True)
class Device:
    xp: Any
    """The library's namespace."""
    place: Any
    """The library's own name for the device."""

    @property
    def values_at_once(self) -> int:
        """How large a temporary array should be."""
        return MOST_VALUES_AT_ONCE

    @property
    def supports_triton(self) -> bool:
        return False

    def activate_context(self) -> AbstractContextManager[object]:
        """Return a context in which kernels launch on this device and keep their dtypes."""
        return nullcontext()

    def runs(self, n_rows: int, width: int) -> Iterator[slice]:
        """Runs of rows that suit the device at `width` values a row. No rows make one empty run."""
        step = max(self.values_at_once // max(width, 1), 1)
        for start in range(0, n_rows or 1, step):
            stop_if_abandoned()
            yield slice(start, min(start + step, n_rows))

    def check_usable(self) -> None:
        try:
            has_float64 = self.full((), 0.0).dtype == self.xp.float64
        except (TypeError, ValueError):
            has_float64 = False
        if not has_float64:
            raise InputError(
                f"The device {self.place} has no float64, which accurate sums need. "
                "Fit on the CPU: pass a NumPy array, and leave device out."
            )

    def adopt(self, X: DeviceArray) -> DeviceArray:
        """The caller's array, checked and ready to be read. It is not copied."""
        self.check_usable()
        if self.xp.isdtype(X.dtype, "complex floating"):
            raise InputError("Complex data not supported: X must hold real numbers.")
        return X

    def put(self, values: Array) -> DeviceArray:
        """The array on this device. It may share the original's memory."""
        values = np.require(values, requirements=["C", "W"])
        # NumPy calls an array contiguous whatever the stride of an axis of length 1.
        values = values.copy() if min(values.strides, default=0) < 0 else values
        return self.xp.asarray(values, device=self.place)

    def put_all(self, record: Record) -> Record:
        """A copy of a dataclass or a list, with every array inside it on this device."""
        found: Any = record
        if isinstance(found, np.ndarray):
            found = self.put(found)
        elif isinstance(found, list):
            found = list(map(self.put_all, found))
        elif is_dataclass(found) and not isinstance(found, type):
            parts = {part.name: self.put_all(getattr(found, part.name)) for part in fields(found)}
            found = replace(found, **parts)
        return found  # type: ignore[no-any-return]

    def fetch(self, values: DeviceArray) -> Array:
        """The array in NumPy. It may share the original's memory, and so must not be changed."""
        return np.from_dlpack(values, device="cpu")

    def full(self, shape: tuple[int, ...], value: float) -> DeviceArray:
        return self.xp.full(shape, value, dtype=self.xp.float64, device=self.place)

    def floats(self, values: DeviceArray) -> DeviceArray:
        """In float64, unless they are in float32, which widens by itself on meeting float64."""
        is_float = values.dtype in (self.xp.float32, self.xp.float64)
        return values if is_float else self.xp.astype(values, self.xp.float64)

    def take(self, values: DeviceArray, index: DeviceArray, axis: int = 0) -> DeviceArray:
        """No position may be negative."""
        return self.xp.take(values, index, axis=axis)

    def scanner(self, step: Step) -> Scan:
        """`scan` with this step, in the fastest way that the device has."""
        return partial(scan, step)
