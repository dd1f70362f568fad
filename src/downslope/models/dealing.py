"""Dealing rows out like cards, so that every n-th has its share of each class.

A row's place in the pack follows from its rank within its class. So a part can find its own rows'
places, and the folds are the same however the data is held.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from downslope.matrices.matrix import Split
from downslope.models.data import Data
from downslope.models.training import Training
from downslope.parts.rows import Picks
from downslope.support.arrays import Array, Index

Hand: TypeAlias = Callable[[Index], Array]
"""Whether each of some places in the pack is dealt to this hand."""

_BLOCK = 4093  # Ranks are shuffled in blocks. A prime, so that no period in the data matches it.


@dataclass(frozen=True)
class Pack:
    seed: int
    counts: Array
    """The rows of each class."""

    @classmethod
    def shuffled(cls, counts: Array, generator: np.random.Generator) -> Pack:
        """`counts` has a row for each part."""
        return cls(int(generator.integers(1 << 62)), counts.sum(axis=0))

    @property
    def dealt_counts(self) -> Array:
        """A class's only row is never dealt: no model could learn that class without it."""
        has_company = self.counts > 1
        return np.asarray(self.counts * has_company if has_company.any() else self.counts)

    def __len__(self) -> int:
        return int(self.dealt_counts.sum())

    def places_by_class(self, before: Array, own: Array) -> Index:
        """For a part with `own` rows of each class, after `before` others. -1 is not dealt."""
        dealt = self.dealt_counts
        starts = np.cumsum(dealt) - dealt
        return np.concatenate(
            [
                starts[label] + self._shuffled(label, before[label], before[label] + own[label])
                if dealt[label]
                else np.full(own[label], -1)
                for label in np.flatnonzero(own).tolist()
            ]
        )

    def places(self, before: Array, part: Any) -> Index:
        if len(self.counts) == 1:
            return self.places_by_class(before, np.array([part.n_rows]))
        labels, places = part.target.astype(np.int16), np.empty(part.n_rows, np.intp)
        by_class = self.places_by_class(before, np.bincount(labels, minlength=len(before)))
        places[np.argsort(labels, kind="stable")] = by_class
        return places

    def _shuffled(self, label: int, start: int, stop: int) -> Index:
        """Where the ranks from `start` to `stop` end up."""
        generator = np.random.default_rng([self.seed, label])
        n_blocks, left_over = divmod(int(self.counts[label]), _BLOCK)
        runs = [n_blocks * _BLOCK + generator.permutation(left_over)]
        if len(blocks := np.arange(start // _BLOCK, min(-(-stop // _BLOCK), n_blocks))):
            runs.insert(0, (blocks[:, None] * _BLOCK + generator.permutation(_BLOCK)).ravel())
        return np.concatenate(runs)[start % _BLOCK :][: stop - start]


def deal(
    data: Data, generator: np.random.Generator, hands: Callable[[int], Sequence[Hand]]
) -> list[Split]:
    """A split that holds out each hand. `hands` is told how many rows there are to deal."""
    counts = data.class_counts()
    pack, before = Pack.shuffled(counts, generator), np.cumsum(counts, axis=0) - counts
    chosen = [partial(_dealt_to, hand) for hand in hands(len(pack))]
    if isinstance(data, Training):
        places = pack.places(before[0], data)
        return [Split(rows_of(places)) for rows_of in chosen]
    sizes = [
        [len(rows_of(places)) for rows_of in chosen]
        for places in map(pack.places_by_class, before, counts)
    ]
    out_of = counts.sum(axis=1).tolist()
    return [
        Split(Picks([partial(_picked, pack, rows_of, own) for own in before], list(size), out_of))
        for rows_of, size in zip(chosen, zip(*sizes, strict=True), strict=True)
    ]


def _dealt_to(hand: Hand, places: Index) -> Index:
    return np.flatnonzero(hand(places) & (places >= 0))


def _picked(pack: Pack, rows_of: Callable[[Index], Index], before: Array, part: Any) -> Index:
    return rows_of(pack.places(before, part))
