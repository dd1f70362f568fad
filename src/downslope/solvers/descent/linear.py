"""A linear model in training."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from downslope.formulas.losses import Squared
from downslope.formulas.optimizers import SGD, AdamW, Nesterov, Optimizer, RMSProp
from downslope.formulas.penalties import shrunk
from downslope.formulas.schedules import constant
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix
from downslope.matrices.summed import SummedMatrix
from downslope.solvers.descent.coordinates import Coordinates
from downslope.solvers.descent.curvature import STEEPEST_CURVATURE, own_curvatures, stable_rate
from downslope.solvers.descent.engine import Run, Standing, State
from downslope.solvers.descent.gauge import Gauge
from downslope.solvers.descent.plan import Plan, Wishes
from downslope.solvers.descent.rates import best_rate
from downslope.solvers.descent.relays import PerPart, averaged, rates_between
from downslope.solvers.descent.shuffling import order_for
from downslope.solvers.descent.steppers import LinearStepper, linear_stepper
from downslope.solvers.descent.steps import Leash, Memory, full_step, per_coefficient
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array
from downslope.support.lazy import lazy

PROMISED_GAP = 1e-4
_POLISHED_GAP = 1e-9
_FULL_BATCH_VALUES = 300_000
_SAMPLED_ROWS = 4096
_TRIAL_STEPS, _TRIAL_ROWS = 20, 1000
_ADAPTIVE_RATE, _ADAPTIVE_STREAM_RATE = 0.1, 0.03
_WORK_BUDGET, _EPOCH_OVERHEAD = 2e9, 1e5  # In values read: a few seconds.
_FEWEST_EPOCHS = 100
_STALL_AFTER_STEPS = 2000
_PROGRESS = 0.8
_HEADROOM = 1e4
_REHEATS = 3
_WORTH_ZEROS = 1e-5
_CALM_EPSILON = 2.0  # Somewhat above a scaled gradient.
_PROGRESS_SO_FAR = (
    "_gradient", "_met_promise_at", "_checkpoint", "_reheats_left", "has_stalled", "note",
)  # fmt: skip


def usual_batch_size(matrix: Matrix) -> int:
    is_cheap = matrix.n_rows * matrix.values_per_row <= _FULL_BATCH_VALUES
    if is_cheap or isinstance(matrix, SummedMatrix):
        return matrix.n_rows
    return min(max(matrix.n_rows // 200, 16), 256, matrix.n_rows)


def _batches(problem: Problem, settings: tuple[Any, ...], part: HeldMatrix) -> LinearStepper:
    return linear_stepper(replace(problem, matrix=part), *settings)


class LinearTrainee:
    def __init__(
        self,
        problem: Problem,
        alpha: float,
        coordinates: Coordinates,
        wishes: Wishes,
        memory: Memory,
        generator: np.random.Generator,
        slowing: float | None = None,
    ) -> None:
        """`wishes` must have a batch size. With `slowing`, the rows are one part of a stream."""
        assert wishes.batch_size is not None
        self.problem, self.alpha, self.coordinates = problem, alpha, coordinates
        self.memory = self._first_memory = memory
        self._generator, self._leash = generator, Leash.of(problem, alpha, coordinates)
        self._batch_size = min(wishes.batch_size, problem.matrix.n_rows)
        self.steps_per_epoch = -(-problem.matrix.n_rows // self._batch_size)
        self._is_textbook = wishes.rate is not None
        self._averages = (
            wishes.rate is None and wishes.schedule is None and self.steps_per_epoch > 1
        )
        usual = SGD() if self._is_textbook or self._batch_size == 1 else Nesterov()
        self._optimizer: Optimizer = usual if wishes.optimizer is None else wishes.optimizer
        self._gradient = problem.zeros()
        self._met_promise_at: int | None = None
        self._checkpoint = (0, np.inf)
        self._reheats_left, self.has_stalled, self.note = _REHEATS, False, ""
        self.plan = self._plan(wishes, slowing)

    def _plan(self, wishes: Wishes, slowing: float | None) -> Plan:
        matrix, is_adaptive = self.problem.matrix, self._optimizer.decays()[1] > 0
        knows_curvature = type(self.problem.loss) in STEEPEST_CURVATURE and not is_adaptive
        rate, schedule = wishes.rate, wishes.schedule
        if rate is None and slowing is not None:
            # Trials on one part say little about the next, so this errs on the slow side.
            usual = _ADAPTIVE_STREAM_RATE if is_adaptive else self._noisy_rate
            rate = slowing * usual
        elif rate is None and knows_curvature:
            rate = self.stable_rate
        elif rate is None:
            guess = _ADAPTIVE_RATE * self._full_batch_rate**0.5 if is_adaptive else self.stable_rate
            rate = best_rate(self.trial, guess)
        is_exact = knows_curvature and self.steps_per_epoch == 1
        if schedule is None and (
            self._is_textbook or (is_exact and isinstance(self.problem.loss, Squared))
        ):
            schedule = constant
        is_free = self.steps_per_epoch == 1 and isinstance(matrix, SummedMatrix)
        work = matrix.n_terms**2 if is_free else matrix.n_rows * (matrix.values_per_row + 8)
        work = work * self.problem.n_scores + 50 * self.steps_per_epoch + _EPOCH_OVERHEAD
        epochs = max(int(_WORK_BUDGET / work), _FEWEST_EPOCHS)
        if schedule not in (None, constant) or wishes.tolerance == 0:
            # These runs go to their last epoch, so it should not be needlessly far off.
            epochs = min(epochs, max(_FEWEST_EPOCHS, 2000 // self.steps_per_epoch))
        # Near the optimum, most losses bend far less than they can.
        headroom = _HEADROOM if is_exact else 1.0
        epochs = wishes.epochs or epochs
        return Plan(wishes, self._optimizer, rate, schedule, self._batch_size, epochs, headroom)

    @lazy
    def _sample(self) -> HeldMatrix:
        matrix = self.problem.matrix
        is_many = matrix.n_rows > 2 * _SAMPLED_ROWS
        return matrix.sample(_SAMPLED_ROWS if is_many else matrix.n_rows)

    @lazy
    def _tried_on(self) -> HeldMatrix:
        return self.problem.matrix.at_hand(max(_SAMPLED_ROWS, _TRIAL_STEPS * self._batch_size))

    @lazy
    def _full_batch_rate(self) -> float:
        return stable_rate(self.problem, self._sample, self.coordinates, self._leash, 0.0)

    @property
    def stable_rate(self) -> float:
        return self._full_batch_rate if self.steps_per_epoch == 1 else self._noisy_rate

    @lazy
    def _noisy_rate(self) -> float:
        # Momentum adds up the noise of all the steps that it remembers.
        noise_share = 1 / (self._batch_size * (1 - self._optimizer.decays()[0]))
        return stable_rate(self.problem, self._sample, self.coordinates, self._leash, noise_share)

    @lazy
    def _batches_of(self) -> PerPart[LinearStepper]:
        rowless = replace(self.problem, matrix=None)  # type: ignore[arg-type]
        settings = self.coordinates, self._leash, self._batch_size, self._is_textbook
        return PerPart(partial(_batches, rowless, settings))

    @lazy
    def _mixed(self) -> Matrix:
        return self.problem.matrix.mixed()

    @lazy
    def gauge(self) -> Gauge:
        return Gauge(self.problem, self.alpha, self._starting.loss)

    def _objective(self, own: Array, matrix: Matrix) -> tuple[Standing, Array]:
        """The standing, whose parameters are the matrix's coefficients, and the loss's gradient."""
        problem, coef = self.problem, self.coordinates.to_matrix(own)
        if isinstance(matrix, SummedMatrix):
            loss = float(matrix.mean_losses(problem.loss, [coef])[0])
            gradient = matrix.gradients(problem.loss, [coef])[0]
        else:
            loss, gradient, _ = matrix.tangent(problem.loss, coef)
        loss += problem.penalty_value(coef, self.alpha) if self.alpha else 0.0
        return Standing(coef, loss), self.coordinates.own_gradient(gradient)

    @lazy
    def _starting(self) -> Standing:
        standing, self._gradient = self._objective(self._first_memory.coef, self.problem.matrix)
        return standing

    def start(self) -> Standing:
        return self._starting

    def epoch(self, first_rate: float, last_rate: float) -> Standing:
        matrix = self.problem.matrix
        if self.steps_per_epoch == 1:
            rate = first_rate or last_rate / 2
            self.memory = full_step(self._optimizer, self._leash, self.memory, self._gradient, rate)
            own = self.memory.coef
        else:
            self.memory, mean = self._step_through(first_rate, last_rate)
            own = mean if self._averages else self.memory.coef
        standing, self._gradient = self._objective(own, matrix)
        if self.steps_per_epoch > 1 and not self._is_textbook and self._leash.pull.l1.any():
            tidied = self._objective(self._with_zeros(own), matrix)[0]
            return tidied if tidied.loss <= standing.loss * (1 + _WORTH_ZEROS) else standing
        return standing

    def _step_through(self, first_rate: float, last_rate: float) -> tuple[Memory, Array]:
        """The memory after all the rows, and the mean of the coefficients on the way."""
        batches_of, optimizer, generator = self._batches_of, self._optimizer, self._generator

        def leg(state: Any, part: HeldMatrix, start: float, stop: float) -> tuple[Memory, Array]:
            order = order_for(part, generator)
            rates = rates_between(first_rate, last_rate, start, stop)
            memory, mean = batches_of(part).run(optimizer, state[0], order, *rates)
            return memory, state[1] + (stop - start) * mean

        return self._mixed.relay(leg, (self.memory, np.zeros(())), averaged, generator)

    def _with_zeros(self, own: Array) -> Array:
        """Noise and averaging blur L1's zeros. The full gradient shows where they are."""
        leash, coordinates = self._leash, self.coordinates
        reach = leash.rate / per_coefficient(
            self.problem, own_curvatures(self.problem, coordinates)
        )
        moved = own - reach * (leash.stretch * self._gradient + leash.pull.l2 * own)
        kept = shrunk(moved, reach * leash.pull.l1) * own > 0
        return np.where(kept | (leash.pull.l1 == 0), own, 0.0)

    def trial(self, rate: float) -> float:
        memory, sample = self._first_memory, self._sample
        before, gradient = self._objective(memory.coef, sample)
        if self.steps_per_epoch == 1:
            for _ in range(_TRIAL_STEPS):
                memory = full_step(self._optimizer, self._leash, memory, gradient, rate)
                after, gradient = self._objective(memory.coef, sample)
        else:
            count = max(_TRIAL_STEPS * self._batch_size, _TRIAL_ROWS)
            order = np.random.default_rng(0).integers(0, self._tried_on.n_rows, count)
            batches = self._batches_of(self._tried_on)
            memory = batches.run(self._optimizer, memory, order, rate, rate)[0]
            after = self._objective(memory.coef, sample)[0]
        return after.loss / before.loss if before.loss else 1.0

    def resume_from(self, parameters: Array) -> None:
        self.memory = Memory.at(self.coordinates.from_matrix(parameters))
        self._gradient = self._objective(self.memory.coef, self.problem.matrix)[1]

    def chosen(self, run: Run[LinearTrainee]) -> Standing:
        """A given rate gives the textbook's last iterate, and an automatic one the best."""
        return run.latest if self._is_textbook else run.best

    def is_finished(self, run: Run[LinearTrainee]) -> bool:
        plan, standing = self.plan, self.chosen(run)
        if not plan.may_stop_early:
            return False
        if standing.loss < self.problem.enough:
            return True
        goal = plan.wishes.tolerance or PROMISED_GAP / 2
        if self.gauge.is_within(standing.parameters, standing.loss, goal):
            if plan.wishes.tolerance or self.steps_per_epoch > 1:
                return True
            # Full steps converge at a steady rate, so a few more give the coefficients' digits.
            self._met_promise_at = self._met_promise_at or run.epochs
            is_polished = self.gauge.is_within(standing.parameters, standing.loss, _POLISHED_GAP)
            return is_polished or run.epochs >= 3 * self._met_promise_at
        return plan.wishes.epochs is None and self._stalls(run)

    def _stalls(self, run: Run[LinearTrainee]) -> bool:
        """Whether doubling the epochs has barely narrowed the gap, and nothing is left to try."""
        epochs, earlier_gap = self._checkpoint
        if (
            run.epochs < max(2 * epochs, 16)
            or run.epochs * self.steps_per_epoch < _STALL_AFTER_STEPS
        ):
            return False
        gap = self.gauge.measure(run.best.parameters, run.best.loss) * run.best.loss
        self._checkpoint = run.epochs, gap
        is_steered = self.plan.schedule is None
        if gap < _PROGRESS * earlier_gap or (is_steered and not run.has_cooled):
            return False
        self.has_stalled = not (is_steered and self._reheats_left)
        if not self.has_stalled:
            self._reheats_left -= 1
            self._calm_optimizer()
            run.reheat()
        return self.has_stalled

    def _calm_optimizer(self) -> None:
        """Weaken what holds an optimizer off the optimum, unless the user set its parameters."""
        optimizer = self._optimizer
        if self.plan.wishes.owns_optimizer:
            return
        if isinstance(optimizer, AdamW):
            self._optimizer = optimizer._replace(weight_decay=0.0)
            self.note = "AdamW's decay held it off the optimum, so the last epochs ran without it."
        elif isinstance(optimizer, RMSProp) and self.steps_per_epoch > 1:
            self._optimizer = optimizer._replace(epsilon=_CALM_EPSILON)
            self.note = (
                "RMSProp settles away from the optimum on small batches, so the last epochs ran "
                f"with epsilon={_CALM_EPSILON:g} to narrow that."
            )

    def state(self) -> State:
        return {
            **{name: getattr(self, name) for name in _PROGRESS_SO_FAR},
            "memory": list(self.memory),
            "optimizer": list(self._optimizer),  # type: ignore[call-overload]
            "generator": self._generator.bit_generator.state,
            "gauge": self.gauge.state,
        }

    def restore(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _PROGRESS_SO_FAR})
        self.memory = Memory(*state["memory"])
        self._optimizer = type(self._optimizer)(*state["optimizer"])
        self._generator.bit_generator.state, self.gauge.state = state["generator"], state["gauge"]

    def fingerprint(self) -> Array:
        (coef, loss, _), spread = self._starting, self.problem.matrix.spread
        signed = np.append(self._gradient * self._leash.stretch, coef / (loss**0.5 or 1.0))
        sizes = [loss, self.alpha], spread.variance, spread.mean_square
        return np.concatenate([*sizes, 1 + np.abs(signed)])
