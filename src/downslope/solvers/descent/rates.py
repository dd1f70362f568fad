"""Finding a learning rate by short trial runs."""

import math
from collections.abc import Callable
from typing import TypeAlias

Trial: TypeAlias = Callable[[float], float]
"""The share of the starting loss that a short run at a rate ends with."""

_MOST_RUNGS = 700  # Enough to cross the range of floats.


def _rung_below(rate: float) -> int:
    """The ladder runs ..., 0.001, 0.003, 0.01, 0.03, ..., and rung 0 is 1."""
    return math.floor(2 * math.log10(rate) + 0.05)


def _rate_at(rung: int) -> float:
    return float(f"{3 if rung % 2 else 1}e{rung // 2}")


def best_rate(trial: Trial, guess: float) -> float:
    """Climb the ladder from below `guess` while that helps, or else go down it."""
    rung = _rung_below(guess) - 1
    results = {rung: trial(_rate_at(rung))}
    for direction in (1, -1):
        for _ in range(_MOST_RUNGS):
            tried = (
                trial(_rate_at(rung + direction)) if rung + direction not in results else math.inf
            )
            results[rung + direction] = tried
            is_failing = direction < 0 and not results[rung] <= 1
            if not (tried < results[rung] or is_failing):
                break
            rung += direction
    return _rate_at(rung)


def working_rate(trial: Trial, diverged: float) -> float:
    """A rate below `diverged`, a rung short of the highest at which a trial makes progress."""
    rung = _rung_below(diverged * 0.9)
    for _ in range(_MOST_RUNGS):
        if trial(_rate_at(rung)) <= 1:
            break
        rung -= 1
    return _rate_at(rung - 1)
