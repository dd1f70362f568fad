"""A safe learning rate from how sharply the loss can bend."""

import numpy as np

from downslope.formulas.losses import Huber, Logistic, Softmax, Squared, SquaredHinge
from downslope.matrices.held import HeldMatrix
from downslope.solvers.descent.coordinates import Coordinates
from downslope.solvers.descent.steps import Leash
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array

STEEPEST_CURVATURE: dict[type, float] = {
    Squared: 1.0,
    Huber: 1.0,
    Logistic: 0.25,
    Softmax: 0.5,
    SquaredHinge: 2.0,
}
_POWER_STEPS = 15
_POWER_MARGIN = 1.1
_NOISE_MARGIN = 3.0  # Rows differ in length, and a rate at the edge of stability is very noisy.


def stable_rate(
    problem: Problem, sample: HeldMatrix, coordinates: Coordinates, leash: Leash, noise_share: float
) -> float:
    """One over the largest curvature, with `noise_share` of a single row's added to it.

    For a loss whose curvature has no bound, this is only a guess.
    """
    gain = np.sqrt(leash.rate * leash.stretch).reshape(len(leash.rate), -1)[:, 0]
    spread, ones = problem.matrix.spread, np.ones(sample.n_rows)
    lengths = gain**2 * (spread.variance + (spread.mean - coordinates.centre) ** 2)
    direction, largest = np.random.default_rng(0).normal(0.3, 1, len(gain)), 0.0
    for _ in range(_POWER_STEPS):
        direction /= np.linalg.norm(direction) or 1.0
        bent = sample.rows.hessian_times(
            ones, sample.weights, coordinates.to_matrix(gain * direction)
        )
        direction = gain * coordinates.own_gradient(bent) / sample.total_weight
        largest = float(np.linalg.norm(direction))
    largest = max(_POWER_MARGIN * largest, float(lengths.max()))
    weights = problem.matrix.at_hand(sample.n_rows).weights
    unevenness = 1.0 if weights is None else float(np.mean(weights**2) / np.mean(weights) ** 2)
    curvature = largest + noise_share * _NOISE_MARGIN * unevenness * float(lengths.sum())
    curvature *= _loss_curvature(problem, coordinates)
    return 1 / (curvature + float((leash.rate * leash.pull.l2).max()) or 1.0)


def own_curvatures(problem: Problem, coordinates: Coordinates) -> Array:
    """About how sharply the loss bends along each of descent's coordinates."""
    spread = problem.matrix.spread
    squares = (spread.variance + (spread.mean - coordinates.centre) ** 2) / coordinates.width**2
    per_score = (
        _loss_curvature(problem, coordinates) * coordinates.score_unit / coordinates.slope_unit
    )
    return np.where(squares > 0, squares, 1.0) * per_score


def _loss_curvature(problem: Problem, coordinates: Coordinates) -> float:
    typical = coordinates.slope_unit / coordinates.score_unit
    return STEEPEST_CURVATURE.get(type(problem.loss), typical)
