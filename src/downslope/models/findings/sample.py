"""The rows that the checks look at."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from downslope.models.data import Data
from downslope.models.model import Model
from downslope.models.targets import original_target
from downslope.models.training import Training
from downslope.support.arrays import Array
from downslope.support.lazy import lazy
from downslope.tables.gaps import whole_rows

_MOST_ROWS, _FEWEST_ROWS = 10_000, 500
_MOST_VALUES = 400_000


@dataclass(frozen=True)
class Sample:
    """A bounded share of the training rows, so that checking costs the same at any size."""

    data: Training
    names: list[str]
    numbers: Array
    """The dense columns, by `names`."""
    target: Array
    """In its own units."""
    is_whole: Array

    @classmethod
    def of(cls, model: Model, rows: Data) -> Sample:
        count = _MOST_VALUES // (1 + rows.at_hand().storage.n_dense)
        data = rows.at_most(min(max(count, _FEWEST_ROWS), _MOST_ROWS))
        names = model.terms.number_names if data.storage.n_dense else []
        numbers = np.asfortranarray(data.storage.dense_rows(), dtype=np.float64)
        target = original_target(model.settings, data.target)
        return cls(data, names, numbers, target, whole_rows(data.storage))

    @lazy
    def whole_numbers(self) -> Array:
        """Of the rows without gaps. The checks read by column, so columns stay contiguous."""
        is_whole = self.is_whole
        return self.numbers if is_whole.all() else self.numbers.T.compress(is_whole, axis=1).T

    @lazy
    def standard_numbers(self) -> Array:
        return standardised(self.whole_numbers)


def standardised(values: Array) -> Array:
    """Each column centred and of length 1, or 0 if it is constant."""
    centred = np.subtract(values, values[0], dtype=np.float64)
    centred *= 1 / np.maximum(np.maximum(centred.max(axis=0), -centred.min(axis=0)), 1e-300)
    centred -= centred.sum(axis=0) / len(centred)
    centred *= 1 / np.maximum(np.sqrt(np.vecdot(centred.T, centred.T)), 1e-300)
    return np.asarray(centred)
