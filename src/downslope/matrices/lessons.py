"""A matrix's rows in a given order, a piece at a time, as the training loop takes them."""

import numpy as np

from downslope.kernels.stepping import Lesson
from downslope.matrices.kernel_rows import KernelRows, read_only
from downslope.support.arrays import Array, Index
from downslope.support.threads import stop_if_abandoned

_MADE_VALUES_PER_PIECE = 1 << 20


class Lessons:
    def __init__(self, rows: KernelRows, target: Array, weights: Array | None) -> None:
        self.rows = rows
        self._target = read_only(np.ascontiguousarray(target))
        self._weights = read_only(np.empty(0) if weights is None else np.ascontiguousarray(weights))
        self.mean_weight = 1.0 if weights is None else float(weights.mean())

    def pieces(self, order: Index, batch_size: int, most_rows: float) -> list[Index]:
        """The order cut into whole batches."""
        storage = self.rows.storage
        if storage.array is None:
            most_rows = min(most_rows, _MADE_VALUES_PER_PIECE / (storage.n_dense + 1))
        step = max(int(most_rows) // batch_size, 1) * batch_size
        return [order[start : start + step] for start in range(0, len(order), step)]

    def on(self, piece: Index) -> Lesson:
        stop_if_abandoned()
        return Lesson(self.rows.block(piece), piece, self._target, self._weights)
