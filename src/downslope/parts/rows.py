"""Parts that are runs of rows: picking some of the rows, gathering them, and mixing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from downslope.parts.base import Parts
from downslope.support.arrays import Index

_MOST_MIXED_PARTS = 32
_FEWEST_GATHERED_ROWS = 500


class Run(Protocol):
    """Rows in memory."""

    @property
    def n_rows(self) -> int: ...

    def take(self, rows: Index, /) -> Self:
        """These rows, which may still hold on to all the others."""

    @classmethod
    def joined(cls, runs: Sequence[Self], /) -> Self:
        """A copy of the rows, one run after another, that holds nothing else."""


Held = TypeVar("Held", bound=Run)
Picker: TypeAlias = Callable[[Any], Index]


@dataclass(frozen=True)
class Picks:
    """Some of the rows, as a rule for each part. It takes no memory for each row."""

    pickers: list[Picker]
    sizes: list[int]
    out_of: list[int]

    @classmethod
    def at(cls, rows: Index, out_of: list[int]) -> Picks:
        """From rising positions among all the rows."""
        starts = np.cumsum([0, *out_of])
        runs = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        pickers = [partial(_these, run - start) for run, start in zip(runs, starts, strict=False)]
        return cls(list(pickers), list(map(len, runs)), out_of)

    def __len__(self) -> int:
        return sum(self.sizes)

    def others(self) -> Picks:
        sizes = [whole - size for size, whole in zip(self.sizes, self.out_of, strict=True)]
        return Picks([partial(_not_by, picker) for picker in self.pickers], sizes, self.out_of)


def _these(rows: Index, part: Run) -> Index:
    return rows


def _not_by(picker: Picker, part: Run) -> Index:
    return all_but(picker(part), part.n_rows)


def all_but(rows: Index, n_rows: int) -> Index:
    kept = np.ones(n_rows, dtype=bool)
    kept[rows] = False
    return np.flatnonzero(kept)


def joined(runs: Sequence[Held]) -> Held:
    return type(runs[0]).joined(runs)


def _copied(rows: Index, part: Held) -> Held:
    return joined([part.take(rows)])


@dataclass(frozen=True)
class RowParts(Generic[Held]):
    """No part is empty."""

    parts: Parts[Held]
    sizes: list[int]

    @classmethod
    def of(cls, parts: Parts[Held], sizes: Sequence[int]) -> RowParts[Held]:
        """Without the empty parts."""
        filled = [number for number, size in enumerate(sizes) if size]
        return cls(parts.only(filled), [sizes[number] for number in filled])

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def changed(self, change: Callable[[Held], Any]) -> RowParts[Any]:
        """For a change that keeps the rows."""
        return RowParts(self.parts.changed(change), self.sizes)

    def kept(self) -> RowParts[Held]:
        return RowParts(self.parts.kept(), self.sizes)

    def picks(self, rows: Index | Picks) -> Picks:
        return rows if isinstance(rows, Picks) else Picks.at(rows, self.sizes)

    def take(self, rows: Index | Picks) -> RowParts[Held]:
        picks = self.picks(rows)
        taken = self.parts.changed_each(lambda part, pick: part.take(pick(part)), picks.pickers)
        return RowParts.of(taken, picks.sizes)

    def cheap_to_gather(self, values_per_row: float) -> int:
        return max(int(self.parts.gathered_values / (values_per_row + 1)), _FEWEST_GATHERED_ROWS)

    def gathered(self) -> Held:
        return joined(self.parts.map(lambda part: joined([part])))

    def in_random_order(self, generator: np.random.Generator) -> RowParts[Held]:
        order = np.argsort(generator.random(len(self.sizes))).tolist()
        return RowParts(self.parts.only(order), [self.sizes[number] for number in order])

    def mixed(self) -> RowParts[Held]:
        """New parts, each with a random share of up to 32 old ones from all over the data."""
        count = len(self.sizes)
        shuffled = self.parts.changed_each(_shuffled, range(count)).kept()
        stride = -(-count // _MOST_MIXED_PARTS)
        groups, sizes = [], []
        for first in range(stride):
            numbers = range(first, count, stride)
            edges = np.outer(range(len(numbers) + 1), self.sizes[first::stride]) // len(numbers)
            for starts, stops in pairwise(edges.tolist()):
                cuts = map(partial, [_between] * len(numbers), starts, stops)
                groups.append(list(zip(numbers, cuts, strict=True)))
                sizes.append(sum(stops) - sum(starts))
        return RowParts.of(shuffled.regrouped(groups, joined), sizes).kept()


def _shuffled(part: Held, seed: int) -> Held:
    return _copied(np.random.default_rng(seed).permutation(part.n_rows), part)


def _between(start: int, stop: int, part: Held) -> Held:
    return _copied(np.arange(start, stop), part)
