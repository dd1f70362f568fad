"""Changes a trained network's input and target scaling without changing its predictions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from downslope.formulas.network import Network
from downslope.matrices.basis import Basis
from downslope.models.losses import loss_for
from downslope.models.network import NetworkModel
from downslope.models.network_design import learn_target_scale
from downslope.models.settings import Settings
from downslope.models.streaming.learner import Epoch, estimate_delta
from downslope.models.streaming.statistics import ColumnStatistics
from downslope.models.training import Training
from downslope.support.arrays import Array

_MAX_SCALED_RMS = 3.0
_MAX_UNIT_RATIO = 2.0


def rescale_inputs(model: NetworkModel, epoch: Epoch, previous: ColumnStatistics) -> NetworkModel:
    """Rescale the columns that were constant until this batch, or have outgrown their scaling."""
    basis, settings = model.features.basis, model.settings
    count = len(basis.shift)
    if settings.scale is None or not count:
        return model
    prior = ColumnStatistics(basis.shift, 1 / basis.unit)
    streamed = epoch.statistics.terms.take_first(count)
    current = streamed.merge_statistics(prior, epoch.prior_share)
    is_oversized = current.compute_rms(basis.shift) * basis.unit > _MAX_SCALED_RMS
    if epoch.prior_weight:  # A unit of exactly 1 is all that the model kept of a constant column.
        was_constant = is_oversized & (basis.unit == 1)
    else:
        was_constant = (previous.deviation[:count] == 0) & (streamed.deviation > 0)
    # Squashing bounds the inputs already, and would not commute with a new scaling.
    is_rescaled = was_constant | (is_oversized & (model.features.ramps is None))
    if not is_rescaled.any():
        return model
    # Most rows of a column that was constant are still that constant, and hide its real spread.
    latest_rms = epoch.batch_statistics.terms.take_first(count).compute_rms(basis.shift)
    width = np.maximum(current.deviation, was_constant * latest_rms)
    if not settings.fit_intercept:
        width = np.maximum(width, current.compute_rms(basis.shift))
    is_moved = is_rescaled & ~was_constant & settings.fit_intercept
    shift = np.where(is_moved, current.mean, basis.shift)
    unit = np.where(is_rescaled & (width > 0), 1 / width, basis.unit)

    def rescale_member(member: Network) -> Network:
        weights = member.weights[0].copy()
        bias = member.biases[0] + ((shift - basis.shift) * basis.unit) @ weights[:count]
        # A constant column's weights were never trained.
        weights[:count] *= np.where(was_constant, 0.0, basis.unit / unit)[:, None]
        biases = [bias.astype(weights.dtype), *member.biases[1:]]
        return replace(replace_first_layer(member, weights), biases=biases)

    features = replace(model.features, basis=Basis(shift, unit))
    return replace(model, features=features, members=list(map(rescale_member, model.members)))


def rescale_target(settings: Settings, model: NetworkModel, sample: Training) -> NetworkModel:
    """The last layer absorbs the change of scale, as in PopArt."""
    model = replace(model, delta=estimate_delta(settings, sample, 1))
    loss = loss_for(replace(settings, delta=model.delta), sample, 1)
    old, new = model.target_scale, learn_target_scale(settings, sample, loss)
    ratio = new.loss_unit / old.loss_unit if settings.loss == "poisson" else new.unit / old.unit
    if 1 / _MAX_UNIT_RATIO < ratio < _MAX_UNIT_RATIO:
        return model
    factor, offset = old.unit / new.unit, (old.origin - new.origin) / new.unit
    members = [
        replace(
            member,
            weights=[*member.weights[:-1], factor * member.weights[-1]],
            biases=[*member.biases[:-1], factor * member.biases[-1] + offset],
        )
        for member in model.members
    ]
    return replace(model, members=members, target_scale=new)


def replace_first_layer(network: Network, weights: Array) -> Network:
    return replace(network, weights=[weights, *network.weights[1:]])
