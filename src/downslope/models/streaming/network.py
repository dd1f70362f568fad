"""One epoch of a network's descent on a batch of a stream."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from downslope.formulas.network import Network
from downslope.formulas.schedules import constant
from downslope.models.network import NetworkModel
from downslope.models.network_design import NetworkDesign
from downslope.models.network_fitting import course_for, network_model
from downslope.models.settings import Settings
from downslope.models.streaming import network_scaling
from downslope.models.streaming.layout import LayoutChange
from downslope.models.streaming.learner import BATCH_SIZE, Epoch
from downslope.models.streaming.network_scaling import replace_first_layer
from downslope.models.streaming.statistics import ColumnStatistics
from downslope.models.training import Training
from downslope.solvers.descent.engine import Run, train
from downslope.solvers.descent.network import NetworkTrainee
from downslope.solvers.descent.plan import Plan
from downslope.support.arrays import Array, Index
from downslope.support.indexing import take_or_fill
from downslope.tables.terms import Terms

_SGD_RATE = 0.05
_STREAM_SHARE = 0.3  # Of a rate that one cycle would only peak at.
_STEPS_TO_SETTLE = 500
_MIN_RATE = 1e-30  # A rate of zero would ask for a search.


@dataclass(frozen=True)
class NetworkOptimizerState:
    moments: list[list[Network]]
    """Each member's two, by layer, since the kernel and a device pack them differently."""
    steps: int


class NetworkLearner:
    def build_terms(self, settings: Settings, rows: Training) -> Terms:
        return NetworkDesign.build(settings, rows).terms

    def can_restart(self, settings: Settings) -> bool:
        return True

    def rescale_inputs(
        self, model: NetworkModel, epoch: Epoch, previous: ColumnStatistics
    ) -> NetworkModel:
        return network_scaling.rescale_inputs(model, epoch, previous)

    def rescale_target(
        self, settings: Settings, model: NetworkModel, sample: Training
    ) -> NetworkModel:
        return network_scaling.rescale_target(settings, model, sample)

    def remap_model(self, model: NetworkModel, change: LayoutChange) -> NetworkModel:
        features, is_scaled = model.features, change.settings.scale is not None
        basis, ramps = change.extend_basis(features.basis, is_scaled, is_scaled), features.ramps
        if ramps is not None:
            ramps = replace(
                ramps, columns=np.flatnonzero(change.number_indices >= 0)[ramps.columns]
            )
        indices = _get_dense_indices(change, features.n_dense)

        def remap_member(member: Network) -> Network:
            first = member.weights[0]
            levels = change.remap_level_weights(first[features.n_dense :])
            return replace_first_layer(
                member, np.concatenate([take_or_fill(first, indices), levels])
            )

        return replace(
            model,
            terms=change.terms,
            features=replace(features, basis=basis, ramps=ramps),
            members=list(map(remap_member, model.members)),
        )

    def remap_optimizer(
        self, optimizer: NetworkOptimizerState, change: LayoutChange
    ) -> NetworkOptimizerState:
        input_count = len(optimizer.moments[0][0].weights[0])
        dense_count = input_count - change.old_encoding.level_starts[-1]
        levels = np.where(change.level_indices < 0, -1, dense_count + change.level_indices)
        indices = np.append(_get_dense_indices(change, dense_count), levels)
        moments = [
            [
                replace_first_layer(moment, take_or_fill(moment.weights[0], indices))
                for moment in pair
            ]
            for pair in optimizer.moments
        ]
        return replace(optimizer, moments=moments)

    def run_epoch(
        self,
        settings: Settings,
        epoch: Epoch,
        model: NetworkModel | None,
        optimizer: NetworkOptimizerState | None,
    ) -> tuple[NetworkModel, NetworkOptimizerState]:
        optimizer, generator = optimizer or NetworkOptimizerState([], 0), epoch.generator
        if model is None:
            design = NetworkDesign.build(settings, epoch.rows)
            starts = [design.fresh_network(generator) for _ in range(design.recipe.n_members)]
        else:
            design = NetworkDesign.continuing(settings, epoch.rows, model)
            input_count = len(model.members[0].weights[0]) - len(model.terms.categories)
            starts = [replace_first_layer(m, m.weights[0][:input_count]) for m in model.members]
        course = course_for(design, _plan_steps(design, epoch), design.matrix, None)
        course = replace(course, averaging=0.0)
        trainees = [
            NetworkTrainee(course, functools.partial(replace, start), own)
            for start, own in zip(starts, generator.spawn(len(starts)), strict=True)
        ]
        for trainee, moments in zip(trainees, optimizer.moments, strict=False):
            state, trainee.packed.steps = trainee.packed.state, optimizer.steps
            state.first[:], state.second[:] = map(trainee.packed.flat, moments)
        before = [[moment.copy() for moment in trainee.packed.state[1:]] for trainee in trainees]
        runs = [Run(trainee) for trainee in trainees]
        for run in runs:  # A batch that is already fitted well is no yardstick for going astray.
            run.start = run.start._replace(loss=max(run.start.loss, 1.0))
        train(runs, None, lambda: None)
        updated = network_model(design, runs, None)
        if model is not None and model.terms.categories:
            _keep_unseen_levels(
                design, model, updated, 1 - epoch.effective_weight / epoch.total_weight
            )
        after = [
            [one.packed.network(new) for new in map(epoch.blend_moment, old, one.packed.state[1:])]
            for one, old in zip(trainees, before, strict=True)
        ]
        return updated, NetworkOptimizerState(after, trainees[0].packed.steps)


def _plan_steps(design: NetworkDesign, epoch: Epoch) -> Plan:
    row_count = epoch.rows.n_rows
    plan = design.recipe.plan(design.settings, row_count)
    wishes = replace(plan.wishes, epochs=1, tolerance=0.0)
    size = wishes.batch_size or BATCH_SIZE
    if (rate := wishes.rate) is None:
        rate = _STREAM_SHARE * plan.rate or _SGD_RATE * (1 - plan.optimizer.decays()[0])
        # A few rows must not undo a model that has learned from many others.
        rate *= math.sqrt((1 - epoch.prior_share) / (1 + epoch.age / _STEPS_TO_SETTLE))
    rate = max(rate * epoch.step_factor, _MIN_RATE)
    size = min(size, row_count)
    return replace(plan, wishes=wishes, rate=rate, schedule=constant, batch_size=size, epochs=1)


def _keep_unseen_levels(
    design: NetworkDesign, old: NetworkModel, new: NetworkModel, earlier_share: float
) -> None:
    """Make `new`'s weights for unseen levels average over all the rows, not the batch alone."""
    count = len(old.terms.categories)
    for before, after in zip(old.members, new.members, strict=True):
        unseen: Array = before.weights[0][-count:]
        batch_average = design.with_unseen_levels(before).weights[0][-count:]
        after.weights[0][-count:] += earlier_share * (unseen - batch_average)


def _get_dense_indices(change: LayoutChange, dense_count: int) -> Index:
    """Return the old index of each number term, followed by those of the ramps."""
    return np.append(change.number_indices, np.arange(change.old_terms.n_numbers, dense_count))
