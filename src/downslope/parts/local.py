"""Parts on this machine, a few of which are in memory at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from downslope.parts.base import Answer, Change, Leg, Part, Parts, State, added, changed_by
from downslope.parts.cache import Cache, Slot
from downslope.support import progress
from downslope.support.threads import in_order, parallel_map, stop_if_abandoned

_TITLE = "Going through the rows"
_FOUR_LANES_FROM = 16  # By the parts and not the cores, so that sums repeat on any machine.


class LocalParts(Parts[Part]):
    gathered_values = 1 << 23

    def __iter__(self) -> Iterator[Part]:
        return map(self._load, range(len(self)))

    def total(
        self, work: Callable[[Part], Answer], combine: Callable[[Answer, Answer], Answer] = added
    ) -> Answer:
        totals: list[Answer] = []
        with progress.stage(_TITLE, len(self)) as advance:

            def take(answer: Answer) -> None:
                totals[:] = [combine(totals[0], answer) if totals else answer]
                advance()

            in_order(lambda number: work(self._load(number)), range(len(self)), take)
        return totals[0]

    def folded(
        self,
        step: Callable[[Answer | None, Part], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        count = min(len(self), 2 if len(self) < _FOUR_LANES_FROM else 4)
        with progress.stage(_TITLE, len(self)) as advance:

            def fold(first: int) -> Any:
                answer = None
                for number in range(first, len(self), count):
                    stop_if_abandoned()
                    answer = step(answer, self._load(number))
                    advance()
                return answer

            total: Answer = reduce(combine, parallel_map(fold, range(count)))
        return total

    def kept(self) -> Parts[Part]:
        return LocalParts(self.map(Cache().store), [(Slot.load,)] * len(self))

    def regrouped(
        self, groups: Sequence[Sequence[tuple[int, Change]]], join: Callable[[list[Any]], Answer]
    ) -> Parts[Answer]:
        return LocalParts(groups).changed(partial(self._joined, join))

    def relay(
        self,
        leg: Leg[State],
        state: State,
        sizes: Sequence[int],
        average: Callable[[list[State], list[float]], State],
    ) -> State:
        done, whole = 0, sum(sizes)
        for number, size in enumerate(sizes):
            state = leg(state, self._load(number), done / whole, (done + size) / whole)
            done += size
        return state

    def _load(self, number: int) -> Any:
        return changed_by(self._changes[number], self._sources[number])

    def _joined(
        self, join: Callable[[list[Any]], Answer], group: Sequence[tuple[int, Change]]
    ) -> Answer:
        return join([cut(self._load(number)) for number, cut in group])

    def _alike(self, sources: Sequence[Any], changes: Sequence[tuple[Change, ...]]) -> Parts[Any]:
        return LocalParts(sources, changes)
