"""Decides which rows each `partial_fit` call descends on, and how much they count.

The aim is the model of all the rows so far. A random sample of the stream needs one plain epoch.
Otherwise a reservoir of earlier rows makes up for the order: training restarts on it if the first
rows gave a wrong scaling, and it is replayed beside batches that are unlike the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from downslope.models.fitting import solving
from downslope.models.model import Model
from downslope.models.settings import Settings, is_number
from downslope.models.streaming.drift import RecentWindow
from downslope.models.streaming.layout import LayoutChange
from downslope.models.streaming.learner import BATCH_SIZE, Epoch, Learner, ModelT, OptimizerT
from downslope.models.streaming.reservoir import Reservoir
from downslope.models.streaming.statistics import StreamStatistics, replace_extreme_targets
from downslope.models.training import Training
from downslope.solvers.result import Result
from downslope.support.arrays import Array
from downslope.support.indexing import take_or_fill
from downslope.tables.scaling import RANGED_SCALES
from downslope.tables.terms import Terms

_LINEAR_TAIL_LOSSES = ("huber", "absolute", "quantile")
_REPLAY_RATIO = 15
_MAX_STEP_FACTOR = 2.0
_RESTART_BUDGET = 8  # Rows that restarts may read again, per row of the stream.
_RESTART_ROWS, _MAX_RESTART_PASSES = 8192, 8
_MAX_DISCARDED_BATCHES, _MIN_FRACTION_TO_DISCARD = 4, 0.25
_LAST_SCHEDULED_REFRESH = 2048


@dataclass(frozen=True)
class DescentState(Generic[OptimizerT]):
    statistics: StreamStatistics
    batch_statistics: StreamStatistics
    reference: StreamStatistics
    """The monitored statistics when the model's scaling was learned."""
    recent: RecentWindow
    generator: np.random.Generator
    typical_weight: float
    """The batches' mean row weights, averaged by their total weights."""
    prior_weight: float = 0.0
    age: float = 0.0
    term_start_weights: Array | float = 0.0
    reservoir: Reservoir = field(default_factory=Reservoir)
    restarted_row_count: int = 0
    next_refresh_row_count: int = 0
    optimizer: OptimizerT | None = None

    @property
    def monitored_count(self) -> int:
        """How many of the first terms are watched for drift and for a change of scale."""
        return len(self.reference.terms.mean)

    def compute_earlier_weight(self, batch: Training) -> float:
        """Return the weight that was streamed before `batch`. The floor absorbs cancellation."""
        return max(self.statistics.weight - batch.total_weight, 1e-16 * self.statistics.weight)

    def sample_stream(self, batch: Training) -> Training:
        """Return `batch` and the reservoir, weighted to stand for the whole stream."""
        reservoir = self.reservoir
        return reservoir.mix_into(batch, reservoir.row_count, self.compute_earlier_weight(batch))

    def remap_layout(self, change: LayoutChange, optimizer: OptimizerT) -> DescentState[OptimizerT]:
        start_weights = np.zeros(change.old_terms.checked_count()) + self.term_start_weights
        total_weight, count = self.prior_weight + self.statistics.weight, change.terms.n_numbers
        return replace(
            self,
            statistics=self.statistics.remap_layout(change),
            reference=self.reference.remap_layout(change).take_first(count),
            recent=replace(
                self.recent,
                statistics=self.recent.statistics.remap_layout(change).take_first(count),
            ),
            term_start_weights=take_or_fill(start_weights, change.term_indices, total_weight),
            reservoir=self.reservoir.remap_layout(change),
            optimizer=optimizer,
        )


