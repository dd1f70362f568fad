"""The products on a device, in a few large operations for each run of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from downslope.formulas.losses import Loss
from downslope.matrices.array_rows import bent, loss_arguments, weighted
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import DeviceNumbers, Resident
from downslope.matrices.storage import Storage
from downslope.support.arrays import Array, DeviceArray, Index
from downslope.support.lazy import lazy

_KEPT_ARRAYS = 4


class DeviceRows:
    """`Rows` whose arithmetic is in float64 on a device, whatever type the values have.

    A pass sends the coefficients there and waits once, for its sums. What is known for each row
    may be given as an array that is there already.
    """

    max_magnitudes: Array | None = None

    def __init__(self, storage: Storage, basis: Basis) -> None:
        assert isinstance(storage.dense, DeviceNumbers)
        self.storage, self.basis = storage, basis
        self._dense, self.device = storage.dense, storage.dense.device
        self._xp = self.device.xp
        self._kept: list[tuple[Array, DeviceArray]] = []

    def take(self, rows: Index) -> DeviceRows:
        return DeviceRows(self.storage.take(rows), self.basis)

    def times(self, coef: Array) -> Array:
        return self._fetch(self._compute_scores(coef))

    def compute_max_score(self, coef: Array) -> float:
        """Return the largest magnitude in Z @ coef, without copying the scores to the host."""
        return float(self._xp.max(abs(self._compute_scores(coef))))

    def _compute_scores(self, coef: Array) -> DeviceArray:
        there = self._put_coefficients(coef)
        return self._xp.concat([_scores(columns, there) for _, columns in self._product_runs(coef)])

    def transposed_times(self, by: Array) -> Array:
        there = self._put(by)
        return self._gathered(by, lambda rows, _: there[rows, ...])

    def gram(self, weights: Array | None, target: Array | None = None, shift: float = 0.0) -> Array:
        weights, target = self._put(weights), self._put(target)
        total: DeviceArray = 0.0
        for rows in self._runs(self.storage.n_columns + 2):
            last = [] if target is None else [target[rows, None] - float(shift)]
            terms = self._xp.concat([*self._term_parts(rows), *last], axis=1)
            total += terms.T @ weighted(terms, _part(weights, rows))
        gram = self._fetch(total)
        return np.asarray((gram + gram.T) / 2)  # A general product is symmetric only to rounding.

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        by = (
            self.device.full((self.storage.n_rows,), 1.0) if weights is None else self._put(weights)
        )
        total: DeviceArray = 0.0
        for rows in self._runs(self.storage.n_columns):
            columns, part = self.columns(rows), by[rows]
            sums = [self._across(values, part) for values in (columns, columns * columns)]
            total += self._xp.stack(sums)
        both = self._fetch(total)
        return both[0], both[1]

    def loss_sums(
        self, loss: Loss, coef: Array, target: Array, weights: Array | None
    ) -> tuple[float, Array, DeviceArray]:
        there, target, weights = self._put_coefficients(coef), self.kept(target), self.kept(weights)
        xp, values, curvatures = self._xp, [], []

        def slopes(rows: slice, columns: DeviceArray) -> DeviceArray:
            arguments = loss_arguments(loss, _scores(columns, there), target[rows])
            values.append(xp.sum(weighted(loss.value(*arguments), _part(weights, rows))))
            curvatures.append(loss.curvature(*arguments))
            return weighted(loss.slope(*arguments), _part(weights, rows))

        gradient = self._gathered(coef, slopes)
        return float(xp.sum(xp.stack(values))), gradient, xp.concat(curvatures)

    def hessian_times(self, curvature: Array, weights: Array | None, direction: Array) -> Array:
        there = self._put_coefficients(direction)
        curvature, weights = self._put(curvature), self.kept(weights)

        def changes(rows: slice, columns: DeviceArray) -> DeviceArray:
            moves = _scores(columns, there)
            return weighted(bent(curvature[rows, ...], moves), _part(weights, rows))

        return self._gathered(direction, changes)

    def kept(self, per_row: Array | None) -> DeviceArray:
        """The targets or weights on the device, sent only once. They must never change."""
        if per_row is None:
            return None
        for original, there in self._kept:
            if original is per_row:
                return there
        there = self._put(per_row)
        self._kept = [(per_row, there), *self._kept[: _KEPT_ARRAYS - 1]]
        return there

    def columns(self, rows: slice) -> DeviceArray:
        """Every term but the intercept, for a run of rows."""
        parts = self._column_parts(rows)
        return parts[0] if len(parts) == 1 else self._xp.concat(parts, axis=1)

    def terms(self, rows: slice) -> DeviceArray:
        return self._xp.concat(self._term_parts(rows), axis=1)

    def term_runs(self, width: int) -> Iterator[tuple[slice, DeviceArray]]:
        """All the rows' terms, for work that makes `width` values of each row."""
        return ((rows, self.terms(rows)) for rows in self._runs(width))

    def _runs(self, width: int) -> Iterator[slice]:
        return self.device.runs(self.storage.n_rows, width)

    def _term_parts(self, rows: slice) -> list[DeviceArray]:
        return [self.device.full((rows.stop - rows.start, 1), 1.0), *self._column_parts(rows)]

    def _column_parts(self, rows: slice) -> list[DeviceArray]:
        dense = self._dense.there(rows if self._index is None else self._index[rows])
        dense = dense - self._basis_there.shift
        if self.basis.has_units:
            dense *= self._basis_there.unit
        return [dense] if self.storage.sparse is None else [dense, self._sparse_columns(rows)]

    def _sparse_columns(self, rows: slice) -> DeviceArray:
        """Written out, since adding into shared sums would give other digits on every run."""
        starts, places, values = self._entries
        shape = rows.stop - rows.start, self.storage.n_sparse
        own = slice(int(starts[rows.start]), int(starts[rows.stop]))
        flat = self.device.full((shape[0] * shape[1],), 0.0)
        flat[places[own] - rows.start * shape[1]] = values[own]
        return self._xp.reshape(flat, shape)

    @lazy
    def _entries(self) -> tuple[Index, DeviceArray, DeviceArray]:
        """Where each row's sparse values start, their places if written out, and the values."""
        sparse: Any = self.storage.sparse_rows()
        sparse = sparse.tocsr()
        row_places = np.arange(sparse.shape[0], dtype=np.int64) * sparse.shape[1]
        places = row_places.repeat(np.diff(sparse.indptr)) + sparse.indices
        return sparse.indptr, self.device.put(places), self._put(sparse.data)

    @lazy
    def _index(self) -> DeviceArray | None:
        index = self.storage.index
        return None if index is None else self.device.put(index.astype(np.int64, copy=False))

    @lazy
    def _basis_there(self) -> Basis:
        return self.device.put_all(self.basis)

    @lazy
    def _in_place(self) -> DeviceArray | None:
        """The caller's array, if products can read it as it is and leave the shift to the sums.

        That spares writing and reading a shifted copy, which is nearly half of a pass.
        """
        dense, storage = self._dense, self.storage
        if not isinstance(dense, Resident) or dense.values.dtype != self._xp.float64:
            return None
        is_whole = storage.index is None and storage.sparse is None and storage.n_rows
        return dense.values if is_whole and self.basis.is_slight_for(storage) else None

    def _product_runs(self, like: Array) -> Iterator[tuple[slice, DeviceArray]]:
        """The columns that go with `_put_coefficients`, for products with arrays like this one."""
        n_scores = like.shape[1] if like.ndim == 2 else 1
        if (values := self._in_place) is not None:
            return ((rows, values[rows, :]) for rows in self._runs(n_scores))
        return (
            (rows, self.columns(rows)) for rows in self._runs(self.storage.n_columns + n_scores)
        )

    def _put_coefficients(self, coef: Array) -> DeviceArray:
        if self._in_place is not None:
            coef = self.basis.to_raw(coef.reshape(len(coef), -1)).reshape(coef.shape)
        return self._put(coef)

    def _gathered(self, like: Array, by: Callable[[slice, DeviceArray], DeviceArray]) -> Array:
        """Z.T times what `by` makes of each run of rows and their columns."""
        total: DeviceArray = 0.0
        for rows, columns in self._product_runs(like):
            total += self._across(columns, by(rows, columns))
        sums = self._fetch(total)
        if self._in_place is not None:
            sums[1:] -= np.multiply.outer(self.basis.shift, sums[0])
        return sums

    def _across(self, columns: DeviceArray, by: DeviceArray) -> DeviceArray:
        return self._xp.concat([self._xp.sum(by, axis=0, keepdims=True), columns.T @ by])

    def _put(self, values: Any) -> DeviceArray:
        if not isinstance(values, np.ndarray):
            return values
        return self.device.put(values.astype(np.float64, copy=False))

    def _fetch(self, answer: DeviceArray) -> Array:
        """Callers may change what they are given."""
        return np.require(self.device.fetch(answer), requirements="W")


def _scores(columns: DeviceArray, coef: DeviceArray) -> DeviceArray:
    return columns @ coef[1:, ...] + coef[0, ...]


def _part(per_row: DeviceArray | None, rows: slice) -> DeviceArray | None:
    return None if per_row is None else per_row[rows]
