"""The caller's numbers, left where they lie."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from downslope.devices.base import Device
from downslope.matrices.device_numbers import DeviceNumbers, Resident
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError
from downslope.support.threads import parallel_map

Compressed: TypeAlias = Any
"""A SciPy CSR array with sorted indices and no duplicates."""

_CHUNK_VALUES = 1 << 18
_MOST_HELD_VALUES = 1 << 28
_SCORES_AT_ONCE = 1 << 22
_FEW_VALUES = 1 << 23
_DENSE_STEP_RATIO, _FEW_COLUMNS = 16, 64


class Numbers(Protocol):
    """Dense columns: an array, or something that makes the rows asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | Index, /) -> Array: ...


class ColumnList:
    """A table's columns: one array of columns by rows, or a list stacked a few rows at a time."""

    def __init__(self, columns: list[Array] | Array, n_rows: int) -> None:
        self.columns = columns
        self.shape = (n_rows, len(columns))

    def __getitem__(self, rows: slice | Index) -> Array:
        if isinstance(columns := self.columns, np.ndarray):
            return (columns[:, rows] if isinstance(rows, slice) else columns.take(rows, axis=1)).T
        count = len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)
        stacked = np.empty((len(columns), count))
        for out, column in zip(stacked, columns, strict=True):
            out[:] = column[rows]
        return stacked.T


def is_worth_stacking(n_rows: int, n_columns: int) -> bool:
    """Whether columns are best copied into one array: they are small, or too many to loop over."""
    return n_rows * n_columns <= _CHUNK_VALUES or n_columns > n_rows


@dataclass(frozen=True)
class Codes:
    """Indicator columns, held as the positions of each row's ones, in rising order."""

    columns: Array
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), self.width

    @property
    def nnz(self) -> int:
        return self.columns.size

    def __getitem__(self, rows: slice | Index) -> Codes:
        columns = self.columns
        picked = columns[rows] if isinstance(rows, slice) else columns.take(rows, axis=0)
        return Codes(picked, self.width)

    def tocsr(self) -> Compressed:
        from scipy.sparse import csr_array

        starts = np.arange(len(self.columns) + 1) * self.columns.shape[1]
        columns = self.columns.ravel().astype(np.intp)
        return csr_array((np.ones(self.nnz), columns, starts), shape=self.shape)

    def gram(self, weights: Array | None) -> Array:
        """The weight of the rows that have each pair of levels, by a count for each two columns."""
        codes, gram = self.columns.T.astype(np.intp, order="C"), np.zeros((self.width,) * 2)
        for at, own in enumerate(codes):
            band = gram[own.min(initial=self.width) : own.max(initial=0) + 1]
            places = (own - own.min(initial=self.width)) * self.width
            for other in codes[at:]:
                band += np.bincount(places + other, weights, band.size).reshape(band.shape)
        return gram + np.triu(gram, 1).T

    def toarray(self) -> Array:
        indicators = np.zeros(self.shape)
        np.put_along_axis(indicators, self.columns.astype(np.intp), 1.0, axis=1)
        return indicators


class WrittenOut:
    """Dense and sparse columns together as dense ones, a few rows at a time."""

    def __init__(self, dense: Numbers, sparse: Codes | Compressed) -> None:
        self._dense, self._sparse = dense, sparse
        self.shape = (dense.shape[0], dense.shape[1] + sparse.shape[1])

    def __getitem__(self, rows: slice | Index) -> Array:
        return np.hstack([self._dense[rows], self._sparse[rows].toarray()])


