"""Dense columns on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from downslope.devices.base import Device
from downslope.support.arrays import Array, DeviceArray, Index

if TYPE_CHECKING:
    from downslope.matrices.storage import Numbers


class DeviceNumbers:
    """`Numbers` whose products are done on a device. `[rows]` gives NumPy's, for samples."""

    device: Device
    shape: tuple[int, ...]
    host: Numbers | None = None
    """The same columns as NumPy makes them, where it can."""

    def there(self, rows: slice | DeviceArray) -> DeviceArray:
        """These rows on the device, in float32 or float64."""
        raise NotImplementedError

    def __getitem__(self, rows: slice | Index) -> Array:
        if self.host is not None:
            return self.host[rows]
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[0]))
        return self.device.fetch(self.there(self.device.put(rows.astype(np.int64, copy=False))))

    def _runs(self, index: Index | None) -> Iterator[DeviceArray]:
        n_rows = self.shape[0] if index is None else len(index)
        for run in self.device.runs(n_rows, self.shape[1]):
            yield self.there(run if index is None else self.device.put(index[run]))

    def keep_columns(self, index: Index | None, columns: Index) -> Resident:
        device = self.device
        places = device.put(columns)
        parts = [device.take(values, places, axis=1) for values in self._runs(index)]
        return Resident(device.xp.concat(parts), device)

    def extremes_of_runs(self, index: Index | None) -> Iterator[Array]:
        """For each run of these rows, two rows: its lowest and its highest values."""
        xp = self.device.xp
        for values in self._runs(index):
            if values.shape[0]:
                yield self.device.fetch(xp.stack([xp.min(values, axis=0), xp.max(values, axis=0)]))

    def is_finite(self, index: Index | None) -> bool:
        xp = self.device.xp
        return all(bool(xp.all(xp.isfinite(values))) for values in self._runs(index))


class Resident(DeviceNumbers):
    """An array that is on the device, in any real type and layout. It is never changed."""

    def __init__(self, values: DeviceArray, device: Device, host: Numbers | None = None) -> None:
        self.values, self.device, self.host = values, device, host
        self.shape = tuple(values.shape)
        self.is_float = values.dtype in (device.xp.float32, device.xp.float64)

    def there(self, rows: slice | DeviceArray) -> DeviceArray:
        is_run = isinstance(rows, slice)
        picked = self.values[rows, :] if is_run else self.device.take(self.values, rows)
        return self.device.floats(picked)


class Recipe(Protocol):
    """`Numbers` that are made from the same rows of others."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | Index, /) -> Array: ...

    def maker_on(self, device: Device) -> Callable[[DeviceArray], DeviceArray]:
        """What makes these columns from the others, on a device."""


class _Made(DeviceNumbers):
    def __init__(self, recipe: Recipe, source: DeviceNumbers) -> None:
        self.device, self.shape, self.host = source.device, recipe.shape, recipe
        self._source, self._make = source, recipe.maker_on(source.device)

    def there(self, rows: slice | DeviceArray) -> DeviceArray:
        return self._make(self._source.there(rows))


def made_beside(source: Numbers, recipe: Recipe) -> Numbers:
    """The columns of `recipe`, made on the device of their `source` if it has one."""
    return _Made(recipe, source) if isinstance(source, DeviceNumbers) else recipe


def host_form(numbers: Numbers) -> Numbers:
    """The columns as they were before going to a device, with all that they know of themselves."""
    host = numbers.host if isinstance(numbers, DeviceNumbers) else None
    return numbers if host is None else host
