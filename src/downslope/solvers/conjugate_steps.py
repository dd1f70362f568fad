"""Newton steps by conjugate gradients, for Hessians too large to write out."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from downslope.formulas.losses import Loss
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.conditioning import has_extreme_rows
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import Hessian
from downslope.solvers.objective import Objective, Point
from downslope.solvers.problem import DIRECT_UP_TO, Problem
from downslope.solvers.step_check import (
    MIN_ITERATIVE_PIVOT,
    ProposedStep,
    StepStatus,
    has_hidden_terms,
    has_independent_terms,
    has_safe_pivots,
    measure_step,
)
from downslope.support.arrays import Array
from downslope.support.threads import stop_if_abandoned

Preconditioner: TypeAlias = Callable[[Array, Array], Array]
"""Given a residual and the face that a step must keep to, a rough solution."""

_MOST_PRODUCTS = 1000
_MOST_FACES = 4
_BLAS_THREADS_FROM = 10_000
_MOST_BLOCK_TERMS = 128
_SAMPLED_ROWS = 10  # For each coefficient.
_LEAST_SHARE = 1e-4  # Of the classes' mean curvature, for a class that the sample lacks.
_MAX_L1_VIOLATION = 0.9
_MAX_UNSTABLE_FRACTION = 0.99


def inner(first: Array, second: Array) -> float:
    """A dot product that does not wake BLAS's threads."""
    if len(first) < _BLAS_THREADS_FROM:
        return float(first.dot(second))
    return float(np.einsum("i,i->", first, second))


def has_class_blocks(problem: Problem) -> bool:
    """Whether a softmax's terms are few enough to write out each class's own Hessian."""
    is_narrow = problem.matrix.n_terms <= _MOST_BLOCK_TERMS
    return problem.n_scores > 1 and is_narrow and not problem.penalty.l1.any()


