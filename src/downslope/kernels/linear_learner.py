"""A linear model as something that the training loop can step.

Dense terms are stepped every time. A sparse term is stepped only when a batch touches it, after
making up in closed form for the steps that it sat out, so a step costs what its non-zeros cost.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from downslope.formulas.losses import Loss
from downslope.formulas.optimizers import Optimizer, Pull, Weights, step
from downslope.formulas.penalties import shrunk
from downslope.formulas.primitives import Values, exp, log, maximum, minimum, where
from downslope.kernels.compiling import Kernel, compiled_form, helper
from downslope.kernels.passes import apply_loss
from downslope.kernels.primitives import decays
from downslope.kernels.stepping import Lesson, Moment, flushed, gather_targets, step_vector
from downslope.kernels.tiles import entry, fill_tile, gather_tile, score_tile, span
from downslope.kernels.vectors import LANES, filled, load, store
from downslope.support.arrays import Array

VALUE, FIRST, SECOND, GRADIENT, LAG, L1, L2, DECAYED, RATE, STRETCH, LAST_STEP = range(11)
N_FIELDS = 11
"""The rows of `LinearLearner.fields`.

LAG sums each change times its step's number, which gives the mean of the iterates. RATE multiplies
the learning rate, and STRETCH the gradient.
"""


class Window(NamedTuple):
    """A stretch of a lesson's rows, copied side by side. The tile has `LANES` rows to spare."""

    tile: Array
    target: Array
    weights: Array
    span: Array
    """The first of the lesson's rows that it holds, and one past the last."""


@helper
def _fill(window: Window, lesson: Lesson, start: int) -> None:
    rows = min(window.target.size, lesson.order.size - start)
    window.span[0], window.span[1] = start, start + rows
    fill_tile(lesson.block, start, rows, window.tile)
    gather_targets(lesson, start, rows, window.target, window.weights)


@Kernel
def fill_window(window: Window, lesson: Lesson) -> None:
    """Start the window on a lesson. Stepping moves it on if the lesson is longer."""
    _fill(window, lesson, 0)


class LinearLearner(NamedTuple):
    fields: Array
    """A row for each field, and a column for each parameter."""
    coef: Array
    gradient: Array
    """These two are rows of `fields`, in the shape that the tiles' functions take."""
    window: Window
    scores: Array
    curvature: Array
    is_penalised: bool
    sparse: "SparseSteps | None"

    def add_gradient(self, loss: Loss, lesson: Lesson, first: int, count: int, share: int) -> float:
        block, window, total, start = lesson.block, self.window, 0.0, first
        while start < first + count:
            if start == window.span[1]:
                _fill(window, lesson, start)
            at = start - window.span[0]
            rows = min(min(first + count, window.span[1]) - start, self.scores.shape[0])
            tile, scores = window.tile[at:], self.scores[: (rows + LANES - 1) & -LANES]
            score_tile(block, start, rows, tile, self.coef, scores)
            total += apply_loss(
                loss, scores, 0, rows, window.target[at:], window.weights[at:], self.curvature
            )
            gather_tile(block, start, rows, tile, scores, self.gradient)
            start += rows
        return total

    def update(self, optimizer: Optimizer, moment: Moment, share: int, shares: int) -> None:
        per_term = self.coef.shape[-1] if self.coef.ndim == 2 else 1
        if self.is_penalised:
            _step_all(optimizer, moment, self.fields, self.window.tile.shape[1] * per_term, True)
        else:  # The same steps, compiled without the penalty's arithmetic.
            _step_all(optimizer, moment, self.fields, self.window.tile.shape[1] * per_term, False)
        step_sparse(self.sparse, optimizer, moment, self.fields)

    def prepare(
        self, optimizer: Optimizer, moment: Moment, lesson: Lesson, first: int, count: int
    ) -> None:
        wake_sparse(self.sparse, optimizer, moment, self.fields, lesson, first, count)


class SparseSteps(NamedTuple):
    """Room to copy the touched parameters' fields side by side, so that they step as vectors."""

    packed: Array
    places: Array
    n_touched: Array
    first_place: int
    per_term: int


@helper
def _step_all(
    optimizer: Optimizer, moment: Moment, fields: Array, count: int, is_penalised: bool
) -> None:
    state = Weights(fields[VALUE], fields[FIRST], fields[SECOND])
    for j in range(0, count, LANES):
        pull = Pull(
            load(fields, (L1, j)), load(fields, (L2, j)), load(fields, (DECAYED, j)), is_penalised
        )
        rate = load(fields, (RATE, j)) * moment.rate
        gradient = load(fields, (STRETCH, j)) * moment.gradient_scale * load(fields, (GRADIENT, j))
        change = step_vector(optimizer, moment, pull, rate, state, j, gradient)
        store(fields, (LAG, j), load(fields, (LAG, j)) + change * float(moment.step))
        store(fields, (GRADIENT, j), filled(0.0))


@helper
def _power(base: Values, exponent: Values) -> Values:
    return exp(exponent * log(maximum(base, 1e-300)))


