"""A Gram matrix that knows its basis, so that those of different rows can be pooled."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from downslope.support.arrays import Array

_NOISE_IN_SUMS, _NOISE_IN_VALUES = 1e-13, 1e-14


class Gram(NamedTuple):
    """The weighted sums of the products of `(term - shift) * unit`. Term 0 is the ones."""

    sums: Array
    shift: Array
    unit: Array
    bulk: Array
    """How large each diagonal entry would be had nothing cancelled, which sets its noise."""

    @property
    def mean(self) -> Array:
        return np.asarray(self.shift + self.sums[0] / self.sums[0, 0] / self.unit)

    def weighed(self, factor: float) -> Gram:
        return self._replace(sums=factor * self.sums, bulk=factor * self.bulk)

    def about(self, shift: Array, unit: Array) -> Gram:
        sums, bulk, ratio = self.sums, self.bulk, unit / self.unit
        if (ratio != 1).any():
            sums, bulk = sums * ratio * ratio[:, None], bulk * ratio * ratio
        move = (self.shift - shift) * unit
        change = np.outer(move, sums[0] + 0.5 * sums[0, 0] * move)
        return Gram(sums + (change + change.T), shift, unit, bulk)

    def combined(self, recipe: Array) -> Gram:
        """For new terms in place of the first few, each a column of `recipe` times the old."""
        mixing = np.eye(len(self.sums))
        mixing[: len(recipe), : len(recipe)] = recipe
        shift = np.r_[0.0, np.r_[1.0, self.shift[1:]] @ mixing[:, 1:]]
        mixing[0, 1:] = 0.0  # The constants went into the shift.
        mixing /= self.unit[:, None]
        bulk = (np.sqrt(self.bulk) @ np.abs(mixing)) ** 2
        return Gram(mixing.T @ self.sums @ mixing, shift, np.ones(len(shift)), bulk)


def pooled(grams: list[Gram], is_centred: Array) -> Gram:
    """For all their rows. Moving to the common mean first keeps the sums accurate."""
    weights = np.array([gram.sums[0, 0] for gram in grams])
    means = np.array([gram.mean for gram in grams])
    shift = (means[0] + weights / weights.sum() @ (means - means[0])) * is_centred
    unit = np.min([gram.unit for gram in grams], axis=0)
    first, *others = (gram.about(shift, unit) for gram in grams)
    sums, bulk = (
        sum((g.sums for g in others), first.sums),
        sum((g.bulk for g in others), first.bulk),
    )
    # Solvers know a constant term by its exact zeros.
    noise = _NOISE_IN_SUMS * bulk + weights.sum() * (_NOISE_IN_VALUES * shift * unit) ** 2
    is_constant = sums.diagonal() <= noise
    sums[is_constant] = sums[:, is_constant] = 0.0
    return Gram(sums, shift, unit, sums.diagonal())
