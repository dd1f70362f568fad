"""Squared loss as a quadratic in the slopes, with the intercept solved out."""

import numpy as np

from downslope.matrices.moments import Moments
from downslope.solvers.factor import Factor, factorise
from downslope.solvers.problem import NEGLIGIBLE, Problem
from downslope.support.arrays import Array


class NormalEquations:
    """The mean loss is `(w' gram w) / 2 - pull' w + baseline`."""

    def __init__(self, problem: Problem, moments: Moments) -> None:
        self.problem, self.slopes = problem, problem.slopes
        sums = moments.sums
        if len(self.slopes) + 2 < len(sums):
            kept = np.concatenate([[0], self.slopes, [-1]])
            sums = sums.take(kept, axis=0).take(kept, axis=1)
        means = sums[0, 1:] * (problem.has_intercept / sums[0, 0])
        self.gram = sums[1:-1, 1:-1] / sums[0, 0]
        self.gram -= means[:-1, None] * means[:-1]
        with_target = sums[-1, 1:] / sums[0, 0] - means[-1] * means
        self.pull, self.baseline = with_target[:-1], 0.5 * max(float(with_target[-1]), 0.0)
        self.uncentered_baseline = 0.5 * float(sums[-1, -1] / sums[0, 0])
        self.means, self._target_mean = means[:-1], float(means[-1]) + moments.target_shift

    def directions(self, slopes: Array) -> Array:
        """Changes to all the coefficients that change the slopes and keep the mean score."""
        directions = np.zeros((self.problem.matrix.n_terms, *slopes.shape[1:]))
        directions[self.slopes] = slopes
        directions[0] = -(self.means @ slopes)
        return directions

    def coef(self, slopes: Array) -> Array:
        """All the coefficients, with the best intercept for these slopes."""
        coef = self.directions(slopes)
        coef[0] += self._target_mean
        return coef

    def centred(self, gradient: Array) -> Array:
        """The slopes' gradient when the intercept follows them."""
        result: Array = gradient[self.slopes] - np.multiply.outer(self.means, gradient[0])
        return result

    def share_of(self, objective: float, distance: float) -> float:
        """`distance` as a gap."""
        return abs(distance) / (max(objective, NEGLIGIBLE * self.baseline) or 1.0)

    def with_ridge(self, l2: Array) -> Array:
        hessian: Array = self.gram.copy()
        hessian.ravel()[:: len(l2) + 1] += l2
        return hessian

    def factor(self, l2: Array) -> Factor:
        matrix = self.problem.matrix

        def probe(slopes: Array) -> tuple[Array, Array, Array]:
            squares, products = matrix.probe(self.directions(slopes))
            held = l2[:, None] * slopes
            noise = matrix.rounding_noise()[self.slopes]
            return squares + slopes.T @ held, self.centred(products) + held, noise

        return factorise(self.with_ridge(l2), probe)
