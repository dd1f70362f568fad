"""Newton steps by QR factorization of the rows, where a Hessian has too few correct digits."""

from functools import partial

import numpy as np

from downslope.formulas.losses import Softmax
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.array_rows import weighted
from downslope.matrices.conditioning import estimate_term_scales
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian_root import compress_rows, compute_hessian_root
from downslope.solvers.objective import Objective, Point
from downslope.solvers.problem import DIRECT_UP_TO, Problem
from downslope.solvers.qr_factor import QRFactor, compute_proximal_step
from downslope.solvers.step_check import ProposedStep, StepStatus, measure_step
from downslope.support.arrays import Array

_MAX_OPERATION_COUNT = 3e11
_MAX_COST_IN_HESSIANS = 20
_REGULARIZATION = 1e-13
_EPSILON = float(np.finfo(np.float64).eps)
_MAX_GRADIENT_ERROR = 1e-3  # In units of a term's typical value.


def is_qr_affordable(problem: Problem) -> bool:
    """QR treats sparse rows as dense, so it can cost far more than a Hessian."""
    matrix = problem.matrix
    is_dense = len(problem.free) ** 2 <= _MAX_COST_IN_HESSIANS * (1 + matrix.values_per_row) ** 2
    operation_count = matrix.n_rows * problem.n_scores * problem.size**2
    return problem.size <= DIRECT_UP_TO and (is_dense or operation_count <= _MAX_OPERATION_COUNT)


class QRSteps:
    """Each step factors all the rows, one chunk at a time."""

    name = "Newton-QR"

    def __init__(self, objective: Objective) -> None:
        self._objective, problem = objective, objective.problem
        matrix = problem.matrix
        self._scales = scales = estimate_term_scales(matrix, problem.free).repeat(problem.n_scores)
        # Keeps the factor nonsingular, at the level of rounding error in the lightest row.
        self._regularization = (_REGULARIZATION * scales) ** 2 * matrix.lightest_share
        self._root = np.empty((0, problem.size))
        self._is_gradient_accurate = True

    def restart(self, forget: bool) -> None:
        """No state outlives a step."""

    def propose(
        self, point: Point, penalty: ElasticNet, damping: float, looseness: float
    ) -> tuple[Array, float]:
        """Return the step and its predicted decrease. It is exact at any `looseness`."""
        objective, problem = self._objective, self._objective.problem
        work = partial(compute_hessian_root, point.loss_function, objective.coef(point.x))
        root = problem.matrix.total(partial(work, problem.free), compress_rows)
        ridge = penalty.l2 + damping * objective.variance + self._regularization
        blocks = [root / problem.matrix.total_weight**0.5, np.diag(np.sqrt(ridge))]
        gradient = point.gradient
        if (class_count := problem.n_scores) > 1:
            sum_gradient = partial(_sum_softmax_gradient, objective.coef(point.x))
            sums, squares = problem.matrix.total(sum_gradient)
            by_term = sums[problem.free] / problem.matrix.total_weight
            errors = _EPSILON * np.sqrt(objective.per_term(squares)) / problem.matrix.total_weight
            self._is_gradient_accurate = bool((errors <= _MAX_GRADIENT_ERROR * self._scales).all())
            # Softmax is invariant to a term's sum over the classes, so the step preserves it.
            gradient = (by_term - by_term.mean(axis=1, keepdims=True)).ravel()
            norms = np.linalg.norm(np.vstack(blocks), axis=0).reshape(by_term.shape).max(axis=1)
            constraints = np.kron(np.diag(norms), np.ones(class_count))
            blocks.append(constraints[penalty.l1[::class_count] == 0])
        self._root = compress_rows(*blocks)
        gradient = gradient + penalty.l2 * point.x
        return compute_proximal_step(self._root, gradient, penalty.l1, point.x)

    def check_step(self, proposed: ProposedStep) -> StepStatus:
        """The rows that lose their curvature must have a total leverage under one half."""
        if not self._is_gradient_accurate:
            return StepStatus.ILL_CONDITIONED
        objective, problem, point = self._objective, self._objective.problem, proposed.point
        work = partial(compute_hessian_root, point.loss_function, objective.coef(point.x))
        effect = measure_step(
            objective, proposed, point.x, partial(work, problem.free), compress_rows
        )
        if effect.summary is not None and (active := np.flatnonzero(proposed.is_active)).size:
            rows = effect.summary[:, active] / problem.matrix.total_weight**0.5
            if QRFactor(self._root[:, active]).compute_leverage(rows) > 0.5:
                return StepStatus.INEXACT
        return StepStatus.CERTIFIED if effect.is_descent else StepStatus.CERTIFIED_BEFORE_STEP


def _sum_softmax_gradient(coef: Array, partition: HeldMatrix) -> tuple[Array, Array]:
    """Return the gradient, and for each term the sum of squares of the rows' largest contributions.

    A row's own class gets minus the sum of its other slopes, because `p - 1` cancels when p is near
    1, and an extreme value magnifies that error.
    """
    gradient, squares = np.zeros(coef.shape), np.zeros(len(coef))
    for chunk in partition.runs(coef.shape[1]):
        slopes = weighted(chunk.slopes(Softmax(), coef), chunk.weights)
        own_class = np.arange(chunk.n_rows), chunk.target.astype(np.intp)
        slopes[own_class] = 0.0
        slopes[own_class] = -slopes.sum(axis=1)
        gradient += chunk.rows.transposed_times(slopes)
        squares += chunk.rows.column_sums(slopes[own_class] ** 2)[1]
    return gradient, squares
