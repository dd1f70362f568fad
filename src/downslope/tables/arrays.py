"""Checking arrays and sparse matrices without copying them.

Some messages carry the phrases that scikit-learn's users, and its checks, look for.
"""

import sys
from typing import Any

import numpy as np

from downslope.devices.finding import device_of, fetch_float64, on_host
from downslope.matrices.device_numbers import Resident
from downslope.matrices.storage import Storage, not_finite
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.reductions import compute_range

_KEPT_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_LARGEST_TARGET = 1e150


def is_sparse(X: object) -> bool:
    # SciPy is loaded already if anything made a sparse matrix.
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def array_storage(X: Any) -> Storage:
    """Finiteness is left to the first pass over the rows."""
    sparse, device = is_sparse(X), device_of(X)
    values = X if sparse or device is not None else _numbers(X, "X")
    if values.ndim != 2:
        raise InputError(
            f"X must have rows and columns, but has {values.ndim} dimension(s). Reshape your data: "
            "X.reshape(-1, 1) makes one column, and X.reshape(1, -1) one row."
        )
    for count, name in zip(values.shape, ("sample", "feature"), strict=True):
        if not count:
            raise InputError(
                f"X has 0 {name}(s) (shape={tuple(values.shape)}) while a minimum of 1 is required."
            )
    if device is not None:
        return Storage(Resident(device.adopt(X), device))
    return Storage(np.empty((X.shape[0], 0)), _compressed(X)) if sparse else Storage(values)


def _numbers(given: Any, name: str) -> Array:
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(np.float64), np.nan)
    given = on_host(given)
    try:
        values = np.asarray(given)
        kind = values.dtype.kind
        if values.dtype in _KEPT_FLOATS or (kind in "iub" and values.dtype.isnative):
            return values
        if kind not in "cmM":
            return values.astype(np.float64)
    except ValueError as problem:
        advice = " Pass a table to use text columns." if name == "X" else ""
        raise InputError(f"{name} must hold numbers ({problem}).{advice}") from None
    found = "Complex data" if kind == "c" else "Dates in an array are"
    raise InputError(f"{found} not supported: {name} must hold real numbers.")


def _compressed(X: Any) -> Any:
    from scipy.sparse import csr_array

    if X.dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers.")
    rows = csr_array(X if X.dtype in _KEPT_FLOATS else X.astype(np.float64))
    if rows.nnz and rows.indices.view(f"u{rows.indices.itemsize}").max() >= rows.shape[1]:
        raise InputError("X is a damaged sparse matrix: it has entries outside its columns.")
    if not rows.has_canonical_format:
        rows = rows.copy()  # It shares the caller's arrays.
        rows.sum_duplicates()
    return rows


def one_per_row(values: Array, name: str, n_rows: int) -> Array:
    if values.ndim == 2 and values.shape[1] == 1 and name == "y":
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} should be a 1d array, but its shape is {values.shape}.")
    if len(values) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but {name} has {len(values):,}.")
    return values


def finite_vector(given: Any, name: str, n_rows: int) -> Array:
    """A float64 for each row."""
    values = one_per_row(_numbers(fetch_float64(given), name), name, n_rows)
    values = values.astype(np.float64, copy=False)
    lowest, highest = compute_range(values)
    if not -_LARGEST_TARGET < lowest <= highest < _LARGEST_TARGET:
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise not_finite(name, values[row], f"row {row}")
        raise InputError(f"{name} has values past {_LARGEST_TARGET:g}. Give it in larger units.")
    return values


def row_weights(given: Any, n_rows: int, name: str = "sample_weight") -> Array:
    weights = weights_of_part(given, n_rows, name)
    check_some_weight(weights)
    return weights


def check_some_weight(weights: Array) -> None:
    if not weights.any():
        raise InputError("Every weight is zero, which leaves no row that counts.")


def weights_of_part(given: Any, n_rows: int, name: str = "sample_weight") -> Array:
    """These may all be zero."""
    weights = finite_vector(np.full(n_rows, given) if np.isscalar(given) else given, name, n_rows)
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise InputError(f"{name} is negative ({weights[row]:g}) at row {row} (counting from 0).")
    return weights
