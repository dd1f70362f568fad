"""The shift and unit that keep sums over dense columns accurate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from downslope.matrices.storage import Codes, Storage
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy

_FEWEST_ROWS, _SAMPLED_ROWS, _SAMPLED_VALUES = 12, 32, 1 << 17
_SAFE_SIZE = 1e30
_HARMLESS_OFFSET = 32


@dataclass(frozen=True)
class Basis:
    """Solvers see `(x - shift) * unit` for each dense column x.

    The shift need only be near the mean, so a sample gives it. A constant column becomes exactly
    zero. The unit is 1 unless squares would leave the range of floats.
    """

    shift: Array
    unit: Array

    @classmethod
    def suiting(cls, storage: Storage, centre: bool, rows_in_all: int = 0) -> Basis:
        count = min(max(_SAMPLED_VALUES // (storage.n_dense + 1), _FEWEST_ROWS), _SAMPLED_ROWS)
        step = max(storage.n_rows // count, 1)
        sample = storage.dense_rows(slice(None, None, step))
        # The median, because subtracting an outlier would round away the other rows' digits.
        middle = len(sample) // 2
        shift = (
            np.sort(sample, axis=0)[middle].astype(np.float64)
            if centre
            else np.zeros(storage.n_dense)
        )
        offsets = sample - shift
        spread = np.maximum.reduce(np.abs(offsets))
        if storage.n_dense > max(storage.n_rows, rows_in_all):
            # Where no column needs a shift, wide data is multiplied in place.
            shift[np.abs(shift) <= _HARMLESS_OFFSET * spread] = 0.0
        unit = np.ones(storage.n_dense)
        if np.count_nonzero((spread > 1 / _SAFE_SIZE) & (spread < _SAFE_SIZE)) < len(spread):
            if not np.isfinite(spread).all():
                storage.check_finite()
            size = np.where(spread > 0, spread, np.abs(shift))
            extreme = (size > _SAFE_SIZE) | (size < 1 / _SAFE_SIZE)
            unit[extreme] = np.ldexp(1.0, -np.frexp(size[extreme])[1].clip(-1000, 1000))
        return cls(shift, unit)

    @classmethod
    def plain(cls, n_columns: int) -> Basis:
        return cls(np.zeros(n_columns), np.ones(n_columns))

    @lazy
    def has_units(self) -> bool:
        return bool(np.count_nonzero(self.unit - 1))

    @property
    def changes_nothing(self) -> bool:
        return not (self.has_units or self.shift.any())

    def is_slight_for(self, storage: Storage) -> bool:
        """Whether a product with the columns as stored, shifted afterwards, keeps its digits."""
        sample = storage.dense_rows(slice(None, None, max(storage.n_rows // _SAMPLED_ROWS, 1)))
        typical = np.median(np.abs(sample - self.shift), axis=0)
        return not self.has_units and bool((np.abs(self.shift) <= _HARMLESS_OFFSET * typical).all())

    def keep_columns(self, columns: Index) -> Basis:
        dense = columns[columns < len(self.shift)]
        return Basis(self.shift[dense], self.unit[dense])

    def apply(self, values: Any) -> Any:
        return (values - self.shift) * self.unit

    def terms(self, storage: Storage, rows: slice = slice(None)) -> Array:
        """A few rows written out in full: the 1, the dense columns, the sparse columns."""
        return self.beside_ones(storage.dense_rows(rows), storage.sparse_rows(rows))

    def beside_ones(self, dense: Array, sparse: Any, order: Literal["F", "K"] = "K") -> Array:
        """A new array of the 1, the `dense` columns in this basis, and any `sparse` ones."""
        split = 1 + dense.shape[1]
        shape = len(dense), split + (0 if sparse is None else sparse.shape[1])
        terms = np.empty_like(dense, np.float64, order, shape=shape)
        terms[:, 0], values = 1.0, terms[:, 1:split]
        if (dense.strides[0] < dense.strides[1]) != (terms.strides[0] < terms.strides[1]):
            values[:], dense = dense, values  # Only a plain copy changes the order quickly.
        np.subtract(dense, self.shift, out=values)
        if self.has_units:
            values *= self.unit
        if sparse is not None:
            terms[:, split:] = sparse.toarray()
        return terms

    def to_raw(self, coef: Any) -> Any:
        """Restate `coef` (terms by anything, the intercept first) for the columns as stored."""
        raw, dense = coef.copy(), slice(1, 1 + len(self.shift))
        if self.has_units:
            raw[dense] = coef[dense] * self.unit[:, None]
        raw[0] = coef[0] - (raw[dense] * self.shift[:, None]).sum(axis=0)
        return raw


def without_large_offsets(storage: Storage) -> tuple[Storage, Basis]:
    """Shift the columns of a sparse matrix that are full and far from zero, such as timestamps.

    A column with even one zero cannot have a mean that dwarfs its spread. Others are rare, and
    only then are the stored values copied.
    """
    sparse, basis = storage.sparse, Basis.plain(storage.n_sparse)
    assert sparse is not None
    assert not isinstance(sparse, Codes)
    step = max(sparse.shape[0] // _SAMPLED_ROWS, 1)
    columns = sparse.indices[: sparse.indptr[1]]
    sample = sparse[::step][:, columns].toarray().astype(np.float64)
    is_offset = np.abs(sample[0]) > _HARMLESS_OFFSET * np.ptp(sample, axis=0)
    if is_offset.any():
        is_offset &= np.bincount(sparse.indices)[columns] == sparse.shape[0]
    if is_offset.any():
        basis.shift[columns[is_offset]] = sample[0, is_offset]
        parts = sparse.data - basis.shift[sparse.indices], sparse.indices, sparse.indptr
        storage = replace(storage, sparse=type(sparse)(parts, shape=sparse.shape))
    return storage, basis
