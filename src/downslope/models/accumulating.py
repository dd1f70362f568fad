"""`partial_fit` for squared loss: adding each batch to the sums, and solving them exactly.

Each batch is summed in a basis of its own. The sums are then restated in the terms that `fit`
would choose for all the rows, which for a polynomial move with the columns' scaling.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from downslope.formulas.losses import Squared
from downslope.matrices.basis import Basis
from downslope.matrices.gram import Gram, pooled
from downslope.matrices.moments import Moments, Spread
from downslope.matrices.summed import SummedMatrix
from downslope.matrices.sums_alone import SumsAlone
from downslope.models.design import Design, matrix_on, scaled_polynomial
from downslope.models.fitting import linear_model, solving
from downslope.models.linear import LinearModel
from downslope.models.settings import Settings, is_number
from downslope.models.streaming.layout import LayoutChange
from downslope.models.strength import Exact
from downslope.models.sums import MOST_TERMS, Sums
from downslope.models.training import Training
from downslope.solvers.problem import TO_ROUNDING
from downslope.support.arrays import Array
from downslope.support.errors import FitWarning
from downslope.support.indexing import take_or_fill
from downslope.tables.polynomial import Polynomial, count_terms
from downslope.tables.scaling import RANGED_SCALES, Scaling
from downslope.tables.terms import Terms


def obstacle(settings: Settings, data: Training, model: LinearModel | None) -> str | None:
    """Why this batch cannot be added exactly, if it cannot."""
    n_levels = 0 if data.encoding is None else data.encoding.level_starts[-1]
    degree = settings.degree if model is None else model.degree
    if 1 + count_terms(data.storage.n_columns - n_levels, degree) + n_levels > MOST_TERMS:
        return f"Exact updates are for up to {MOST_TERMS:,} terms"
    if model is None:
        return None
    if model.sums is None:
        return (
            "An exact update needs the sums of the earlier rows, which a model lacks after "
            "loading, descent, or a fit with fewer rows than terms"
        )
    if model.sums.extremes is None and settings.scale in RANGED_SCALES:
        return f"The earlier rows' ranges, which scale={settings.scale!r} needs, were not kept"
    return None


def continue_exactly(settings: Settings, data: Training, model: LinearModel | None) -> LinearModel:
    """The fit to all the rows so far."""
    earlier = None if model is None else model.sums
    with solving(data, settings.degree):
        degree = settings.degree if model is None else model.degree
        batch = Design.build(settings, data, Squared(), degree, is_penalised=False)
        if not isinstance(batch.matrix, SummedMatrix):
            batch = replace(batch, matrix=SummedMatrix(batch.matrix, settings.fit_intercept))
        parts = [sums for sums in (earlier, Sums.of(batch)) if sums is not None]
        n_rows = sum(part.moments.n_rows for part in parts)
        alpha = _alpha(settings, model, is_determined=n_rows >= batch.matrix.n_terms)
        sums = _added(parts, settings, is_penalised=alpha > 0)
        matrix = SumsAlone(sums.moments, sums.extremes, matrix_on(sums.terms, data))
        design = Design(settings, data, Squared(), sums.terms, matrix, alpha > 0)
        method = Exact(TO_ROUNDING)
        fit = method.penalised(design, alpha, None) if alpha else method.unpenalised(design)
        if not alpha and n_rows < len(design.problem.free):
            fit.notes.append("The rows so far are too few, so this is the minimum-norm fit.")
        if design.terms.categories:  # A level that is declared may not have come yet.
            fit.solution.coef = design.for_new_rows(fit.solution.coef)
        updated = linear_model(fit)
    updated.sums = sums
    if model is not None:
        updated.history = model.history.followed_by(updated.history)
    if not updated.result.converged:
        warnings.warn(updated.result.message, FitWarning, stacklevel=6)
    return updated


def remap_sums(sums: Sums, change: LayoutChange) -> Sums:
    """Return the sums that the same rows would have under the new encoding."""
    if not change.adds_terms:
        return replace(sums, terms=change.extend_terms(sums.terms, is_centred=True))
    # Centred on the earlier rows' imputed value, a new column's terms are zero in all of them.
    basis = change.extend_basis(sums.terms.basis, is_centred=True)
    terms = replace(change.extend_terms(sums.terms, is_centred=True), basis=basis)
    indices = change.term_indices.copy()
    is_level = np.arange(len(indices)) > terms.n_numbers
    indices[is_level & (change.earlier_values == 1)] = 0  # It equals the intercept's column.
    with_target = np.append(indices, len(sums.moments.sums) - 1)
    products = take_or_fill(take_or_fill(sums.moments.sums, with_target).T, with_target)
    extremes = sums.extremes
    if extremes is not None:
        extremes = take_or_fill(extremes[0], indices), take_or_fill(extremes[1], indices)
    return Sums(terms, replace(sums.moments, sums=products), sums.weight_unit, extremes)


def _alpha(settings: Settings, model: LinearModel | None, is_determined: bool) -> float:
    """With "auto", a penalty that `fit` chose for too few rows stays until there are enough."""
    if is_number(settings.alpha):
        return float(settings.alpha)
    return 0.0 if model is None or is_determined else model.alpha


def _added(parts: list[Sums], settings: Settings, is_penalised: bool) -> Sums:
    weight_unit, terms = max(part.weight_unit for part in parts), parts[0].terms
    grams = [_gram(part).weighed(part.weight_unit / weight_unit) for part in parts]
    ends = _column_ends(parts) if settings.scale in RANGED_SCALES else None
    if (polynomial := terms.polynomial) is not None:
        bases = [part.terms.polynomial.basis for part in parts if part.terms.polynomial]
        scaling = partial(_scaling, list(map(_of_columns, grams, bases)), ends)
        n_columns = len(polynomial.basis.shift)
        polynomial = scaled_polynomial(
            settings, n_columns, polynomial.degree, is_penalised, scaling
        )
        grams = [
            gram.combined(_recipe(basis, polynomial))
            for gram, basis in zip(grams, bases, strict=True)
        ]
    numbers, is_centred = slice(1, 1 + terms.n_numbers), np.zeros(len(grams[0].shift), bool)
    is_centred[numbers] = is_centred[-1] = settings.fit_intercept
    gram = pooled(grams, is_centred)
    basis = Basis(gram.shift[numbers], gram.unit[numbers])
    terms = replace(terms, polynomial=polynomial, basis=basis)
    moments = Moments(gram.sums, float(gram.shift[-1]), sum(p.moments.n_rows for p in parts))
    return Sums(terms, moments, weight_unit, None if ends is None else _term_ends(terms, ends))


def _gram(sums: Sums) -> Gram:
    basis, matrix = sums.terms.basis, sums.moments.sums
    shift, unit = np.zeros(len(matrix)), np.ones(len(matrix))
    shifted = slice(1, 1 + len(basis.shift))
    shift[shifted], unit[shifted], shift[-1] = basis.shift, basis.unit, sums.moments.target_shift
    return Gram(matrix, shift, unit, matrix.diagonal())


def _recipe(old: Basis, new: Polynomial) -> Array:
    """Each of a polynomial's terms as a sum of those that it has in the `old` basis."""
    relative = Basis((new.basis.shift - old.shift) * old.unit, new.basis.unit / old.unit)
    return np.asarray(Polynomial(new.degree, relative).to_raw(np.eye(1 + new.n_terms)))


