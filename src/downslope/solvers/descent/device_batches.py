"""Stepping a linear model through mini-batches, on a device."""

from functools import partial

import numpy as np

from downslope.devices.base import Arrays
from downslope.formulas.losses import Loss
from downslope.formulas.optimizers import Optimizer, Pull, descend
from downslope.matrices.array_rows import loss_arguments, weighted
from downslope.matrices.device_rows import DeviceRows
from downslope.solvers.descent.coordinates import Coordinates
from downslope.solvers.descent.device_steps import Batch, DeviceSteps, Pace
from downslope.solvers.descent.steps import Leash, Memory
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array, Index


class DeviceBatches:
    """The array form of `Batches`. Every term is stepped every time."""

    def __init__(
        self,
        problem: Problem,
        coordinates: Coordinates,
        leash: Leash,
        batch_size: int,
        is_textbook: bool,
    ) -> None:
        matrix = problem.matrix.gathered()
        rows = DeviceRows(matrix.storage, matrix.rows.basis)
        self._steps = DeviceSteps(rows, matrix.target, matrix.weights, batch_size, matrix.n_terms)
        self._loss, self._is_textbook = problem.loss, is_textbook
        self._centre, stretch, rate, l1, l2, decayed = map(
            rows.device.put, (coordinates.centre, leash.stretch, leash.rate, *leash.pull[:3])
        )
        is_penalised = bool(leash.pull.l1.any() or leash.pull.l2.any())
        self._leash = Leash(stretch, rate, Pull(l1, l2, decayed, is_penalised))

    def run(
        self,
        optimizer: Optimizer,
        memory: Memory,
        order: Index,
        first_rate: float,
        last_rate: float,
    ) -> tuple[Memory, Array]:
        """The memory after these rows, and the mean of the coefficients on the way."""
        count = self._steps.count(order)
        pace = Pace(first_rate, (last_rate - first_rate) / count, memory.steps, self._is_textbook)
        step = partial(_step, self._loss, optimizer, self._leash)
        scan = self._steps.scanner(lambda: step, [optimizer])
        state = [*memory[:3], np.zeros(memory.coef.shape)]
        coef, first, second, total = self._steps.run(
            scan, optimizer, state, order, pace, self._centred_terms
        )
        return Memory(coef, first, second, memory.steps + count), total / count

    def _centred_terms(self, window: DeviceRows) -> Arrays:
        return [window.terms(slice(0, window.storage.n_rows)) - self._centre]


def _step(loss: Loss, optimizer: Optimizer, leash: Leash, state: Arrays, entries: Arrays) -> Arrays:
    (coef, first, second, total), batch = state, Batch.of(entries)
    (terms,) = batch.inputs
    slopes = loss.slope(*loss_arguments(loss, terms @ coef, batch.target))
    gradient = leash.stretch * (terms.T @ weighted(slopes, batch.shares))
    coef, first, second = descend(
        optimizer, leash.pull, batch.rate * leash.rate, batch.faded, coef, gradient, first, second
    )
    return coef, first, second, total + coef
