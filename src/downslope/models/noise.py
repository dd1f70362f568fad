"""How far a regression's new rows fall from their predictions, whatever the errors' shape."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from downslope.support.arrays import Array

# Quantiles are kept at these normal scores, which crowd into the tails, where intervals end.
_KNOTS = np.linspace(-3.7, 3.7, 149)
_SHARES_BELOW_KNOTS = np.array([math.erfc(-knot / 2**0.5) / 2 for knot in _KNOTS])
_BLURRING_POINTS = 300
_RUNGS_PER_DOUBLING, _FAINTEST_BLUR = 6, 1 / 16


@dataclass(frozen=True)
class Noise:
    quantiles: Array
    deviation: float
    n_rows: int
    basis: str
    """Whether the errors were "held out", or "corrected" for the terms spent on them."""
    gap_factor: float = 1.0
    """How many times more variance a gap adds than the model's own slopes suggest."""

    def __post_init__(self) -> None:
        if self.quantiles.shape != _KNOTS.shape:
            raise ValueError("its noise has the wrong number of quantiles")

    @classmethod
    def of(cls, errors: Array, basis: str) -> Noise:
        count, ordered = len(errors), np.sort(errors)
        # A new error falls below the k-th smallest of n with probability k / (n + 1).
        ranks = _SHARES_BELOW_KNOTS * (count + 1)
        quantiles = np.interp(ranks, np.arange(1, count + 1), ordered)
        return cls(quantiles, float(np.sqrt(np.mean(errors**2))), count, basis)

    def bounds(self, level: float, blur: Array) -> Array:
        """For each row, where `level` of the errors lie once normal ones of `blur` are added."""
        from scipy.special import ndtri

        tails = np.array([1 - level, 1 + level]) / 2
        bounds = np.tile(self._at(tails), (len(blur), 1))
        if blur.any():
            shares = (np.arange(_BLURRING_POINTS) + 0.5) / _BLURRING_POINTS
            own, normal = self._at(shares)[:, None], ndtri(shares)
            blurred = blur[blur > 0]
            # A fixed ladder of sizes, so that no row's bounds depend on the other rows.
            unit = self.deviation or 1.0
            rungs = _RUNGS_PER_DOUBLING * np.log2(np.maximum(blurred / unit, _FAINTEST_BLUR))
            rungs = np.union1d(np.floor(rungs), np.ceil(rungs))
            sizes = np.append(0.0, unit * 2 ** (rungs / _RUNGS_PER_DOUBLING))
            ends = np.array([np.quantile(own + size * normal, tails) for size in sizes])
            ends += bounds[0] - np.quantile(own, tails)  # What the grid misses of the far tails.
            bounds[blur > 0] = np.column_stack([np.interp(blurred, sizes, end) for end in ends.T])
        return bounds

    def _at(self, shares: Array) -> Array:
        """Beyond the most extreme errors seen, the tails go on as Student's do."""
        from scipy.special import ndtr, ndtri, stdtrit

        rarest = max(1 / (self.n_rows + 1), ndtr(_KNOTS[0]))
        seen, degrees = shares.clip(rarest, 1 - rarest), max(self.n_rows - 1, 1)
        beyond = self.deviation * (stdtrit(degrees, shares) - stdtrit(degrees, seen))
        return np.asarray(np.interp(ndtri(seen), _KNOTS, self.quantiles) + beyond)
