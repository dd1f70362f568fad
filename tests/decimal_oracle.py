"""A reference optimizer for ill-conditioned problems, independent of downslope's code.

It is Newton's method with the scores, the sums over rows and the linear solve in 90-digit decimal
arithmetic, so conditioning has no effect on it. Absolute values are smoothed by a logarithmic
barrier. Each row's derivatives are float64, which amounts to perturbing its weight by 1e-16.
"""

from decimal import Decimal, localcontext

import numpy as np
from oracles import DELTA, KINKED, QUANTILE, REGRESSION
from scipy.special import expit, softmax

PRECISION = 90
_STEP_LENGTHS = 16.0 ** np.arange(-85, 15)
_convert_elements = np.frompyfunc(Decimal, 1, 1)


def to_decimal(values):
    return _convert_elements(np.asarray(values, dtype=float).astype(object))


def smooth_kink(residual, lower_slope, upper_slope, barrier):
    """Return the slope and curvature of `max(lower_slope * r, upper_slope * r)` under a barrier."""
    half_range = (upper_slope - lower_slope) / 2
    width = barrier / half_range
    radius = np.hypot(residual, width)
    slack = half_range * (width + width**2 / (radius + abs(residual))) / (width + radius)
    slope = np.where(residual > 0, upper_slope - slack, lower_slope + slack)
    return slope, half_range * width / (radius * (width + radius))


def solve_linear_system(matrix, right_side):
    system = np.column_stack([matrix, right_side])
    for index in range(len(system)):
        system[index, index:] /= system[index, index]
        below = index + 1 + np.flatnonzero(system[index + 1 :, index])
        system[below, index:] -= np.outer(system[below, index], system[index, index:])
    solution = system[:, -1].copy()
    for index in reversed(range(len(system))):
        solution[:index] -= system[:index, index] * solution[index]
    return solution


