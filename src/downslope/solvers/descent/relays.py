"""What an epoch needs in order to go through the rows a part at a time."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from downslope.matrices.held import HeldMatrix

Stepper = TypeVar("Stepper")


class PerPart(Generic[Stepper]):
    """Makes what steps through a part, and keeps it for as long as the same part comes again."""

    def __init__(self, make: Callable[[HeldMatrix], Stepper]) -> None:
        self._make = make
        self._last: tuple[HeldMatrix, Stepper] | None = None

    def __call__(self, part: HeldMatrix) -> Stepper:
        if self._last is None or self._last[0] is not part:
            self._last = None  # So that two are never in memory together.
            self._last = part, self._make(part)
        return self._last[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerPart, (self._make,)


def rates_between(first: float, last: float, start: float, stop: float) -> tuple[float, float]:
    """The rates at two shares of an epoch, over which the rate moves in a line."""
    return first * (1 - start) + last * start, first * (1 - stop) + last * stop


def averaged(states: list[Any], shares: list[float]) -> Any:
    """The weighted mean of several machines' states, field by field. Counts stay whole."""
    first = states[0]
    if isinstance(first, tuple):
        fields = [averaged(list(values), shares) for values in zip(*states, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)
    mean = sum(share * state for share, state in zip(shares, states, strict=True))
    return round(mean) if isinstance(first, int) else mean
