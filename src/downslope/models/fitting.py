"""From settings and training data to a fitted linear model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from downslope.formulas.double_double import DoubleDouble
from downslope.formulas.losses import Huber
from downslope.matrices.summed import SummedMatrix
from downslope.models import strength
from downslope.models.assessment import assess
from downslope.models.data import Data
from downslope.models.degree import choose_degree
from downslope.models.descending import Descent
from downslope.models.design import Design
from downslope.models.examination import log_bias
from downslope.models.folds import Splits
from downslope.models.history import History
from downslope.models.inference import PendingUncertainty
from downslope.models.linear import LinearModel, SpecialTerms, terms_along
from downslope.models.linear_examination import examine_linear
from downslope.models.losses import loss_for
from downslope.models.settings import Settings, is_whole, is_word
from downslope.models.strength import Fit
from downslope.models.sums import Sums
from downslope.models.trainer import trainer_for
from downslope.models.training import Training
from downslope.solvers.descent.engine import Observer
from downslope.solvers.problem import TO_ROUNDING, Accuracy, Solution
from downslope.solvers.result import Result
from downslope.support.arrays import Array
from downslope.support.errors import FitError, FitWarning
from downslope.support.threads import own_threads
from downslope.tables.terms import Terms

_SMALL_PROBLEM_VALUES = 100_000
_FEWEST_ROWS_TO_ASSESS = 3
_FEW_COEFFICIENTS = 24


@contextmanager
def solving(data: Data, degree: int | str = 1) -> Iterator[None]:
    """Solvers check for overflow themselves, and share out the cores themselves.

    NumPy and SciPy each bring a BLAS, whose idle threads starve the other's. Only a tiny fit wakes
    neither, and so is spared the cost of holding them.
    """
    size = data.at_hand().storage.n_columns * data.n_scores
    is_tiny = degree == 1 and size <= min(_FEW_COEFFICIENTS, _SMALL_PROBLEM_VALUES / data.n_rows)
    try:
        with np.errstate(all="ignore"), nullcontext() if is_tiny else own_threads():
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as problem:
        raise FitError(f"The arithmetic broke down ({problem}). Check for absurd values.") from None


def fit_linear(
    settings: Settings, data: Data, observer: Observer | None = None, *, assessed: bool = False
) -> LinearModel:
    """Fit, and if `assessed`, also measure the error on unseen rows."""
    splits = Splits(settings, data)
    if is_whole(settings.cv) and settings.cv > data.n_rows:
        splits()  # Refuses, whether or not this fit turns out to need folds.
    with solving(data, settings.degree), trainer_for(settings) as trainer:
        degree, notes = settings.degree, []
        if is_word(degree, "cv"):
            degree, note = choose_degree(settings, data, loss_for(settings, data, 1), splits)
            notes.append(note)
        loss = loss_for(settings, data, degree)
        is_penalised = strength.starts_penalised(settings.alpha)
        design = Design.build(settings, data, loss, int(degree), is_penalised)
        will_assess = assessed and data.n_rows >= _FEWEST_ROWS_TO_ASSESS
        if will_assess and isinstance(design.matrix, SummedMatrix) and not _is_quick(design):
            # The folds' sums add up to the whole. That saves a pass, and changes the rounding.
            design.matrix.splits(splits())
        wants_inference = settings.wants_inference(data.encoding is not None)
        is_thorough = wants_inference or data.n_values <= _SMALL_PROBLEM_VALUES
        method: strength.Method = strength.Exact(_accuracy(settings, is_thorough))
        if descends := settings.descends:
            method = Descent(settings.wishes(), observer, linear_model, trainer)
        fit = strength.solve(design, method, splits)
        fit.notes[:0] = notes
        model = linear_model(fit)
        if settings.log_target:
            model.log_bias = log_bias(model, data)
        if wants_inference and fit.stopped_by is None:
            examine_linear(model, fit, splits)
        if will_assess and fit.stopped_by is None:
            model.assessment = assess(model, fit, splits())
        if not descends and not settings.log_target:
            model.sums = Sums.of(fit.design)
    if not model.result.converged and fit.stopped_by is None:
        warnings.warn(model.result.message, FitWarning, stacklevel=3)
    return model


def _is_quick(design: Design) -> bool:
    return isinstance(design.data, Training) and design.matrix.is_small


def _accuracy(settings: Settings, is_thorough: bool) -> Accuracy:
    if is_thorough or settings.tol == 0:
        return TO_ROUNDING
    usual = strength.promised_accuracy(settings.loss)
    return usual if is_word(settings.tol, "auto") else usual._replace(gap=float(settings.tol))


def raw_coefficients(terms: Terms, solution: Solution) -> Array:
    """Going back to raw powers cancels digits, so any extra ones that the solver found are used."""
    shape = solution.coef.shape
    coef = solution.coef.reshape(shape[0], -1)
    if solution.coef_remainder is None:
        return np.asarray(terms.to_raw(coef).reshape(shape))
    precise = DoubleDouble(coef, solution.coef_remainder.reshape(coef.shape))
    return np.asarray(terms.to_raw(precise).high.reshape(shape))


def linear_model(fit: Fit) -> LinearModel:
    design, solution = fit.design, fit.solution
    settings, data, terms = design.settings, design.data, design.terms
    coef = solution.coef
    if not np.isfinite(coef).all():
        raise FloatingPointError("the coefficients are not finite")
    if terms.categories:
        coef = np.concatenate([coef, design.level_averages(coef)])
    uncertainty = None
    if solution.factor is not None and not fit.alpha:
        uncertainty = PendingUncertainty.of(design, solution.factor, solution.objective)
    special = SpecialTerms(
        references=design.references,
        constant=design.constant.nonzero()[0].tolist(),
        collinear=[] if solution.collinear is None else terms_along(solution.collinear),
        held_finite=[] if fit.separation is None else fit.separation.blamed.tolist(),
    )
    promised = max(fit.promised_gap, 0.0 if is_word(settings.tol, "auto") else settings.tol)
    notes = fit.notes if fit.stopped_by is None else [f"{fit.stopped_by}.", *fit.notes]
    limit = promised if fit.has_optimum else None
    return LinearModel(
        settings=settings,
        terms=terms,
        coef=coef,
        raw_coef=raw_coefficients(terms, solution),
        special=special,
        classes=data.classes,
        target_name=data.target_name,
        n_rows=data.n_rows,
        alpha=fit.alpha,
        delta=design.loss.delta if isinstance(design.loss, Huber) else None,
        result=Result.judge(solution.gap, solution.solver, limit, fit.advice, notes),
        history=_steps_of(solution) if fit.history is None else fit.history,
        selection=fit.selection,
        uncertainty=uncertainty,
        r_squared=_r_squared(fit),
    )


def _steps_of(solution: Solution) -> History:
    return History(np.array([*solution.history[1:], solution.objective]))


def _r_squared(fit: Fit) -> float | None:
    """Least squares' share of the variance explained: about zero if there is no intercept."""
    matrix, problem = fit.design.matrix, fit.design.problem
    if not isinstance(matrix, SummedMatrix):
        return None
    loss = fit.solution.objective
    if fit.alpha:
        loss -= problem.penalty_value(fit.solution.coef, fit.alpha)
    spread = matrix.moments.target_spread(about_mean=problem.has_intercept)
    return 1 - 2 * loss / spread if spread > 0 else None
