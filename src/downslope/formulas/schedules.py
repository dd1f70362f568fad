"""What the learning rate is multiplied by, from the epochs done so far and the epochs planned."""

import math
from collections.abc import Callable
from typing import TypeAlias

Schedule: TypeAlias = Callable[[float, int], float]

_WARM_UP = 0.1


def constant(done: float, planned: int) -> float:
    return 1.0


def cosine(done: float, planned: int) -> float:
    return (1 + math.cos(math.pi * done / planned)) / 2


def inverse(done: float, planned: int) -> float:
    return 1 / (1 + done)


def one_cycle(done: float, planned: int) -> float:
    """Up in a line for a tenth of the run, and down in a line for the rest."""
    share = done / planned
    return min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))


SCHEDULES: dict[str, Schedule] = {
    "constant": constant,
    "cosine": cosine,
    "inverse": inverse,
    "one_cycle": one_cycle,
}