@dataclass(frozen=True)
class Storage:
    """Dense columns, then sparse ones. `index` picks rows without copying them."""

    dense: Numbers
    sparse: Codes | Compressed | None = None
    index: Index | None = None

    @property
    def n_rows(self) -> int:
        return self.dense.shape[0] if self.index is None else len(self.index)

    @property
    def n_dense(self) -> int:
        return self.dense.shape[1]

    @property
    def n_sparse(self) -> int:
        return 0 if self.sparse is None else int(self.sparse.shape[1])

    @property
    def n_columns(self) -> int:
        return self.n_dense + self.n_sparse

    @property
    def values_per_row(self) -> float:
        stored = 0 if self.sparse is None else self.sparse.nnz
        return self.n_dense + stored / max(self.dense.shape[0], 1)

    @property
    def device(self) -> Device | None:
        """Where the products are done, if not in NumPy and the kernels."""
        return self.dense.device if isinstance(self.dense, DeviceNumbers) else None

    @property
    def array(self) -> Array | None:
        """The dense columns, if they lie in one array and need not be made."""
        if isinstance(self.dense, ColumnList) and isinstance(self.dense.columns, np.ndarray):
            return self.dense.columns.T
        return self.dense if isinstance(self.dense, np.ndarray) else None

    def take(self, rows: Index) -> Storage:
        return replace(self, index=rows if self.index is None else self.index[rows])

    def locate(self, rows: slice | Index) -> slice | Index:
        """Where these of our rows are in `dense` and `sparse`."""
        return rows if self.index is None else self.index[rows]

    def dense_rows(self, rows: slice = slice(None)) -> Array:
        return self.dense[self.locate(rows)]

    def sparse_rows(self, rows: slice = slice(None)) -> Codes | Compressed | None:
        if self.sparse is None or (self.index is None and rows == slice(None)):
            return self.sparse
        return self.sparse[self.locate(rows)]

    def held(self, dtype: type = np.float64) -> Storage:
        """With dense columns that are made on demand made once, if they are not too many.

        This spares a solver that reads the rows many times.
        """
        n_rows, n_dense = self.dense.shape
        is_at_hand = isinstance(self.dense, np.ndarray | DeviceNumbers)
        is_at_hand |= self.array is not None and n_dense > n_rows  # BLAS reads it in any order.
        if is_at_hand or n_rows * n_dense > _MOST_HELD_VALUES:
            return self
        return replace(self, dense=Storage(self.dense).written_out(dtype))

    @property
    def suits_dense_steps(self) -> bool:
        """Whether stepping every sparse column costs little more than stepping a row's own."""
        per_row = self.values_per_row - self.n_dense
        return self.n_sparse <= _DENSE_STEP_RATIO * per_row + _FEW_COLUMNS

    def for_descent(self) -> Storage:
        """With a few sparse columns read as dense ones, which can be centred."""
        if self.sparse is None or not self.suits_dense_steps:
            return self.held()
        storage = Storage(WrittenOut(self.dense, self.sparse), index=self.index)
        return storage.held() if self.dense.shape[0] * self.n_columns <= _FEW_VALUES else storage

    def written_out(self, dtype: type = np.float64) -> Array:
        """The dense columns as one new array."""
        dense: Array = np.empty((self.n_rows, self.n_dense), dtype)

        def fill(rows: slice) -> None:
            dense[rows] = self.dense_rows(rows)

        parallel_map(fill, list(self.chunks()))
        return dense

    def keep_columns(self, columns: Index) -> Storage:
        """A copy of some columns, given in rising order."""
        split = np.searchsorted(columns, self.n_dense)
        sparse = self.sparse_rows() if split < len(columns) else None
        if sparse is not None:
            sparse = sparse.tocsr()[:, columns[split:] - self.n_dense]
        return Storage(self._dense_columns(columns[:split]), sparse)

    def _dense_columns(self, columns: Index) -> Array | Resident:
        if isinstance(self.dense, DeviceNumbers):
            return self.dense.keep_columns(self.index, columns)
        if (array := self.array) is not None and array.flags.f_contiguous:
            kept = array.T[columns]
            return (kept if self.index is None else kept.take(self.index, axis=1)).T
        dense = np.empty((self.n_rows, len(columns)), self.dense_rows(slice(1)).dtype)

        def gather(chunks: list[slice]) -> None:
            for rows in chunks:
                self.dense_rows(rows).take(columns, axis=1, out=dense[rows], mode="clip")

        chunks = list(self.chunks())
        parallel_map(gather, [part for part in (chunks[::2], chunks[1::2]) if part])
        return dense

    def chunks(self, width: float | None = None) -> Iterator[slice]:
        """Runs of rows that make a few megabytes at `width` values a row."""
        step = max(int(_CHUNK_VALUES / max(width or self.values_per_row, 1)), 16)
        return (slice(start, start + step) for start in range(0, self.n_rows, step))

    def runs(self, scores_per_row: int) -> Iterator[Index | None]:
        """Runs of rows whose scores take little memory. `None` stands for all the rows."""
        step, n_rows = max(_SCORES_AT_ONCE // max(scores_per_row, 1), 1), self.n_rows
        for start in range(0, n_rows or 1, step):
            yield None if n_rows <= step else np.arange(start, min(start + step, n_rows))

    def extremes(self) -> tuple[Array, Array]:
        """The lowest and highest value of each column."""

        def ends_of(values: Array) -> tuple[Array, Array]:
            return values.min(axis=0), values.max(axis=0)

        if isinstance(self.dense, DeviceNumbers):
            ends = list(map(ends_of, self.dense.extremes_of_runs(self.index)))
        else:
            ends = parallel_map(lambda rows: ends_of(self.dense_rows(rows)), list(self.chunks()))
        both = np.array(ends, np.float64).reshape(len(ends), 2, self.n_dense)
        low, high = both[:, 0].min(axis=0, initial=np.inf), both[:, 1].max(axis=0, initial=-np.inf)
        if (sparse := self.sparse_rows()) is None:
            return low, high
        if isinstance(sparse, Codes):
            counts = np.bincount(sparse.columns.ravel(), minlength=sparse.width)
            more = counts == self.n_rows, counts > 0
        else:
            more = sparse.min(axis=0).toarray(), sparse.max(axis=0).toarray()
        return np.append(low, more[0]), np.append(high, more[1])

    def check_width(self, expected: int, owner: str) -> None:
        if self.n_columns != expected:
            raise InputError(
                f"X has {self.n_columns} features, but {owner} is expecting {expected} features "
                "as input."
            )

    def check_finite(self) -> None:
        """Name the first value that is not a finite number, if there is one."""
        is_cleared = isinstance(self.dense, DeviceNumbers) and self.dense.is_finite(self.index)
        for rows in () if is_cleared else self.chunks():
            values = self.dense_rows(rows)
            if not (is_finite := np.isfinite(values)).all():
                row, column = np.argwhere(~is_finite)[0]
                places = np.arange(self.dense.shape[0])[self.locate(rows)]
                raise not_finite("X", values[row, column], f"row {places[row]}, column {column}")
        if self.sparse is not None and not isinstance(self.sparse, Codes):
            for position in np.flatnonzero(~np.isfinite(self.sparse.data))[:1]:
                row = np.searchsorted(self.sparse.indptr, position, side="right") - 1
                place = f"row {row}, column {self.n_dense + self.sparse.indices[position]}"
                raise not_finite("X", self.sparse.data[position], place)


def not_finite(name: str, value: float, place: str) -> InputError:
    """The error for NaN or infinity in an array."""
    advice = " Pass a table to have gaps filled." if name == "X" and np.isnan(value) else ""
    found = "NaN" if np.isnan(value) else "infinity"
    return InputError(f"{name} has {found} at {place} (counting from 0).{advice}")
