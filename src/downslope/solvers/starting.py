"""Where the search for an optimum begins."""

import numpy as np

from downslope.formulas.losses import Huber, Logistic, Pinball, Poisson, Softmax, Squared
from downslope.solvers.own_losses import best_constant, is_own
from downslope.solvers.problem import Problem
from downslope.support.arrays import Array

_SAMPLED_ROWS = 2000
_RAREST = 1e-12


def if_promising(problem: Problem, guess: Array | None) -> Array | None:
    """`guess` on the free terms, unless the null model is the better start."""
    if guess is None:
        return None
    start = problem.zeros()
    start[problem.free] = guess[problem.free]
    loss, null_loss = problem.matrix.mean_losses(problem.loss, [start, null_model(problem)])
    return start if loss < null_loss else None


def null_model(problem: Problem) -> Array:
    """Coefficients near the best model that has only an intercept."""
    coef, loss, matrix = problem.zeros(), problem.loss, problem.matrix
    if not problem.has_intercept:
        return coef
    if isinstance(loss, Softmax):
        shares = matrix.class_totals(problem.n_scores)
        logs = np.log(np.maximum(shares / shares.sum(), _RAREST))
        coef[0] = logs - logs.mean()
    elif isinstance(loss, Logistic):
        share = min(max(matrix.mean_target(), _RAREST), 1 - _RAREST)
        coef[0] = np.log(share / (1 - share))
    elif isinstance(loss, Poisson):
        coef[0] = np.log(matrix.mean_target() or _RAREST)
    elif isinstance(loss, Squared):
        coef[0] = matrix.mean_target()
    elif isinstance(loss, Pinball | Huber):
        level = loss.under / (loss.under + loss.over) if isinstance(loss, Pinball) else 0.5
        sample = np.sort(_some_targets(problem))
        coef[0] = sample[int(level * len(sample))]
    elif is_own(loss) and problem.n_scores == 1:
        coef[0] = best_constant(loss, _some_targets(problem))
    return coef


def _some_targets(problem: Problem) -> Array:
    """Return a systematic sample of the targets, each in proportion to its row's weight."""
    matrix = problem.matrix.at_hand()
    if matrix.weights is None:
        return matrix.target[:: max(matrix.n_rows // _SAMPLED_ROWS, 1)]
    cumulative_weights = np.cumsum(matrix.weights)
    positions = (np.arange(_SAMPLED_ROWS) + 0.5) * (cumulative_weights[-1] / _SAMPLED_ROWS)
    return np.asarray(matrix.target[np.searchsorted(cumulative_weights[:-1], positions)])
