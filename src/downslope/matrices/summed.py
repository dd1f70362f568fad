"""A matrix for squared loss, which answers from its Gram matrix wherever it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import compress

import numpy as np

from downslope.formulas.losses import Loss
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix, SomeRows, Split, Tangent
from downslope.matrices.moments import Moments, Spread
from downslope.parts.base import Answer, Leg, State, added
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy

_SHIFT_FROM_ROWS = 64
_MOST_SHARED_FOLDS = 32
_MOST_BLUR, _PERFECT_FIT = 1e-5, 1e-6


class SummedMatrix(Matrix):
    """After one pass, fits and cross-validation read no row. The rest is left to `source`."""

    has_rows = True
    _shared_out: tuple[Sequence[Split], list[Moments]] | None = None

    def __init__(self, source: Matrix, centre: bool) -> None:
        self.source = source
        self.n_rows, self.n_terms = source.n_rows, source.n_terms
        self.values_per_row = source.values_per_row
        target = source.at_hand().target
        sample = target[:: max(len(target) // _SHIFT_FROM_ROWS, 1)]
        self._target_shift = float(sample.sum()) / len(sample) if centre else 0.0

    @lazy
    def moments(self) -> Moments:
        return self.source.moments_about(self._target_shift)

    @lazy
    def spread(self) -> Spread:
        return self.moments.spread

    @lazy
    def total_weight(self) -> float:
        return float(self.moments.sums[0, 0])

    def mean_losses(self, loss: Loss, coefs: Sequence[Array]) -> Array:
        return 0.5 * self.moments.mean_squared_error(np.column_stack(coefs))

    def gradients(self, loss: Loss, coefs: Sequence[Array]) -> list[Array]:
        return list(self.moments.gradients(np.column_stack(coefs)).T)

    def splits(self, splits: Sequence[Split]) -> Iterator[tuple[Matrix, Matrix]]:
        """Where the held-out rows share out the data, training sums are the other folds' sums."""
        shared = (
            len(splits) <= _MOST_SHARED_FOLDS
            and all(split.training is None for split in splits)
            and sum(len(split.held_out) for split in splits) == self.n_rows
        )
        if not shared:
            pairs = (self._folds([s.training_rows(self.n_rows), s.held_out]) for s in splits)
            return ((training, held_out) for training, held_out in pairs)
        if self._shared_out is None or self._shared_out[0] is not splits:
            self._shared_out = (
                splits,
                self.moments_of([s.held_out for s in splits], self._target_shift),
            )
        sums = self._shared_out[1]
        if "moments" not in vars(self):
            vars(self)["moments"] = Moments.pooled(sums)
        return (
            (_Fold(self, split, [*sums[:at], *sums[at + 1 :]]), _Fold(self, split.held_out, [own]))
            for at, (split, own) in enumerate(zip(splits, sums, strict=True))
        )

    def _folds(self, groups: Sequence[SomeRows]) -> list[_Fold]:
        sums = self.moments_of(groups, self._target_shift)
        return [_Fold(self, rows, [moments]) for rows, moments in zip(groups, sums, strict=True)]

    def total(
        self,
        work: Callable[[HeldMatrix], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        return self.source.total(work, combine)

    def changed(self, change: Callable[[HeldMatrix], HeldMatrix]) -> Matrix:
        return self.source.changed(change)

    def take(self, rows: SomeRows) -> Matrix:
        return self.source.take(rows)

    def sample(self, count: int) -> HeldMatrix:
        return self.source.sample(count)

    def at_hand(self, count: int = 0) -> HeldMatrix:
        return self.source.at_hand(count)

    def can_gather(self, n_rows: int) -> bool:
        return self.source.can_gather(n_rows)

    def gathered(self) -> HeldMatrix:
        return self.source.gathered()

    def for_many_passes(self) -> Matrix:
        return self

    def mixed(self) -> Matrix:
        return self.source.mixed()

    def relay(
        self,
        leg: Leg[State],
        state: State,
        average: Callable[[list[State], list[float]], State],
        generator: np.random.Generator,
    ) -> State:
        return self.source.relay(leg, state, average, generator)

    def tangent(self, loss: Loss, coef: Array) -> Tangent:
        return self.source.tangent(loss, coef)

    def moments_of(self, groups: Sequence[SomeRows], target_shift: float) -> list[Moments]:
        return self.source.moments_of(groups, target_shift)

    def gradients_beyond(
        self, few: Matrix, terms: Index, loss: Loss, coefs: Sequence[Array]
    ) -> list[Array]:
        return self.source.gradients_beyond(few, terms, loss, coefs)


class _Fold(SummedMatrix):
    """Some rows whose sums are known. They are picked out only if something must read them."""

    def __init__(self, whole: SummedMatrix, rows: SomeRows | Split, sums: list[Moments]) -> None:
        """A split stands for its training rows. `sums` add up to those of the rows."""
        self._whole, self._rows, self._sums = whole, rows, sums
        self.n_rows, self.n_terms = sum(some.n_rows for some in sums), whole.n_terms
        self.values_per_row, self._target_shift = whole.values_per_row, whole._target_shift

    @lazy
    def moments(self) -> Moments:
        return Moments.pooled(self._sums)

    @lazy
    def source(self) -> Matrix:
        whole, rows = self._whole, self._rows
        return whole.take(rows.training_rows(whole.n_rows) if isinstance(rows, Split) else rows)

    def mean_losses(self, loss: Loss, coefs: Sequence[Array]) -> Array:
        """From the rows, where large coefficients cancel and leave the sums too few digits."""
        losses, moments = super().mean_losses(loss, coefs), self.moments
        scale = np.maximum(losses, _PERFECT_FIT * moments.target_spread(about_mean=False))
        is_blurred = moments.rounding_error(np.column_stack(coefs)) > _MOST_BLUR * scale
        if is_blurred.any():
            losses[is_blurred] = self.source.mean_losses(loss, list(compress(coefs, is_blurred)))
        return losses

    @property
    def is_small(self) -> bool:
        return self._whole.is_small
