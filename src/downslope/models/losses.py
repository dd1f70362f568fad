"""The loss that a name stands for, with any parameter that the data must settle."""

import numpy as np

from downslope.formulas.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, Loss, Pinball
from downslope.matrices.conditioning import estimate_target_scale
from downslope.models.data import Data
from downslope.models.design import Design
from downslope.models.settings import Settings, missing_code, with_floats
from downslope.solvers import exact
from downslope.solvers.problem import Accuracy
from downslope.support.arrays import Array
from downslope.tables.polynomial import count_terms
from downslope.tables.terms import number_columns

_EFFICIENT_DELTA = 1.345  # In deviations: 95% of least squares' efficiency on normal noise.
_NORMAL_DEVIATION_PER_MAD = 1.482602218505602
_ROBUST_FIT_ROWS = 20_000


def loss_for(settings: Settings, data: Data, degree: int) -> Loss:
    if settings.own_loss is True:
        raise missing_code(settings.loss)
    if (own := settings.own_loss) is not None:
        loss: Loss = with_floats(own)
        return loss
    if data.classes is not None:
        return CLASSIFICATION_LOSSES[settings.loss](len(data.classes))
    delta = settings.delta or (
        _huber_delta(settings, data, degree) if settings.loss == "huber" else 0
    )
    return REGRESSION_LOSSES[settings.loss](float(settings.quantile), float(delta))


def _huber_delta(settings: Settings, data: Data, degree: int) -> float:
    """From the spread of a median regression's residuals, which outliers cannot inflate."""
    n_numbers = number_columns(data.at_hand().storage, data.encoding).shape[1]
    n_terms = 1 + count_terms(n_numbers, degree) + data.at_hand().storage.n_columns - n_numbers
    count = max(_ROBUST_FIT_ROWS, 50 * n_terms)
    sample = data.at_most(count if data.n_rows > 2 * count else data.n_rows)
    design = Design.build(settings, sample, Pinball(1.0, 1.0), degree, is_penalised=False)
    problem, matrix = design.problem, design.matrix.gathered()
    errors = matrix.target
    # A median regression passes through a row for each term, so with many it shows no noise.
    if 2 * len(problem.free) < matrix.n_rows and matrix.has_more_distinct_rows_than(
        2 * len(problem.free)
    ):
        errors = errors - matrix.rows.times(exact.minimise(problem, 0.0, Accuracy(1e-6)).coef)
    sizes = np.abs(errors - _median(errors, matrix.weights))
    overall = estimate_target_scale(matrix)[1]
    # Where most rows are fitted exactly, any small delta gives the same fit.
    deviation = max(_NORMAL_DEVIATION_PER_MAD * _median(sizes, matrix.weights), 1e-6 * overall)
    return _EFFICIENT_DELTA * deviation or 1.0


def _median(values: Array, weights: Array | None) -> float:
    """With whole-number weights, the median of the repeated values."""
    if weights is None:
        return float(np.median(values))
    order = np.argsort(values)
    passed = np.cumsum(weights[order])
    middle = np.searchsorted(passed, passed[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())
