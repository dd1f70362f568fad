"""Parts in the memory of a Dask cluster's workers.

Every part is the result of a task, so the scheduler can make it again when a worker is lost. A
visit is one task for each worker thread, over all of that thread's parts.
"""

from __future__ import annotations

import functools
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import KilledWorker, wait

from downslope.parts.base import Answer, Change, Leg, Part, Parts, State, added, changed_by
from downslope.support import progress
from downslope.support.errors import FitError, InputError

_MOST_AVERAGINGS = 4  # In one relay.
_UNEVENNESS = 1.5  # How many times its fair share a worker may hold before parts are moved.


@dataclass(frozen=True)
class Stored:
    """A task's result. Dask would log an error on the worker, so ours come back as values."""

    value: Any
    problem: Exception | None = None

    @classmethod
    def outcome(cls, task: Callable[..., Any], *inputs: Stored) -> Stored:
        try:
            with np.errstate(all="ignore"):
                return cls(task(*(stored.opened() for stored in inputs)))
        except (InputError, FitError, FloatingPointError, OSError) as problem:
            return cls(None, problem)

    def opened(self) -> Any:
        if self.problem is not None:
            raise self.problem
        return self.value

    def __sizeof__(self) -> int:
        """By which Dask decides what to move, and when to spill to disk."""
        arrays: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(self.value, protocol=5, buffer_callback=arrays.append)
        return len(outline) + sum(array.raw().nbytes for array in arrays)


@dataclass
class _Homes:
    """Which worker looks after each of a set of stored parts."""

    client: Any
    futures: list[Any]
    by_key: dict[Any, str] = field(default_factory=dict)
    threads: dict[str, int] = field(default_factory=dict)

    def update(self) -> None:
        """When a worker has come or gone, share the parts out again, moving as few as can be."""
        if not (threads := self.client.nthreads()):
            self.client.wait_for_workers(1)
            threads = self.client.nthreads()
        if threads == self.threads:
            return
        wait(self.futures)
        holders, loads, by_key = self.client.who_has(self.futures), dict.fromkeys(threads, 0.0), {}
        most = _UNEVENNESS * len(self.futures) / sum(threads.values())
        for future in self.futures:
            near = [w for w in holders.get(future.key, ()) if loads.get(w, most) + 0.5 < most]
            worker = by_key[future.key] = min(near or loads, key=loads.__getitem__)
            loads[worker] += 1 / threads[worker]
        self.by_key, self.threads = by_key, threads