@helper
def _series(ratio: Values, power: Values, count: Values) -> Values:
    """1 + ratio + ratio^2 + ..., to `count` terms. `power` is ratio^count."""
    is_one = abs(1.0 - ratio) * count < 1e-8
    return where(is_one, count, (1.0 - power) / where(is_one, 1.0, 1.0 - ratio))


@helper
def _catch_up(optimizer: Optimizer, moment: Moment, fields: Array, count: int) -> None:
    """Apply the steps with no gradient that each parameter has missed.

    Without a gradient an optimizer's steps shrink by a steady ratio, which two of them reveal.
    """
    first_decay, second_decay = decays(optimizer)
    for j in range(0, count, LANES):
        idle = maximum(float(moment.step) - load(fields, (LAST_STEP, j)), 0.0)
        rate, before = load(fields, (RATE, j)) * moment.rate, load(fields, (VALUE, j))
        first, second, zero = load(fields, (FIRST, j)), load(fields, (SECOND, j)), filled(0.0)
        one, gain, next_first, next_second = step(
            optimizer, zero, zero, first, second, moment.faded
        )
        after = before
        if first_decay > 0.0:
            two = step(optimizer, zero, zero, next_first, next_second, moment.faded)[0]
            ratio = minimum(two / where(one == 0.0, 1.0, one), 1.0)
            after = before - rate * one * _series(ratio, _power(ratio, idle), idle)
            store(fields, (FIRST, j), flushed(first * _power(filled(first_decay), idle)))
        if second_decay > 0.0:
            store(fields, (SECOND, j), flushed(second * _power(filled(second_decay), idle)))
        decay = step(optimizer, load(fields, (DECAYED, j)), zero, zero, second, moment.faded)[0]
        kept = maximum(1.0 - rate * (gain * load(fields, (L2, j)) + decay), 0.0)
        kept_in_all = _power(kept, idle)
        reach = rate * gain * load(fields, (L1, j)) * _series(kept, kept_in_all, idle)
        after = shrunk(kept_in_all * after, reach)
        store(fields, (VALUE, j), after)
        midway = float(moment.step) - 0.5 * (idle + 1.0)
        store(fields, (LAG, j), load(fields, (LAG, j)) + (after - before) * midway)
        store(fields, (LAST_STEP, j), filled(float(moment.step)))


@Kernel
def catch_up_all(optimizer: Optimizer, moment: Moment, fields: Array) -> None:
    """At the end of an epoch. A dense term's LAST_STEP must be infinite."""
    _catch_up(optimizer, moment, fields, fields.shape[1])


def wake_sparse(
    sparse: SparseSteps | None,
    optimizer: Optimizer,
    moment: Moment,
    fields: Array,
    lesson: Lesson,
    first: int,
    count: int,
) -> None:
    """Pack the parameters that these rows touch, and bring them up to date."""
    raise NotImplementedError("only kernels call this")


def _wake(
    sparse: SparseSteps,
    optimizer: Optimizer,
    moment: Moment,
    fields: Array,
    lesson: Lesson,
    first: int,
    count: int,
) -> None:
    block, packed, n_touched = lesson.block, sparse.packed, 0
    for i in range(first, first + count):
        start, stop = span(block.sparse, block.rows[i])
        for position in range(start, stop):
            place = (
                sparse.first_place + np.int64(entry(block.sparse, position)[0]) * sparse.per_term
            )
            if fields[LAST_STEP, place] == np.inf:
                continue  # Packed already.
            for k in range(place, place + sparse.per_term):
                for field in range(N_FIELDS):
                    packed[field, n_touched] = fields[field, k]
                sparse.places[n_touched], fields[LAST_STEP, k] = k, np.inf
                n_touched += 1
    _catch_up(optimizer, moment, packed, n_touched)
    for at in range(n_touched):
        fields[VALUE, np.uint64(sparse.places[at])] = packed[VALUE, at]
    sparse.n_touched[0] = n_touched


def step_sparse(
    sparse: SparseSteps | None, optimizer: Optimizer, moment: Moment, fields: Array
) -> None:
    """Step the packed parameters and put them back."""
    raise NotImplementedError("only kernels call this")


def _step_packed(sparse: SparseSteps, optimizer: Optimizer, moment: Moment, fields: Array) -> None:
    packed, n_touched = sparse.packed, sparse.n_touched[0]
    for at in range(n_touched):
        packed[GRADIENT, at] = fields[GRADIENT, np.uint64(sparse.places[at])]
    _step_all(optimizer, moment, packed, n_touched, True)
    for at in range(n_touched):
        place = np.uint64(sparse.places[at])
        for field in range(LAG + 1):
            fields[field, place] = packed[field, at]
        fields[LAST_STEP, place] = moment.step + 1


@compiled_form(wake_sparse)
def _choose_wake(sparse: Any, *_: Any) -> Any:
    return (lambda sparse, *_: None) if sparse is types.none else _wake


@compiled_form(step_sparse)
def _choose_step(sparse: Any, *_: Any) -> Any:
    return (lambda sparse, *_: None) if sparse is types.none else _step_packed
