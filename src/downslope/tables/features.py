"""What a network is shown of the columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from downslope.devices.base import Device
from downslope.formulas.primitives import Values, namespace
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import made_beside
from downslope.matrices.hessian import spread_rows
from downslope.matrices.storage import Codes, Numbers, Storage, WrittenOut
from downslope.support.arrays import Array, Index
from downslope.tables.scaling import Scaling

ScalingOf: TypeAlias = Callable[[Callable[[Storage], Storage], str], Scaling]
"""Learns a scaling, by the named method, from some of the columns of all the rows."""

_SAMPLED_VALUES = 2_000_000
_SQUASHED_TO = 3.0


@dataclass(frozen=True)
class Ramps:
    """Each is 0 below one quantile of a column, 1 above the next, and a straight line between.

    They let the first layer bend sharply within a column, as trees do (Gorishniy and others, 2022).
    """

    columns: Index
    starts: Array
    slopes: Array
    means: Array

    @classmethod
    def learn(cls, sample: Array, count: int) -> Ramps:
        ordered = np.sort(sample, axis=0)
        knots = ordered[np.linspace(0, len(sample) - 1, count + 1).round().astype(np.intp)]
        steps = np.diff(knots, axis=0)
        is_useful = (steps > 1e-6) & (np.count_nonzero(np.diff(ordered, axis=0), axis=0) > 1)
        columns, levels = np.nonzero(is_useful.T)
        ramps = cls(
            columns, knots[levels, columns], 1 / steps[levels, columns], np.zeros(len(columns))
        )
        return replace(ramps, means=ramps.apply(sample).mean(axis=0))

    def apply(self, values: Values) -> Values:
        xp = namespace(values)
        heights = xp.take(values, self.columns, axis=1)
        heights -= self.starts
        heights *= self.slopes
        heights = xp.clip(heights, 0.0, 1.0)
        heights -= self.means
        return heights


@dataclass(frozen=True)
class Features:
    """Dense columns are scaled. With `ramps` they are also squashed, and the ramps added."""

    basis: Basis
    ramps: Ramps | None
    sparse_units: Array
    """What a sparse matrix's columns are multiplied by. They cannot be centred."""

    @classmethod
    def learn(
        cls, storage: Storage, scaling_of: ScalingOf, scale: str | None, n_ramps: int | None
    ) -> Features:
        """`storage` may be a large sample. With `n_ramps`, even 0, outliers are tamed too."""
        storage.check_finite()
        is_narrow = storage.suits_dense_steps
        storage, sparse_units = _dense_if_narrow(storage, is_narrow), np.empty(0)
        if storage.sparse is not None and not isinstance(storage.sparse, Codes):
            size = np.abs(storage.extremes()).max(axis=0)
            sparse_units = 1 / np.where((size > 0) & (scale is not None), size, 1.0)
        numbers = _numbers(is_narrow, storage)
        if scale is None or not numbers.n_columns:
            return cls(Basis.plain(numbers.n_columns), None, sparse_units)
        scaling = scaling_of(partial(_numbers, is_narrow), scale)
        if n_ramps is None:
            return cls(Basis(scaling.centre, 1 / scaling.width), None, sparse_units)
        count = min(numbers.n_rows, max(_SAMPLED_VALUES // numbers.n_columns // 20, 2000))
        sample = numbers.take(spread_rows(numbers.n_rows, count)).dense_rows().astype(np.float64)
        low, middle, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
        # For a normal column this is its deviation, and outliers cannot inflate it.
        basis = Basis(middle, 1 / np.where(high > low, (high - low) / 2.56, scaling.width))
        return cls(basis, Ramps.learn(basis.apply(sample), n_ramps), sparse_units)

    @property
    def n_dense(self) -> int:
        return len(self.basis.shift) + (0 if self.ramps is None else len(self.ramps.columns))

    def apply(self, numbers: Values) -> Values:
        """The first layer's dense inputs."""
        xp, scaled = namespace(numbers), self.basis.apply(numbers)
        if self.ramps is None:
            return scaled
        squashed = scaled / xp.hypot(1.0, scaled / _SQUASHED_TO)
        return xp.concat([squashed, self.ramps.apply(scaled)], axis=1)

    def inputs(self, storage: Storage) -> tuple[Storage, Basis]:
        """The first layer's inputs are this storage in this basis."""
        storage = _dense_if_narrow(storage, not self.sparse_units.size)
        if self.sparse_units.size:
            from scipy.sparse import csr_array

            sparse = csr_array(storage.dense[:] if storage.sparse is None else storage.sparse)
            parts = sparse.data * self.sparse_units[sparse.indices], sparse.indices, sparse.indptr
            storage = Storage(
                np.empty((sparse.shape[0], 0)), csr_array(parts, sparse.shape), storage.index
            )
        if self.ramps is None:
            return storage, self.basis
        dense = made_beside(storage.dense, _Enriched(storage.dense, self))
        return replace(storage, dense=dense), Basis.plain(self.n_dense)


def _numbers(is_narrow: bool, storage: Storage) -> Storage:
    return Storage(_dense_if_narrow(storage, is_narrow).dense, index=storage.index)


def _dense_if_narrow(storage: Storage, is_narrow: bool) -> Storage:
    if storage.sparse is None or isinstance(storage.sparse, Codes) or not is_narrow:
        return storage
    return Storage(WrittenOut(storage.dense, storage.sparse), index=storage.index)


class _Enriched:
    def __init__(self, numbers: Numbers, features: Features) -> None:
        self._numbers, self._features = numbers, features
        self.shape = (numbers.shape[0], features.n_dense)

    def __getitem__(self, rows: slice | Index) -> Array:
        return np.asarray(self._features.apply(self._numbers[rows]))

    def maker_on(self, device: Device) -> Callable[[Values], Values]:
        return device.put_all(self._features).apply
