"""Telling separated rows from rows with extreme values. Newton's steps shrink for neither."""

from dataclasses import replace
from functools import partial

import numpy as np

from downslope.matrices.held import HeldMatrix
from downslope.solvers.collinearity import null_directions
from downslope.solvers.problem import DIRECT_UP_TO, Problem
from downslope.support.arrays import Array, Index

_MIN_SCORE_CHANGE = 0.05


def find_drift(problem: Problem, terms: Index, step: Array) -> Array | None:
    """Return the part of `step` that the rows which it leaves unchanged do not determine.

    `terms` are the unpenalized terms. Above `DIRECT_UP_TO` of them, no rank is computed.
    """
    matrix = problem.matrix
    if not terms.size or matrix.compute_max_score(step) < _MIN_SCORE_CHANGE:
        return None
    unchanged = matrix.changed(partial(_exclude_changed_rows, step))
    if len(terms) > DIRECT_UP_TO or not unchanged.total_weight:
        return step
    is_undetermined = np.zeros(matrix.n_terms, bool)
    is_undetermined[terms] = unchanged.spread.size(problem.has_intercept)[terms] == 0
    is_undetermined[0] = False
    others = terms[~is_undetermined[terms]]
    if others.any():
        is_undetermined |= null_directions(replace(problem, matrix=unchanged), others).any(axis=1)
    if not is_undetermined.any():
        return None
    is_undetermined[0] = True
    return np.asarray((step.T * is_undetermined).T)


def _exclude_changed_rows(step: Array, partition: HeldMatrix) -> HeldMatrix:
    changes = np.abs(partition.rows.times(step)).reshape(partition.n_rows, -1).max(axis=1)
    return HeldMatrix(partition.rows, partition.target, 1.0 * (changes < _MIN_SCORE_CHANGE))
