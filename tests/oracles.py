"""Right answers, found without any of downslope's code."""

from fractions import Fraction

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import expit, logsumexp, softmax, xlogy

REGRESSION = ["squared", "absolute", "quantile", "huber", "poisson"]
KINKED = ["absolute", "quantile", "hinge"]
QUANTILE, DELTA = 0.8, 0.7


def rational_least_squares(X, y, weights=None, intercept=True):
    """Gauss-Jordan elimination on the normal equations, in exact arithmetic. Intercept first."""
    rows = np.array([[Fraction(1)] * intercept + list(map(Fraction, row)) for row in X], object)
    scaled = rows.T * np.array(list(map(Fraction, np.ones(len(y)) if weights is None else weights)))
    system = np.column_stack([scaled @ rows, scaled @ np.array(list(map(Fraction, y)))])
    for j in range(len(system)):
        system[j] /= system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] -= system[i, j] * system[j]
    return system[:, -1].astype(float)


def losses_and_slopes(loss, scores, y):
    """By the textbook, for scores with a column for each output."""
    if loss in REGRESSION:
        y = y[:, None]
        error = scores - y
        if loss == "poisson":
            return np.exp(scores) - y * scores - y + xlogy(y, y), np.exp(scores) - y
        if loss == "huber":
            inside = np.abs(error) < DELTA
            value = np.where(inside, error**2 / 2, DELTA * (np.abs(error) - DELTA / 2))
            return value, np.clip(error, -DELTA, DELTA)
        if loss == "quantile":
            return np.maximum(-QUANTILE * error, (1 - QUANTILE) * error), None
        return (error**2 / 2, error) if loss == "squared" else (np.abs(error), None)
    belongs = y[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)
    side = 2.0 * belongs - 1
    if loss == "log" and scores.shape[1] > 1:
        return belongs * (logsumexp(scores, 1, keepdims=True) - scores), softmax(
            scores, 1
        ) - belongs
    if loss == "log":
        return np.logaddexp(0, -side * scores), expit(scores) - belongs
    short = np.maximum(1 - side * scores, 0)
    return (short, None) if loss == "hinge" else (short**2, -2 * side * short)


class Objective:
    """The documented objective. `widths` are what each column is divided by."""

    def __init__(self, loss, X, y, alpha=0.0, l1_ratio=0.0, weights=None, widths=1.0, factors=1.0):
        self.loss, self.X, self.y = loss, X, y
        self.shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
        self.widths = widths * np.ones(X.shape[1])
        self.l1 = alpha * l1_ratio * factors * self.widths
        self.l2 = alpha * (1 - l1_ratio) * factors * self.widths**2

    def value(self, coef, intercept):
        coef = np.atleast_2d(coef)
        losses, _ = losses_and_slopes(self.loss, self.X @ coef.T + intercept, self.y)
        return self.shares @ losses.sum(1) + np.sum(self.l1 * abs(coef) + self.l2 * coef**2 / 2)

    def violation(self, coef, intercept):
        """How far the optimality conditions of a smooth loss are from holding, in scaled units."""
        coef = np.atleast_2d(coef)
        _, slopes = losses_and_slopes(self.loss, self.X @ coef.T + intercept, self.y)
        slopes = slopes * self.shares[:, None]
        gradient = (self.X.T @ slopes).T + self.l2 * coef
        at_zero = np.maximum(abs(gradient) - self.l1, 0)
        off = np.where(coef == 0, at_zero, abs(gradient + self.l1 * np.sign(coef)))
        return max((off / self.widths).max(), abs(slopes.sum(0)).max())

    def best_kinked(self):
        """The least objective of a kinked loss, from SciPy's LP or QP solver."""
        if self.loss == "hinge":
            labels = np.unique(self.y)
            sides = [2.0 * (self.y == label) - 1 for label in labels[len(labels) == 2 :]]
            return sum(self._program(side, side > 0, side < 0) for side in sides)
        under, over = (1, 1) if self.loss == "absolute" else (QUANTILE, 1 - QUANTILE)
        return self._program(self.y, under, over)

    def _program(self, place, under, over):
        """The variables are w+, w-, b+, b-, and each row's shortfall and excess."""
        n, p = self.X.shape
        Z, ones, eye = sparse.csr_array(self.X) / self.widths, np.ones((n, 1)), sparse.eye_array(n)
        equations = sparse.hstack([Z, -Z, ones, -ones, eye, -eye])
        l1, l2 = self.l1 / self.widths, self.l2 / self.widths**2
        costs = np.r_[l1, l1, 0, 0, under * self.shares, over * self.shares]
        found = linprog(costs * n, A_eq=equations, b_eq=place)
        if not l2.any():
            return found.fun / n

        def value_and_gradient(v):
            w = v[:p] - v[p : 2 * p]
            return costs @ v + l2 @ w**2 / 2, costs + np.r_[l2 * w, -l2 * w, np.zeros(2 * n + 2)]

        dense = equations.toarray()
        return minimize(
            value_and_gradient,
            found.x,
            jac=True,
            method="SLSQP",
            bounds=[(0, None)] * len(costs),
            constraints={"type": "eq", "fun": lambda v: dense @ v - place, "jac": lambda v: dense},
            options={"ftol": 1e-14, "maxiter": 2000},
        ).fun


def weighted_deviations(X, weights=None):
    mean = np.average(X, axis=0, weights=weights)
    return np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