class DecimalObjective:
    """The documented objective. Parameters are terms by scores, with the intercept first."""

    def __init__(self, loss, X, y, weights, l1, l2):
        self.loss, self.y, self.weights = loss, y, weights[:, None] / weights.sum()
        self.design = np.column_stack([np.ones(len(y)), X])
        self.l1, self.l2 = np.r_[0.0, l1][:, None], np.r_[0.0, l2][:, None]
        class_count = 0 if loss in REGRESSION else int(y.max()) + 1
        self.is_softmax = loss == "log" and class_count > 2
        self.is_member = y[:, None] == (np.arange(class_count) if class_count > 2 else 1)
        self.signs = 2.0 * self.is_member - 1
        self.shape = (self.design.shape[1], self.signs.shape[1])
        if loss in REGRESSION:
            origin = np.log(np.where(y > 0, y, 1)) if loss == "poisson" else y
            self._origin = to_decimal(origin[:, None])
        else:
            self._origin = to_decimal(self.signs * (loss != "log"))
        self._design = to_decimal(self.design)

    def compute_residuals(self, parameters):
        return self._design @ parameters - self._origin

    def compute_row_losses(self, residuals):
        """In decimal where one row's loss can exceed the others' by many orders of magnitude."""
        values = residuals.astype(float)
        if self.is_softmax:
            relative = residuals - residuals[self.is_member][:, None]
            return to_decimal(np.logaddexp.reduce(relative.astype(float), 1, keepdims=True))
        if self.loss == "log":
            return to_decimal(np.logaddexp(0, -self.signs * values))
        if self.loss == "poisson":
            y, values = self.y[:, None], np.minimum(values, 600)
            return to_decimal(np.where(y > 0, y * (np.expm1(values) - values), np.exp(values)))
        if self.loss == "huber":
            clipped = np.minimum(abs(residuals), Decimal(DELTA))
            return clipped * (abs(residuals) - clipped / 2)
        if self.loss in KINKED:
            lower, upper = (to_decimal(slope + 0 * values) for slope in self._get_slope_bounds())
            return np.maximum(lower * residuals, upper * residuals)
        if self.loss == "squared":
            return residuals**2 / 2
        return to_decimal(np.minimum(self.signs * values, 0) ** 2)

    def evaluate(self, parameters, is_counted=True):
        """Return the objective, without the losses of the rows where `is_counted` is false."""
        with localcontext(prec=PRECISION):
            weights = to_decimal(self.weights * np.reshape(is_counted, (-1, 1)))
            losses = weights * self.compute_row_losses(self.compute_residuals(parameters))
            l1, l2 = to_decimal(self.l1), to_decimal(self.l2)
            return losses.sum() + (l1 * abs(parameters) + l2 * parameters**2 / 2).sum()

    def estimate_rounding_error(self, parameters):
        """Return the increase in the objective from an error of a few ulps in every score."""
        error = to_decimal(4e-16 * abs(self.design) @ abs(parameters.astype(float)))
        with localcontext(prec=PRECISION):
            residuals = self.compute_residuals(parameters)
            error = error * to_decimal(self.signs)
            losses = [self.compute_row_losses(residuals + sign * error) for sign in (0, -1, 1)]
            increases = np.maximum(losses[1], losses[2]) - losses[0]
            return float((self.weights * increases.astype(float)).sum())

    def minimize(self):
        with localcontext(prec=PRECISION), np.errstate(all="ignore"):
            parameters = to_decimal(np.zeros(self.shape))
            barrier = float(self.evaluate(parameters))
            has_barrier = self.loss in KINKED or self.l1.any()
            while has_barrier and barrier > 1e-11 * self._compute_trimmed_value(parameters):
                barrier /= 100
                parameters = self._run_newton(parameters, barrier, barrier / 10)
            return self._run_newton(parameters, barrier, 1e-4 * barrier * (self.loss in KINKED))

    def _compute_trimmed_value(self, parameters):
        """Return the objective without the constant that extreme targets add to a robust loss."""
        is_counted = abs(self.compute_residuals(parameters).astype(float)).max(axis=1) < 1e4
        is_trimmed = self.loss in ("huber", "absolute", "quantile") and is_counted.mean() > 0.5
        return float(self.evaluate(parameters, is_counted | (not is_trimmed)))

    def _run_newton(self, parameters, barrier, tolerance):
        """With no `tolerance`, continue to rounding error. An extreme row hides any larger gain."""
        noise_level = 0.0 if tolerance else 1e-26 * self._compute_trimmed_value(parameters)
        decrement, stall_count = np.inf, 0
        for _ in range(300):
            residuals = self.compute_residuals(parameters)
            if self.is_softmax:
                residuals = residuals - residuals.max(axis=1, keepdims=True)
            residuals, previous = residuals.astype(float), decrement
            step, decrement = self._compute_newton_step(parameters, residuals, barrier)
            stall_count += previous / 2 <= decrement <= noise_level
            if decrement <= tolerance or stall_count == 2:
                break
            length = self._search_line(parameters, residuals, step, barrier, decrement)
            parameters = parameters + Decimal(length) * step
        return parameters

    def _get_slope_bounds(self):
        if self.loss == "hinge":
            return -1.0 * self.is_member, 1.0 - self.is_member
        return (-1.0, 1.0) if self.loss == "absolute" else (-QUANTILE, 1 - QUANTILE)

    def _differentiate_loss(self, residuals, barrier):
        """Return the unweighted slopes and curvatures. For softmax the latter are probabilities."""
        if self.loss in KINKED:
            return smooth_kink(residuals, *self._get_slope_bounds(), barrier / self.weights)
        if self.is_softmax:
            probabilities = softmax(residuals, axis=-1)
            others = np.where(self.is_member, 0.0, probabilities)
            return others - self.is_member * others.sum(-1, keepdims=True), probabilities
        if self.loss == "log":
            slopes = -self.signs * expit(-self.signs * residuals)
            return slopes, expit(residuals) * expit(-residuals)
        if self.loss == "poisson":
            y, residuals = self.y[:, None], np.minimum(residuals, 300)
            means = np.where(y > 0, y, 1) * np.exp(residuals)
            return np.where(y > 0, y * np.expm1(residuals), means), means
        if self.loss == "huber":
            return residuals.clip(-DELTA, DELTA), (abs(residuals) <= DELTA) + 1e-30
        if self.loss == "squared":
            return residuals, np.ones_like(residuals)
        is_active = self.signs * residuals < 0
        return 2 * residuals * is_active, 2.0 * is_active + 1e-40

    def _differentiate_penalty(self, parameters, barrier):
        strength = np.where(self.l1 > 0, self.l1, 1.0)
        slope, curvature = smooth_kink(parameters, -strength, strength, barrier)
        return slope * (self.l1 > 0) + self.l2 * parameters, curvature * (self.l1 > 0) + self.l2

    def _compute_newton_step(self, parameters, residuals, barrier):
        slopes, curvatures = self._differentiate_loss(residuals, barrier)
        penalty = self._differentiate_penalty(parameters.astype(float), barrier)
        slopes, design = to_decimal(slopes * self.weights), self._design
        if self.is_softmax:
            slopes[self.is_member] -= slopes.sum(axis=1)
        gradient = design.T @ slopes + to_decimal(penalty[0])
        term_count, score_count = self.shape
        hessian = np.diag(to_decimal(penalty[1]).T.ravel())
        blocks = hessian.reshape(score_count, term_count, score_count, term_count)
        for first in range(score_count):
            weights = self.weights[:, 0] * curvatures[:, first]
            if not self.is_softmax:
                blocks[first, :, first] += (design.T * to_decimal(weights)) @ design
            for second in range(first * self.is_softmax):
                block = (design.T * to_decimal(weights * curvatures[:, second])) @ design
                for one, other in (first, second), (second, first):
                    blocks[one, :, one] += block
                    blocks[one, :, other] -= block
        diagonal = np.diag_indices(len(hessian))
        hessian[diagonal] = hessian[diagonal] * (1 + Decimal("1e-60")) + Decimal("1e-80")
        step = -solve_linear_system(hessian, gradient.T.ravel()).reshape(score_count, -1).T
        return step, float(-(step * gradient).sum())

    def _search_line(self, parameters, residuals, step, barrier, decrement):
        """Return the step length at which the directional derivative changes sign."""
        changes = self._design @ step
        if self.is_softmax:
            changes = changes - changes[self.is_member][:, None]
        changes, parameters, step = (v.astype(float) for v in (changes, parameters, step))

        def compute_derivatives(lengths):
            lengths = lengths[:, None, None]
            slopes = self._differentiate_loss(residuals + lengths * changes, barrier)[0]
            penalty = self._differentiate_penalty(parameters + lengths * step, barrier)[0]
            return (self.weights * slopes * changes).sum((1, 2)) + (penalty * step).sum((1, 2))

        if abs(compute_derivatives(np.ones(1))[0]) < decrement / 10:
            return 1.0
        lengths = _STEP_LENGTHS
        for refinement in range(12):
            derivatives = compute_derivatives(lengths)
            index = np.argmax(~(derivatives < 0))
            if not index:
                return lengths[-1] if refinement else 1.0
            # Stop just past the minimum, where an extreme row's curvature is visible.
            if refinement >= 2 and derivatives[index] < decrement / 10:
                return lengths[index]
            lengths = np.linspace(lengths[index - 1], lengths[index], 24)
        return lengths[-1]
