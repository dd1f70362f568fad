"""A fitted linear model's objective over any two of its parameters, and its way there."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from downslope.formulas.losses import Squared
from downslope.matrices.summed import SummedMatrix
from downslope.models.design import Design
from downslope.models.fitting import solving
from downslope.models.linear import LinearModel
from downslope.models.losses import loss_for
from downslope.models.separation import minimise_watchfully
from downslope.models.strength import promised_accuracy
from downslope.models.surface import objectives
from downslope.models.training import Training
from downslope.solvers import exact
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError

MOST_TERMS = 2000
_SIDE, _SOFTMAX_SIDE, _MIN_SIDE = 61, 25, 21
_SCORE_BUDGET = 40_000_000  # Rows times scores times grid points.
_MARGIN = 1.2
_NARROWEST = 0.4  # Of the other axis, measured by how far each moves the scores.

BestKind: TypeAlias = Literal["optimum", "best found", "fitted model, no optimum"]


@dataclass(frozen=True)
class Landscape:
    """Parameters are in the user's units. `values` has a row for each of `y`."""

    x: Array
    y: Array
    values: Array
    best: Array
    best_kind: BestKind
    path: Array | None
    """The two parameters at each entry of the history, from its start, if they were recorded."""


def check_term_count(model: LinearModel) -> None:
    if len(model.raw_coef) > MOST_TERMS:
        raise InputError(f"Loss contours are for models of up to {MOST_TERMS:,} terms.")


def landscape(
    model: LinearModel, data: Training, pair: tuple[int, int], score: int, is_square: bool
) -> Landscape:
    """Over a `pair` of terms' coefficients for one `score`, with the others at their best.

    An intercept that is not in the pair follows the slopes, to keep the mean score as it is.
    Held still, it would turn every column that is far from zero into a narrow valley.
    """
    with solving(data):
        design = _design(model, data)
        terms, spread = list(pair), design.matrix.spread
        centre, best_kind = _find_optimum(model, design)
        best = model.terms.to_raw(centre.reshape(len(centre), -1))[terms, score]
        directions = _in_basis(model, np.eye(len(centre))[:, terms])
        if model.settings.fit_intercept and 0 not in pair:
            directions[0] -= spread.mean @ directions
        path = None if model.history.coef is None else raw_history(model, score)[terms].T
        sizes = np.sqrt(np.mean(design.matrix.gathered().rows.times(directions) ** 2, axis=0))
        reach = _reach(best, path, sizes, is_square)

        side = np.linspace(-1, 1, _choose_grid_side(design))
        across, up = np.outer(reach, side)
        own = (np.arange(model.n_scores) == score).reshape(centre.shape[1:])
        rows = []
        for height in up:
            moves = np.outer(across, directions[:, 0]) + height * directions[:, 1]
            rows.append(objectives(design, model.alpha, centre + np.multiply.outer(moves, own)))
    return Landscape(best[0] + across, best[1] + up, np.array(rows), best, best_kind, path)


def raw_history(model: LinearModel, score: int) -> Array:
    """One score's recorded coefficients in the user's units: terms by the history's entries."""
    history = model.history.from_start()[1]
    assert history.coef is not None
    assert history.intercept is not None
    raw = np.zeros((len(model.raw_coef), len(history)))
    raw[0] = history.intercept.reshape(len(history), -1)[:, score]
    raw[model.shown] = history.coef.reshape(len(history), model.n_scores, -1)[:, score].T
    return raw


def past_models(model: LinearModel, entries: Index) -> list[LinearModel]:
    """The model as it stood at some entries of its history, which must hold its parameters."""
    by_score = [raw_history(model, score)[:, entries].T for score in range(model.n_scores)]
    raws = np.stack(by_score, axis=-1)
    unseen_levels = model.coef[len(model.raw_coef) :]
    return [
        replace(model, raw_coef=raw, coef=np.concatenate([_in_basis(model, raw), unseen_levels]))
        for raw in raws.reshape(len(entries), *model.raw_coef.shape)
    ]


def _in_basis(model: LinearModel, raw: Array) -> Array:
    """The inverse of `Terms.to_raw`, which is triangular."""
    return np.linalg.solve(model.terms.to_raw(np.eye(len(raw))), raw)


def _design(model: LinearModel, data: Training) -> Design:
    settings = replace(model.settings, delta=model.delta)
    design = Design.on_terms(settings, data, loss_for(settings, data, model.degree), model.terms)
    matrix = design.matrix if isinstance(design.loss, Squared) else design.matrix.for_many_passes()
    matrix = exact.suited(matrix, design.loss, settings.fit_intercept)
    return replace(design, matrix=matrix, is_penalised=bool(model.alpha))


def _find_optimum(model: LinearModel, design: Design) -> tuple[Array, BestKind]:
    """Minimise the objective on the design's rows, which need not be the model's training rows."""
    # These rows may suggest other reference levels, but the axes are the model's coefficients.
    varying_references = [term for term in design.references if not design.constant[term]]
    free_terms = {*design.problem.free.tolist(), *varying_references} - {*model.special.references}
    problem = replace(design.problem, free=np.array(sorted(free_terms), dtype=np.intp))
    accuracy = promised_accuracy(model.settings.loss)
    if model.alpha:
        solution = exact.minimise(problem, model.alpha, accuracy)
    else:
        solution, separation = minimise_watchfully(problem, accuracy)
        if separation is not None and separation.is_complete:
            return _in_basis(model, model.raw_coef), "fitted model, no optimum"
    return solution.coef, "optimum" if solution.gap <= accuracy.gap else "best found"


def _choose_grid_side(design: Design) -> int:
    """Use a coarser grid for more rows. The count is odd, so that the optimum is a grid point."""
    if isinstance(design.matrix, SummedMatrix):
        return _SIDE
    score_count = design.data.n_scores
    affordable_side = math.isqrt(_SCORE_BUDGET // (design.data.n_rows * score_count)) | 1
    return min(max(affordable_side, _MIN_SIDE), _SIDE if score_count == 1 else _SOFTMAX_SIDE)


def _reach(best: Array, path: Array | None, sizes: Array, is_square: bool) -> Array:
    """How far the grid goes from the optimum along each axis: past the path, or else past zero."""
    reach = _MARGIN * (np.abs(best) if path is None else np.abs(path - best).max(axis=0))
    sizes = np.where(sizes > 0, sizes, 1.0)
    reach = np.maximum(reach, _NARROWEST * ((reach * sizes).max() or 1.0) / sizes)
    return np.full(2, reach.max()) if is_square else np.asarray(reach)
