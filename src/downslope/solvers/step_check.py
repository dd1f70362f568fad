"""Whether a Newton decrement bounds the distance from the optimum, tested on the rows.

The step predicts a slope for each row, and these slopes are a dual feasible point if every row
keeps its curvature along the step. A row of high leverage that loses it makes the decrement tiny
at any distance from the optimum. So does a linear solve that misses a weak direction.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from downslope.formulas.losses import Logistic, Loss, Poisson, Softmax, Squared
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.array_rows import loss_arguments
from downslope.matrices.conditioning import has_extreme_rows
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import Hessian
from downslope.matrices.matrix import Matrix
from downslope.solvers.factor import Cholesky
from downslope.solvers.objective import Objective, Point
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array, Index

MIN_RELATIVE_PIVOT = 1e-10
MIN_ITERATIVE_PIVOT = 1e-6
"""An iterative method can stop before it detects a direction with less relative curvature."""
_CACHED_ROW_COUNT = 8192
_MIN_CURVATURE_RATIO = 1 / np.e


class StepStatus(Enum):
    CERTIFIED = auto()
    CERTIFIED_BEFORE_STEP = auto()
    """The decrement is valid, but taking the step would increase the objective."""
    INEXACT = auto()
    """More steps are necessary, with exact Hessians."""
    ILL_CONDITIONED = auto()


class ProposedStep(NamedTuple):
    point: Point
    step: Array
    penalty: ElasticNet
    tolerance: float
    """The acceptable error in the objective."""

    @property
    def is_active(self) -> Array:
        """Whether each coefficient is not held at zero by an L1 penalty."""
        return np.asarray((self.penalty.l1 == 0) | (self.point.x + self.step != 0))


class StepEffect(NamedTuple):
    is_descent: bool
    summary: Array | None
    """Of the rows that lose their curvature, if there are any."""


def has_exponential_curvature(loss: Loss) -> bool:
    """Whether a change of d in the scores multiplies the curvature by about exp(d) at most."""
    return isinstance(loss, Logistic | Softmax | Poisson)


def has_safe_pivots(matrix: Array, scales: Array, minimum: float = MIN_RELATIVE_PIVOT) -> bool:
    factor = Cholesky.of(matrix)
    return factor is not None and bool((factor.upper.diagonal() ** 2 > minimum * scales).all())


def has_independent_terms(matrix: Matrix, terms: Index) -> bool:
    """Whether `terms` are far enough from collinear for an iterative method."""
    first = int(terms[0] > 0)
    gram = matrix.keep_terms(terms[terms > 0]).moments_about(0.0).sums[first:-1, first:-1]
    return has_safe_pivots(gram, gram.diagonal(), MIN_ITERATIVE_PIVOT)


def has_hidden_terms(problem: Problem, is_below_floor: Array) -> bool:
    """Whether an extreme row raised a solver's curvature floor above some term's real curvature."""
    terms = problem.free[is_below_floor.reshape(len(problem.free), -1).any(axis=1)]
    return bool(terms.size) and has_extreme_rows(problem.matrix, terms)


def is_design_well_conditioned(objective: Objective, proposed: ProposedStep) -> bool:
    """Whether the active terms are far from collinear, given L2, and have no extreme rows."""
    problem = objective.problem
    is_active = proposed.is_active.reshape(-1, problem.n_scores).any(axis=1)
    terms, matrix = problem.free[is_active], problem.matrix
    gram = matrix.moments_about(0.0).sums[np.ix_(terms, terms)] / matrix.total_weight
    gram += np.diag(proposed.penalty.l2[:: problem.n_scores][is_active])
    return has_safe_pivots(gram, gram.diagonal()) and not has_extreme_rows(matrix, terms)


def measure_step(
    objective: Objective,
    proposed: ProposedStep,
    hessian_x: Array,
    summarize: Callable[[HeldMatrix], Array],
    combine: Callable[[Array, Array], Array] = np.add,
    earlier_hessian: Hessian | None = None,
) -> StepEffect:
    """Compare each row's curvature at `hessian_x` with that at twice the step.

    `earlier_hessian` is the step's Hessian if that may be from an earlier point or a row sample.
    """
    matrix, (point, step, penalty, tolerance) = objective.problem.matrix, proposed
    loss = point.loss_function
    if isinstance(loss, Squared):
        return StepEffect(True, None)
    if has_exponential_curvature(loss):
        change = objective.coef(point.x - hessian_x + 2 * step)
        if not matrix.bound_max_score(objective.coef(2 * step)) < 1:
            is_stable = matrix.compute_max_score(change) < 1
        else:  # The step itself is safe, so only the Hessian's own rows can have lost curvature.
            is_stable = earlier_hessian is None or earlier_hessian.compute_max_score(change) < 1
        if is_stable:
            return StepEffect(True, None)

    def combine_results(
        first: tuple[float, Array | None], second: tuple[float, Array | None]
    ) -> tuple[float, Array | None]:
        if first[1] is None or second[1] is None:
            return first[0] + second[0], second[1] if first[1] is None else first[1]
        return first[0] + second[0], combine(first[1], second[1])

    coefs = np.stack([objective.coef(x) for x in (hessian_x, point.x, step)], axis=1)
    work = partial(_measure_partition, loss, coefs, summarize)
    summed_loss, summary = matrix.total(work, combine_results)
    value = summed_loss / matrix.total_weight + float(penalty.value(point.x + step).sum())
    return StepEffect(value <= point.value(penalty) + tolerance / 4, summary)


def _measure_partition(
    loss: Loss, coefs: Array, summarize: Callable[[HeldMatrix], Array], partition: HeldMatrix
) -> tuple[float, Array | None]:
    """Return the summed loss after the step, and the summary of the rows that lose curvature."""
    summed_loss, masks = 0.0, []
    for chunk in partition.runs(coefs[0].size):
        scores = chunk.rows.times(coefs.reshape(len(coefs), -1)).reshape(-1, *coefs.shape[1:])
        weights = chunk.row_weights
        for start in range(0, chunk.n_rows, _CACHED_ROW_COUNT):
            rows = slice(start, start + _CACHED_ROW_COUNT)
            losses, is_unstable = _measure_rows(loss, scores[rows], chunk.target[rows])
            summed_loss += float(np.sum(weights[rows] @ losses))
            masks.append(is_unstable)
    indices = np.flatnonzero(np.concatenate(masks))
    return summed_loss, summarize(partition.take(indices)) if indices.size else None


def _measure_rows(loss: Loss, scores: Array, target: Array) -> tuple[Array, Array]:
    earlier, current, change = np.ascontiguousarray(np.moveaxis(scores, 1, 0))
    curvatures = [
        loss.curvature(*loss_arguments(loss, values, target))
        for values in (earlier, current, current + 2 * change)
    ]
    is_unstable = curvatures[2] < _MIN_CURVATURE_RATIO * np.maximum(*curvatures[:2])
    losses = loss.value(*loss_arguments(loss, current + change, target))
    return losses, is_unstable if is_unstable.ndim == 1 else is_unstable.any(axis=1)
