"""What solvers know of the data: sums over its rows, wherever those are."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from downslope.formulas.double_double import DoubleDouble
from downslope.formulas.losses import Loss
from downslope.matrices.array_rows import loss_arguments, weighted
from downslope.matrices.hessian import Hessian
from downslope.matrices.moments import Moments, Spread
from downslope.matrices.rows import COMPILE_ABOVE, compute_max_score
from downslope.parts.base import Answer, Leg, State, added
from downslope.parts.rows import Picks, all_but
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError
from downslope.support.lazy import lazy
from downslope.support.reductions import compute_range, map_chunks

if TYPE_CHECKING:
    from downslope.matrices.held import HeldMatrix

SomeRows: TypeAlias = Index | Picks


class Tangent(NamedTuple):
    """The mean loss at one point, with its first and second derivatives."""

    value: float
    gradient: Array
    hessian: Hessian


class Split(NamedTuple):
    """Rows to hold out, and the rows to train on if those are not simply all the others."""

    held_out: SomeRows
    training: SomeRows | None = None

    def training_rows(self, n_rows: int) -> SomeRows:
        if self.training is not None:
            return self.training
        rows = self.held_out
        return rows.others() if isinstance(rows, Picks) else all_but(rows, n_rows)


class Matrix(ABC):
    """Rows with their targets and positive weights. Term 0 is the intercept's column of ones.

    The rows are in one or more parts, each a `HeldMatrix`. Every sum is written once, as work on
    a part. That work may be sent to another machine, so it never refers to `self`.
    """

    n_rows: int
    n_terms: int
    values_per_row: float

    @abstractmethod
    def total(
        self,
        work: Callable[[HeldMatrix], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        """The parts' answers, combined in any order."""

    @abstractmethod
    def changed(self, change: Callable[[HeldMatrix], HeldMatrix]) -> Matrix:
        """With each part changed in anything but its number of rows."""

    @abstractmethod
    def take(self, rows: SomeRows) -> Matrix: ...

    @abstractmethod
    def sample(self, count: int) -> HeldMatrix:
        """Rows from all over the data: `count` of them, or as many as are cheap to fetch."""

    @abstractmethod
    def at_hand(self, count: int = 0) -> HeldMatrix:
        """All the rows if they are in memory, and otherwise a sample of a few, or of `count`."""

    @abstractmethod
    def can_gather(self, n_rows: int) -> bool:
        """Whether so many of the rows would fit in memory."""

    @abstractmethod
    def gathered(self) -> HeldMatrix:
        """All the rows in memory, for a solver to which they are less than their sums."""

    @abstractmethod
    def for_many_passes(self) -> Matrix:
        """With the work of making the terms' values done once."""

    @abstractmethod
    def mixed(self) -> Matrix:
        """The rows in an order that makes every part a fair sample."""

    @abstractmethod
    def relay(
        self,
        leg: Leg[State],
        state: State,
        average: Callable[[list[State], list[float]], State],
        generator: np.random.Generator,
    ) -> State:
        """Carry a state through the parts in a random order, as `Parts.relay` does."""

    @abstractmethod
    def tangent(self, loss: Loss, coef: Array) -> Tangent: ...

    @abstractmethod
    def moments_of(self, groups: Sequence[SomeRows], target_shift: float) -> list[Moments]:
        """For each of several groups of rows."""

    @property
    def is_small(self) -> bool:
        return self.n_rows * self.values_per_row < COMPILE_ABOVE

    @lazy
    def total_weight(self) -> float:
        if self.at_hand().weights is None:
            return float(self.n_rows)
        return self.total(lambda part: float(part.row_weights.sum()))

    @lazy
    def lightest_share(self) -> float:
        """The smallest part of the total weight that one row has."""
        if self.at_hand().weights is None:
            return 1 / self.n_rows
        return self.total(lambda part: float(part.row_weights.min()), min) / self.total_weight

    def mean_target(self, measure: Callable[[Array], Array] = np.asarray) -> float:
        """The weighted mean of the target, or of something worked out from it."""
        total = self.total(partial(_sum_target, lambda y, w: weighted(measure(y), w).sum()))
        return float(total) / self.total_weight

    def class_totals(self, n_classes: int) -> Array:
        return self.total(
            partial(_sum_target, lambda y, w: np.bincount(y.astype(np.intp), w, n_classes))
        )

    @lazy
    def spread(self) -> Spread:
        sums, squares = self.total(lambda part: part.rows.column_sums(part.weights))
        return Spread.from_sums(sums, self._checked(squares))

    @lazy
    def extremes(self) -> tuple[Array, Array]:
        """Each term's lowest and highest value."""
        low, high = self.total(lambda part: part.storage.extremes(), widest)
        rows = self.at_hand().rows
        dense = slice(rows.storage.n_dense)
        for values in low, high:
            values[dense] = rows.basis.apply(values[dense])
        return np.append(1.0, low), np.append(1.0, high)

    def ranges(self) -> Array:
        """How far apart each term's extremes are."""
        low, high = self.extremes
        return high - low

    def moments_about(self, target_shift: float) -> Moments:
        sums = self.total(lambda part: part.rows.gram(part.weights, part.target, target_shift))
        self._checked(sums.diagonal())
        return Moments(sums, target_shift, self.n_rows)

    def gram_of(self, measure: Callable[[HeldMatrix], Array]) -> Array:
        """The terms' Gram matrix, with each row weighted by nothing but its `measure`."""
        return self.total(lambda part: part.rows.gram(measure(part)))

    def mean_of(self, measure: Callable[[Array, Array], Array], coef: Array) -> Array:
        """The weighted mean of `measure(scores, target)`."""

        def add_up(part: HeldMatrix) -> Array:
            return sum(
                (
                    weighted(measure(run.rows.times(coef), run.target), run.weights).sum(axis=0)
                    for run in part.runs(coef[0].size)
                ),
                start=np.zeros(()),
            )

        return self.total(add_up) / np.float64(self.total_weight)

    def compute_max_score(self, coef: Array) -> float:
        """Return the largest magnitude of any row's scores."""
        return self.total(lambda partition: compute_max_score(partition.rows, coef), max)

    def bound_max_score(self, coef: Array) -> float:
        """Return an upper bound on `compute_max_score` that reads no row. It may be infinite."""
        return math.inf

    def mean_losses(self, loss: Loss, coefs: Sequence[Array]) -> Array:
        """The mean loss for each of several models, from one read of the rows."""
        if coefs[0].ndim == 1:
            return self.mean_of(lambda s, y: loss.value(s, y[:, None]), np.column_stack(coefs))

        def measure(scores: Array, target: Array) -> Array:
            return np.asarray(loss.value(*loss_arguments(loss, scores, target)))

        return np.array([self.mean_of(measure, coef).sum() for coef in coefs])

    def gradients(self, loss: Loss, coefs: Sequence[Array]) -> list[Array]:
        """The gradient of the mean loss for each of several models."""
        return [self.tangent(loss, coef).gradient for coef in coefs]

    def gradients_beyond(
        self, few: Matrix, terms: Index, loss: Loss, coefs: Sequence[Array]
    ) -> list[Array]:
        """`gradients`, for models of `few`, which is this matrix with only the given `terms`."""
        whole = np.zeros((len(coefs), self.n_terms, *coefs[0].shape[1:]))
        whole[:, terms] = coefs
        return self.gradients(loss, list(whole))

    def probe(self, directions: Array) -> tuple[Array, Array]:
        """With S = Z @ directions, the means S'S and Z'S.

        Along a direction where Z nearly vanishes these keep the digits that the Gram matrix lost.
        """

        def add_up(part: HeldMatrix) -> tuple[Array, Array]:
            squares = np.zeros((directions.shape[1],) * 2)
            products = np.zeros(directions.shape)
            for run in part.runs(directions.shape[1]):
                scores = run.rows.times(directions)
                scaled = weighted(scores, run.weights)
                squares += scaled.T @ scores
                products += run.rows.transposed_times(scaled)
            return squares, products

        squares, products = self.total(add_up)
        return squares / self.total_weight, products / self.total_weight

    def rounding_noise(self) -> Array:
        """About how far each term's values are off for having been stored as floats."""
        rows = self.at_hand().rows
        dtype = rows.storage.dense_rows(slice(1)).dtype
        precision = np.finfo(np.float32 if dtype == np.float32 else np.float64).eps
        basis, size = rows.basis, np.sqrt(self.spread.mean_square)
        noise: Array = size * np.finfo(np.float64).eps
        dense = slice(1, 1 + len(basis.shift))
        noise[dense] = precision * (size[dense] + np.abs(basis.shift * basis.unit))
        return noise

    def precise_errors(self, coef: DoubleDouble) -> tuple[float, Array]:
        """The mean squared loss and its gradient, computed in double-double arithmetic."""

        def add_up(part: HeldMatrix) -> tuple[float, DoubleDouble]:
            errors = (part.precise_terms * coef).sum(axis=1) - part.target
            scaled = errors if part.weights is None else errors * part.weights
            gradient = (part.precise_terms * scaled[:, None]).sum(axis=0)
            return float(scaled.high @ errors.high), gradient

        squares, gradient = self.total(add_up)
        return 0.5 * squares / self.total_weight, gradient.high / self.total_weight

    def has_more_distinct_rows_than(self, count: int) -> bool:
        """Rows differ if their terms or their targets do."""
        if self.n_rows <= count:
            return False
        few, target = 4 * count + 4, self.at_hand().target
        if len(set(target[:few].tolist())) > count:
            return True
        size = np.sqrt(self.spread.mean_square)
        mixture = np.random.default_rng(0).uniform(1, 2, self.n_terms) / np.where(size, size, 1.0)
        unit = max(map(abs, compute_range(target))) or 1.0

        def lowest_marks(most_rows: int, part: HeldMatrix) -> Array:
            run = part.take(np.arange(min(most_rows, part.n_rows)))
            return _lowest_distinct(count + 1, run.rows.times(mixture) + run.target / unit)

        combine = partial(_lowest_distinct, count + 1)
        found = (self.total(partial(lowest_marks, rows), combine) for rows in (few, self.n_rows))
        return any(len(marks) > count for marks in found)

    def keep_terms(self, terms: Index) -> Matrix:
        """The matrix of the intercept and `terms`, which are in rising order and above zero."""
        return self.changed(lambda part: part.keep_terms(terms)).for_many_passes()

    def one_against_rest(self, label: int) -> Matrix:
        matrix = self.changed(lambda part: part.with_target(part.target == label))
        vars(matrix)["spread"] = self.spread
        return matrix

    def splits(self, splits: Sequence[Split]) -> Iterator[tuple[Matrix, Matrix]]:
        """The training and held-out matrices of each split."""
        for split in splits:
            yield self.take(split.training_rows(self.n_rows)), self.take(split.held_out)

    def _checked(self, squares: Array) -> Array:
        """Any NaN or infinity reaches the sums of squares, so X needs no pass of its own."""
        if not math.isfinite(np.add.reduce(squares)):
            self.at_hand().storage.check_finite()
            raise InputError("Some values are too large to square. Give them in larger units.")
        return squares


def _sum_target(function: Callable[[Array, Array | None], Array], partition: HeldMatrix) -> Array:
    """Sum `function(target, weights)` over chunks of the partition's rows."""
    target, weights = partition.target, partition.weights
    sums = map_chunks(
        lambda rows: function(target[rows], None if weights is None else weights[rows]), len(target)
    )
    return sum(sums[1:], sums[0])


def widest(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    """The ranges that cover two others."""
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])


def _lowest_distinct(count: int, *marks: Array) -> Array:
    ordered = np.sort(np.concatenate(marks))
    is_new = np.diff(ordered, prepend=-np.inf) > 1e-13 * np.abs(ordered).max()
    lowest: Array = ordered[is_new][:count]
    return lowest
