"""Detects that a stream's recent rows are not a random sample of it, as when it is sorted."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from downslope.models.streaming.statistics import ColumnStatistics, StreamStatistics
from downslope.models.training import Training

_WINDOW_ROWS = 256
_MIN_STANDARD_ERRORS = 5.0
_MIN_DEVIATIONS = 0.1


@dataclass(frozen=True)
class RecentWindow:
    """Exponentially weighted statistics, so that small batches are judged together."""

    statistics: StreamStatistics
    effective_row_count: float

    @classmethod
    def from_batch(cls, statistics: StreamStatistics, batch: Training) -> RecentWindow:
        if (weights := batch.weights) is None:
            return cls(statistics, batch.n_rows)
        return cls(statistics, float(weights.sum() ** 2 / (weights**2).sum()))

    def add_batch(self, statistics: StreamStatistics, batch: Training) -> RecentWindow:
        latest = RecentWindow.from_batch(statistics, batch)
        decayed_weight = self.statistics.weight * math.exp(-batch.n_rows / _WINDOW_ROWS)
        merged = replace(self.statistics, weight=decayed_weight).merge_statistics(statistics)
        share = statistics.weight / merged.weight
        inverse = share**2 / latest.effective_row_count
        return RecentWindow(merged, 1 / (inverse + (1 - share) ** 2 / self.effective_row_count))

    def differs_from(self, overall: StreamStatistics) -> bool:
        threshold = max(_MIN_STANDARD_ERRORS / self.effective_row_count**0.5, _MIN_DEVIATIONS)
        pairs = (self.statistics.terms, overall.terms), (self.statistics.target, overall.target)
        return any(_is_shifted(*pair, threshold) for pair in pairs)


def _is_shifted(recent: ColumnStatistics, overall: ColumnStatistics, threshold: float) -> bool:
    # The larger deviation keeps one rare or extreme value from counting as drift.
    deviation = np.maximum(recent.deviation, overall.deviation)
    is_shifted = np.abs(recent.mean - overall.mean) > threshold * deviation
    return bool((is_shifted & (deviation > 0)).any())
