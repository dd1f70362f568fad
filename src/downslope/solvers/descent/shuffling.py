"""The order in which an epoch visits the rows."""

import numpy as np

from downslope.matrices.held import HeldMatrix
from downslope.support.arrays import Index

_CACHED_VALUES = 1 << 22
_RUN_ROWS, _RUNS_PER_WINDOW = 16, 256
_WINDOW_ROWS = _RUN_ROWS * _RUNS_PER_WINDOW


def order_for(part: HeldMatrix, generator: np.random.Generator) -> Index:
    """Rows on a device need no other kernel, so none is compiled to shuffle them."""
    return shuffled(part.n_rows, part.values_per_row, generator, part.storage.device is None)


def shuffled(
    n_rows: int, values_per_row: float, generator: np.random.Generator, may_compile: bool = True
) -> Index:
    """Every row once.

    On large data, a jump to a new page of memory costs more than a step. So there each *window*
    of the order mixes short runs of neighbouring rows, one from each part of the data. That also
    gives every window a fair share of a sorted table.
    """
    windows = n_rows // _WINDOW_ROWS
    if n_rows * values_per_row < _CACHED_VALUES or windows < 8:
        if not may_compile:
            return generator.permutation(n_rows)
        from downslope.kernels.permuting import permute

        order = np.empty(n_rows, np.intp)
        permute(generator.random(n_rows), order)
        return order
    runs = np.arange(_RUNS_PER_WINDOW * windows).reshape(_RUNS_PER_WINDOW, windows)
    starts = _RUN_ROWS * generator.permuted(runs, axis=1).T
    run, offset = np.divmod(generator.permutation(_WINDOW_ROWS), _RUN_ROWS)
    order, filled = np.arange(n_rows), windows * _WINDOW_ROWS
    by_window = order[:filled].reshape(windows, _WINDOW_ROWS)
    starts.take(run, axis=1, out=by_window, mode="clip")  # Any other mode makes a copy.
    by_window += offset
    places = generator.choice(filled, n_rows - filled, replace=False)  # For the rows left over.
    order[filled:], order[places] = order[places], np.arange(filled, n_rows)
    return order
