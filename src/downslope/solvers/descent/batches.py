"""Stepping a linear model through mini-batches, in the kernel."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downslope.formulas.optimizers import Optimizer
from downslope.kernels import linear_learner as kernel
from downslope.kernels.stepping import Lesson, Moment, Pace, take_steps
from downslope.kernels.vectors import LANES
from downslope.matrices.basis import Basis
from downslope.matrices.kernel_rows import KernelRows, aligned_zeros, padded
from downslope.matrices.lessons import Lessons
from downslope.solvers.descent.coordinates import Coordinates
from downslope.solvers.descent.steps import Leash, Memory
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array, Index
from downslope.support.threads import parallel_map

_MOVING = [kernel.VALUE, kernel.FIRST, kernel.SECOND]
_FEW_ROWS = 8192
_WINDOW_VALUES = 1 << 20  # Two windows stay in the last-level cache.


class Batches:
    def __init__(
        self,
        problem: Problem,
        coordinates: Coordinates,
        leash: Leash,
        batch_size: int,
        is_textbook: bool,
    ) -> None:
        matrix = problem.matrix.gathered()
        storage, basis = matrix.rows.storage.for_descent(), matrix.rows.basis
        extra = storage.n_dense - len(basis.shift)
        shift, unit = (
            np.pad(basis.shift, (0, extra)),
            np.pad(basis.unit, (0, extra), constant_values=1),
        )
        rows = KernelRows(
            storage, Basis(shift + coordinates.centre[1 : 1 + len(unit)] / unit, unit)
        )
        self._lessons, self._rows = Lessons(rows, matrix.target, matrix.weights), rows
        self._loss, self._batch_size, self._is_textbook = problem.loss, batch_size, is_textbook

        shape = rows.spread(leash.rate).shape
        per_term, size = int(np.prod(shape[1:])), int(np.prod(shape))
        self._fields = fields = aligned_zeros(kernel.N_FIELDS, padded(size))
        self._shaped = fields[:, :size].reshape(-1, *shape)
        constants = (kernel.STRETCH, kernel.RATE, kernel.L1, kernel.L2, kernel.DECAYED)
        for field, values in zip(
            constants, (leash.stretch, leash.rate, *leash.pull[:3]), strict=True
        ):
            self._shaped[field] = rows.spread(values)
        tile, scores = rows.scratch(self._shaped[0])
        self._first_sparse, sparse = tile.shape[1] * per_term, None
        if storage.sparse is not None:
            room = aligned_zeros(*fields.shape), np.zeros(size, np.intp), np.zeros(1, np.intp)
            sparse = kernel.SparseSteps(*room, self._first_sparse, per_term)
        curvature = np.empty((len(tile), *leash.rate.shape[1:]))
        views = self._shaped[kernel.VALUE], self._shaped[kernel.GRADIENT]
        per_row = tile.shape[1] + storage.values_per_row - storage.n_dense
        small_share = min(max(matrix.n_rows // 32, _FEW_ROWS), matrix.n_rows)
        self._piece_rows = min(max(int(_WINDOW_VALUES / per_row), 1), small_share)
        self._windows = [_window(self._piece_rows, tile.shape[1]) for _ in range(2)]
        is_penalised = bool(leash.pull.l1.any() or leash.pull.l2.any())
        self._learner = kernel.LinearLearner(
            fields, *views, self._windows[0], scores, curvature, is_penalised, sparse
        )

    def run(
        self,
        optimizer: Optimizer,
        memory: Memory,
        order: Index,
        first_rate: float,
        last_rate: float,
    ) -> tuple[Memory, Array]:
        """The memory after these rows, and the mean of the coefficients on the way."""
        fields, rows, size = self._fields, self._rows, self._batch_size
        for field, values in zip(_MOVING, memory[:3], strict=True):
            self._shaped[field] = rows.spread(values)
        fields[kernel.LAG] = 0.0
        fields[kernel.LAST_STEP] = memory.steps
        fields[kernel.LAST_STEP, : self._first_sparse] = np.inf
        planned, taken = -(-len(order) // size), 0
        change, scale = (last_rate - first_rate) / planned, 1 / self._lessons.mean_weight
        pieces = self._lessons.pieces(order, size, self._piece_rows)
        fetched = self._fetch(pieces[0], self._windows[0])
        for number in range(1, len(pieces) + 1):
            lesson, learner = fetched
            pace = Pace(
                size,
                first_rate + taken * change,
                change,
                memory.steps + taken,
                scale,
                self._is_textbook,
            )
            no_counters, losses = np.zeros(0, np.int64), np.zeros((1, 1))
            # Steps must follow one another, but a second thread can gather the next rows meanwhile.
            tasks: list[Callable[[], Any]] = [
                partial(
                    take_steps, learner, self._loss, optimizer, lesson, pace, no_counters, losses
                )
            ]
            tasks += [
                partial(self._fetch, piece, self._windows[number % 2])
                for piece in pieces[number : number + 1]
            ]
            fetched = parallel_map(operator.call, tasks)[-1]
            taken += -(-len(lesson.order) // size)
        steps = memory.steps + taken
        if self._learner.sparse is not None:
            first, second = (float(decay**steps) for decay in optimizer.decays())
            rate = (first_rate + last_rate) / 2
            kernel.catch_up_all(optimizer, Moment(steps, rate, scale, (first, second)), fields)
        coef, first_average, second_average, lag = (
            rows.packed(self._shaped[field], memory.coef) for field in (*_MOVING, kernel.LAG)
        )
        mean = coef - (lag - memory.steps * (coef - memory.coef)) / taken
        return Memory(coef, first_average, second_average, steps), mean

    def _fetch(self, piece: Index, window: kernel.Window) -> tuple[Lesson, kernel.LinearLearner]:
        lesson = self._lessons.on(piece)
        kernel.fill_window(window, lesson)
        return lesson, self._learner._replace(window=window)


def _window(n_rows: int, width: int) -> kernel.Window:
    target, weights = np.empty((2, n_rows))
    return kernel.Window(
        aligned_zeros(n_rows + LANES, width), target, weights, np.zeros(2, np.intp)
    )
