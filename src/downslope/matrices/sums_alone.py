"""A matrix for squared loss whose rows are gone, all but the last few."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from downslope.formulas.double_double import DoubleDouble
from downslope.formulas.losses import Loss, Squared
from downslope.matrices.gram import Gram
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix, Tangent
from downslope.matrices.moments import Moments
from downslope.matrices.summed import SummedMatrix
from downslope.parts.base import Answer, added
from downslope.support.arrays import Array

_RESOLUTION = 1e-6  # Of a term's size. Its square is a safe margin above the sums' rounding.


class SumsAlone(SummedMatrix):
    """What least squares would measure again on the rows, this answers from the sums."""

    has_rows = False

    def __init__(
        self, moments: Moments, extremes: tuple[Array, Array] | None, latest: Matrix
    ) -> None:
        """`latest` is some of the rows, which serve as a sample."""
        self.source, self.n_rows, self.n_terms = latest, moments.n_rows, latest.n_terms
        self.values_per_row = latest.values_per_row
        vars(self)["moments"] = moments
        if extremes is not None:
            vars(self)["extremes"] = extremes

    def total(
        self,
        work: Callable[[HeldMatrix], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        raise TypeError("only sums are known of these rows")

    def moments_about(self, target_shift: float) -> Moments:
        sums, unit = self.moments.sums, np.ones(self.n_terms + 1)
        old, new = np.zeros((2, len(unit)))
        old[-1], new[-1] = self.moments.target_shift, target_shift
        moved = Gram(sums, old, unit, sums.diagonal()).about(new, unit)
        return Moments(moved.sums, target_shift, self.n_rows)

    def probe(self, directions: Array) -> tuple[Array, Array]:
        products = self.moments.sums[:-1, :-1] @ directions / self.total_weight
        return directions.T @ products, products

    def rounding_noise(self) -> Array:
        return np.asarray(_RESOLUTION * np.sqrt(self.spread.mean_square))

    def precise_errors(self, coef: DoubleDouble) -> tuple[float, Array]:
        return self.tangent(Squared(), coef.high)[:2]

    def tangent(self, loss: Loss, coef: Array) -> Tangent:
        """Least squares has no use for the Hessian, which it has factored."""
        value, gradient = self.mean_losses(loss, [coef])[0], self.gradients(loss, [coef])[0]
        return Tangent(float(value), gradient, None)  # type: ignore[arg-type]
