"""Newton steps from a Hessian that is small enough to write out and factor."""

from functools import partial

import numpy as np

from downslope.formulas.losses import Huber, Loss, is_kinked
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import Hessian
from downslope.solvers.active_set import SWEEP_ABOVE, Quadratic
from downslope.solvers.factor import Cholesky
from downslope.solvers.objective import Objective, Point
from downslope.solvers.own_losses import is_own
from downslope.solvers.step_check import (
    MIN_RELATIVE_PIVOT,
    ProposedStep,
    StepStatus,
    has_exponential_curvature,
    has_hidden_terms,
    has_safe_pivots,
    is_design_well_conditioned,
    measure_step,
)
from downslope.support.arrays import Array

_CHEAP_HESSIAN = 2e7  # Multiplications: below this, a fresh one costs no more than a gradient.
_GOOD_PROGRESS = 0.03
_SAMPLED_ROWS_PER_TERM = 600
_EPSILON = float(np.finfo(np.float64).eps)
_MAX_L1_ERROR = 1e-4


class DirectSteps:
    """Where Hessians are dear, they come from a sample of the rows and serve several steps.

    Gradients are always exact, so this changes the speed and not the answer. An old Hessian is
    corrected by BFGS. When progress slows it is renewed, and then drawn from more rows.
    """

    name = "Newton"

    def __init__(self, objective: Objective, may_sample: bool) -> None:
        self._objective, problem = objective, objective.problem
        matrix, loss = problem.matrix, problem.loss
        self._always_renew = matrix.n_rows * problem.size**2 < _CHEAP_HESSIAN
        self._slopes_unbent = isinstance(loss, Huber) or is_kinked(loss) or is_own(loss)
        self._sample_size = matrix.n_rows
        if may_sample:
            per_term = _SAMPLED_ROWS_PER_TERM / problem.n_scores**0.5
            self._sample_size = max(int(per_term * len(problem.free)), matrix.n_rows // 16)
        self._hessian: Array | None = None
        self._point: Point | None = None
        self._hessian_x = np.empty(0)
        self._row_hessian: Hessian | None = None
        self._last_decrease = np.inf
        self._was_renewed = False

    def restart(self, forget: bool) -> None:
        """The objective has changed, so the next step is not judged against the last."""
        self._last_decrease, self._was_renewed = np.inf, False
        if forget:
            self._hessian = None

    def propose(
        self, point: Point, penalty: ElasticNet, damping: float, looseness: float
    ) -> tuple[Array, float]:
        """The step, and the decrease that it should bring. With no `looseness` it is exact."""
        if self._hessian is not None and looseness and not (self._always_renew or damping):
            self._learn(point)
            step, decrease = self._solve(point, penalty, damping)
            if decrease <= _GOOD_PROGRESS * self._last_decrease:
                self._last_decrease, self._was_renewed = decrease, False
                return step, decrease
            if self._was_renewed and decrease < 1e-4 * point.loss:
                self._sample_size *= 4  # So near the optimum, the sample is what is wrong.
        if damping:
            self._sample_size *= 4
        self._sample_size = min(self._sample_size, point.hessian.n_rows)
        hessian = point.hessian.sampled(self._sample_size) if looseness else point.hessian
        self._hessian, self._point = self._objective.explicit(hessian), point
        self._hessian_x, self._row_hessian = point.x, hessian
        step, self._last_decrease = self._solve(point, penalty, damping)
        self._was_renewed = True
        return step, self._last_decrease

    def check_step(self, proposed: ProposedStep) -> StepStatus:
        """The Hessian must be well conditioned, and mostly from rows that keep their curvature."""
        assert self._hessian is not None
        objective, loss, penalty = self._objective, proposed.point.loss_function, proposed.penalty
        hessian, is_active = self._hessian.copy(), proposed.is_active
        diagonal = hessian.ravel()[:: len(hessian) + 1]
        diagonal += penalty.l2
        is_softmax, is_flat = objective.problem.n_scores > 1, diagonal == 0
        if is_softmax or objective.has_l1 or np.count_nonzero(is_flat):
            # Regularization and softmax's cancellation hide curvature far below the floor.
            is_below_floor = diagonal < MIN_RELATIVE_PIVOT * self._compute_floor()
            if has_hidden_terms(objective.problem, is_active & is_below_floor):
                return StepStatus.ILL_CONDITIONED
        if objective.has_l1:
            # The active-set search recomputes the gradient from `hessian @ x`.
            rounding_error = _EPSILON * np.abs(hessian) @ np.abs(proposed.point.x)
            if (rounding_error > _MAX_L1_ERROR * penalty.l1)[penalty.l1 > 0].any():
                return StepStatus.ILL_CONDITIONED
        if is_softmax:
            self._constrain_class_sums(hessian, penalty.l1 == 0, diagonal.copy())
        active = (is_active & ~is_flat).nonzero()[0]
        if len(active) < len(hessian):
            hessian = hessian[np.ix_(active, active)]
        if not has_safe_pivots(hessian, hessian.diagonal()):
            # Too few rows on a loss's quadratic piece make the Hessian singular, which is harmless.
            if has_exponential_curvature(loss) or not is_design_well_conditioned(
                objective, proposed
            ):
                return StepStatus.ILL_CONDITIONED
            hessian += np.diag(MIN_RELATIVE_PIVOT * self._compute_floor()[active])
        summarize = partial(_sum_hessians, loss, objective.coef(self._hessian_x))
        effect = measure_step(
            objective, proposed, self._hessian_x, summarize, earlier_hessian=self._row_hessian
        )
        if effect.summary is not None:
            indices = objective.get_flat_indices()[active]
            unstable = effect.summary[np.ix_(indices, indices)]
            if Cholesky.of(hessian - 2 / objective.problem.matrix.total_weight * unstable) is None:
                return StepStatus.INEXACT
        return StepStatus.CERTIFIED if effect.is_descent else StepStatus.CERTIFIED_BEFORE_STEP

    def _compute_floor(self) -> Array:
        """Return the scale of each diagonal entry of the Hessian, for those that are zero."""
        assert self._hessian is not None
        variance, diagonal = self._objective.variance, self._hessian.diagonal()
        return variance * (float((diagonal / variance).max()) or 1.0)

    def _constrain_class_sums(self, hessian: Array, is_selected: Array, scales: Array) -> None:
        """Softmax is invariant to a term's sum over the classes, so add curvature along that."""
        class_count = self._objective.problem.n_scores
        terms = np.flatnonzero(is_selected[::class_count])
        by_term = hessian.reshape(-1, class_count, len(hessian) // class_count, class_count)
        by_term[terms, :, terms, :] += scales[::class_count][terms, None, None] / class_count

    def _learn(self, point: Point) -> None:
        assert self._point is not None
        assert self._hessian is not None
        moved, turned = point.x - self._point.x, point.gradient - self._point.gradient
        expected = self._hessian @ moved
        measured, predicted = float(moved @ turned), float(moved @ expected)
        if predicted > 0 and measured > 1e-3 * predicted:
            self._hessian += np.outer(turned / measured, turned)
            self._hessian -= np.outer(expected / predicted, expected)
        self._point = point

    def _solve(self, point: Point, penalty: ElasticNet, damping: float) -> tuple[Array, float]:
        assert self._hessian is not None
        objective, x = self._objective, point.x
        hessian = self._hessian.copy()
        diagonal = hessian.ravel()[:: len(x) + 1]
        if damping:
            diagonal += damping * objective.variance
        if objective.problem.n_scores > 1:
            self._constrain_class_sums(
                hessian, (penalty.l1 == 0) & (penalty.l2 == 0), self._compute_floor()
            )
        if objective.has_l1 and penalty.l1.any():
            if self._slopes_unbent and point.hessian.n_curved_rows < len(x):
                curvature = float(point.hessian.edge_and_diagonal()[0][0])
                diagonal += objective.steadying(point, penalty, curvature)[0]
            quadratic = Quadratic(hessian, self._compute_floor(), sweeps_first=len(x) > SWEEP_ABOVE)
            goal = quadratic.minimise(point.gradient - hessian @ x, penalty, x)[0]
            step = goal - x
            change = float((penalty.value(goal) - penalty.value(x)).sum())
            return step, max(-change - float(step @ (point.gradient + 0.5 * hessian @ step)), 0.0)
        diagonal += penalty.l2
        gradient = point.gradient + penalty.l2 * x
        step = -Cholesky.nudged(hessian, self._compute_floor).solve(gradient)
        return step, -0.5 * float(gradient @ step)


def _sum_hessians(loss: Loss, coef: Array, rows: HeldMatrix) -> Array:
    return rows.tangent(loss, coef).hessian.explicit() * rows.total_weight
