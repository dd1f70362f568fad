"""What a fit may ask of its checked and encoded rows, wherever they are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix, SomeRows
from downslope.models.targets import count_scores
from downslope.parts.base import Answer, added
from downslope.support.arrays import Array
from downslope.tables.encoding import Encoding

if TYPE_CHECKING:
    from downslope.models.training import Training


class Data(ABC):
    """Only rows that count are here: each has a target and a positive weight.

    They are in one or more parts, each a `Training`. The methods mirror those of `Matrix`.
    """

    classes: Array | None
    encoding: Encoding | None
    n_given: int
    """How many rows the caller passed."""
    target_name: str | None

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def total(
        self,
        work: Callable[[Training], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer: ...

    @abstractmethod
    def take(self, rows: SomeRows) -> Data: ...

    @abstractmethod
    def at_most(self, count: int) -> Training:
        """A sample from all over the data, which is the same however the data is held."""

    @abstractmethod
    def at_hand(self, count: int = 0) -> Training:
        """All the rows if they are in memory, and otherwise a sample of a few, or up to `count`."""

    @abstractmethod
    def matrix(self, make: Callable[[Training], HeldMatrix]) -> Matrix:
        """The matrix that is made of each part's."""

    @abstractmethod
    def mixed(self) -> Data: ...

    @abstractmethod
    def class_counts(self) -> Array:
        """The rows of each class in each part. A regression has one class."""

    def compute_mean_weight(self) -> float:
        """Return the rows' mean weight in the caller's units."""
        if (sample := self.at_hand()).weights is None:
            return sample.weight_unit
        return self.total(lambda partition: partition.total_weight) / self.n_rows

    @property
    def n_values(self) -> float:
        return self.n_rows * self.at_hand().storage.values_per_row

    @property
    def n_inputs(self) -> int:
        encoding = self.encoding
        return self.at_hand().storage.n_columns if encoding is None else len(encoding.inputs)

    @property
    def n_scores(self) -> int:
        return count_scores(self.classes)
