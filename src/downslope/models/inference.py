"""How far the coefficients could be from the truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from downslope.matrices.moments import Spread
from downslope.models.design import Design
from downslope.solvers.factor import Factor
from downslope.support.arrays import Array, Index


@dataclass(frozen=True)
class Uncertainty:
    """The coefficients' covariance is `root @ root.T`, in the basis that they were fitted in.

    For softmax, a root is terms by classes by directions.
    """

    root: Array
    degrees_of_freedom: int | None
    """`None` where the statistic is normal."""
    method: str = "classical"
    robust_root: Array | None = None
    inflation: Array | None = None
    """Each term's variance inflation factor."""
    noise_variance: float | None = None
    """Least squares' only."""


@dataclass(frozen=True)
class PendingUncertainty:
    """Least squares' classical covariance, left as its factor until someone asks."""

    factor: Factor
    slopes: Index
    spread: Spread
    has_intercept: bool
    mean_squared_error: float
    n_rows: int

    @classmethod
    def of(cls, design: Design, factor: Factor, mean_loss: float) -> PendingUncertainty:
        problem, matrix = design.problem, design.matrix
        spent = problem.slopes, matrix.spread, problem.has_intercept
        return cls(factor, *spent, 2 * mean_loss, matrix.n_rows)

    @property
    def degrees_of_freedom(self) -> int:
        rank = len(self.slopes) - self.factor.null.shape[1]
        return int(self.n_rows - rank - self.has_intercept)

    def whitening(self) -> Array:
        """Combinations of the terms, one a column, that are orthonormal over the rows."""
        root = np.zeros((len(self.spread.mean), self.factor.root.shape[1] + 1))
        root[self.slopes, 1:] = self.factor.root
        if not self.has_intercept:
            return root[:, 1:]
        root[0] = -self.spread.mean @ root
        root[0, 0] = 1.0
        return root

    def resolve(self) -> Uncertainty | None:
        """Weights count as precisions, and rows as themselves, as in R's `lm`."""
        if (degrees := self.degrees_of_freedom) < 1:
            return None
        root, share = self.whitening(), self.mean_squared_error / degrees
        return Uncertainty(
            root * np.sqrt(share),
            degrees,
            inflation=self.spread.size(self.has_intercept) * np.einsum("ij,ij->i", root, root),
            noise_variance=share * self.n_rows,
        )
