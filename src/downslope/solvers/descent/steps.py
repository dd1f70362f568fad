"""What a linear model carries from step to step, and one step on the full batch."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from downslope.formulas.optimizers import Optimizer, Pull, descend
from downslope.solvers.descent.coordinates import Coordinates
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array


def per_coefficient(problem: Problem, per_term: Array) -> Array:
    return np.asarray((per_term * np.ones(problem.zeros().T.shape)).T)


class Leash(NamedTuple):
    """For each coefficient: what its gradient and its rate are multiplied by, and its penalty."""

    stretch: Array
    rate: Array
    pull: Pull

    @classmethod
    def of(cls, problem: Problem, alpha: float, coordinates: Coordinates) -> Leash:
        each = partial(per_coefficient, problem)
        is_free = np.zeros(problem.matrix.n_terms)
        is_free[problem.free] = 1.0
        stretch = is_free / (coordinates.width * coordinates.slope_unit)
        decayed = coordinates.width / coordinates.score_unit
        decayed[0] = 0.0
        l1, l2 = (each(alpha * strength * stretch) for strength in problem.penalty)
        pull = Pull(l1, l2, each(decayed))
        return cls(each(stretch), each(is_free * coordinates.score_unit / coordinates.width), pull)


class Memory(NamedTuple):
    """All that changes as a model descends. The coefficients are descent's own."""

    coef: Array
    first: Array
    second: Array
    steps: int

    @classmethod
    def at(cls, coef: Array) -> Memory:
        return cls(coef, np.zeros(coef.shape), np.zeros(coef.shape), 0)


def full_step(
    optimizer: Optimizer, leash: Leash, memory: Memory, gradient: Array, rate: float
) -> Memory:
    steps = memory.steps + 1
    faded = [decay**steps for decay in optimizer.decays()]
    moved = descend(
        optimizer,
        leash.pull,
        rate * leash.rate,
        faded,
        memory.coef,
        gradient * leash.stretch,
        *memory[1:3],
    )
    return Memory(*moved, steps)
