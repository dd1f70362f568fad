"""A matrix whose rows are in a cache file, or on other machines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope.formulas.losses import Loss
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import Hessian, spread_rows
from downslope.matrices.joining import mixed_if_unlike
from downslope.matrices.matrix import Matrix, SomeRows, Tangent
from downslope.matrices.moments import Moments
from downslope.matrices.rows import Rows, rows_of
from downslope.parts.base import Answer, Leg, Parts, State, added
from downslope.parts.rows import Picker, RowParts
from downslope.support.arrays import Array
from downslope.support.lazy import lazy
from downslope.support.threads import parallel_map

_MOST_GATHERED_VALUES = 1 << 24


class PartedMatrix(Matrix):
    def __init__(self, rows: RowParts[HeldMatrix], specimen: HeldMatrix) -> None:
        """`specimen` is a few rows like the others, which show their layout and basis."""
        self._rows, self._specimen = rows, specimen
        self.n_rows, self.n_terms = rows.n_rows, specimen.n_terms
        self.values_per_row = specimen.values_per_row
        self._parts = rows.parts.changed(partial(_as_part_of, self.n_rows))

    def total(
        self,
        work: Callable[[HeldMatrix], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        return self._parts.total(work, combine)

    def changed(self, change: Callable[[HeldMatrix], HeldMatrix]) -> Matrix:
        return PartedMatrix(self._rows.changed(change), change(self._specimen))

    def take(self, rows: SomeRows) -> Matrix:
        return PartedMatrix(self._rows.take(rows), self._specimen)

    def sample(self, count: int) -> HeldMatrix:
        count = min(count, self.n_rows, self._rows.cheap_to_gather(self.values_per_row))
        return self._rows.take(spread_rows(self.n_rows, count)).gathered()

    def at_hand(self, count: int = 0) -> HeldMatrix:
        return self.sample(count) if count else self._specimen

    def can_gather(self, n_rows: int) -> bool:
        return n_rows * self.values_per_row <= _MOST_GATHERED_VALUES

    def gathered(self) -> HeldMatrix:
        return self._gathered

    @lazy
    def _gathered(self) -> HeldMatrix:
        return self._rows.gathered()

    def for_many_passes(self) -> Matrix:
        return PartedMatrix(self._rows.changed(HeldMatrix.for_many_passes).kept(), self._specimen)

    def mixed(self) -> Matrix:
        return PartedMatrix(mixed_if_unlike(self._rows), self._specimen)

    def relay(
        self,
        leg: Leg[State],
        state: State,
        average: Callable[[list[State], list[float]], State],
        generator: np.random.Generator,
    ) -> State:
        rows = self._rows.in_random_order(generator)
        return rows.parts.relay(leg, state, rows.sizes, average)

    def tangent(self, loss: Loss, coef: Array) -> Tangent:
        total = self.total_weight
        value, gradient = self.total(
            lambda part: part.rows.loss_sums(loss, coef, part.target, part.weights)[:2]
        )
        return Tangent(value / total, gradient / total, _PartedHessian(self, loss, coef))

    def gram_of(self, measure: Callable[[HeldMatrix], Array]) -> Array:
        return self.summed_gram(lambda part: (part.rows, measure(part)))

    def summed_gram(self, weighted_rows: Callable[[HeldMatrix], tuple[Rows, Array]]) -> Array:
        addends = self._parts.changed(lambda part: [_Addend(*weighted_rows(part))])
        return addends.folded(_add_each)[0].finished()

    def moments_about(self, target_shift: float) -> Moments:
        return self._moments(self._parts.changed(lambda part: [part]), target_shift)[0]

    def moments_of(self, groups: Sequence[SomeRows], target_shift: float) -> list[Moments]:
        by_part = list(zip(*(self._rows.picks(rows).pickers for rows in groups), strict=True))
        return self._moments(self._parts.changed_each(_groups_in, by_part), target_shift)

    def _moments(self, groups: Parts[Iterable[HeldMatrix]], target_shift: float) -> list[Moments]:
        """For all the groups in one visit to each part."""
        found = groups.changed(partial(_with_targets, target_shift)).folded(_add_each)
        moments = parallel_map(lambda s: Moments(s.finished(), target_shift, s.n_rows), found)
        self._checked(np.array([one.sums.trace() for one in moments]))
        return moments


class _Addend(NamedTuple):
    """Some rows, and the arguments for their Gram matrix."""

    rows: Rows
    weights: Array | None
    target: Array | None = None
    shift: float = 0.0


@dataclass
class _GramSums:
    """A Gram matrix takes as long to make room for as to fill, so one serves many parts."""

    split: int
    has_target: bool
    n_rows: int = 0
    pieces: list[Array] = field(default_factory=list)

    def add(self, addend: _Addend) -> None:
        (rows, weights, target, shift), count = addend, addend.rows.storage.n_rows
        if hasattr(rows, "add_gram"):
            self.pieces = rows.add_gram(self.pieces, range(count), weights, target, shift)
        else:
            self.pieces = [sum(self.pieces, start=rows.gram(weights, target, shift))]
        self.n_rows += count

    def __add__(self, other: _GramSums) -> _GramSums:
        """This uses up `self`."""
        # Sums that came over the network may be read-only.
        pairs = zip(self.pieces, other.pieces, strict=True)
        pieces = [np.add(a, b, out=a if a.flags.writeable else None) for a, b in pairs]
        return replace(self, n_rows=self.n_rows + other.n_rows, pieces=pieces)

    def finished(self) -> Array:
        pieces, self.pieces = self.pieces, []
        if len(pieces) == 1:
            return pieces[0]
        from downslope.matrices.kernel_rows import finished_gram

        return finished_gram(pieces, self.split, self.has_target)


def _groups_in(part: HeldMatrix, pickers: Sequence[Picker]) -> Iterable[HeldMatrix]:
    return (part.take(pick(part)) for pick in pickers)


def _with_targets(shift: float, groups: Iterable[HeldMatrix]) -> Iterable[_Addend]:
    return (_Addend(group.rows, group.weights, group.target, shift) for group in groups)


def _add_each(sums: list[_GramSums] | None, addends: Iterable[_Addend]) -> list[_GramSums]:
    sums = sums or []
    for number, addend in enumerate(addends):
        if number == len(sums):
            sums.append(_GramSums(1 + addend.rows.storage.n_dense, addend.target is not None))
        sums[number].add(addend)
    return sums


def _as_part_of(n_rows: int, part: HeldMatrix) -> HeldMatrix:
    """Whether kernels repay their loading depends on all the rows, and not on one part's."""
    rows = rows_of(part.storage, part.rows.basis, n_rows)
    if type(rows) is not type(part.rows):
        part.rows = rows
    return part