class ConjugateSteps:
    """Each product with the Hessian is one pass over the rows.

    With an L1 term the step keeps to one sign pattern: terms that would cross zero stop there,
    and the others are solved again.
    """

    name = "Newton-CG"

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._residual = self._diagonal = self._class_block_mean = np.empty(0)
        self._mean_curvature = 0.0

    def restart(self, forget: bool) -> None:
        """Nothing is kept between steps."""

    def propose(
        self, point: Point, penalty: ElasticNet, damping: float, looseness: float
    ) -> tuple[Array, float]:
        """The step, and the decrease that it should bring. `looseness` is the residual allowed."""
        objective, x = self._objective, point.x
        ridge = penalty.l2 + damping * objective.variance
        steepest = penalty.steepest(x, point.gradient)
        looseness = looseness or (1e-5 if objective.problem.matrix.is_small else 0.01)

        def times(direction: Array) -> Array:
            product = objective.flat(point.hessian.times(objective.coef(direction)))
            product += ridge * direction
            return product

        is_sparse = penalty.l1 > 0
        edge, diagonal = point.hessian.edge_and_diagonal()
        steadying, lone_gain = objective.steadying(point, penalty, float(edge[0]))
        ridge += steadying
        if has_class_blocks(objective.problem):
            precondition = self._by_class(point.hessian, ridge)
        else:
            precondition = self._by_diagonal(edge, diagonal, ridge)
        side = np.where(x != 0, np.sign(x), -np.sign(steepest))
        face = (side != 0) | ~is_sparse
        step, bent, decrease = np.zeros(len(x)), np.zeros(len(x)), 0.0
        for _ in range(_MOST_FACES):
            more, more_bent, finished = _conjugate_gradients(
                times, precondition, -(steepest + bent), face, looseness
            )
            length = 1.0
            while True:
                trial = step + length * more
                crosses = is_sparse & ((x + trial) * side < 0)
                trial[crosses] = -x[crosses]
                trial_bent = times(trial) if crosses.any() else bent + length * more_bent
                gain = -inner(trial, steepest + 0.5 * trial_bent)
                if gain >= decrease or length < 1e-6:
                    break
                length /= 4
            if gain < decrease:
                break
            step, bent, decrease = trial, trial_bent, gain
            if not crosses.any():
                break
            face &= ~crosses
        self._residual = penalty.steepest(x + step, point.gradient + bent - penalty.l2 * step)
        self._diagonal = objective.per_term(diagonal) + penalty.l2
        self._mean_curvature = float(edge[0])
        if finished and length == 1 and not crosses.any():
            return step, decrease
        # An unfinished solve says little about how much is left.
        return step, max(10 * decrease, lone_gain)

    def check_step(self, proposed: ProposedStep) -> StepStatus:
        """The solve's residual must hide nothing, nor may a few rows hold a term's curvature."""
        objective, point = self._objective, proposed.point
        floor = MIN_ITERATIVE_PIVOT * self._mean_curvature * objective.variance
        is_below_floor = proposed.is_active & (self._diagonal < floor)
        if has_hidden_terms(objective.problem, is_below_floor) or not self._is_residual_negligible(
            proposed
        ):
            return StepStatus.ILL_CONDITIONED
        summarize = partial(_sum_diagonals, point.loss_function, objective.coef(point.x))
        effect = measure_step(objective, proposed, point.x, summarize)
        if effect.summary is not None:
            unstable = objective.per_term(effect.summary) / objective.problem.matrix.total_weight
            if (unstable > _MAX_UNSTABLE_FRACTION * self._diagonal)[proposed.is_active].any():
                return StepStatus.INEXACT
        return StepStatus.CERTIFIED if effect.is_descent else StepStatus.CERTIFIED_BEFORE_STEP

    def _is_residual_negligible(self, proposed: ProposedStep) -> bool:
        """An L2 penalty bounds the residual's effect. Otherwise a pivot test is used if cheap."""
        (l1, l2), residual, problem = proposed.penalty, self._residual, self._objective.problem
        has_l2, has_only_l1 = l2 > 0, (l1 > 0) & (l2 == 0)
        is_unpenalized = ~(has_l2 | has_only_l1)
        if has_class_blocks(problem):
            # An extreme row can dominate every class's block, yet have no curvature along a
            # combination of classes. Only a factorization finds that direction.
            if problem.size <= DIRECT_UP_TO and has_extreme_rows(problem.matrix, problem.free):
                return False
            gram = self._class_block_mean
            if has_safe_pivots(gram, gram.diagonal(), MIN_ITERATIVE_PIVOT):
                return True
            if is_unpenalized[self._objective.first_slope :].any():
                return False
        else:
            terms = problem.free[is_unpenalized[:: problem.n_scores]]
            if 1 < len(terms) <= DIRECT_UP_TO and not has_independent_terms(problem.matrix, terms):
                return False
        bound = 0.5 * float(np.sum(residual[has_l2] ** 2 / l2[has_l2]))
        violation = np.max(np.abs(residual[has_only_l1]) / l1[has_only_l1], initial=0.0)
        return bound <= proposed.tolerance and bool(violation <= _MAX_L1_VIOLATION)

    def _by_class(self, hessian: Hessian, ridge: Array) -> Preconditioner:
        """Softmax's Hessian without the ties between classes, which weaken as classes multiply."""
        objective, free = self._objective, self._objective.problem.free
        blocks = hessian.sampled(_SAMPLED_ROWS * objective.problem.size).class_blocks()
        blocks, terms = blocks[:, free[:, None], free], np.arange(len(free))
        diagonals = blocks[:, terms, terms]
        self._class_block_mean = blocks.mean(axis=0) + np.diag(ridge[:: len(blocks)])
        floor = _LEAST_SHARE * diagonals.mean(axis=0) + 1e-10 * objective.variance[:: len(blocks)]
        blocks[:, terms, terms] += floor + ridge[:: len(blocks)]
        inverses = np.linalg.inv(blocks)

        def precondition(residual: Array, face: Array) -> Array:
            by_class = residual.reshape(len(free), -1).T
            solved = (inverses @ (by_class - by_class.mean(axis=0))[..., None])[..., 0]
            # Adding one number to a term's every class changes nothing: keep their sum in place.
            return np.ravel((solved - solved.mean(axis=0)).T)

        return precondition

    def _by_diagonal(self, edge: Array, diagonal: Array, ridge: Array) -> Preconditioner:
        """The Hessian's diagonal once each column is centred, which sparse data cannot be."""
        objective, problem = self._objective, self._objective.problem
        total = float(edge[0])
        means = edge / total if problem.has_intercept and total else np.zeros(len(edge))
        means[0] = 0.0
        floor = 1e-10 * (total or 1.0) * objective.variance
        inverse = 1 / np.maximum(objective.per_term(diagonal - edge * means) + ridge, floor)
        means = means[problem.free]

        def precondition(residual: Array, face: Array) -> Array:
            by_term = residual.reshape(len(means), -1)
            scaled: Array = (by_term - means[:, None] * by_term[0]).ravel() * inverse * face
            by_term = scaled.reshape(by_term.shape)
            by_term[0] -= np.einsum("i,ij->j", means, by_term)
            return scaled

        return precondition


def _sum_diagonals(loss: Loss, coef: Array, rows: HeldMatrix) -> Array:
    return rows.tangent(loss, coef).hessian.edge_and_diagonal()[1] * rows.total_weight


def _conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Preconditioner,
    right: Array,
    face: Array,
    looseness: float,
) -> tuple[Array, Array, bool]:
    """Roughly solve `H x = right` on the face. Return x, H x, and whether it got there."""
    x, residual = np.zeros(len(right)), right.copy()
    direction = precondition(residual, face)
    size = first_size = inner(residual, direction)
    gained = 0.0
    for count in range(1, _MOST_PRODUCTS):
        stop_if_abandoned()
        if size <= 1e-28 * first_size:
            break
        bent = times(direction)
        if (curvature := inner(direction, bent)) <= 1e-12 * size:
            if count == 1:
                x = direction  # The loss is straight along it; the line search finds how far.
            return x, right - residual, False
        x += size / curvature * direction
        residual -= size / curvature * bent
        gain = size * size / curvature
        gained += gain
        scaled = precondition(residual, face)
        previous, size = size, inner(residual, scaled)
        # A small residual can hide a long, flat valley, so the gains must have dried up too.
        if size <= looseness**2 * first_size and count * gain <= 2 * looseness * gained:
            break
        direction = scaled + size / previous * direction
    else:
        return x, right - residual, False
    return x, right - residual, True
