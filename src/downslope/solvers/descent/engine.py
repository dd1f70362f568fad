"""The epoch loop: rates, backing off, keeping the best, and telling observers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from downslope.solvers.descent.plan import Plan
from downslope.solvers.descent.rates import working_rate
from downslope.support import progress
from downslope.support.arrays import Array
from downslope.support.errors import DivergenceError
from downslope.support.threads import parallel_map

_ASTRAY = 2.0  # Times the starting loss: an automatic rate backs off here.
_DIVERGED = 1e6
_BACK_OFF = 0.3
_ROUND_STEPS = 30
_COLD = 0.01
_REHEAT, _MORE_PATIENT = 10, 3
_SLOW_DOWN, _SPEED_UP = 0.6, 1.1
_PROGRESS = (
    "is_over", "best_epoch", "attempt_began",
    "_rate", "_highest_rate", "_round_epochs", "_last_round",
)  # fmt: skip

State: TypeAlias = dict[str, Any]
"""Numbers, text and arrays, in lists and dicts."""


class Standing(NamedTuple):
    """A model, and how good it is."""

    parameters: Array
    loss: float
    validation_loss: float | None = None

    @property
    def merit(self) -> float:
        return self.loss if self.validation_loss is None else self.validation_loss


class Trainee(Protocol):
    """A model with its data, its optimizer's state and its idea of when to stop."""

    plan: Plan

    @property
    def steps_per_epoch(self) -> int: ...

    def start(self) -> Standing:
        """Where it stands before any step."""

    def epoch(self, first_rate: float, last_rate: float) -> Standing:
        """Step through all the rows, in a new order."""

    def trial(self, rate: float) -> float:
        """The loss that a short run from the start reaches, as a share of the starting loss."""

    def resume_from(self, parameters: Array) -> None:
        """Go on from here, with the optimizer's memory cleared."""

    def is_finished(self, run: Run[Any]) -> bool:
        """Whether to stop now. A trainee that is stuck may instead begin the run's next attempt."""

    def state(self) -> State:
        """All that epochs have changed. Later epochs leave it alone."""

    def restore(self, state: State) -> None: ...

    def fingerprint(self) -> Array:
        """Before any step: positive sums over the rows, which other data would change."""


Kind = TypeVar("Kind", bound=Trainee)


