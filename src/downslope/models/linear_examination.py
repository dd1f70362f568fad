"""What `inference` adds to a linear model: standard errors, the noise's shape and findings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from downslope.matrices.array_rows import log_probabilities
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Split
from downslope.matrices.storage import Storage
from downslope.matrices.summed import SummedMatrix
from downslope.models import examination
from downslope.models.assessment import fold_fits
from downslope.models.covariance import measured_uncertainty
from downslope.models.design import matrix_on
from downslope.models.findings import residuals
from downslope.models.findings.sample import Sample
from downslope.models.folds import Splits
from downslope.models.inference import PendingUncertainty
from downslope.models.intervals import gap_variance, squared_lengths
from downslope.models.linear import LinearModel, terms_along
from downslope.models.settings import is_word
from downslope.models.strength import Fit
from downslope.models.training import Training
from downslope.solvers import exact
from downslope.solvers.collinearity import verify_null_directions
from downslope.solvers.normal_equations import NormalEquations
from downslope.solvers.problem import FOR_SELECTION, Problem
from downslope.solvers.starting import null_model
from downslope.support.arrays import Array
from downslope.tables.gaps import whole_rows

MOST_COEFFICIENTS = 3000
# With inference="auto", work beyond these would show in the time that a fit takes.
_ROBUST_WORK, _SOFTMAX_WORK, _LEVERAGE_WORK = 5e8, 5e10, 3e8
# With fewer rows a term than this, a fit's own errors are too small to correct by formula.
_ROWS_PER_TERM_FOR_NOISE, _ROWS_PER_TERM_TO_OVERFIT = 40, 8
_FEWEST_ROWS_TO_FOLD, _ROWS_TO_SHOW_OVERFITTING = 5, 100


def examine_linear(model: LinearModel, fit: Fit, splits: Splits) -> None:
    design, settings = fit.design, model.settings
    sample = Sample.of(model, design.data)
    model.findings = examination.column_findings(sample)
    if settings.loss in ("log", "poisson"):
        own = float(design.matrix.mean_losses(design.loss, [fit.solution.coef])[0])
        guessing = _guessing_loss(fit)
        model.deviance = 2 * model.n_rows * own, 2 * model.n_rows * guessing
    sums = _add_uncertainty(model, fit) if _can_have_errors(model, fit) else None
    is_plain = settings.loss == "squared" and sums is not None

    n_terms = len(design.problem.free)
    needs_noise = model.classes is None and not is_plain
    rows_per_term = _ROWS_PER_TERM_FOR_NOISE if needs_noise else _ROWS_PER_TERM_TO_OVERFIT
    if _FEWEST_ROWS_TO_FOLD <= model.n_rows < rows_per_term * n_terms:
        unseen, scores = _scores_out_of_fold(fit, splits())
        remedy = "more rows or fewer terms" + ("" if fit.selection else ", or --alpha cv")
        examination.learn_from_held_out(model, design.loss, sample.data, unseen, scores, remedy)
    if model.classes is None:
        _study_errors(model, fit, sample, sums if is_plain else None)


def _guessing_loss(fit: Fit) -> float:
    """For log and Poisson loss, whose null models are known exactly and need only the targets."""
    problem = fit.design.problem
    guess, loss = null_model(replace(problem, free=np.arange(1)))[0], problem.loss
    if problem.n_scores == 1:
        return problem.matrix.mean_target(lambda target: loss.value(guess, target))
    shares = problem.matrix.class_totals(problem.n_scores) / problem.matrix.total_weight
    return -float(shares @ log_probabilities(guess[None])[0])


def _scores_out_of_fold(fit: Fit, splits: Sequence[Split]) -> tuple[Training, Array]:
    """Some held-out rows, and the score that each gets from a fit that did not see it."""
    is_regression = fit.design.data.classes is None
    enough = examination.MOST_HELD_OUT_ROWS if is_regression else _ROWS_TO_SHOW_OVERFITTING
    held_so_far = np.cumsum([len(split.held_out) for split in splits])
    splits = splits[: 1 + int(np.searchsorted(held_so_far, enough))]
    count = examination.MOST_HELD_OUT_ROWS // len(splits) + 1
    unseen = [fit.design.data.take(split.held_out).at_most(count) for split in splits]
    is_plain = len(splits) > 1 and isinstance(fit.design.data, Training)
    if is_plain and (space := exact.cheap_row_space(fit.design.problem, fit.alpha)):
        scores = _scores_of_reduced_folds(space.reduced()[0], fit.alpha, splits, count)
    else:
        scores = [
            matrix_on(design.terms, rows).rows.times(coef)
            for rows, (design, _, coef) in zip(unseen, fold_fits(fit, splits), strict=True)
        ]
    return Training.joined(unseen), np.concatenate(scores)


def _scores_of_reduced_folds(
    reduced: Problem, alpha: float, splits: Sequence[Split], count: int
) -> list[Array]:
    """Wide folds share one row space, and so one scaling, and need not read the terms again."""
    scores = []
    for training, held_out in reduced.matrix.splits(splits):
        solution = exact.minimise(replace(reduced, matrix=training), alpha, FOR_SELECTION)
        scores.append(held_out.sample(count).rows.times(solution.coef))
    return scores


def _can_have_errors(model: LinearModel, fit: Fit) -> bool:
    is_partly_separated = fit.separation is not None and not fit.separation.is_complete
    is_settled = model.result.converged or (is_partly_separated and not model.settings.descends)
    return is_settled and not fit.alpha and model.settings.loss_gives_errors


def _add_uncertainty(model: LinearModel, fit: Fit) -> PendingUncertainty | None:
    """Give back the factored sums, if the model has standard errors."""
    design, is_optional = fit.design, is_word(model.settings.inference, "auto")
    problem, matrix, encoding = design.problem, design.matrix, design.data.encoding
    size, sums = matrix.n_terms * problem.n_scores, model.uncertainty
    if not isinstance(sums, PendingUncertainty):
        is_slow = problem.n_scores > 1 and matrix.n_rows * size**2 > _SOFTMAX_WORK
        if size > MOST_COEFFICIENTS or not len(problem.free) or (is_slow and is_optional):
            return None
        moments = matrix.moments if isinstance(matrix, SummedMatrix) else matrix.moments_about(0.0)
        equations = NormalEquations(problem, moments)
        factor = equations.factor(np.zeros(len(problem.slopes)))
        null = equations.directions(factor.null)
        if verify_null_directions(problem, problem.free, null) is not null:
            return None  # Extreme rows leave the Gram matrix too few digits for a covariance.
        sums = PendingUncertainty.of(design, factor, fit.solution.objective)
        model.special = replace(model.special, collinear=terms_along(null))
    is_squared = model.settings.loss == "squared"
    has_gaps = encoding is not None and any(column.n_gaps for column in encoding.numbers)
    work = matrix.n_rows * matrix.values_per_row**2 + size**3
    with_robust = not is_optional or work <= _ROBUST_WORK
    if is_squared and not with_robust and (not has_gaps or size > MOST_COEFFICIENTS):
        model.uncertainty = sums
    else:
        from_gaps = partial(_gap_variance, _for_scoring(model)) if has_gaps else None
        model.uncertainty = measured_uncertainty(fit, sums, from_gaps, with_robust)
    return sums if model.uncertainty is not None and sums.degrees_of_freedom > 0 else None


def _for_scoring(model: LinearModel) -> LinearModel:
    """Without its large matrices, which need not travel to the rows."""
    return replace(model, uncertainty=None)


def _gap_variance(model: LinearModel, storage: Storage) -> Array:
    return gap_variance(model, model.terms.with_spare_levels(storage))


def _study_errors(
    model: LinearModel, fit: Fit, sample: Sample, sums: PendingUncertainty | None
) -> None:
    """`sums` is given for plain least squares."""
    scores = examination.scores_on(model, sample.data)
    errors = examination.errors_of(model, sample.data, scores)
    weights = sample.data.weights
    alike = errors if weights is None else errors * np.sqrt(weights / weights.mean())
    model.findings += residuals.patterns(model.settings, sample, scores, alike)
    if sums is not None:
        model.noise = None  # Student's interval does better on a few rows.
        if len(errors) >= examination.FEWEST_ERRORS:
            errors = errors * np.sqrt(model.n_rows / sums.degrees_of_freedom)
            model.noise = examination.noise_of(model, errors, sample.data, "corrected")
        _find_influence(model, fit, sums)
    elif model.noise is None and model.n_rows >= _FEWEST_ROWS_TO_FOLD:
        # A new row's error exceeds the noise by about as much as a fitted row's falls short.
        errors = errors * (1 + len(fit.design.problem.free) / model.n_rows)
        model.noise = examination.noise_of(model, errors, sample.data, "held out")


def _find_influence(model: LinearModel, fit: Fit, sums: PendingUncertainty) -> None:
    matrix, coef = fit.design.matrix, fit.solution.coef
    if matrix.n_rows * matrix.n_terms * (matrix.values_per_row + 16) > _LEVERAGE_WORK:
        return
    white, total, error = sums.whitening(), matrix.total_weight, sums.mean_squared_error
    if matrix.n_rows < residuals.FEWEST_ROWS or error <= 1e-18 * matrix.at_hand().target.var():
        return
    unit, scoring = np.sqrt(sums.degrees_of_freedom / error), _for_scoring(model)

    def search(data: Training, part: HeldMatrix) -> residuals.Influential:
        shares = part.row_weights / total
        errors = (part.target - part.rows.times(coef)) * np.sqrt(shares) * unit
        errors *= whole_rows(data.storage)
        # No row has more leverage than one with every term at its extreme, so few need measuring.
        reach = np.abs(part.extremes).max(axis=0) @ np.abs(white)
        least = residuals.Influential.least_error(shares.max() * (reach @ reach), white.shape[1])
        if not (rows := np.flatnonzero(np.abs(errors) >= least)).size:
            return residuals.Influential(0, [])
        leverage = shares[rows] * squared_lengths(scoring, data.storage.take(rows), white)
        numbers = data.row_numbers[rows]
        return residuals.Influential.among(numbers, errors[rows], leverage, white.shape[1])

    model.findings += fit.design.total(search).findings()
