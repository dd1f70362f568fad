"""A network in training."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope.formulas.losses import Logistic, Loss, Softmax
from downslope.formulas.network import Network
from downslope.formulas.optimizers import Pull, Weights
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.array_rows import loss_arguments
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix
from downslope.solvers.descent.engine import Run, Standing, State
from downslope.solvers.descent.plan import Plan
from downslope.solvers.descent.rates import best_rate
from downslope.solvers.descent.relays import PerPart, averaged, rates_between
from downslope.solvers.descent.shuffling import order_for
from downslope.solvers.descent.steppers import NetworkStepper, network_stepper
from downslope.support.arrays import Array

_SAMPLED_ROWS = 512
_TRIAL_STEPS = 60
_FIRST_GUESS = 0.1
_REVIVALS_AT = (0.15, 0.35)
_PATIENCE, _LEAST_PATIENCE = 0.4, 10
_MOST_ATTEMPTS = 6
_SOLVED, _LEARNED_NOTHING = 0.02, 0.99  # Shares of the starting loss.


@dataclass(frozen=True)
class Course:
    """What a network is to learn, and how."""

    training: Matrix
    held_out: HeldMatrix | None
    loss: Loss
    penalty: ElasticNet
    dropout: float
    plan: Plan
    """A rate of zero is to be found by trials."""
    layer_rates: Array
    """For each layer, what the rate is multiplied by: for its weights, and for its biases."""
    averaging: float
    """The part of the running average of the weights that each epoch keeps."""
    shares_threads: bool
    scores_with_unseen_levels: Callable[[Network, HeldMatrix], Array]
    """For held-out rows with more terms than the training rows."""


class _Carried(NamedTuple):
    """What passes from one part of the rows to the next."""

    weights: Weights
    steps: int
    loss: float

    def put_into(self, packed: NetworkStepper) -> NetworkStepper:
        if packed.state is not self.weights:
            packed.load(self.weights.values)
            packed.state.first[:], packed.state.second[:] = self.weights[1:]
            packed.steps = self.steps
        return packed


def _packed(network: Network, settings: tuple[Any, ...], part: HeldMatrix) -> NetworkStepper:
    return network_stepper(network, part, *settings)


class NetworkTrainee:
    def __init__(
        self, course: Course, fresh: Callable[[], Network], generator: np.random.Generator
    ) -> None:
        """`fresh` gives a new starting network each time."""
        self.course, self.plan, self._fresh, self._generator = course, course.plan, fresh, generator
        matrix, size = course.training, course.plan.batch_size
        pull = Pull(float(course.penalty.l1), float(course.penalty.l2), 1.0, any(course.penalty))
        settings = size, pull, course.layer_rates, course.shares_threads
        self._packed_for = PerPart(partial(_packed, fresh(), settings))
        self._tried_on = matrix.at_hand(_TRIAL_STEPS * size)
        self.packed = self._packed_for(self._tried_on)
        self.steps_per_epoch = -(-matrix.n_rows // size)
        self._sample = self._tried_on.sample(_SAMPLED_ROWS)
        self._average = self._first = self.packed.state.values.copy()
        self._first_loss = self._mean_loss(self._first, self._sample)
        self.attempts = 1
        if not self.plan.rate:
            self.plan = replace(self.plan, rate=best_rate(self.trial, _FIRST_GUESS))

    def scores(self, flat: Array, matrix: HeldMatrix) -> Array:
        if matrix.n_terms > self._tried_on.n_terms:
            return self.course.scores_with_unseen_levels(self.packed.network(flat), matrix)
        return self.packed.scores(flat, matrix)

    def _mean_loss(self, flat: Array, matrix: HeldMatrix) -> float:
        return _loss_of(self.course.loss, self.scores(flat, matrix), matrix)

    def _penalty(self, flat: Array) -> float:
        penalty = self.course.penalty
        if not (penalty.l1 or penalty.l2):
            return 0.0
        return sum(
            float(penalty.value(w).sum(dtype=float)) for w in self.packed.network(flat).weights
        )

    def _standing(self, flat: Array, loss: float) -> Standing:
        held_out = self.course.held_out
        validation_loss = None if held_out is None else self._mean_loss(flat, held_out)
        return Standing(flat, loss + self._penalty(flat), validation_loss)

    def start(self) -> Standing:
        return self._standing(self._first, self._compute_initial_loss())

    def _compute_initial_loss(self) -> float:
        """Return the mean over all rows, as an epoch does. A sample may miss an extreme target."""
        matrix, network = self.course.training, self.packed.network(self._first)
        if matrix.n_rows == self._sample.n_rows:
            return self._first_loss
        if network.weights[-1].any():  # Only partial_fit starts from a trained network.
            return self._mean_loss(self._first, matrix.gathered())
        scores = network.biases[-1].astype(np.float64)
        if len(scores) == 1:
            return matrix.mean_target(
                partial(_compute_constant_losses, self.course.loss, scores[0])
            )
        classes = np.arange(len(scores), dtype=np.float64)
        arguments = loss_arguments(self.course.loss, np.tile(scores, (len(scores), 1)), classes)
        class_losses = self.course.loss.value(*arguments).sum(axis=1)
        return float(matrix.class_totals(len(scores)) @ class_losses) / matrix.total_weight

    def epoch(self, first_rate: float, last_rate: float) -> Standing:
        course, loss = self.course, self._step_through(first_rate, last_rate)
        values = self.packed.state.values
        self._average = values + np.float32(course.averaging) * (self._average - values)
        if course.penalty.l1:
            self._average[values == 0] = 0.0
        return self._standing(self._average, loss if np.isfinite(values.sum()) else np.inf)

    def _step_through(self, first_rate: float, last_rate: float) -> float:
        """The mean loss on the way through all the rows."""
        packed_for, generator = self._packed_for, self._generator
        loss, dropout = self.course.loss, self.course.dropout
        optimizer, is_textbook = self.plan.optimizer, self.plan.wishes.rate is not None

        def leg(state: _Carried, part: HeldMatrix, start: float, stop: float) -> _Carried:
            packed = state.put_into(packed_for(part))
            if dropout:
                packed.draw_dropout(dropout, generator)
            order = order_for(part, generator)
            rates = rates_between(first_rate, last_rate, start, stop)
            mean = packed.run(loss, optimizer, order, rates, is_textbook)
            return _Carried(packed.state, packed.steps, state.loss + (stop - start) * mean)

        state = _Carried(self.packed.state, self.packed.steps, 0.0)
        state = self.course.training.relay(leg, state, averaged, generator)
        state.put_into(self.packed)
        return state.loss

    def trial(self, rate: float) -> float:
        self.packed.load(self._first)
        count = _TRIAL_STEPS * self.plan.batch_size
        order = np.random.default_rng(0).integers(0, self._tried_on.n_rows, count)
        self.packed.run(self.course.loss, self.plan.optimizer, order, (rate, rate), False)
        reached = self._mean_loss(self.packed.state.values, self._sample)
        self.packed.load(self._first)
        return reached / self._first_loss if self._first_loss else 1.0

    def resume_from(self, parameters: Array) -> None:
        self.packed.load(parameters)
        self._average = parameters

    def state(self) -> State:
        return {
            "weights": [part.copy() for part in self.packed.state],
            "steps": self.packed.steps,
            "average": self._average,
            "attempts": self.attempts,
            "generator": self._generator.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        packed, (values, first, second) = self.packed, state["weights"]
        packed.load(values)
        packed.state.first[:], packed.state.second[:], packed.steps = first, second, state["steps"]
        self._average, self.attempts = state["average"], state["attempts"]
        self._generator.bit_generator.state = state["generator"]

    def fingerprint(self) -> Array:
        """The starting network ignores its inputs, so these are the losses of one that does not."""
        network = self.packed.network(self._first)
        last = network.weights[-1]
        last[:] = np.cos(np.arange(last.size)).reshape(last.shape) / len(last) ** 0.5
        flat, matrices = self.packed.flat(network), (self._sample, self.course.held_out)
        return np.array([self._mean_loss(flat, m) for m in matrices if m is not None], np.float32)

    def chosen(self, run: Run[NetworkTrainee]) -> Standing:
        return run.latest if self.course.held_out is None and self.attempts == 1 else run.best

    def is_finished(self, run: Run[NetworkTrainee]) -> bool:
        plan, done = self.plan, run.epochs - run.attempt_began
        if plan.wishes.rate is None and done in (
            int(share * plan.epochs) for share in _REVIVALS_AT
        ):
            self._revive_dead_units()
        if not plan.may_stop_early:
            return False
        waited = run.epochs - max(run.best_epoch, run.attempt_began)
        is_patient = self.course.held_out is None or waited < max(
            _PATIENCE * plan.epochs, _LEAST_PATIENCE
        )
        if is_patient and not run.is_out_of_epochs:
            return False
        if plan.wishes.epochs is None and self._is_stuck(run):
            self.attempts, run.attempt_began = self.attempts + 1, run.epochs
            self.resume_from(self.packed.flat(self._fresh()))
            return False
        return True

    def _is_stuck(self, run: Run[NetworkTrainee]) -> bool:
        """A few rows can be fitted exactly, barring bad luck; many should teach something."""
        if self.steps_per_epoch == 1 and self.course.held_out is None:
            loss = run.best.loss - self._penalty(run.best.parameters)
            return self.attempts < _MOST_ATTEMPTS and loss > _SOLVED * self._first_loss
        return self.attempts == 1 and min(run.losses) > _LEARNED_NOTHING * run.start.loss

    def _revive_dead_units(self) -> None:
        """A unit whose output is the same for every row gets new inputs, and for now no say."""
        network, rows = self.packed.network(self.packed.state.values), self._sample.rows
        sparse = rows.storage.sparse_rows()
        inputs = rows.basis.apply(rows.storage.dense_rows()).astype(np.float32)
        *hidden, _ = network.layers(inputs, None if sparse is None else sparse.tocsr())
        dead = [np.ptp(outputs, axis=0) < 1e-6 for outputs in hidden]
        if self.course.penalty.l1 or not any(units.any() for units in dead):
            return
        fresh = self._fresh()
        for layer, units in reversed(list(enumerate(dead))):
            network.biases[layer + 1] += hidden[layer][0, units] @ network.weights[layer + 1][units]
            network.weights[layer + 1][units] = 0.0
            network.weights[layer][:, units] = fresh.weights[layer][:, units]
            network.biases[layer][units] = fresh.biases[layer][units]
        self.resume_from(self.packed.flat(network))


def _compute_constant_losses(loss: Loss, score: float, target: Array) -> Array:
    return np.asarray(loss.value(np.full(len(target), score), target))


def _loss_of(loss: Loss, scores: Array, matrix: HeldMatrix) -> float:
    return float(np.sum(matrix.mean(loss.value(*loss_arguments(loss, scores, matrix.target)))))


def best_sharpness(loss: Loss, scores: Array, matrix: HeldMatrix) -> float:
    """What to multiply held-out scores by to calibrate their probabilities."""
    if not isinstance(loss, Logistic | Softmax):
        return 1.0
    candidates = np.geomspace(0.4, 1.6, 25)
    # The weak preference for 1 matters only when the rows are few or all are right.
    costs = [
        _loss_of(loss, c * scores, matrix) + 2 * np.log(c) ** 2 / matrix.n_rows for c in candidates
    ]
    return float(candidates[np.argmin(costs)])
