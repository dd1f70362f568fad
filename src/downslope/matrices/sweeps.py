"""Visiting rows one by one, in any order, for coordinate ascent on their slopes."""

import numpy as np

from downslope.kernels.dual_coordinates import sweep_rows
from downslope.matrices.kernel_rows import KernelRows, aligned_zeros
from downslope.matrices.rows import Rows
from downslope.support.arrays import Array, Index


class Sweeps(KernelRows):
    """Rows with their `kinks`. The arrays are those that `sweep_rows` describes, in term order."""

    def __init__(self, rows: Rows, kinks: Array) -> None:
        super().__init__(rows.storage, rows.basis)
        self._whole, self._kinks = rows.storage, kinks
        self._tile = aligned_zeros(1, self._width)
        self._give = self._reach = np.empty(0)

    def respond_with(self, give: Array, reach: Array) -> None:
        """Set how the coefficients follow the slopes."""
        self._give = self.spread(give)
        self._reach = self.spread(reach) if reach.any() else np.empty(0)

    def sweep(self, order: Index, slopes: Array, unshrunk: Array) -> Array:
        """Improve `slopes` in place on the rows in `order`, and return the new `unshrunk`."""
        self.storage, spread = self._whole.take(order), self.spread(unshrunk)
        for rows, block in self.blocks(range(len(order))):
            sweep_rows(
                block, order[rows], self._kinks, slopes, self._tile, self._give, self._reach, spread
            )
        return self.packed(spread, unshrunk)
