"""Where a regression expects the targets of new rows to fall."""

import numpy as np

from downslope.matrices.storage import Storage
from downslope.models.linear import LinearModel
from downslope.models.model import Model
from downslope.models.settings import is_number, require
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.tables.gaps import gaps_in

_SCORES_AT_ONCE = 1 << 21


def prediction_intervals(model: Model, inputs: Storage, level: float) -> Array:
    """The lower and upper end for each encoded row, in the target's own units."""
    require(is_number(level) and 0 < level < 1, "level", level, "between 0 and 1, such as 0.9")
    if model.classes is not None:
        raise InputError("Only a regression has prediction intervals; this model predicts classes.")
    scores, noise = model.checked_scores(inputs), model.noise
    from_gaps = gap_variance(model, inputs)
    if noise is None:
        ends = scores[:, None] + _classical_reach(model, inputs, from_gaps, level)
    else:
        centre, unit = centre_and_unit(model, scores)
        blur = np.sqrt(noise.gap_factor * from_gaps)
        blur *= centre if model.settings.loss == "poisson" else 1.0
        if noise.basis == "corrected" and noise.deviation:
            unit = unit * np.sqrt(1 + _estimate_variance(model, inputs) / noise.deviation**2)
        ends = centre[:, None] + unit[:, None] * noise.bounds(level, blur / unit)
    with np.errstate(over="ignore"):
        ends = np.exp(ends) if model.settings.log_target else ends
    return ends.clip(0) if model.settings.loss == "poisson" else ends


def centre_and_unit(model: Model, scores: Array) -> tuple[Array, Array]:
    """What errors are measured from, and in. Those of counts grow with the root of the mean."""
    if model.settings.loss == "poisson":
        return np.exp(scores), np.exp(scores.clip(-100) / 2)
    return scores, np.ones(len(scores))


def gap_variance(model: Model, inputs: Storage) -> Array:
    """How much each row's score would vary over the values that its gaps could have had."""
    variance, encoding, gaps = np.zeros(inputs.n_rows), model.terms.encoding, gaps_in(inputs)
    if not gaps or encoding is None or (filler := encoding.filler) is None:
        return variance
    gappy = np.flatnonzero(np.logical_or.reduce(list(gaps.values())))
    for rows in np.array_split(gappy, 1 + len(gappy) * len(filler.mean) // _SCORES_AT_ONCE):
        part = inputs.take(rows)
        values, codes = part.dense_rows(), part.sparse_rows()
        slopes = np.full((len(rows), len(filler.mean)), np.nan)
        for column, is_gap in gaps.items():
            if not (own := np.flatnonzero(is_gap[rows])).size:
                continue
            step = filler.doubt[column] * (np.arange(values.shape[1]) == column)
            above, below = (
                model.scores_of(Storage(values[own] + move, codes and codes[own]))
                for move in (step, -step)
            )
            slopes[own, column] = (above - below) / (2 * step[column] or 1.0)
        variance[rows] = filler.variance_of(slopes)
    return variance


def _classical_reach(model: Model, inputs: Storage, from_gaps: Array, level: float) -> Array:
    """Student's interval, which takes the noise to be normal."""
    from scipy.special import stdtrit

    found = model.resolved_uncertainty() if isinstance(model, LinearModel) else None
    if found is None or found.noise_variance is None:
        if not model.settings.wants_inference(model.terms.encoding is not None):
            raise InputError("This model has no intervals: set inference=True, and fit again.")
        raise InputError(
            "This model has no intervals. They need a call of fit, not partial_fit, that runs to "
            "its end on more rows than a linear model has terms, and on at least five."
        )
    variance = found.noise_variance + _estimate_variance(model, inputs) + from_gaps
    reach = stdtrit(found.degrees_of_freedom, (1 + level) / 2) * np.sqrt(variance)
    return np.asarray(reach[:, None] * [-1, 1])


def _estimate_variance(model: Model, inputs: Storage) -> Array:
    """What least squares' uncertain coefficients add to each score's variance."""
    assert isinstance(model, LinearModel)
    uncertainty = model.resolved_uncertainty()
    assert uncertainty is not None
    # An unseen level stands at its category's average, which the data fix well.
    spare = [uncertainty.root[levels].mean(axis=0) for _, levels in model.terms.categories]
    return squared_lengths(model, inputs, np.vstack([uncertainty.root, *spare]))


def squared_lengths(model: Model, inputs: Storage, root: Array) -> Array:
    """Of each row's terms times `root`."""
    parts = (inputs if rows is None else inputs.take(rows) for rows in inputs.runs(root.shape[1]))
    runs = (model.terms.scores(part, root) for part in parts)
    return np.concatenate([np.einsum("ij,ij->i", scores, scores) for scores in runs])
