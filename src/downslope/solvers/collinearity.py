"""Columns that repeat each other: finding them, setting them aside and sharing their effect."""

from dataclasses import replace

import numpy as np

from downslope.matrices.conditioning import equilibrate_rows, has_extreme_rows
from downslope.matrices.matrix import Matrix
from downslope.solvers.factor import Cholesky
from downslope.solvers.normal_equations import NormalEquations
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array, Index

_SAMPLED_ROWS_PER_TERM = 20
_CLEARLY_FULL_RANK = 1e8


def null_directions(problem: Problem, terms: Index) -> Array:
    """The combinations of `terms`, one a column, that change no row's score."""
    matrix, count = problem.matrix, _SAMPLED_ROWS_PER_TERM * (len(terms) + 50)
    if matrix.n_rows > 4 * count:
        # Columns that differ on some of the rows differ on all of them.
        sampled = _build_equations(problem, matrix.sample(count), terms)
        factor = Cholesky.of(sampled.gram)
        varies = sampled.gram.diagonal() > matrix.spread.variance[sampled.slopes] / 100
        if factor is not None and factor.condition < _CLEARLY_FULL_RANK and varies.all():
            return np.empty((matrix.n_terms, 0))
    return verify_null_directions(problem, terms, _compute_null_directions(problem, matrix, terms))


def verify_null_directions(problem: Problem, terms: Index, null: Array) -> Array:
    """Return `null` itself, unless extreme rows or weights made independent columns look equal."""
    if not null.size or not has_extreme_rows(problem.matrix, terms):
        return null
    verified = _compute_null_directions(problem, equilibrate_rows(problem.matrix, terms), terms)
    return verified if verified.shape[1] < null.shape[1] else null


def _build_equations(problem: Problem, matrix: Matrix, terms: Index) -> NormalEquations:
    return NormalEquations(replace(problem, matrix=matrix, free=terms), matrix.moments_about(0))


def _compute_null_directions(problem: Problem, matrix: Matrix, terms: Index) -> Array:
    equations = _build_equations(problem, matrix, terms)
    return equations.directions(equations.factor(np.zeros(len(equations.slopes))).null)


def without_repeats(problem: Problem, null: Array) -> Problem:
    """The problem with just enough terms held at zero to leave no null direction."""
    from scipy.linalg import qr

    size = np.sqrt(problem.matrix.spread.mean_square)[1:, None]
    repeated = 1 + qr((null[1:] * size).T, mode="r", pivoting=True)[1][: null.shape[1]]
    return replace(problem, free=np.setdiff1d(problem.free, repeated))


def without_terms(coef: Array, null: Array, repeated: Index) -> Array:
    """The coefficients that give the same scores as `coef` with the `repeated` terms at zero."""
    moved: Array = coef - null @ np.linalg.lstsq(null[repeated], coef[repeated], rcond=None)[0]
    moved[repeated] = 0.0
    return moved


def shortest(coef: Array, null: Array, scales: Array) -> Array:
    """Of the coefficients that give the same scores as `coef`, those with the least norm."""
    scaled_null = null[1:] * scales[1:, None]
    lengths = np.linalg.norm(scaled_null, axis=0)
    along = np.linalg.lstsq(scaled_null / lengths, (coef[1:].T * scales[1:]).T, rcond=1e-15)[0]
    result: Array = coef - (null / lengths) @ along
    return result
