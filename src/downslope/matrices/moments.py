"""The sums that settle least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from downslope.support.arrays import Array

# A variance this small beside the mean square is rounding error.
_CONSTANT_BELOW = 1e-13


@dataclass(frozen=True)
class Spread:
    """Each term's weighted mean and variance. A constant term has a variance of exactly zero."""

    mean: Array
    variance: Array

    @classmethod
    def from_sums(cls, sums: Array, squares: Array) -> Spread:
        mean, mean_square = sums / sums[0], squares / sums[0]
        variance = mean_square - mean * mean
        variance[variance <= _CONSTANT_BELOW * mean_square] = 0.0
        return cls(mean, variance)

    @property
    def mean_square(self) -> Array:
        mean_square: Array = self.variance + self.mean * self.mean
        return mean_square

    def size(self, is_centred: bool) -> Array:
        """The mean square that is left of each term, with or without an intercept beside it."""
        return self.variance if is_centred else self.mean_square


@dataclass(frozen=True)
class Moments:
    """The weighted Gram matrix of the terms and, last, the target less `target_shift`."""

    sums: Array
    target_shift: float
    n_rows: int

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.sums + other.sums, self.target_shift, self.n_rows + other.n_rows)

    @classmethod
    def pooled(cls, parts: Sequence[Moments]) -> Moments:
        """For all their rows. They must share a `target_shift`."""
        first, *others = parts
        if not others:
            return first
        sums = first.sums + others[0].sums
        for other in others[1:]:
            sums += other.sums
        return cls(sums, first.target_shift, sum(part.n_rows for part in parts))

    @property
    def spread(self) -> Spread:
        return Spread.from_sums(self.sums[0, :-1], self.sums.diagonal()[:-1])

    @property
    def target_mean(self) -> float:
        return float(self.sums[0, -1] / self.sums[0, 0]) + self.target_shift

    def target_spread(self, about_mean: bool) -> float:
        """The mean square of the target about its mean, or else about `target_shift`."""
        total, weight = self.sums[0, -1] * about_mean, self.sums[0, 0]
        return float((self.sums[-1, -1] - total * total / weight) / weight)

    def mean_squared_error(self, coefs: Array) -> Array:
        """For each column of `coefs`, without reading a row."""
        errors = self._errors(coefs)
        total: Array = np.einsum("ij,ij->j", self.sums @ errors, errors)
        return np.maximum(total, 0.0) / float(self.sums[0, 0])

    def rounding_error(self, coefs: Array) -> Array:
        """About how far off `mean_squared_error` may be."""
        sizes = np.sqrt(self.sums.diagonal() / self.sums[0, 0]) @ np.abs(self._errors(coefs))
        return np.asarray(np.finfo(np.float64).eps * sizes**2)

    def gradients(self, coefs: Array) -> Array:
        """Of the mean squared loss, for each column of `coefs`."""
        totals: Array = self.sums[:-1] @ self._errors(coefs)
        return totals / float(self.sums[0, 0])

    def _errors(self, coefs: Array) -> Array:
        """The combinations of the terms and the target that give the rows' errors."""
        errors = np.vstack([coefs, np.full(coefs.shape[1], -1.0)])
        errors[0] -= self.target_shift
        return errors
