"""Arrays of about 32 digits, each number held as the sum of two floats.

NumPy's `longdouble` is no wider than a float on Windows and on Apple's processors, so the few
steps that need more digits use the error-free sums and products of Knuth and Dekker.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from downslope.support.arrays import Array

_SPLITTER = 2.0**27 + 1


def _exact_sum(first: Array, second: Array) -> tuple[Array, Array]:
    rounded = first + second
    second_kept = rounded - first
    return rounded, (first - (rounded - second_kept)) + (second - second_kept)


def _halves(values: Array) -> tuple[Array, Array]:
    stretched = _SPLITTER * values
    upper = stretched - (stretched - values)
    return upper, values - upper


def _exact_product(first: Array, second: Array) -> tuple[Array, Array]:
    rounded = first * second
    (a, b), (c, d) = _halves(first), _halves(second)
    return rounded, ((a * c - rounded) + a * d + b * c) + b * d


class DoubleDouble:
    """Enough of an array's interface to stand in for one in sums and products."""

    __slots__ = ("high", "low")

    def __init__(self, high: Array, low: Array | None = None) -> None:
        self.high = np.asarray(high, dtype=np.float64)
        self.low = np.zeros(self.high.shape) if low is None else low

    def __getitem__(self, key: Any) -> DoubleDouble:
        return DoubleDouble(self.high[key], self.low[key])

    def __setitem__(self, key: Any, values: DoubleDouble) -> None:
        self.high[key], self.low[key] = values.high, values.low

    def __add__(self, other: Any) -> DoubleDouble:
        other = _widened(other)
        rounded, lost = _exact_sum(self.high, other.high)
        return DoubleDouble(*_exact_sum(rounded, lost + (self.low + other.low)))

    def __sub__(self, other: Any) -> DoubleDouble:
        other = _widened(other)
        return self + DoubleDouble(-other.high, -other.low)

    def __mul__(self, other: Any) -> DoubleDouble:
        other = _widened(other)
        rounded, lost = _exact_product(self.high, other.high)
        lost = lost + (self.high * other.low + self.low * other.high)
        return DoubleDouble(*_exact_sum(rounded, lost))

    def sum(self, axis: int) -> DoubleDouble:
        # Rounded to a grid this coarse, the leading parts add up without error (Rump, 2008).
        bound = np.abs(self.high).sum(axis, keepdims=True)
        anchor = np.ldexp(4.0, np.frexp(bound)[1])
        leading = (self.high + anchor) - anchor
        rest = (self.high - leading) + self.low
        return DoubleDouble(*_exact_sum(leading.sum(axis), rest.sum(axis)))

    def transposed(self) -> DoubleDouble:
        return DoubleDouble(self.high.T, self.low.T)

    def copy(self) -> DoubleDouble:
        return DoubleDouble(self.high.copy(), self.low.copy())


def _widened(values: Any) -> DoubleDouble:
    return values if isinstance(values, DoubleDouble) else DoubleDouble(values)
