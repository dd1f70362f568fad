"""The interface between a stream and the descent of one model type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from downslope.formulas.losses import Huber
from downslope.models.losses import loss_for
from downslope.models.model import Model
from downslope.models.settings import Settings
from downslope.models.streaming.layout import LayoutChange
from downslope.models.streaming.statistics import ColumnStatistics, StreamStatistics
from downslope.models.training import Training
from downslope.support.arrays import Array
from downslope.tables.terms import Terms

BATCH_SIZE = 32

ModelT = TypeVar("ModelT", bound=Model)
OptimizerT = TypeVar("OptimizerT")


@dataclass(frozen=True)
class Epoch:
    """One call's rows, and what a learner needs to know of the stream."""

    rows: Training
    """The batch and any replayed rows."""
    statistics: StreamStatistics
    """Of every row that `partial_fit` has descended on, this batch included."""
    batch_statistics: StreamStatistics
    streamed_row_count: int
    generator: np.random.Generator
    replay_factor: float = 1.0
    """How many times the batch's own rows this epoch is worth."""
    prior_weight: float = 0.0
    """That of the model's other rows, from `fit`, a model file or exact updates."""
    age: float = 0.0
    """The steps so far, discounted by the weights of their rows."""
    step_factor: float = 1.0
    """What the learning rate is multiplied by, for the batch's weight among all batches."""
    term_start_weights: Array | float = 0.0
    """The stream's total weight when each term was added."""

    @property
    def total_weight(self) -> float:
        return self.prior_weight + self.statistics.weight

    @property
    def prior_share(self) -> float:
        return self.prior_weight / self.total_weight

    @property
    def effective_weight(self) -> float:
        """The weight of evidence in this epoch's steps."""
        return min(self.batch_statistics.weight * self.replay_factor, self.total_weight)

    def blend_moment(self, old: Array, new: Array) -> Array:
        """Update an optimizer's running average only as far as the batch's weight allows."""
        return new if self.step_factor >= 1 else old + self.step_factor * (new - old)


class Learner(Protocol[ModelT, OptimizerT]):
    """Descent for one model type. `OptimizerT` is what it carries between calls."""

    def build_terms(self, settings: Settings, rows: Training) -> Terms:
        """Return the terms of a new model, after checking its size."""

    def run_epoch(
        self, settings: Settings, epoch: Epoch, model: ModelT | None, optimizer: OptimizerT | None
    ) -> tuple[ModelT, OptimizerT]:
        """Without `model`, start a new one. The arguments are not changed."""

    def can_restart(self, settings: Settings) -> bool: ...

    def rescale_inputs(self, model: ModelT, epoch: Epoch, previous: ColumnStatistics) -> ModelT:
        """Adapt to the terms' statistics, with unchanged predictions for the earlier rows."""

    def rescale_target(self, settings: Settings, model: ModelT, sample: Training) -> ModelT:
        """Re-estimate what depends on the target's scale, with unchanged predictions."""

    def remap_model(self, model: ModelT, change: LayoutChange) -> ModelT: ...

    def remap_optimizer(self, optimizer: OptimizerT, change: LayoutChange) -> OptimizerT: ...


def estimate_delta(settings: Settings, sample: Training, degree: int) -> float | None:
    """Return Huber loss's threshold for these rows, or `None` for another loss."""
    loss = loss_for(settings, sample, degree)
    return loss.delta if isinstance(loss, Huber) else None