@dataclass
class Run(Generic[Kind]):
    """One trainee's progress."""

    trainee: Kind
    keeps_parameters: bool = False
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float | None] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    parameters: list[Array] = field(default_factory=list)
    is_over: bool = False

    def __post_init__(self) -> None:
        self.start = self.best = self.latest = self.trainee.start()
        self.best_epoch = self.attempt_began = 0
        self._rate = self.trainee.plan.rate
        self._highest_rate = self._rate * self.trainee.plan.headroom
        self._round_epochs = -(-_ROUND_STEPS // self.trainee.steps_per_epoch)
        self._last_round = self.start.loss

    @property
    def epochs(self) -> int:
        return len(self.losses)

    @property
    def is_out_of_epochs(self) -> bool:
        return self.epochs - self.attempt_began >= self.trainee.plan.epochs

    def advance(self) -> None:
        """Run one epoch."""
        plan = self.trainee.plan
        first_rate = last_rate = self._rate
        if plan.schedule is not None:
            done = self.epochs - self.attempt_began
            first_rate, last_rate = (
                self._rate * plan.schedule(done + e, plan.epochs) for e in (0, 1)
            )
        standing = self.trainee.epoch(first_rate, last_rate)
        if plan.wishes.rate is not None:
            self._refuse_divergence(standing)
        elif not standing.loss <= _ASTRAY * self.start.loss + 1e-300:
            standing = self.best
            self.trainee.resume_from(standing.parameters)
            self._rate = self._highest_rate = _BACK_OFF * self._rate

        self.latest = standing
        self.losses.append(standing.loss)
        self.validation_losses.append(standing.validation_loss)
        self.rates.append(first_rate or last_rate / 2)
        if self.keeps_parameters:
            self.parameters.append(standing.parameters)
        if standing.merit < self.best.merit:
            self.best, self.best_epoch = standing, self.epochs
        if plan.schedule is None and self.epochs % self._round_epochs == 0:
            self._steer()
        self.is_over = self.trainee.is_finished(self) or self.is_out_of_epochs

    def state(self) -> State:
        """Cheap enough for every epoch, since it leaves out the `record`, which only grows."""
        return {
            **{name: getattr(self, name) for name in _PROGRESS},
            "epochs": self.epochs,
            "standings": [list(self.best), list(self.latest)],
            "trainee": self.trainee.state(),
        }

    def record(self, epochs: int) -> list[Array]:
        """The figures of the first few epochs. A validation loss of `None` becomes NaN."""
        columns = self.losses, self.validation_losses, self.rates, self.parameters
        return [np.array(column[:epochs], dtype=np.float64) for column in columns]

    def restore(self, state: State, record: list[Array]) -> None:
        """Become the run that gave these, which had the same data and settings."""
        vars(self).update({name: state[name] for name in _PROGRESS})
        self.best, self.latest = (Standing(*standing) for standing in state["standings"])
        self.losses, self.validation_losses, self.rates = (part.tolist() for part in record[:3])
        self.parameters = list(record[3])
        if self.start.validation_loss is None:
            self.validation_losses = [None] * self.epochs
        self.trainee.restore(state["trainee"])

    @property
    def has_cooled(self) -> bool:
        return self._rate < _COLD * min(self._highest_rate, self.trainee.plan.rate)

    def reheat(self) -> None:
        """Undo a rate that died away too soon, and judge it more patiently from now on."""
        self._rate = min(self._highest_rate, self.trainee.plan.rate) / _REHEAT
        self._last_round = math.inf
        self._round_epochs *= _MORE_PATIENT

    def _steer(self) -> None:
        """Once noise outweighs progress, half the rounds end higher, and so the rate dies away."""
        this_round = min(self.losses[-self._round_epochs :])
        change = _SPEED_UP if this_round < self._last_round else _SLOW_DOWN
        self._rate, self._last_round = min(self._rate * change, self._highest_rate), this_round

    def _refuse_divergence(self, standing: Standing) -> None:
        plan, losses = self.trainee.plan, [*self.losses[-3:], standing.loss]
        is_last = self.epochs + 1 == plan.epochs
        # Noise or an adaptive optimizer's first long steps can raise the loss, but not like this.
        ends_rising = (
            is_last and len(losses) > 1 and sorted(losses) == losses and not plan.is_adaptive
        )
        limit = (1.0 if self.trainee.steps_per_epoch == 1 else 10.0) if ends_rising else _DIVERGED
        if standing.loss <= limit * self.start.loss * (1 + 1e-9) + 1e-300:
            return
        reached = f"{standing.loss:.3g}" if math.isfinite(standing.loss) else "infinity"
        better = working_rate(self.trainee.trial, plan.rate)
        raise DivergenceError(
            f"learning_rate={plan.rate:g} diverged: the loss went from {self.start.loss:.3g} to "
            f"{reached} by epoch {self.epochs + 1}. "
            f"learning_rate={better:g} works, and so does 'auto'.",
            better,
            np.array([self.start.loss, *self.losses, standing.loss]),
        )


class Observer(Protocol):
    """Watches a training run, and may stop it."""

    keeps_best_if_interrupted: bool

    def before_epoch(self) -> None: ...

    def after_epoch(self, current: Callable[[], object]) -> bool:
        """Whether to stop. `current()` gives the model as it stands."""


def train(
    runs: Sequence[Run[Any]], observer: Observer | None, current: Callable[[], object]
) -> str | None:
    """Advance the runs side by side to their ends, or say what stopped them sooner."""
    left = max(run.trainee.plan.epochs + run.attempt_began - run.epochs for run in runs)
    with progress.stage("Training", left) as advance:
        try:
            while going := [run for run in runs if not run.is_over]:
                if observer is not None:
                    observer.before_epoch()
                parallel_map(Run.advance, going)
                advance()
                if observer is not None and observer.after_epoch(current):
                    return "A callback stopped the run"
        except KeyboardInterrupt:
            if observer is None or not observer.keeps_best_if_interrupted:
                raise
            return INTERRUPTED
    return None


INTERRUPTED = "Ctrl-C stopped the run, and this is the best model so far"