def _of_columns(gram: Gram, basis: Basis) -> Gram:
    """For the raw columns, which in `basis` are a polynomial's first terms."""
    kept, shift, unit = slice(1 + len(basis.shift)), np.r_[0.0, basis.shift], np.r_[1.0, basis.unit]
    return Gram(
        gram.sums[kept, kept],
        shift + gram.shift[kept] / unit,
        gram.unit[kept] * unit,
        gram.bulk[kept],
    )


def _scaling(columns: list[Gram], ends: Array | None, method: str) -> Scaling:
    gram = pooled(columns, np.arange(len(columns[0].shift)) > 0)
    variance = Spread.from_sums(gram.sums[0], gram.sums.diagonal()).variance[1:]
    centre, width = gram.mean[1:], np.sqrt(variance) / gram.unit[1:]
    if method in RANGED_SCALES:
        assert ends is not None
        centre, width = ends[0] if method == "minmax" else centre, ends[1] - ends[0]
    return Scaling(centre, np.where(variance > 0, width, 1.0))


def _column_bases(terms: Terms) -> list[Basis]:
    """What takes the raw number columns to the first terms, in order."""
    if terms.polynomial is None:
        return [terms.basis if terms.basis.shift.size else Basis.plain(terms.n_numbers)]
    first = terms.polynomial.basis
    return [first, terms.basis.keep_columns(np.arange(len(first.shift)))]


def _column_ends(parts: list[Sums]) -> Array:
    """The lowest and the highest raw value of each number column."""
    found = []
    for part in parts:
        bases = _column_bases(part.terms)
        ends = np.array(part.extremes)[:, 1 : 1 + len(bases[0].shift)]
        for basis in reversed(bases):
            ends = ends / basis.unit + basis.shift
        found.append(ends)
    return np.array([np.min(found, axis=(0, 1)), np.max(found, axis=(0, 1))])


def _term_ends(terms: Terms, ends: Array) -> tuple[Array, Array]:
    """Only the columns' own terms are ever scaled by their ranges, so the others get none."""
    for basis in _column_bases(terms):
        ends = basis.apply(ends)
    low, high = np.pad(ends, [(0, 0), (1, terms.checked_count() - 1 - ends.shape[1])])
    return low, high
