"""Fitting a linear design by descent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from downslope.matrices.held import HeldMatrix
from downslope.matrices.storage import Codes
from downslope.matrices.summed import SummedMatrix
from downslope.models.design import Design
from downslope.models.history import History
from downslope.models.separation import error_free_loss, minimise_watchfully
from downslope.models.strength import Fit
from downslope.models.trainer import Trainer
from downslope.solvers import exact
from downslope.solvers.descent.advice import advice
from downslope.solvers.descent.coordinates import Coordinates, target_moments, target_units
from downslope.solvers.descent.engine import INTERRUPTED, Observer, Run, Standing
from downslope.solvers.descent.linear import PROMISED_GAP, LinearTrainee, usual_batch_size
from downslope.solvers.descent.plan import Wishes
from downslope.solvers.descent.steps import Memory
from downslope.solvers.extreme_targets import build_clipper, clip_problem
from downslope.solvers.problem import STANDARD, Solution
from downslope.solvers.starting import null_model
from downslope.support.arrays import Array

MOST_RECORDED_COEFFICIENTS = 64


@dataclass(frozen=True)
class Descent:
    """A `strength.Method`. `as_model` turns a fit into what the observer is shown."""

    wishes: Wishes
    observer: Observer | None
    as_model: Callable[[Fit], object]
    trainer: Trainer

    def penalised(self, design: Design, alpha: float, start: Array | None) -> Fit:
        return self._descend(design, alpha)

    def unpenalised(self, design: Design) -> Fit:
        fit = self._descend(design, 0.0)
        can_separate = error_free_loss(design.problem) or design.settings.loss == "poisson"
        if can_separate and fit.stopped_by is None:
            # Descent is too slow to show whether an optimum exists. A few Newton steps do.
            fit.separation = minimise_watchfully(design.problem, STANDARD, fit.solution.coef)[1]
        return fit

    def _descend(self, design: Design, alpha: float) -> Fit:
        problem = replace(design.problem, enough=0.0 if alpha else error_free_loss(design.problem))
        wishes = replace(
            self.wishes, batch_size=self.wishes.batch_size or usual_batch_size(design.matrix)
        )
        matrix, constant_loss = design.matrix, 0.0
        if (clipper := build_clipper(problem)) is not None:
            # Extreme targets would inflate the step size.
            matrix = matrix.changed(clipper.clip_targets)
            # Their loss would also round away the other rows'. Leaving the targets that the
            # optimum approaches unclipped keeps that optimum unchanged.
            optimum = exact.minimise(problem, alpha, STANDARD).coef
            clipper = replace(clipper, previous_coefs=(optimum,))
            problem, constant_loss = clip_problem(problem, clipper)
        coordinates = coordinates_for(design, wishes, target_moments(matrix, problem.has_intercept))
        start = problem.zeros() if is_textbook(design, wishes) else null_model(problem)
        generator = design.settings.generator()
        trainee = LinearTrainee(problem, alpha, coordinates, wishes, Memory.at(start), generator)
        run = Run(trainee, keeps_parameters=start.size <= MOST_RECORDED_COEFFICIENTS)
        build_fit = partial(fit_of, design, run, trainee, constant_loss)
        stopped_by = self.trainer.train(
            design, [run], self.observer, lambda: self.as_model(build_fit())
        )
        return build_fit(stopped_by)


def is_textbook(design: Design, wishes: Wishes) -> bool:
    return design.settings.scale is None and wishes.rate is not None


def fit_of(
    design: Design,
    run: Run[LinearTrainee],
    trainee: LinearTrainee,
    constant_loss: float,
    stopped_by: str | None = None,
) -> Fit:
    """`constant_loss` is what clipping extreme targets removed from the trainee's objective."""
    standing = run.best if stopped_by == INTERRUPTED else trainee.chosen(run)
    coef, plan = standing.parameters, trainee.plan
    gap = trainee.gauge.measure(coef, _compute_precise_loss(trainee, standing))
    solution = Solution(
        coef, standing.loss + constant_loss, gap, plan.describe(design.matrix.n_rows)
    )
    history = history_of(design, run, constant_loss)
    fit = Fit(design, trainee.alpha, solution, history=history, stopped_by=stopped_by)
    fit.notes = [trainee.note] if trainee.note else []
    fit.promised_gap = plan.wishes.tolerance or PROMISED_GAP
    fit.advice = "" if stopped_by else advice(run, trainee, design.settings.scale is not None)
    return fit


