"""One epoch of a linear model's descent on a batch of a stream."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from downslope.formulas.losses import Pinball, Poisson, Softmax, Squared
from downslope.formulas.optimizers import SGD
from downslope.formulas.schedules import constant
from downslope.matrices.held import HeldMatrix
from downslope.matrices.moments import Spread
from downslope.models.descending import (
    MOST_RECORDED_COEFFICIENTS,
    coordinates_for,
    history_of,
    is_textbook,
)
from downslope.models.design import Design
from downslope.models.fitting import linear_model
from downslope.models.linear import LinearModel
from downslope.models.losses import loss_for
from downslope.models.settings import Settings, is_number
from downslope.models.streaming.layout import LayoutChange
from downslope.models.streaming.learner import BATCH_SIZE, Epoch, estimate_delta
from downslope.models.streaming.statistics import ColumnStatistics
from downslope.models.strength import Fit
from downslope.models.training import Training
from downslope.solvers.descent.engine import Run
from downslope.solvers.descent.linear import LinearTrainee
from downslope.solvers.descent.steps import Memory
from downslope.solvers.problem import Problem, Solution
from downslope.solvers.starting import null_model
from downslope.support.arrays import Array
from downslope.support.indexing import take_or_fill
from downslope.tables.terms import Terms

_HINGE_ALPHA = 1e-4
_STEPS_TO_SETTLE = 200
_ROWS_FOR_SCALING = 16
_MAX_ATTEMPTS = 5
_MAX_DEVIATION_TO_ERROR_RATIO = 10.0
_RECENCY = 3  # The reported model averages about the last third of the rows.


@dataclass(frozen=True)
class LinearOptimizerState:
    memory: Memory
    """With the matrix's coefficients, since descent's own move with the scaling."""
    first_loss: float


class _StreamMatrix(HeldMatrix):
    """A batch that reports the statistics of the whole stream, so that the scaling settles."""

    def __init__(self, batch: HeldMatrix, terms: Terms, epoch: Epoch) -> None:
        super().__init__(batch.rows, batch.target, batch.weights)
        statistics, count = epoch.statistics, len(terms.basis.shift)
        shift, unit = np.zeros(self.n_terms - 1), np.ones(self.n_terms - 1)
        shift[:count], unit[:count] = terms.basis.shift, terms.basis.unit
        mean = (statistics.terms.mean - shift) * unit
        variance = (statistics.terms.deviation * unit) ** 2
        if epoch.prior_weight:
            # Of the prior rows, only the shift is known, which is near their mean. A few new
            # rows may lie close together, so their distance from it stands in for the spread.
            variance += epoch.prior_share * mean**2
            mean[: self.storage.n_dense] *= 1 - epoch.prior_share
        vars(self)["spread"] = Spread(np.append(1.0, mean), np.append(0.0, variance))
        if statistics.extremes is not None:
            low, high = (statistics.extremes.T - shift) * unit
            if epoch.prior_weight:
                low, high = np.minimum(low, 0.0), np.maximum(high, 0.0)
            vars(self)["extremes"] = np.append(1.0, low), np.append(1.0, high)


class LinearLearner:
    def build_terms(self, settings: Settings, rows: Training) -> Terms:
        return Design.build(settings, rows, Squared(), settings.degree, is_penalised=True).terms

    def can_restart(self, settings: Settings) -> bool:
        return settings.scale is not None or not is_number(settings.learning_rate)

    def rescale_inputs(
        self, model: LinearModel, epoch: Epoch, previous: ColumnStatistics
    ) -> LinearModel:
        return model  # Scaling applies to each step, not to the coefficients.

    def rescale_target(
        self, settings: Settings, model: LinearModel, sample: Training
    ) -> LinearModel:
        return replace(model, delta=estimate_delta(settings, sample, model.degree))

    def remap_model(self, model: LinearModel, change: LayoutChange) -> LinearModel:
        """Only what the next update reads is remapped."""
        basis = change.extend_basis(model.terms.basis, change.settings.fit_intercept)
        return replace(
            model,
            terms=replace(change.terms, basis=basis),
            coef=_remap_coefficients(model.coef, change),
            history=replace(model.history, coef=None, intercept=None, start=None),
        )

    def remap_optimizer(
        self, optimizer: LinearOptimizerState, change: LayoutChange
    ) -> LinearOptimizerState:
        coef, first, second, steps = optimizer.memory
        averages = [coef[levels].mean(axis=0) for _, levels in change.old_terms.categories]
        coef = _remap_coefficients(np.concatenate([coef, *(a[None] for a in averages)]), change)
        first, second = (take_or_fill(moment, change.term_indices) for moment in (first, second))
        return replace(optimizer, memory=Memory(coef[: len(first)], first, second, steps))

    def run_epoch(
        self,
        settings: Settings,
        epoch: Epoch,
        model: LinearModel | None,
        optimizer: LinearOptimizerState | None,
    ) -> tuple[LinearModel, LinearOptimizerState]:
        design = _build_design(settings, epoch.rows, model)
        matrix = _StreamMatrix(design.matrix.gathered(), design.terms, epoch)
        design = replace(design, matrix=matrix)
        problem, wishes = design.problem, settings.wishes()
        is_plain, factor = is_textbook(design, wishes), epoch.step_factor
        if epoch.prior_weight and not is_plain:  # A scaling from a few rows may be far too narrow.
            factor /= 1 + (_ROWS_FOR_SCALING / epoch.streamed_row_count) ** 2
        # A short last mini-batch would get a full step's penalty for a fraction of its gradient.
        even_size = math.ceil(matrix.n_rows / math.ceil(matrix.n_rows / BATCH_SIZE))
        wishes = replace(
            wishes,
            optimizer=SGD() if wishes.optimizer is None else wishes.optimizer,
            rate=wishes.rate and wishes.rate * factor,
            # With no schedule the trainee averages its steps, which replay makes many.
            schedule=None if epoch.replay_factor > 1 else constant,
            batch_size=wishes.batch_size or (BATCH_SIZE if wishes.rate else even_size),
            epochs=1,
            tolerance=0.0,
        )
        if model is not None:
            coef = _rebase_levels(design, model.coef[: matrix.n_terms])
        else:
            coef = problem.zeros() if is_plain else _compute_initial_coefficients(problem)
        optimizer = optimizer or LinearOptimizerState(Memory.at(coef), math.nan)

        target = epoch.statistics.target
        deviation = float(target.deviation[0])
        if epoch.prior_weight and isinstance(problem.loss, Pinball):
            # The first few rows after `fit` or `load` cannot show that a target is extreme.
            errors = np.abs(matrix.target - matrix.rows.times(coef))
            median_error = float(np.quantile(errors, 0.5, method="lower"))
            deviation = min(deviation, _MAX_DEVIATION_TO_ERROR_RATIO * median_error or deviation)
        coordinates = coordinates_for(design, wishes, (deviation, float(target.mean[0])))
        before = optimizer.memory
        memory = before._replace(coef=coordinates.from_matrix(_rebase_levels(design, before.coef)))
        slowing = factor / math.sqrt(1 + epoch.age / _STEPS_TO_SETTLE)
        alpha = _choose_alpha(settings, model)
        trainee = LinearTrainee(
            problem, alpha, coordinates, wishes, memory, epoch.generator, slowing
        )
        run = Run(trainee)
        first_loss = optimizer.first_loss if optimizer.first_loss > 0 else run.start.loss
        # A given rate may diverge over many calls; an automatic one is judged within this one.
        run.start = run.start._replace(
            loss=first_loss if wishes.rate else max(first_loss, run.start.loss)
        )
        _advance_with_retries(run)

        latest = run.latest.parameters
        coef = latest if wishes.rate else _average_coefficients(epoch, coef, latest)
        run.parameters = [coef] if coef.size <= MOST_RECORDED_COEFFICIENTS else []
        solution = Solution(coef, run.latest.loss, math.nan, trainee.plan.describe(matrix.n_rows))
        updated = linear_model(Fit(design, alpha, solution, history=history_of(design, run)))
        if model is not None and design.terms.categories:
            # The prior rows' level frequencies survive only in the effects of unseen levels.
            offsets = model.coef[matrix.n_terms :] - design.level_averages(model.coef)
            updated.coef[matrix.n_terms :] += epoch.prior_share * offsets
        after = trainee.memory
        first, second = map(epoch.blend_moment, before[1:3], after[1:3])
        memory = Memory(coordinates.to_matrix(after.coef), first, second, after.steps)
        return updated, LinearOptimizerState(memory, first_loss)


def _build_design(settings: Settings, rows: Training, model: LinearModel | None) -> Design:
    if model is None:
        loss = loss_for(settings, rows, settings.degree)
        return Design.build(settings, rows, loss, settings.degree, is_penalised=True)
    loss = loss_for(replace(settings, delta=model.delta), rows, model.degree)
    return Design.on_terms(settings, rows, loss, model.terms)


def _compute_initial_coefficients(problem: Problem) -> Array:
    """Return the null model, with an outcome that has not occurred counted as half a row."""
    coef, limit = null_model(problem), math.log(2 * problem.matrix.n_rows)
    if isinstance(problem.loss, Softmax):
        logits = np.maximum(coef[0], coef[0].max() - limit)
        coef[0] = logits - logits.mean()
    elif problem.has_classes or (
        isinstance(problem.loss, Poisson) and not problem.matrix.mean_target()
    ):
        coef[0] = np.clip(coef[0], -limit, limit)
    return coef


def _advance_with_retries(run: Run[LinearTrainee]) -> None:
    """Run one epoch. If the engine reverts it and lowers the rate, run it again."""
    initial = run.latest
    for _ in range(_MAX_ATTEMPTS):
        run.advance()
        if run.latest is not initial:
            break
    run.losses, run.rates = run.losses[-1:], run.rates[-1:]


def _average_coefficients(epoch: Epoch, average: Array, latest: Array) -> Array:
    """Each term is averaged over the rows since it was added. L1's zeros stay exact."""
    weight = epoch.effective_weight
    share = _RECENCY * weight / np.maximum(epoch.total_weight - epoch.term_start_weights, weight)
    moved = average + (np.minimum(share, 1.0) * (latest - average).T).T
    return np.where(latest == 0, 0.0, moved)


def _rebase_levels(design: Design, coef: Array) -> Array:
    """Move each reference level's effect into the intercept, since batches may differ in theirs."""
    if not (design.references and design.settings.fit_intercept):
        return coef
    coef = coef.copy()
    for _, levels in design.terms.categories:
        for reference in (r for r in design.references if levels.start <= r < levels.stop):
            coef[0] += coef[reference]
            coef[levels] -= coef[reference].copy()
    return coef


def _remap_coefficients(coef: Array, change: LayoutChange) -> Array:
    """`coef` ends with the effect of an unseen level of each category."""
    numbers = take_or_fill(coef, change.term_indices[: 1 + change.terms.n_numbers])
    levels = change.remap_level_weights(coef[1 + change.old_terms.n_numbers :])
    return np.concatenate([numbers, levels])


def _choose_alpha(settings: Settings, model: LinearModel | None) -> float:
    """There is nothing to cross-validate on, so "auto" keeps what the model has."""
    if is_number(settings.alpha):
        return float(settings.alpha)
    return _HINGE_ALPHA * (settings.loss == "hinge") if model is None else model.alpha
