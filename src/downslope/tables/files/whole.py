"""What a rule may ask about a whole column, of which it may be shown only a part.

A rule that branches on these answers alone does the same to every part, and gives what it would
give for the column in one piece. `questions.py` finds the answers for a column in parts.
"""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, SupportsInt, TypeAlias, TypeVar

import polars as pl

Answer = TypeVar("Answer")
_Sightings: TypeAlias = dict[Any, tuple[int, int]]
"""For each value, a rank by which it first appears, and how many times it does."""


class Whole:
    """The answers where the part is all there is."""

    start = 0
    """How many rows come before this part."""

    def together(self) -> AbstractContextManager[None]:
        """Questions that do not depend on each other's answers, and so can share a pass."""
        return nullcontext()

    def total(self, count: SupportsInt) -> int:
        return self._agreed(lambda: int(count), int.__add__)

    def among_first(self, n_rows: int, column: pl.Series) -> pl.Series:
        """This part's share of the column's first rows."""
        return column.head(max(0, n_rows - self.start))

    def first(self, cells: pl.Series) -> Any:
        """The first of some of the column's cells, or None."""
        return next(iter(self.distinct(cells.head(1), 1)), None)

    def distinct(self, cells: pl.Series, most: int) -> list[Any]:
        """The first few different values, in order. A gap is None."""

        def own() -> _Sightings:
            values = cells.unique(maintain_order=True).head(most).to_list()
            return {value: (rank, 1) for rank, value in enumerate(values, self.start)}

        return list(self._agreed(own, partial(_earliest, most)))

    def tally(self, cells: pl.Series, most: int) -> dict[Any, int]:
        """The first few different values, in order, with how often each occurs."""

        def own() -> _Sightings:
            counts = cells.to_frame("cell").group_by("cell", maintain_order=True).len()
            ranked = enumerate(counts.head(most).iter_rows(), self.start)
            return {value: (rank, count) for rank, (value, count) in ranked}

        found = self._agreed(own, partial(_earliest, most))
        return {value: count for value, (_, count) in found.items()}

    def spread(self, cells: pl.Series, size: int) -> list[Any]:
        """An even sample of at most so many cells."""
        lengths = self._by_part(len(cells))
        step = sum(lengths.values()) // size + 1
        before = sum(length for start, length in lengths.items() if start < self.start)
        samples = self._by_part(cells.gather_every(step, -before % step).to_list())
        return [cell for start in sorted(samples) for cell in samples[start]]

    def _by_part(self, own: Answer) -> dict[int, Answer]:
        return self._agreed(lambda: {self.start: own}, operator.ior)

    def _agreed(
        self, own: Callable[[], Answer], combine: Callable[[Answer, Answer], Answer]
    ) -> Answer:
        """Every part's own answer, combined in any order."""
        return own()


def _earliest(most: int, first: _Sightings, second: _Sightings) -> _Sightings:
    for value, (rank, count) in second.items():
        other_rank, other_count = first.get(value, (rank, 0))
        first[value] = min(rank, other_rank), count + other_count
    return dict(sorted(first.items(), key=operator.itemgetter(1))[:most])
