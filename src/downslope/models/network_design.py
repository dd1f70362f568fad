"""From settings and training data to the rows that a network learns from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from downslope.formulas.losses import Huber, Loss, Pinball, Poisson
from downslope.formulas.network import Network
from downslope.matrices.array_rows import ArrayRows
from downslope.matrices.basis import Basis
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix
from downslope.matrices.storage import Storage
from downslope.models.data import Data
from downslope.models.design import polynomial_for, scaling_of
from downslope.models.losses import loss_for
from downslope.models.network import NetworkModel, TargetScale, member_scores
from downslope.models.recipe import Recipe
from downslope.models.settings import Settings
from downslope.models.training import Training
from downslope.solvers.descent.coordinates import target_units
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.lazy import lazy
from downslope.tables.features import Features
from downslope.tables.polynomial import Polynomial
from downslope.tables.scaling import Scaling
from downslope.tables.terms import Terms, expanded

MOST_WEIGHTS = 200_000_000
SAMPLED_ROWS = 50_000
# A loss with linear tails has the same gradient at this limit as beyond it. A larger target would
# round away the other rows' loss, and no float32 network resolves both scales.
_MAX_SCALED_TARGET = 1e9


@dataclass(frozen=True)
class NetworkDesign:
    settings: Settings
    data: Data
    recipe: Recipe
    terms: Terms
    features: Features
    loss: Loss
    """In the target's own units."""
    target_scale: TargetScale

    @classmethod
    def build(cls, settings: Settings, data: Data) -> NetworkDesign:
        polynomial = (
            polynomial_for(settings, data, settings.degree, True) if settings.degree > 1 else None
        )
        terms = Terms(data.n_inputs, data.encoding, polynomial, Basis.plain(0))
        recipe = Recipe.suiting(settings, data.n_rows, terms.n_numbers)
        sample = data.at_hand(SAMPLED_ROWS)
        storage = expanded(sample.storage, data.encoding, polynomial)
        sizes = [storage.n_columns, *recipe.hidden, data.n_scores]
        if (count := sum(a * b for a, b in pairwise(sizes))) > MOST_WEIGHTS:
            raise InputError(
                f"The network would have {count:,} weights; the limit is {MOST_WEIGHTS:,}."
            )

        def scaling(numbers: Callable[[Storage], Storage], method: str) -> Scaling:
            return scaling_of(
                data,
                lambda part: numbers(expanded(part.storage, part.encoding, polynomial)),
                method,
            )

        features = Features.learn(storage, scaling, settings.scale, recipe.n_ramps)
        loss = loss_for(settings, data, 1)
        return cls(
            settings,
            data,
            recipe,
            terms,
            features,
            loss,
            learn_target_scale(settings, sample, loss),
        )

    @classmethod
    def continuing(cls, settings: Settings, data: Training, model: NetworkModel) -> NetworkDesign:
        recipe = Recipe.suiting(settings, data.n_rows, model.terms.n_numbers)
        recipe = replace(recipe, hidden=[len(bias) for bias in model.members[0].biases[:-1]])
        loss = loss_for(replace(settings, delta=model.delta), data, 1)
        return cls(settings, data, recipe, model.terms, model.features, loss, model.target_scale)

    @property
    def scaled_loss(self) -> Loss:
        loss, scale = self.loss, self.target_scale
        if self.settings.own_loss is not None:
            from downslope.solvers.descent.rescaled import Rescaled  # It loads Numba.

            return Rescaled(loss, scale.origin, scale.unit, 1 / scale.loss_unit)
        return Huber(loss.delta / scale.unit) if isinstance(loss, Huber) else loss

    def matrix_of(self, data: Data) -> Matrix:
        """The first layer's inputs, and the target in the network's own units."""
        scale = self.target_scale
        origin, unit = (
            (0.0, scale.loss_unit) if isinstance(self.loss, Poisson) else astuple(scale)[:2]
        )
        # A part is visited once an epoch, so making its inputs in advance would gain nothing.
        is_whole = isinstance(data, Training)
        polynomial = self.terms.polynomial
        limit = _MAX_SCALED_TARGET if isinstance(self.loss, Huber | Pinball) else None
        return data.matrix(
            partial(_inputs, self.features, polynomial, origin, unit, limit, is_whole)
        )

    @lazy
    def matrix(self) -> Matrix:
        return self.matrix_of(self.data)

    @lazy
    def _class_totals(self) -> Array:
        return self.matrix.class_totals(max(self.data.n_scores, 2))

    @lazy
    def input_length(self) -> float:
        """The typical length of a row of the first layer's inputs."""
        sample = self.matrix.sample(min(self.matrix.n_rows, 256))
        return max(float(sample.spread.mean_square[1:].sum()) ** 0.5, 1.0)

    def fresh_network(self, generator: np.random.Generator) -> Network:
        sizes = [self.matrix.n_terms - 1, *self.recipe.hidden, self.data.n_scores]
        network = Network.random(self.recipe.activation, sizes, self.input_length, generator)
        if (
            self.settings.fit_intercept
            and self.data.classes is not None
            and self.settings.loss == "log"
        ):
            totals = self._class_totals
            # A class that a stream has not shown yet counts as half a row.
            logs = np.log(np.where(totals, totals / totals.sum(), 0.5 / self.data.n_rows) + 1e-6)
            network.biases[-1][:] = logs[1] - logs[0] if len(logs) == 2 else logs - logs.mean()
        network.biases[0][:] *= self.settings.fit_intercept
        return network

    def with_unseen_levels(self, network: Network) -> Network:
        """An unseen level gets its category's average weights."""
        storage, first = self.matrix.at_hand().storage, network.weights[0]
        if not self.terms.categories:
            return network
        shares, offset = self._level_shares, storage.n_dense
        starts = self.data.encoding.level_starts  # type: ignore[union-attr]
        averages = [shares[a:b] @ first[offset + a : offset + b] for a, b in pairwise(starts)]
        return replace(
            network, weights=[np.vstack([first, *averages], dtype=np.float32), *network.weights[1:]]
        )

    def scores_with_unseen_levels(self, network: Network, matrix: HeldMatrix) -> Array:
        return member_scores([self.with_unseen_levels(network)], matrix.storage, matrix.rows.basis)

    @lazy
    def _level_shares(self) -> Array:
        return self.matrix.total(_level_weights) / self.matrix.total_weight


