"""What can be asked of data in parts. Work goes to each part, and only its answer comes back."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

Part = TypeVar("Part", covariant=True)
Answer = TypeVar("Answer")
State = TypeVar("State")

Change: TypeAlias = Callable[[Any], Any]
Leg: TypeAlias = Callable[[State, Any, float, float], State]
"""Carries a state through one part, which spans the given shares of the whole journey."""


def added(first: Any, second: Any) -> Any:
    """The sum of two answers, item by item if they are tuples or lists."""
    if type(first) in (tuple, list):
        return type(first)(map(added, first, second))
    return first + second


def changed_by(changes: Sequence[Change], part: Any) -> Any:
    for change in changes:
        part = change(part)
    return part


def _with(change: Callable[[Any, Any], Any], argument: Any, part: Any) -> Any:
    return change(part, argument)


class Parts(ABC, Generic[Part]):
    """Each part is a *source*, and the changes that are made to it afresh at every visit.

    Work may be sent to another process, so it must not hold more than it needs.
    """

    gathered_values: int
    """How many values it is reasonable to bring together in one place."""

    def __init__(self, sources: Sequence[Any], changes: Sequence[tuple[Change, ...]] = ()) -> None:
        self._sources, self._changes = list(sources), list(changes) or [()] * len(sources)

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Part]:
        """Bring the parts here, one at a time."""
        return (self.only([number]).map(lambda part: part)[0] for number in range(len(self)))

    def changed(self, change: Callable[[Part], Answer]) -> Parts[Answer]:
        return self._alike(self._sources, [(*earlier, change) for earlier in self._changes])

    def changed_each(
        self, change: Callable[[Part, Any], Answer], arguments: Sequence[Any]
    ) -> Parts[Answer]:
        """With an argument of its own for each part."""
        pairs = zip(self._changes, arguments, strict=True)
        changes: list[Any] = [(*earlier, partial(_with, change, own)) for earlier, own in pairs]
        return self._alike(self._sources, changes)

    def only(self, numbers: Sequence[int]) -> Parts[Part]:
        return self._alike(
            *([items[n] for n in numbers] for items in (self._sources, self._changes))
        )

    def map(self, work: Callable[[Part], Answer]) -> list[Answer]:
        """Each part's answer, in order."""
        numbered = self.changed_each(lambda part, number: {number: work(part)}, range(len(self)))
        answers = numbered.total(lambda answer: answer, operator.ior)
        return [answers[number] for number in range(len(self))]

    @abstractmethod
    def total(
        self, work: Callable[[Part], Answer], combine: Callable[[Answer, Answer], Answer] = added
    ) -> Answer:
        """The parts' answers combined, in any order. `combine` may change its first argument."""

    @abstractmethod
    def folded(
        self,
        step: Callable[[Answer | None, Part], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        """`total`, for answers so large that a part should add to the one before it, if any."""

    @abstractmethod
    def kept(self) -> Parts[Part]:
        """The same parts with their changes made once, and stored until they are dropped."""

    @abstractmethod
    def regrouped(
        self, groups: Sequence[Sequence[tuple[int, Change]]], join: Callable[[list[Any]], Answer]
    ) -> Parts[Answer]:
        """A part for each group, joined from what the group's changes cut from numbered parts."""

    @abstractmethod
    def relay(
        self,
        leg: Leg[State],
        state: State,
        sizes: Sequence[int],
        average: Callable[[list[State], list[float]], State],
    ) -> State:
        """Carry a state through the parts in order.

        Machines that work side by side each carry a copy, and `average` joins those, given the
        share of the parts' `sizes` that each has seen.
        """

    @abstractmethod
    def _alike(self, sources: Sequence[Any], changes: Sequence[tuple[Change, ...]]) -> Parts[Any]:
        """Other parts in the same place."""


Place: TypeAlias = Callable[[Sequence[Any]], Parts[Any]]
"""Makes a part of each of some small values, such as the places of a file's pieces."""
