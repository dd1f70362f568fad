"""The range of penalty strengths over which a model really changes."""

from dataclasses import replace

import numpy as np

from downslope.formulas.losses import Rounded, Squared, is_kinked
from downslope.solvers import exact
from downslope.solvers.problem import STANDARD, Problem
from downslope.solvers.starting import null_model
from downslope.solvers.working_set import Pressure
from downslope.support.arrays import Array

_ROUNDING = 1e-3
_MOST_DECADES = 16


def alpha_grid(problem: Problem, l1_ratio: float, count: int | None = None) -> Array:
    """Falling strengths, evenly spaced in their logarithm.

    With a `count` they are for a path. Without, they are for cross-validation: these reach lower,
    and lie further apart where each costs more.
    """
    top, bottom = _lasso_range(problem, l1_ratio, count) if l1_ratio else _ridge_range(problem)
    if not 0 < bottom < top < np.inf:
        top, bottom = 1.0, 1e-4  # Nothing is penalised, or nothing is left to explain.
    if count is None:
        per_decade = (
            (25 if l1_ratio else 8) if isinstance(problem.loss, Squared) else (6 if l1_ratio else 3)
        )
        count = min(round(per_decade * np.log10(top / bottom)), 100)
    return np.geomspace(top, bottom, count)


def _smooth(problem: Problem, share_of_errors: float) -> Problem:
    """The problem with any kink rounded, by a width that is a share of a typical error."""
    if not is_kinked(loss := problem.loss):
        return problem
    error = problem.matrix.mean_of(lambda s, y: np.abs(s - loss.kink(y)[0]), null_model(problem))
    return replace(problem, loss=Rounded(loss, share_of_errors * (float(error) or 1.0)))


def _lasso_range(problem: Problem, l1_ratio: float, count: int | None) -> tuple[float, float]:
    """From the strength at which the first term enters."""
    top = max(_first_entry(_smooth(one, _ROUNDING)) for one in problem.by_class())
    top *= 1 + (10 * _ROUNDING if is_kinked(problem.loss) else 1e-9)
    is_wide_path = count is not None and problem.matrix.n_rows < len(problem.free)
    return top, top * l1_ratio * (1e-2 if is_wide_path else 1e-4)


def _first_entry(problem: Problem) -> float:
    loose = problem.unpenalised(1.0)
    if isinstance(problem.loss, Squared) and not loose.any():
        coef = null_model(problem)
    elif isinstance(problem.loss, Squared):
        coef = exact.minimise(replace(problem, free=loose), 0.0, STANDARD).coef
    else:
        coef, slopes = problem.zeros(), loose[loose > 0]
        coef[np.r_[0, slopes]] = exact.minimise(problem.on_terms(slopes), 0.0, STANDARD).coef
    entries = Pressure(problem)(problem.matrix.gradients(problem.loss, [coef])[0])
    return float(entries[np.isfinite(entries)].max())


def _ridge_range(problem: Problem) -> tuple[float, float]:
    """From far above the loss's strongest curvature to far below any one column's."""
    held = problem.slopes[problem.penalty.l2[problem.slopes] > 0]
    if not held.size:
        return 0.0, 0.0
    variance, curvature = problem.matrix.spread.size(problem.has_intercept), 1.0
    if not isinstance(problem.loss, Squared):
        one = _smooth(problem.by_class()[0], 2.0)
        hessian = one.matrix.tangent(one.loss, null_model(one)).hessian
        curvature = float(hessian.edge_and_diagonal()[0][0]) or 1.0
    stiffness = curvature * variance[held] / problem.penalty.l2[held]
    top = 100 * float(stiffness.sum())
    return top, max(1e-6 * float(stiffness.min()), top / 10.0**_MOST_DECADES)