def _inputs(
    features: Features,
    polynomial: Polynomial | None,
    origin: float,
    unit: float,
    target_limit: float | None,
    in_advance: bool,
    data: Training,
) -> HeldMatrix:
    storage, basis = features.inputs(expanded(data.storage, data.encoding, polynomial))
    if in_advance:
        storage = storage.held(np.float64 if features.ramps is None else np.float32)
    target = (data.target - origin) / unit
    if target_limit is not None:
        target = target.clip(-target_limit, target_limit)
    # The kernels only read these rows' storage and basis, so the array form stays unused.
    return HeldMatrix(ArrayRows(storage, basis), target, data.weights)


def _level_weights(part: HeldMatrix) -> Array:
    codes = part.storage.sparse_rows()
    assert codes is not None
    return np.asarray(codes.tocsr().T @ part.row_weights)


def learn_target_scale(settings: Settings, data: Training, loss: Loss) -> TargetScale:
    if data.classes is not None:
        return TargetScale()
    mean = float(np.average(data.target, weights=data.weights))
    if isinstance(loss, Poisson):
        return TargetScale(float(np.log(mean or 1.0)), 1.0, mean or 1.0)
    origin = mean * settings.fit_intercept
    deviation = float(np.average((data.target - origin) ** 2, weights=data.weights)) ** 0.5
    if settings.loss != "squared":  # These losses are chosen for outliers, which inflate both.
        middle = _compute_median(data.target, data.weights)
        origin = middle * settings.fit_intercept
        deviation = 1.48 * _compute_median(np.abs(data.target - origin), data.weights) or deviation
    unit, slope_unit = target_units(loss, deviation or abs(mean), mean)
    return TargetScale(origin, unit, unit * (unit if isinstance(loss, Huber) else slope_unit))


def _compute_median(values: Array, weights: Array | None) -> float:
    if weights is None:
        return float(np.median(values))
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
