"""From settings and training data to the problem that a solver is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from downslope.formulas.losses import Loss, Squared
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.basis import Basis, without_large_offsets
from downslope.matrices.conditioning import build_centered_matrix
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix, Split
from downslope.matrices.rows import rows_of
from downslope.matrices.storage import Storage
from downslope.models.data import Data
from downslope.models.settings import Settings
from downslope.models.training import Training
from downslope.parts.base import Answer
from downslope.solvers import exact
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array
from downslope.support.errors import InputError, unknown_column
from downslope.support.lazy import lazy
from downslope.tables.polynomial import Polynomial, check_terms
from downslope.tables.scaling import Scaling, widths
from downslope.tables.terms import Terms, expanded, number_columns

MOST_POLYNOMIAL_TERMS = 20_000
MOST_COEFFICIENTS = 100_000_000
_SUMMED_DESCENT_TERMS = 512  # Up to here the Gram matrix costs only a few epochs.


@dataclass(frozen=True)
class Design:
    """The terms of a model, and the matrix of their values on some rows."""

    settings: Settings
    data: Data
    loss: Loss
    terms: Terms
    matrix: Matrix
    is_penalised: bool

    @classmethod
    def build(
        cls, settings: Settings, data: Data, loss: Loss, degree: int, is_penalised: bool
    ) -> Design:
        if data.at_hand().storage.n_columns * data.n_scores > MOST_COEFFICIENTS:
            raise InputError(f"The model would have over {MOST_COEFFICIENTS:,} coefficients.")
        polynomial = polynomial_for(settings, data, degree, is_penalised) if degree > 1 else None
        storage = expanded(data.at_hand().storage, data.encoding, polynomial)
        basis = Basis.suiting(storage, settings.fit_intercept, data.n_rows)
        is_sparse = data.encoding is None and not storage.n_dense

        def prepare_matrix(matrix: Matrix) -> Matrix:
            if not isinstance(loss, Squared):
                matrix = matrix.for_many_passes()
            if settings.descends and matrix.n_terms > _SUMMED_DESCENT_TERMS:
                return matrix
            return exact.suited(matrix, loss, settings.fit_intercept)

        def build_matrix(basis: Basis) -> Matrix:
            return prepare_matrix(data.matrix(partial(_matrix_of, polynomial, basis)))

        if is_sparse and settings.fit_intercept and isinstance(data, Training):
            storage, stated = without_large_offsets(storage)
            matrix = prepare_matrix(HeldMatrix(rows_of(storage, basis), data.target, data.weights))
        else:
            matrix, stated = build_centered_matrix(build_matrix, basis, settings.fit_intercept)
        terms = Terms(data.n_inputs, data.encoding, polynomial, stated)
        return cls(settings, data, loss, terms, matrix, is_penalised)

    @classmethod
    def on_terms(cls, settings: Settings, data: Data, loss: Loss, terms: Terms) -> Design:
        """More rows for terms that are already settled."""
        matrix = data.matrix(partial(matrix_on, terms))
        return cls(settings, data, loss, terms, matrix, is_penalised=True)

    def total(self, work: Callable[[Training, HeldMatrix], Answer]) -> Answer:
        """`Matrix.total`, for work that also needs each part's data. Not for a fold's design."""
        if isinstance(data := self.data, Training):
            return work(data, self.matrix.gathered())
        terms = self.terms
        return data.total(lambda part: work(part, matrix_on(terms, part)))

    @property
    def degree(self) -> int:
        return self.terms.degree

    def penalised(self) -> Design:
        if self.degree > 1 and self.settings.scale is None and not self.is_penalised:
            return Design.build(self.settings, self.data, self.loss, self.degree, True)
        return replace(self, is_penalised=True)

    def folds(self, splits: Sequence[Split]) -> Iterator[tuple[Design, Matrix]]:
        """For each split, a design that learns from the training rows alone, and the other rows."""
        if self.degree == 1 or not self.is_penalised or self.settings.scale is None:
            pairs = self.matrix.splits(splits)
            return ((replace(self, matrix=training), held_out) for training, held_out in pairs)
        return map(self._refitted_fold, splits)

    def _refitted_fold(self, split: Split) -> tuple[Design, Matrix]:
        """A polynomial's terms depend on the scaling, so each fold needs its own."""
        training = self.data.take(split.training_rows(self.data.n_rows))
        design = Design.build(self.settings, training, self.loss, self.degree, True)
        held_out = self.data.take(split.held_out)
        return design, Design.on_terms(self.settings, held_out, self.loss, design.terms).matrix

    @lazy
    def constant(self) -> Array:
        """Whether each term is the same in every row, and so can add nothing to the intercept."""
        constant: Array = self.matrix.spread.size(self.settings.fit_intercept) == 0
        constant[0] = False
        return constant

    @lazy
    def references(self) -> list[int]:
        """The level of each unpenalised category that the other levels are measured from."""
        references, is_spanned = [], self.settings.fit_intercept
        for _, levels in self.terms.categories:
            if self.is_penalised and self._factors[levels.start]:
                continue  # A penalty treats all the levels alike only if all have a coefficient.
            if is_spanned:
                references.append(levels.start + int(np.argmax(self._reference_merit[levels])))
            is_spanned = True
        return references

    @lazy
    def _reference_merit(self) -> Array:
        """Levels that occur come first, and among them those with more than one outcome."""
        matrix, occurs = self.matrix, self.matrix.spread.mean > 0
        if self.data.classes is None and self.settings.loss != "poisson":
            return occurs
        labels = [None] if self.data.classes is None else range(min(len(self.data.classes), 32))

        def count(part: HeldMatrix) -> Array:
            has = (part.target > 0 if label is None else part.target == label for label in labels)
            return np.array([part.rows.transposed_times(rows.astype(np.float64)) for rows in has])

        seen = np.count_nonzero(matrix.total(count) > 0, axis=0)
        return np.asarray(seen + occurs.astype(np.intp))

    @lazy
    def problem(self) -> Problem:
        is_free = ~self.constant
        is_free[0] = self.settings.fit_intercept
        if self.terms.categories:
            is_free[self.references] = False
        scales, ratio = self._scales(), self.settings.l1_ratio
        weighed = self._factors * scales
        penalty = ElasticNet(ratio * weighed, (1 - ratio) * weighed * scales)
        free = is_free.nonzero()[0]
        n_scores, has_classes = self.data.n_scores, self.data.classes is not None
        return Problem(
            self.matrix, self.loss, penalty, free, scales, n_scores, has_classes=has_classes
        )

    def _scales(self) -> Array:
        """Indicators are left as 0 and 1: dividing by a rare level's spread would blow it up."""
        terms, method = self.terms, self.settings.scale
        numbers, unit = slice(1, 1 + terms.n_numbers), terms.basis.unit
        scales = np.ones(self.matrix.n_terms)
        if method is None or terms.polynomial is not None:
            scales[1 : 1 + len(unit)] = unit
            return scales
        scales[numbers] = widths(self.matrix, method)[numbers]
        if terms.encoding is not None:
            scales[numbers][[column.kind == "flag" for column in terms.encoding.numbers]] = 1.0
        return scales

    @lazy
    def _factors(self) -> Array:
        given, terms = self.settings.penalty_factor, self.terms
        if given is None:
            factors = np.ones(self.matrix.n_terms)
            factors[0] = 0.0
            return factors
        if isinstance(given, Mapping):
            names = terms.number_names if terms.encoding is None else terms.encoding.inputs
            for name in given.keys() - set(names):
                raise unknown_column(str(name), names)
            given = [given.get(name, 1.0) for name in names]
        n_added = 0 if terms.encoding is None else len(terms.encoding.added)
        if len(given) not in (terms.n_inputs - n_added, terms.n_inputs):
            raise InputError(
                f"penalty_factor has {len(given)} values for {terms.n_inputs - n_added} columns."
            )
        factors = np.ones(terms.n_inputs)
        factors[: len(given)] = given
        return terms.per_term(factors)

    def level_averages(self, coef: Array) -> list[Array]:
        """The training average of each category's effect."""
        shares = self.matrix.spread.mean
        return [shares[levels] @ coef[levels] for _, levels in self.terms.categories]

    def for_new_rows(self, coef: Array) -> Array:
        """`coef`, with the levels that these rows lack given their category's average effect."""
        if self.terms.categories:
            coef, shares = coef.copy(), self.matrix.spread.mean
            averages = self.level_averages(coef)
            for (_, levels), average in zip(self.terms.categories, averages, strict=True):
                coef[levels][shares[levels] == 0] = average
        return coef


