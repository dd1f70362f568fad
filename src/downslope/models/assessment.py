"""A fit's error on rows that it did not see."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from downslope.matrices.joining import joined_values
from downslope.matrices.matrix import Matrix, Split
from downslope.matrices.summed import SummedMatrix
from downslope.models import metrics
from downslope.models.data import Data
from downslope.models.design import Design
from downslope.models.model import Assessment, Model
from downslope.models.separation import held_finite, minimise_watchfully
from downslope.models.settings import Settings
from downslope.models.strength import Fit
from downslope.models.targets import original_target
from downslope.models.training import Training
from downslope.solvers import exact
from downslope.solvers.problem import FOR_SELECTION, STANDARD
from downslope.support import progress
from downslope.support.arrays import Array
from downslope.support.threads import parallel_map
from downslope.tables.terms import Terms

_CHEAP_WORK = 3e7
_ROWS_FOR_A_GUESS = 20_000
_FOLDS_AT_ONCE, _TERMS_WORTH_THREADS = 5, 300
_TITLE = "Measuring the error on unseen rows"

Scorer: TypeAlias = Callable[[Training], Array]
"""Gives rows' scores, for the target in its own units."""


def fold_fits(fit: Fit, splits: Sequence[Split]) -> Iterator[tuple[Design, Matrix, Array]]:
    """Repeat a fit on each split. Give the design, the held-out rows and the coefficients."""
    for design, held_out in fit.design.folds(splits):
        yield design, held_out, _refitted(fit, design)


def _refitted(fit: Fit, design: Design) -> Array:
    if fit.alpha:
        start = fit.solution.coef.copy()
        start[design.constant] = 0.0  # A rare column may be absent from this fold.
        solution = exact.minimise(design.problem, fit.alpha, FOR_SELECTION, start)
    else:
        accuracy = FOR_SELECTION if isinstance(design.matrix, SummedMatrix) else STANDARD
        solution, separation = minimise_watchfully(design.problem, accuracy, fit.solution.coef)
        if separation is not None and separation.is_complete:
            solution = held_finite(design.problem, design.problem.slopes, accuracy)
    return design.for_new_rows(solution.coef)


def assess(model: Model, fit: Fit, splits: Sequence[Split]) -> Assessment:
    """Cross-validated where that is cheap, and from one held-out share where it is not."""
    data = fit.design.data
    if isinstance(fit.design.matrix, SummedMatrix) and not model.settings.log_target:
        return _assessed_from_sums(fit, splits)
    work = data.n_rows * fit.design.matrix.values_per_row * data.n_scores
    splits = affordable(splits, data, work <= _CHEAP_WORK)
    scorers: list[Scorer] = []
    with progress.stage(_TITLE, len(splits)) as advance:
        for design, _, coef in fold_fits(fit, splits):
            scorers.append(partial(_scores, design.terms, coef, model.settings, model.log_bias))
            advance()
    return assess_scorers(model.settings, data, splits, scorers)


def _assessed_from_sums(fit: Fit, splits: Sequence[Split]) -> Assessment:
    def measured(fold: tuple[Design, Matrix]) -> list[float]:
        return _sums(*fold, _refitted(fit, fold[0]))

    folds, sums = fit.design.folds(splits), []
    at_once = _FOLDS_AT_ONCE if fit.design.matrix.n_terms > _TERMS_WORTH_THREADS else 1
    with progress.stage(_TITLE, len(splits)) as advance:
        while some := list(islice(folds, at_once)):
            for fold_sums in parallel_map(measured, some):
                sums.append(fold_sums)
                advance()
    *losses, weights = np.array(sums).T
    error, guess_error = (2 * float(np.average(part, weights=weights)) for part in losses)
    found = metrics.squared_error_metrics(error, guess_error)
    return Assessment(_method(splits), metrics.beside_baseline(found, {"rmse": guess_error**0.5}))


def affordable(splits: Sequence[Split], data: Data, is_cheap: bool) -> Sequence[Split]:
    """All the splits or only the first. No pass over data in parts is cheap."""
    return splits if is_cheap and isinstance(data, Training) else splits[:1]


def assess_scorers(
    settings: Settings, data: Data, splits: Sequence[Split], scorers: Sequence[Scorer]
) -> Assessment:
    """Each scorer comes from a fit to its split's training rows."""
    folds = []
    for split, scorer in zip(splits, scorers, strict=True):
        seen = data.take(split.training_rows(data.n_rows)).at_hand(_ROWS_FOR_A_GUESS)
        target = original_target(settings, seen.target)
        guess = metrics.constant_scores(settings, data.n_scores, target, seen.weights)
        held_out, scored = data.take(split.held_out), partial(_scored, settings, scorer)
        if not isinstance(held_out, Training):
            from downslope.models.part_metrics import measure_parts

            parts = held_out.rows.parts.changed(scored)  # type: ignore[attr-defined]
            return Assessment(_method(splits), measure_parts(settings, parts, guess))
        scores, truth, weights = scored(held_out)
        folds.append((scores, np.broadcast_to(guess, scores.shape), truth, weights))
    *both, truth, weights = map(joined_values, zip(*folds, strict=True))
    found, baseline = (metrics.measure(settings, scores, truth, weights) for scores in both)
    return Assessment(_method(splits), metrics.beside_baseline(found, baseline))


def _method(splits: Sequence[Split]) -> str:
    if len(splits) > 1:
        return f"{len(splits)}-fold cross-validation"
    return f"{len(splits[0].held_out):,} held-out rows"


def _sums(design: Design, held_out: Matrix, coef: Array) -> list[float]:
    """The held-out loss of the model and of the training mean, and the rows' weight."""
    assert isinstance(design.matrix, SummedMatrix)
    guess = np.zeros(len(coef))
    guess[0] = design.matrix.moments.target_mean
    return [*held_out.mean_losses(design.loss, [coef, guess]), held_out.total_weight]


def _scores(
    terms: Terms, coef: Array, settings: Settings, log_bias: float, rows: Training
) -> Array:
    scores = terms.scores(rows.storage, coef)
    return original_target(settings, scores + log_bias)


def _scored(
    settings: Settings, scorer: Scorer, rows: Training
) -> tuple[Array, Array, Array | None]:
    return scorer(rows), original_target(settings, rows.target), rows.weights
