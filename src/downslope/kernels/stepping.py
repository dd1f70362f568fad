"""The one training loop: batch after batch, for any model, loss and optimizer.

A step is cut into *shares*. First each share adds up the gradient of its part of the batch, then
each updates its part of the parameters. Each thread claims its own share first, whose arrays
are in its cache, and then any that nobody has. It waits only for tasks that are already running,
so any number of threads, even one, gives the same result.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from downslope.formulas.losses import Loss
from downslope.formulas.optimizers import Optimizer, Pull, Weights, descend
from downslope.formulas.primitives import Values, where
from downslope.kernels.atomics import add_atomically, raise_atomically, wait_until
from downslope.kernels.compiling import Kernel, helper, method
from downslope.kernels.primitives import decays
from downslope.kernels.tiles import Block
from downslope.kernels.vectors import load, prefetch, store
from downslope.support.arrays import Array, Index

_ROWS_AHEAD = 12
_FLUSHED_BELOW = 1e-30  # Arithmetic on denormal numbers is a hundred times slower.
COUNTER_SPACING = 16  # Each counter has cache lines of its own.
_ARRIVED, _DONE, _FIRST_CLAIM = 0, COUNTER_SPACING, 2 * COUNTER_SPACING


class Lesson(NamedTuple):
    """Rows in the order in which to learn them. `order` gives their places in the other arrays."""

    block: Block
    order: Index
    target: Array
    weights: Array


class Pace(NamedTuple):
    """The rate moves in a line from `rate`, by `rate_change` a step."""

    batch_size: int
    rate: float
    rate_change: float
    steps_before: int
    gradient_scale: float
    shrinks_last_batch: bool
    """Whether a short last batch is averaged over its own rows, as in the textbook."""


class Moment(NamedTuple):
    """What every parameter's update shares in one step."""

    step: int
    rate: float
    gradient_scale: float
    faded: tuple[float, float]


class Learner(Protocol):
    def add_gradient(self, loss: Loss, lesson: Lesson, first: int, count: int, share: int) -> float:
        """Add these rows' weighted gradient to the share's, and return their weighted loss."""

    def update(self, optimizer: Optimizer, moment: Moment, share: int, shares: int) -> None:
        """Step a share of the parameters, and clear their gradients."""

    def prepare(
        self, optimizer: Optimizer, moment: Moment, lesson: Lesson, first: int, count: int
    ) -> None:
        """Bring up to date whatever these rows will read."""


add_gradient, update, prepare = method("add_gradient"), method("update"), method("prepare")


@helper
def gather_targets(lesson: Lesson, first: int, count: int, target: Array, weights: Array) -> None:
    for i in range(count):
        coming = lesson.order[min(first + i + _ROWS_AHEAD, lesson.order.size - 1)]
        prefetch(lesson.target, coming)
        row = np.uint64(lesson.order[first + i])
        target[i], weights[i] = lesson.target[row], 1.0
        if lesson.weights.size:
            prefetch(lesson.weights, coming)
            weights[i] = lesson.weights[row]


@helper
def flushed(values: Values) -> Values:
    return where(abs(values) < _FLUSHED_BELOW, 0.0, values)


@helper
def step_vector(
    optimizer: Optimizer,
    moment: Moment,
    pull: Pull,
    rate: Any,
    state: Weights,
    at: int,
    gradient: Values,
) -> Values:
    """Step the vector of parameters that starts `at`, and return how it changed."""
    before, first, second = load(state.values, at), load(state.first, at), load(state.second, at)
    after, first, second = descend(
        optimizer, pull, rate, moment.faded, before, gradient, first, second
    )
    store(state.values, at, after)
    first_decay, second_decay = decays(optimizer)
    if first_decay > 0.0:
        store(state.first, at, flushed(first))
    if second_decay > 0.0:
        store(state.second, at, flushed(second))
    return after - before


@Kernel
def take_steps(
    learner: Learner,
    loss: Loss,
    optimizer: Optimizer,
    lesson: Lesson,
    pace: Pace,
    counters: Array,
    losses: Array,
) -> None:
    """Learn the lesson. Several threads may call this at once, with the same arguments.

    `losses` has a row for each share, whose first entry gets its loss. `counters` is zeros, with
    room for two more than the shares.
    """
    n_rows, shares = lesson.order.size, losses.shape[0]
    first_decay, second_decay = decays(optimizer)
    faded = first_decay ** float(pace.steps_before), second_decay ** float(pace.steps_before)
    own = add_atomically(counters, _ARRIVED, 1) if shares > 1 else 0
    for step, first in enumerate(range(0, n_rows, pace.batch_size)):
        faded = _fade(faded[0], first_decay), _fade(faded[1], second_decay)
        count = min(pace.batch_size, n_rows - first)
        scale = pace.gradient_scale / (count if pace.shrinks_last_batch else pace.batch_size)
        moment = Moment(pace.steps_before + step, pace.rate + step * pace.rate_change, scale, faded)
        for phase in range(2 * step + 1, 2 * step + 3):
            for turn in range(shares):
                share, start, stop = 0, first, first + count
                if shares > 1:
                    share = (own + turn) % shares
                    claim = _FIRST_CLAIM + share * COUNTER_SPACING
                    if raise_atomically(counters, claim, phase) >= phase:
                        continue
                    start, stop = (
                        first + count * share // shares,
                        first + count * (share + 1) // shares,
                    )
                if phase & 1:
                    prepare(learner, optimizer, moment, lesson, start, stop - start)
                    losses[share, 0] += add_gradient(
                        learner, loss, lesson, start, stop - start, share
                    )
                else:
                    update(learner, optimizer, moment, share, shares)
                if shares > 1:
                    add_atomically(counters, _DONE, 1)
            if shares > 1:
                wait_until(counters, _DONE, phase * shares)


@helper
def _fade(faded: float, decay: float) -> float:
    return faded * decay if faded > _FLUSHED_BELOW else 0.0