def _compute_precise_loss(trainee: LinearTrainee, standing: Standing) -> float:
    """Return the objective, from the rows if the Gram matrix's rounding error could matter."""
    problem, coef = trainee.problem, standing.parameters
    matrix = problem.matrix
    if not isinstance(matrix, SummedMatrix):
        return standing.loss
    if matrix.moments.rounding_error(coef[:, None])[0] <= STANDARD.gap * standing.loss:
        return standing.loss
    loss = float(matrix.source.mean_losses(problem.loss, [coef])[0])
    return loss + problem.penalty_value(coef, trainee.alpha)


def history_of(design: Design, run: Run[LinearTrainee], constant_loss: float = 0.0) -> History:
    first = [run.start.parameters] * run.keeps_parameters
    start = _entries(design, [run.start.loss + constant_loss], [0.0], first)
    losses = [loss + constant_loss for loss in run.losses]
    return replace(_entries(design, losses, run.rates, run.parameters), start=start)


def _entries(
    design: Design, losses: list[float], rates: list[float], parameters: list[Array]
) -> History:
    history = History(np.array(losses), learning_rate=np.array(rates))
    if not parameters:
        return history
    by_term = np.stack(parameters, axis=1)
    raw = design.terms.to_raw(by_term.reshape(len(by_term), -1)).reshape(by_term.shape)
    coef = np.moveaxis(raw[design.terms.shown(design.references)], 0, -1)
    return replace(history, coef=coef, intercept=raw[0])


def coordinates_for(design: Design, wishes: Wishes, target: tuple[float, float]) -> Coordinates:
    """The columns as `scale` leaves them. `target` is its deviation and mean."""
    matrix, settings = design.matrix, design.settings
    storage, spread = matrix.at_hand().storage, matrix.spread
    centre, width = np.zeros(matrix.n_terms), design.problem.scales.copy()
    stepped_densely = slice(
        1, 1 + storage.n_columns if storage.suits_dense_steps else 1 + storage.n_dense
    )
    if settings.scale is None:
        stated = design.terms.basis
        centre[1 : 1 + len(stated.shift)] = -stated.shift * stated.unit
        centre[stepped_densely.stop :] = 0.0
    else:
        centre[stepped_densely] = spread.mean[stepped_densely]
        if settings.scale == "minmax" and design.degree == 1:
            centre[stepped_densely] = matrix.extremes[0][stepped_densely]
        centre *= settings.fit_intercept
        size = np.sqrt(spread.variance + (spread.mean - centre) ** 2)
        if design.degree > 1 or not settings.fit_intercept:
            width[1 : 1 + design.terms.n_numbers] = size[1 : 1 + design.terms.n_numbers]
        if wishes.rate is None and storage.sparse is not None:
            width[1 + storage.n_dense :] = _sparse_widths(design, size, wishes)
    width = np.where(width > 0, width, 1.0)
    if is_textbook(design, wishes):
        return Coordinates(centre, width)
    return Coordinates(centre, width, *target_units(design.loss, *target))


def _sparse_widths(design: Design, size: Array, wishes: Wishes) -> Array:
    """Rare columns get longer steps, but none so long that one row in a batch would overshoot."""
    assert wishes.batch_size is not None
    matrix = design.matrix
    per_batch = min(wishes.batch_size / matrix.n_rows, 1.0) * matrix.total(_entries_by_column)
    return np.asarray(size[-len(per_batch) :] / np.sqrt(per_batch.clip(1e-12, 1)))


def _entries_by_column(part: HeldMatrix) -> Array:
    sparse = part.storage.sparse_rows()
    assert sparse is not None
    columns = sparse.columns.ravel() if isinstance(sparse, Codes) else sparse.indices
    return np.bincount(columns, minlength=part.storage.n_sparse)
