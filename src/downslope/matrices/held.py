"""A matrix whose rows are all in this process's memory, or on its device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

import numpy as np

from downslope.formulas.double_double import DoubleDouble
from downslope.formulas.losses import Loss
from downslope.matrices.array_rows import loss_arguments, weighted
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import host_form
from downslope.matrices.hessian import Hessian, spread_rows
from downslope.matrices.joining import joined_storage, joined_values
from downslope.matrices.matrix import Matrix, SomeRows, Tangent
from downslope.matrices.moments import Moments
from downslope.matrices.rows import Rows, rows_of
from downslope.matrices.storage import Storage
from downslope.parts.base import Answer, Leg, State, added
from downslope.parts.rows import Picks
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy


class HeldMatrix(Matrix):
    """It is its own only part, and alone has anything to say about single rows."""

    def __init__(self, rows: Rows, target: Array, weights: Array | None = None) -> None:
        self.rows, self.storage, self.target, self.weights = rows, rows.storage, target, weights
        self.n_rows, self.n_terms = len(target), 1 + rows.storage.n_columns
        self.values_per_row = rows.storage.values_per_row

    @staticmethod
    def of(columns: Array, target: Array, weights: Array | None) -> HeldMatrix:
        """The matrix of dense columns that need no conditioning."""
        return HeldMatrix(rows_of(Storage(columns), Basis.plain(columns.shape[1])), target, weights)

    @classmethod
    def joined(cls, runs: Sequence[HeldMatrix]) -> HeldMatrix:
        basis = deepcopy(runs[0].rows.basis)  # A view would keep its whole part in memory.
        return cls(
            rows_of(joined_storage([run.storage for run in runs]), basis),
            joined_values([run.target for run in runs]),
            joined_values([run.weights for run in runs]),
        )

    def total(
        self,
        work: Callable[[HeldMatrix], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        return work(self)

    def changed(self, change: Callable[[HeldMatrix], HeldMatrix]) -> HeldMatrix:
        return change(self)

    def take(self, rows: SomeRows) -> HeldMatrix:
        assert not isinstance(rows, Picks)
        weights = None if self.weights is None else self.weights[rows]
        return HeldMatrix(self.rows.take(rows), self.target[rows], weights)

    def sample(self, count: int) -> HeldMatrix:
        return self if count >= self.n_rows else self.take(spread_rows(self.n_rows, count))

    def at_hand(self, count: int = 0) -> HeldMatrix:
        return self

    def can_gather(self, n_rows: int) -> bool:
        return True

    def gathered(self) -> HeldMatrix:
        return self

    def for_many_passes(self) -> HeldMatrix:
        is_ready = self.is_small and self.storage.array is not None  # NumPy reads any order.
        if is_ready or (storage := self.storage.held()) is self.storage:
            return self
        return HeldMatrix(rows_of(storage, self.rows.basis), self.target, self.weights)

    def mixed(self) -> HeldMatrix:
        return self

    def relay(
        self,
        leg: Leg[State],
        state: State,
        average: Callable[[list[State], list[float]], State],
        generator: np.random.Generator,
    ) -> State:
        return leg(state, self, 0.0, 1.0)

    def tangent(self, loss: Loss, coef: Array) -> Tangent:
        total = self.total_weight
        value, gradient, curvature = self.rows.loss_sums(loss, coef, self.target, self.weights)
        hessian = Hessian(self.rows, curvature, self.weights, total)
        return Tangent(value / total, gradient / total, hessian)

    def bound_max_score(self, coef: Array) -> float:
        magnitudes = self.rows.max_magnitudes
        return np.inf if magnitudes is None else float(np.max(magnitudes @ np.abs(coef)))

    def moments_of(self, groups: Sequence[SomeRows], target_shift: float) -> list[Moments]:
        return [self.take(rows).moments_about(target_shift) for rows in groups]

    def gradients_beyond(
        self, few: Matrix, terms: Index, loss: Loss, coefs: Sequence[Array]
    ) -> list[Array]:
        """The few terms give the rows' slopes, so the many are read only once."""
        return self.gradients_from([few.gathered().row_slopes(loss, coef) for coef in coefs])

    def gradients_from(self, row_slopes: list[Array]) -> list[Array]:
        if len(row_slopes) == 1 or row_slopes[0].ndim > 1:
            return list(map(self.rows.transposed_times, row_slopes))
        return list(self.rows.transposed_times(np.array(row_slopes).T).T)

    def keep_terms(self, terms: Index) -> HeldMatrix:
        basis = self.rows.basis.keep_columns(terms - 1)
        rows = rows_of(self.storage.keep_columns(terms - 1), basis)
        return HeldMatrix(rows, self.target, self.weights)

    def with_target(self, target: Array) -> HeldMatrix:
        return HeldMatrix(self.rows, target.astype(np.float64), self.weights)

    @property
    def row_weights(self) -> Array:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def shares(self) -> Array:
        """Each row's part of the total weight."""
        return weighted(np.full(self.n_rows, 1 / self.total_weight), self.weights)

    def mean(self, values: Array) -> Array:
        """The weighted mean of something known for each row."""
        total: Array = weighted(values, self.weights).sum(axis=0)
        return total / self.total_weight

    def slopes(self, loss: Loss, coef: Array) -> Array:
        """The slope of each row's loss, by each of its scores."""
        return np.asarray(loss.slope(*loss_arguments(loss, self.rows.times(coef), self.target)))

    def row_slopes(self, loss: Loss, coef: Array) -> Array:
        """The slopes of each row's part of the mean loss."""
        return weighted(self.slopes(loss, coef), self.shares)

    def written_out(self, terms: Index) -> Array:
        """A dense copy of a few terms' columns, given in rising order."""
        columns = terms[terms > 0] - 1
        basis, storage = self.rows.basis.keep_columns(columns), self.storage.keep_columns(columns)
        return basis.terms(storage)[:, 0 not in terms :]

    @lazy
    def precise_terms(self) -> DoubleDouble:
        storage, basis = self.storage, self.rows.basis
        terms = DoubleDouble(basis.terms(storage))
        if hasattr(numbers := host_form(storage.dense), "precisely"):
            dense = numbers.precisely(storage.locate(slice(None)))
        else:
            dense = DoubleDouble(storage.dense_rows())
        shifted = basis.apply(dense) if basis.has_units else dense - basis.shift
        terms[:, 1 : 1 + storage.n_dense] = shifted
        return terms

    def runs(self, scores_per_row: int) -> Iterator[HeldMatrix]:
        """Runs of rows whose scores take little memory."""
        runs = self.storage.runs(scores_per_row)
        return (self if rows is None else self.take(rows) for rows in runs)