@dataclass(frozen=True)
class _PartedHessian(Hessian):
    """Nothing is kept for each row, so every use works out the curvatures again."""

    matrix: PartedMatrix
    loss: Loss
    coef: Array
    share: float = 1.0

    @property
    def n_rows(self) -> int:
        return self.matrix.n_rows

    @property
    def n_curved_rows(self) -> int:
        loss, coef = self.loss, self.coef
        return self.matrix.total(lambda part: part.tangent(loss, coef).hessian.n_curved_rows)

    def sampled(self, count: int) -> Hessian:
        return replace(self, share=min(count / self.n_rows, 1.0))

    def compute_max_score(self, coef: Array) -> float:
        return self.matrix.compute_max_score(coef)

    def times(self, direction: Array) -> Array:
        return self._mean(lambda hessian: (hessian.times(direction),))[0]

    def edge_and_diagonal(self) -> tuple[Array, Array]:
        edge, diagonal = self._mean(lambda hessian: hessian.edge_and_diagonal())
        return edge, diagonal

    def class_blocks(self) -> Array:
        return self._mean(lambda hessian: (hessian.class_blocks(),))[0]

    def explicit(self) -> Array:
        if self.coef.ndim == 2:
            return self._mean(lambda hessian: (hessian.explicit(),))[0]
        hessian_of, total = self._of_part(), self.matrix.total_weight

        def weighted_rows(part: HeldMatrix) -> tuple[Rows, Array]:
            rows, weights = hessian_of(part).as_gram()
            return rows, weights * (part.total_weight / total)

        return self.matrix.summed_gram(weighted_rows)

    def _mean(self, work: Callable[[Hessian], tuple[Any, ...]]) -> tuple[Array, ...]:
        hessian_of, total = self._of_part(), self.matrix.total_weight

        def weighed(part: HeldMatrix) -> tuple[Array, ...]:
            return tuple(answer * (part.total_weight / total) for answer in work(hessian_of(part)))

        return self.matrix.total(weighed)

    def _of_part(self) -> Callable[[HeldMatrix], Hessian]:
        """It is sent to the parts, so it does not hold the matrix."""
        loss, coef, share = self.loss, self.coef, self.share
        return lambda part: part.tangent(loss, coef).hessian.sampled(1 + int(share * part.n_rows))
