"""Factoring a Gram matrix or a Hessian, whether or not it has full rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
from scipy.linalg import lapack

from downslope.support.arrays import Array
from downslope.support.lazy import lazy

Probe: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]
"""Given directions V, measure V'AV and AV afresh, and give the noise in each column's values."""

_TRUSTED_CONDITION = 1e10
_FINEST_RESOLVED = 2e-12
_COARSEST_NOISE = 1e-6


class Factor(Protocol):
    """A symmetric matrix A with no negative eigenvalue, ready for solving."""

    @property
    def condition(self) -> float:
        """Roughly the condition number, once A has a unit diagonal and no null directions."""

    @property
    def null(self) -> Array:
        """The directions, one a column, that A sends to zero."""

    @property
    def root(self) -> Array:
        """W such that W W' is an inverse of A."""

    def solve(self, right: Array) -> Array:
        """An x with A x = right."""


class Cholesky:
    """The factor of a matrix with full rank."""

    def __init__(self, matrix: Array, upper: Array) -> None:
        self._matrix, self.upper = matrix, upper

    @classmethod
    def of(cls, matrix: Array) -> Cholesky | None:
        upper, failure = lapack.dpotrf(matrix.T)
        return None if failure else cls(matrix, upper)

    @classmethod
    def nudged(cls, matrix: Array, compute_floor: Callable[[], Array]) -> Cholesky:
        """Factor `matrix`, first adding as little to its diagonal as makes that safe.

        `compute_floor` gives the scale of each diagonal entry, for those that are themselves zero.
        """
        factor, nudge = cls.of(matrix), 1e-13
        diagonal = matrix.diagonal()
        while factor is None or np.count_nonzero(factor.upper.diagonal() ** 2 < 1e-14 * diagonal):
            if nudge > 1e6:
                raise FloatingPointError("the Hessian is not finite")
            factor = cls.of(matrix + np.diag(nudge * np.maximum(diagonal, compute_floor())))
            nudge *= 100
        return factor

    @lazy
    def condition(self) -> float:
        if not self.upper.size:
            return 1.0
        unit = self._matrix.diagonal() ** -0.5
        norm = (unit * (np.abs(self._matrix) @ unit)).max()
        return 1 / max(float(lapack.dpocon(self.upper * unit, norm)[0]), 1e-300)

    @property
    def null(self) -> Array:
        return np.empty((len(self.upper), 0))

    @lazy
    def root(self) -> Array:
        return lapack.dtrtri(self.upper)[0] if self.upper.size else self.upper

    def solve(self, right: Array) -> Array:
        return lapack.dpotrs(self.upper, right)[0] if right.size else right


class Spectral:
    """The factor of a matrix that is singular, or too nearly so for its own entries to tell.

    Squaring cost the Gram matrix the digits of its weakest directions, so those few are measured
    again on the rows. One is null if the data varies along it by no more than its rounding noise.
    """

    def __init__(self, matrix: Array, probe: Probe) -> None:
        diagonal = matrix.diagonal()
        unit = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
        values, vectors = np.linalg.eigh(matrix * unit * unit[:, None])
        is_weak = values <= values[-1] / _TRUSTED_CONDITION
        vectors *= unit[:, None]
        strong, weak = vectors[:, ~is_weak] / np.sqrt(values[~is_weak]), vectors[:, is_weak]

        squares, products, noise = probe(weak)
        overlap = strong.T @ products
        left, turn = np.linalg.eigh(squares - overlap.T @ overlap)
        weak = (weak - strong @ overlap) @ turn
        blur = np.minimum(np.linalg.norm(noise[:, None] * weak, axis=0), _COARSEST_NOISE)
        is_null = left <= np.maximum(blur**2, _FINEST_RESOLVED**2 * values[-1])

        self.root = np.hstack([strong, weak[:, ~is_null] / np.sqrt(left[~is_null])])
        self.null = _tidied(weak[:, is_null] / unit[:, None], blur[is_null]) * unit[:, None]
        kept = np.concatenate([values[~is_weak], left[~is_null]])
        self.condition = float(values[-1] / kept.min()) if kept.size else 1.0

    def solve(self, right: Array) -> Array:
        solved: Array = self.root @ (self.root.T @ right)
        return solved


def _tidied(null: Array, blur: Array) -> Array:
    """Exact zeros for the terms that take no part in any null direction."""
    bystanders = np.linalg.norm(null, axis=1) < max(1e-8, 10 * blur.max(initial=0.0))
    null[bystanders] = 0.0
    return null


def factorise(matrix: Array, probe: Probe) -> Factor:
    factor = Cholesky.of(matrix)
    if factor is not None and factor.condition < _TRUSTED_CONDITION:
        return factor
    return Spectral(matrix, probe)