def _matrix_of(polynomial: Polynomial | None, basis: Basis, part: Training) -> HeldMatrix:
    storage = expanded(part.storage, part.encoding, polynomial)
    return HeldMatrix(rows_of(storage, basis), part.target, part.weights)


def matrix_on(terms: Terms, part: Training) -> HeldMatrix:
    return HeldMatrix(terms.rows(part.storage), part.target, part.weights)


def scaling_of(data: Data, columns_of: Callable[[Training], Storage], method: str) -> Scaling:
    """For the columns that `columns_of` makes of each part."""
    basis = Basis.suiting(columns_of(data.at_hand()), True, data.n_rows)

    def matrix_of(basis: Basis, part: Training) -> HeldMatrix:
        return HeldMatrix(rows_of(columns_of(part), basis), part.target, part.weights)

    matrix, _ = build_centered_matrix(
        lambda basis: data.matrix(partial(matrix_of, basis)), basis, True
    )
    return Scaling.of(matrix, method)


def _numbers(part: Training) -> Storage:
    return Storage(number_columns(part.storage, part.encoding), index=part.storage.index)


def polynomial_for(
    settings: Settings, data: Data, degree: int, is_penalised: bool
) -> Polynomial | None:
    numbers = _numbers(data.at_hand())
    if not numbers.n_columns:
        return None
    check_terms(numbers.n_columns, degree, MOST_POLYNOMIAL_TERMS)
    if settings.scale is None:
        numbers.check_finite()
    scaling_by = partial(scaling_of, data, _numbers)
    return scaled_polynomial(settings, numbers.n_columns, degree, is_penalised, scaling_by)


def scaled_polynomial(
    settings: Settings,
    n_columns: int,
    degree: int,
    is_penalised: bool,
    scaling_by: Callable[[str], Scaling],
) -> Polynomial:
    if settings.scale is None and (is_penalised or settings.descends):
        return Polynomial(degree, Basis.plain(n_columns))
    # With no penalty the fit is the same in any basis, so it may as well be the best conditioned.
    scaling = scaling_by(settings.scale if is_penalised and settings.scale else "zscore")
    return Polynomial(degree, Basis(scaling.centre * settings.fit_intercept, 1 / scaling.width))