def continue_descent(
    learner: Learner[ModelT, OptimizerT],
    settings: Settings,
    batch: Training,
    model: ModelT | None,
    state: DescentState[OptimizerT] | None,
    mean_weight: float,
) -> tuple[ModelT, DescentState[OptimizerT]]:
    """Run one epoch. `mean_weight` is that of the model's earlier rows."""
    history = None if model is None or state is None else model.history
    with solving(batch, settings.degree):
        if model is None or (state is None and model.n_rows == 1 < batch.n_rows):
            # One row determines no scaling, so such a model has nothing to keep.
            terms = learner.build_terms(settings, batch)
            model, state = None, _start_state(settings, terms, batch, settings.generator())
            epoch = _plan_epoch(settings, state, batch)
        else:
            previous = state or _resume_state(settings, model, batch, mean_weight)
            state = _add_statistics(settings, previous, model.terms, batch)
            if learner.can_restart(settings) and _should_restart(state, batch):
                model, (state, epoch) = None, _restart(learner, settings, state, batch)
            else:
                epoch = _plan_epoch(settings, state, batch)
                model = learner.rescale_inputs(model, epoch, previous.statistics.terms)
                model, state = _refresh_target_scale(learner, settings, model, state, batch)
        updated, optimizer = learner.run_epoch(settings, epoch, model, state.optimizer)
        reservoir = state.reservoir.add_batch(batch)
    updated.result = Result.of_one_epoch(updated.result.solver)
    if history is not None:
        updated.history = history.followed_by(updated.history)
    step_count = -(-epoch.rows.n_rows // (settings.wishes().batch_size or BATCH_SIZE))
    age = state.age + step_count * min(epoch.step_factor, 1.0)
    return updated, replace(state, age=age, reservoir=reservoir, optimizer=optimizer)


def _compute_statistics(
    settings: Settings, terms: Terms, rows: Training, earlier: StreamStatistics | None = None
) -> StreamStatistics:
    if settings.loss in _LINEAR_TAIL_LOSSES:
        rows = replace(rows, target=replace_extreme_targets(rows.target, earlier))
    return StreamStatistics.from_rows(terms, rows, settings.scale in RANGED_SCALES)


def _start_state(
    settings: Settings, terms: Terms, rows: Training, generator: np.random.Generator
) -> DescentState[OptimizerT]:
    statistics = _compute_statistics(settings, terms, rows)
    # A wide sparse matrix's columns are too rare for their statistics to be compared.
    is_monitored = terms.encoding is not None or rows.storage.suits_dense_steps
    monitored = statistics.take_first(terms.n_numbers * is_monitored)
    recent = RecentWindow.from_batch(monitored, rows)
    mean_weight = rows.total_weight / rows.n_rows
    return DescentState(statistics, statistics, monitored, recent, generator, mean_weight)


def _resume_state(
    settings: Settings, model: Model, batch: Training, mean_weight: float
) -> DescentState[OptimizerT]:
    """Return a state with no streamed rows, for a model whose rows and statistics are gone."""
    state: DescentState[OptimizerT]
    state = _start_state(settings, model.terms, batch, settings.generator())
    reference = replace(state.reference, weight=0.0)
    return replace(
        state,
        statistics=replace(state.statistics, weight=0.0),
        reference=reference,
        recent=replace(state.recent, statistics=reference),
        typical_weight=mean_weight,
        prior_weight=mean_weight * model.n_rows,
        age=model.n_rows / BATCH_SIZE,
    )


def _add_statistics(
    settings: Settings, state: DescentState[OptimizerT], terms: Terms, batch: Training
) -> DescentState[OptimizerT]:
    latest = _compute_statistics(settings, terms, batch, state.statistics)
    statistics = state.statistics.merge_statistics(latest)
    share = latest.weight / (state.prior_weight + statistics.weight)
    typical_weight = (1 - share) * state.typical_weight + share * latest.weight / batch.n_rows
    return replace(
        state,
        statistics=statistics,
        batch_statistics=latest,
        recent=state.recent.add_batch(latest.take_first(state.monitored_count), batch),
        typical_weight=typical_weight,
        age=state.age * min(state.typical_weight / typical_weight, 1.0),
    )


def _should_restart(state: DescentState[OptimizerT], batch: Training) -> bool:
    """Whether the scaling is outdated, and starting again would lose and cost little."""
    reservoir, current = state.reservoir, state.statistics.take_first(state.monitored_count)
    budget = _RESTART_BUDGET * (reservoir.seen_row_count + batch.n_rows)
    if state.prior_weight or state.restarted_row_count > budget:
        return False
    fraction = max(
        current.terms.compute_outdated_fraction(state.reference.terms),
        current.target.compute_outdated_fraction(state.reference.target),
    )
    if reservoir.sampling_rate == 1:
        return fraction > 0
    # The rows outside the reservoir would be lost, which a few rare columns do not justify.
    is_early = reservoir.seen_row_count <= _MAX_DISCARDED_BATCHES * batch.n_rows
    return is_early and fraction >= _MIN_FRACTION_TO_DISCARD


def _restart(
    learner: Learner[ModelT, OptimizerT],
    settings: Settings,
    state: DescentState[OptimizerT],
    batch: Training,
) -> tuple[DescentState[OptimizerT], Epoch]:
    rows = state.sample_stream(batch)
    terms = learner.build_terms(settings, rows)
    fresh: DescentState[OptimizerT] = _start_state(settings, terms, rows, state.generator)
    fresh = replace(
        fresh,
        typical_weight=state.typical_weight,
        reservoir=state.reservoir,
        restarted_row_count=state.restarted_row_count + rows.n_rows,
    )
    row_count = state.reservoir.seen_row_count + batch.n_rows
    # One pass over a few rows would take too few steps to make up for the discarded model.
    pass_count = min(-(-_RESTART_ROWS // rows.n_rows), _MAX_RESTART_PASSES)
    rows = rows.take(np.tile(np.arange(rows.n_rows), pass_count))
    statistics = fresh.statistics
    return fresh, Epoch(rows, statistics, statistics, row_count, fresh.generator, pass_count + 1.0)


def _plan_epoch(settings: Settings, state: DescentState[OptimizerT], batch: Training) -> Epoch:
    reservoir, rows = state.reservoir, batch
    overall = state.statistics.take_first(state.monitored_count)
    # A given learning rate promises the textbook's steps, on the caller's rows alone.
    if not is_number(settings.learning_rate) and state.recent.differs_from(overall):
        available = max(reservoir.row_count, min(batch.n_rows, reservoir.seen_row_count))
        weight = state.compute_earlier_weight(batch)
        if reservoir.sampling_rate < 1:  # Most of the batch's rows will never be replayed.
            weight = min(weight, _REPLAY_RATIO * batch.total_weight)
        rows = reservoir.mix_into(batch, min(_REPLAY_RATIO * batch.n_rows, available), weight)
    return Epoch(
        rows,
        state.statistics,
        state.batch_statistics,
        reservoir.seen_row_count + batch.n_rows,
        state.generator,
        rows.n_rows / batch.n_rows,
        state.prior_weight,
        state.age,
        min(batch.total_weight / batch.n_rows / state.typical_weight, _MAX_STEP_FACTOR),
        state.term_start_weights,
    )


def _refresh_target_scale(
    learner: Learner[ModelT, OptimizerT],
    settings: Settings,
    model: ModelT,
    state: DescentState[OptimizerT],
    batch: Training,
) -> tuple[ModelT, DescentState[OptimizerT]]:
    """Refresh each time that a short stream has doubled, and when the target's spread changes."""
    row_count, target = state.reservoir.seen_row_count + batch.n_rows, state.statistics.target
    is_due = state.next_refresh_row_count <= min(row_count, _LAST_SCHEDULED_REFRESH)
    if state.statistics.weight < state.prior_weight or not (
        is_due or target.compute_outdated_fraction(state.reference.target)
    ):
        return model, state
    model = learner.rescale_target(settings, model, state.sample_stream(batch))
    reference = replace(state.reference, target=target)
    return model, replace(state, reference=reference, next_refresh_row_count=2 * row_count)
