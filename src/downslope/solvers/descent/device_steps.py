"""The loop over batches on a device: the array form of `kernels.stepping`.

The rows come a *window* at a time. A few large operations lay out a table with an entry for each
of the window's steps, of all that the step needs. So a step reads nothing from the host, and
its arrays always have the same shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from downslope.devices.base import Arrays, Scan, Step
from downslope.formulas.optimizers import Optimizer
from downslope.matrices.device_rows import DeviceRows
from downslope.support.arrays import Array, DeviceArray, Index


class Pace(NamedTuple):
    """The rate moves in a line from `rate`, by `rate_change` a step."""

    rate: float
    rate_change: float
    steps_before: int
    shrinks_last_batch: bool
    """Whether a short last batch is averaged over its own rows, as in the textbook."""


class Batch(NamedTuple):
    """One step's entries of the tables. A short last batch is filled up with rows of no weight."""

    inputs: Arrays
    target: DeviceArray
    weights: DeviceArray
    shares: DeviceArray
    """Each row's part in the gradient."""
    rate: DeviceArray
    faded: Arrays

    @classmethod
    def of(cls, entries: Arrays) -> Batch:
        per_step, per_row, *inputs = entries
        target, weights, shares = (per_row[row, :] for row in range(3))
        return cls(inputs, target, weights, shares, per_step[0], [per_step[1], per_step[2]])


class DeviceSteps:
    def __init__(
        self, rows: DeviceRows, target: Array, weights: Array | None, batch_size: int, width: int
    ) -> None:
        """`width` is how many values a step's inputs have for each row."""
        self._rows, self._batch_size = rows, batch_size
        self._target, self._weights = rows.kept(target), rows.kept(weights)
        self.mean_weight = 1.0 if weights is None else float(weights.mean())
        fitting = max(rows.device.values_at_once // (batch_size * (width + 3)), 1)
        self._window_steps = min(fitting, -(-len(target) // batch_size))
        self._scanner: tuple[str, Scan] | None = None

    def count(self, order: Index) -> int:
        return -(-len(order) // self._batch_size)

    def scanner(self, build_step: Callable[[], Step], formulas: Sequence[object]) -> Scan:
        """Return the step's scan, which is cached with its graphs until `formulas` change."""
        key = repr(formulas)  # As tuples, formulas of different classes can be equal.
        if self._scanner is None or self._scanner[0] != key:
            self._scanner = key, self._rows.device.scanner(build_step())
        return self._scanner[1]

    def run(
        self,
        scan: Scan,
        optimizer: Optimizer,
        state: Sequence[Array],
        order: Index,
        pace: Pace,
        inputs_of: Callable[[DeviceRows], Arrays],
    ) -> list[Array]:
        """The state after these rows. `inputs_of` turns a window's rows into `Batch.inputs`."""
        device, size = self._rows.device, self._batch_size
        there: Arrays = [device.put(values) for values in state]
        for first in range(0, self.count(order), self._window_steps):
            piece = order[first * size : (first + self._window_steps) * size]
            count = self.count(piece)
            filled = np.pad(piece.astype(np.int64), (0, count * size - len(piece)), mode="edge")
            steps = np.arange(first, first + count)
            faded = [decay ** (pace.steps_before + 1.0 + steps) for decay in optimizer.decays()]
            per_step = np.column_stack([pace.rate + steps * pace.rate_change, *faded])
            tables = [device.put(per_step), self._per_row(filled, len(piece), pace)]
            for values in inputs_of(self._rows.take(filled)):
                tables.append(device.xp.reshape(values, (count, size, values.shape[1])))
            with device.activate_context():
                there = scan(there, tables)
        return [device.fetch(values).copy() for values in there]

    def _per_row(self, filled: Index, n_real: int, pace: Pace) -> DeviceArray:
        """For each step, three rows: its targets, weights and shares."""
        device, size = self._rows.device, self._batch_size
        xp, index, shape = device.xp, device.put(filled), (len(filled) // size, size)
        is_real = xp.arange(len(filled), device=device.place) < n_real
        real = xp.reshape(xp.astype(is_real, xp.float64), shape)
        weights = real
        if self._weights is not None:
            weights = real * xp.reshape(device.take(self._weights, index), shape)
        counted = xp.sum(real, axis=1, keepdims=True) if pace.shrinks_last_batch else size
        target = xp.reshape(device.take(self._target, index), shape)
        return xp.stack([target, weights, weights / (counted * self.mean_weight)], axis=1)