class ClusterParts(Parts[Part]):
    gathered_values = 1 << 18

    def __init__(
        self, homes: _Homes, sources: Sequence[Any], changes: Sequence[tuple[Change, ...]] = ()
    ) -> None:
        super().__init__(sources, changes)
        self._homes = homes

    @classmethod
    def of_futures(cls, client: Any, futures: Sequence[Any]) -> ClusterParts[Any]:
        """Each must give a `Stored`."""
        return ClusterParts(_Homes(client, list(futures)), futures)

    @classmethod
    def placed(cls, client: Any, values: Sequence[Any]) -> ClusterParts[Any]:
        """With `client` given, a `Place`."""
        tasks = (functools.partial(Stored, value) for value in values)
        return cls.of_futures(client, [client.submit(task, pure=False) for task in tasks])

    def total(
        self, work: Callable[[Part], Answer], combine: Callable[[Answer, Answer], Answer] = added
    ) -> Answer:
        return self.folded(functools.partial(_add, work, combine), combine)

    def folded(
        self,
        step: Callable[[Answer | None, Part], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        tasks = [
            self._submit(functools.partial(_fold, step), lane[first::threads])
            for lane, threads in self._lanes()
            for first in range(min(threads, len(lane)))
        ]
        total: Answer = functools.reduce(combine, self._answers(tasks))
        return total

    def kept(self) -> Parts[Part]:
        self._homes.update()
        tasks = [self._submit(next, [number]) for number in range(len(self))]
        return self._stored(tasks, range(len(self)))

    def regrouped(
        self, groups: Sequence[Sequence[tuple[int, Change]]], join: Callable[[list[Any]], Answer]
    ) -> Parts[Answer]:
        self._homes.update()
        tasks = []
        for number, group in enumerate(groups):
            cuts = [self._submit(functools.partial(_cut, cut), [source]) for source, cut in group]
            tasks.append(self._run(functools.partial(_joined, join), cuts, number % len(self)))
        return self._stored(tasks, [number % len(self) for number in range(len(groups))])

    def relay(
        self,
        leg: Leg[State],
        state: State,
        sizes: Sequence[int],
        average: Callable[[list[State], list[float]], State],
    ) -> State:
        lanes = [lane for lane, _ in self._lanes()]
        count = min(_MOST_AVERAGINGS, *map(len, lanes))
        for stage in range(count):
            runs = [
                lane[len(lane) * stage // count : len(lane) * (stage + 1) // count]
                for lane in lanes
            ]
            rows, tasks = [np.cumsum([0, *(sizes[number] for number in run)]) for run in runs], []
            for run, done in zip(runs, rows, strict=True):
                marks = ((stage + done / done[-1]) / count).tolist()
                tasks.append(self._submit(functools.partial(_carry, leg, state, marks), run))
            seen = np.array([done[-1] for done in rows])
            state = average(self._answers(tasks), (seen / seen.sum()).tolist())
        return state

    def _lanes(self) -> list[tuple[list[int], int]]:
        """The numbers of the parts at each worker, and its threads."""
        self._homes.update()
        lanes: dict[str, list[int]] = {}
        for number, future in enumerate(self._sources):
            lanes.setdefault(self._homes.by_key[future.key], []).append(number)
        return [(lane, self._homes.threads.get(worker, 1)) for worker, lane in lanes.items()]

    def _submit(self, task: Callable[[Iterator[Any]], Any], numbers: Sequence[int]) -> Any:
        """Run a task on some of the parts, with their changes made, where the first of them is."""
        changes, sources = ([items[n] for n in numbers] for items in (self._changes, self._sources))
        return self._run(functools.partial(_on_parts, task, changes), sources, numbers[0])

    def _run(self, task: Callable[..., Any], inputs: list[Any], beside: int) -> Any:
        worker = self._homes.by_key[self._sources[beside].key]
        with _sending():
            return self._homes.client.submit(
                functools.partial(Stored.outcome, task),
                *inputs,
                pure=False,
                workers=[worker],
                allow_other_workers=True,
            )

    def _answers(self, tasks: list[Any]) -> list[Any]:
        try:
            with progress.stage("Waiting for the workers"):
                return [stored.opened() for stored in self._homes.client.gather(tasks)]
        except KilledWorker:
            raise FitError(
                "Several workers died on the same part of the data. They may need more memory."
            ) from None

    def _stored(self, tasks: list[Any], beside: Sequence[int]) -> Parts[Any]:
        homes = self._homes
        workers = (homes.by_key[self._sources[number].key] for number in beside)
        by_key = {task.key: worker for task, worker in zip(tasks, workers, strict=True)}
        return ClusterParts(_Homes(homes.client, tasks, by_key, homes.threads), tasks)

    def _alike(self, sources: Sequence[Any], changes: Sequence[tuple[Change, ...]]) -> Parts[Any]:
        return ClusterParts(self._homes, sources, changes)


@contextmanager
def _sending() -> Iterator[None]:
    """A wide model's own sums may be large, and the advice in Dask's warning does not apply."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _on_parts(task: Callable[..., Any], changes: list[tuple[Change, ...]], *sources: Any) -> Any:
    return task(map(changed_by, changes, sources))


def _add(work: Callable[[Any], Any], combine: Callable[..., Any], total: Any, part: Any) -> Any:
    return work(part) if total is None else combine(total, work(part))


def _fold(step: Callable[[Any, Any], Any], parts: Iterator[Any]) -> Any:
    return functools.reduce(step, parts, None)


def _cut(cut: Change, parts: Iterator[Any]) -> Any:
    return cut(next(parts))


def _joined(join: Callable[[list[Any]], Any], *pieces: Any) -> Any:
    return join(list(pieces))


def _carry(leg: Leg[State], state: State, marks: list[float], parts: Iterator[Any]) -> State:
    for part, (start, stop) in zip(parts, pairwise(marks), strict=True):
        state = leg(state, part, start, stop)
    return state
