"""The products that any storage offers, and the choice between their forms."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from downslope.formulas.losses import Loss
from downslope.matrices.array_rows import ArrayRows
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import Resident
from downslope.matrices.device_rows import DeviceRows
from downslope.matrices.storage import Storage
from downslope.support.arrays import Array, Index
from downslope.support.threads import parallel_map

COMPILE_ABOVE = 2_000_000
"""Stored values from which kernels repay the time that loading Numba takes."""

TRITON_ABOVE = 1 << 24
"""Stored values from which a GPU pass is bound by memory, so that fused kernels gain."""


class Rows(Protocol):
    """A matrix Z of terms: a column of ones, the dense columns in a basis, the sparse columns.

    Coefficients are a vector, or a matrix with a column for each score. Weights of `None` are 1.
    """

    storage: Storage
    basis: Basis
    max_magnitudes: Array | None
    """Each term's largest absolute value, if `column_sums` has found it at no extra cost."""

    def take(self, rows: Index) -> Rows:
        """These rows only."""

    def times(self, coef: Array) -> Array:
        """Z @ coef."""

    def transposed_times(self, by: Array) -> Array:
        """Z.T @ by."""

    def gram(self, weights: Array | None, target: Array | None = None, shift: float = 0.0) -> Array:
        """Z.T @ diag(weights) @ Z, with `target - shift` as a last column of Z if given."""

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        """Each term's weighted sum and weighted sum of squares."""

    def loss_sums(
        self, loss: Loss, coef: Array, target: Array, weights: Array | None
    ) -> tuple[float, Array, Array]:
        """The weighted sum of the loss, its gradient, and each row's unweighted curvature.

        The curvature stays where the rows are. `target` and `weights` must never change.
        """

    def hessian_times(self, curvature: Array, weights: Array | None, direction: Array) -> Array:
        """The Hessian that goes with `loss_sums`' curvature, times `direction`."""


def times_once(storage: Storage, basis: Basis, coef: Array) -> Array:
    """`Rows.times` for rows that are read only once, which seldom repays loading a kernel."""
    if storage.sparse is not None or storage.device is not None:
        return rows_of(storage, basis).times(coef)
    if len(chunks := list(storage.chunks())) < 2:
        return ArrayRows(storage, basis).times(coef)
    scores = np.empty((storage.n_rows, *coef.shape[1:]))
    is_slight, intercept = basis.is_slight_for(storage), coef[0] - basis.shift @ coef[1:]

    def write(rows: slice) -> None:
        dense = storage.dense_rows(rows)
        if is_slight:
            np.add(dense @ coef[1:], intercept, out=scores[rows])
        else:
            scores[rows] = ArrayRows(Storage(dense), basis).times(coef)

    parallel_map(write, chunks)
    return scores


def compute_max_score(rows: Rows, coef: Array) -> float:
    """Return the largest magnitude in Z @ coef."""
    if isinstance(rows, DeviceRows):
        return rows.compute_max_score(coef)
    largest = 0.0
    for indices in rows.storage.runs(coef[0].size):
        scores = (rows if indices is None else rows.take(indices)).times(coef)
        largest = np.maximum.reduce(np.abs(scores, out=scores), axis=None, initial=largest)
    return float(largest)


def rows_of(storage: Storage, basis: Basis, rows_in_all: int = 0) -> Rows:
    """The faster form for this size and shape, or for that of the data that this is a part of."""
    if storage.device is not None:
        return _create_device_rows(storage, basis)
    n_rows = max(storage.n_rows, rows_in_all)
    is_small = n_rows * storage.values_per_row < COMPILE_ABOVE
    # Rows wider than they are many do not fit a tile in cache, and BLAS suits them.
    if is_small or storage.n_dense > n_rows:
        return ArrayRows(storage, basis)
    from downslope.matrices.kernel_rows import KernelRows

    return KernelRows(storage, basis)


def _create_device_rows(storage: Storage, basis: Basis) -> Rows:
    dense = storage.dense
    if not (
        isinstance(dense, Resident)
        and dense.is_float
        and storage.sparse is None
        and not basis.has_units
        and storage.n_rows * storage.n_dense >= TRITON_ABOVE
        and dense.device.supports_triton
    ):
        return DeviceRows(storage, basis)
    from downslope.matrices.triton_rows import TritonRows

    return TritonRows(storage, basis)
