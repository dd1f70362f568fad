"""A problem as a function of one flat vector: its free coefficients."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from downslope.formulas.losses import Loss
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.hessian import Hessian
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array

_STEADYING = 0.1


class Point(NamedTuple):
    """The mean loss and its derivatives at `x`. The penalty is in none of them."""

    x: Array
    loss: float
    gradient: Array
    hessian: Hessian
    loss_function: Loss

    def value(self, penalty: ElasticNet) -> float:
        return self.loss + float(np.add.reduce(penalty.value(self.x)))


class Objective:
    """Translates between flat vectors and coefficients. Softmax's are by term, then by class."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._all_free = len(problem.free) == problem.matrix.n_terms
        variance = problem.matrix.spread.size(problem.has_intercept)
        self.variance = self.per_term(np.where(variance > 0, variance, 1.0))
        self.has_l1 = problem.has_l1(1.0)
        self.first_slope = problem.n_scores * problem.has_intercept

    def per_term(self, values: Array) -> Array:
        """Something known for each term, repeated for each of its coefficients."""
        return values[self.problem.free].repeat(self.problem.n_scores)

    def penalty(self, alpha: float) -> ElasticNet:
        return ElasticNet(*(alpha * self.per_term(strength) for strength in self.problem.penalty))

    def flat(self, coef: Array) -> Array:
        return (coef if self._all_free else coef[self.problem.free]).ravel()

    def coef(self, x: Array) -> Array:
        by_term = x if self.problem.n_scores == 1 else x.reshape(-1, self.problem.n_scores)
        if self._all_free:
            return by_term
        coef = self.problem.zeros()
        coef[self.problem.free] = by_term
        return coef

    def at(self, x: Array, loss: Loss) -> Point:
        value, gradient, hessian = self.problem.matrix.tangent(loss, self.coef(x))
        return Point(x, value, self.flat(gradient), hessian, loss)

    def get_flat_indices(self) -> Array:
        """Return the index of each free coefficient among those of all the terms."""
        zeros = self.problem.zeros()
        return self.flat(np.arange(zeros.size).reshape(zeros.shape))

    def explicit(self, hessian: Hessian) -> Array:
        matrix = hessian.explicit()
        if self._all_free:
            return matrix
        kept = self.get_flat_indices()
        return matrix.take(kept, axis=0).take(kept, axis=1)

    def steadying(self, point: Point, penalty: ElasticNet, curvature: float) -> tuple[Array, float]:
        """A ridge that fades with the gradient, and the most that moving one term might gain.

        An L1 term slopes along directions that no row bends, where Newton's step would be endless.
        `curvature` is the rows' mean.
        """
        stiffness = (curvature or 1.0) * self.variance
        gains = 0.5 * penalty.steepest(point.x, point.gradient) ** 2 / stiffness
        unsettled = min(math.sqrt(float(gains.sum()) / (point.value(penalty) or 1.0)), 1.0)
        return _STEADYING * unsettled * stiffness * (penalty.l1 > 0), float(gains.max())

    def largest_slope(self, x: Array) -> float:
        """The largest scaled coefficient besides the intercept."""
        squares = (x * x * self.variance)[self.first_slope :]
        return math.sqrt(np.maximum.reduce(squares, initial=0.0))
