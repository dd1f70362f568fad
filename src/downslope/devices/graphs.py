"""Recording steps as CUDA graphs, so that repeating many of them costs a single launch."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch

from downslope.devices.base import Arrays, Step, scan
from downslope.support.threads import stop_if_abandoned

Action: TypeAlias = Callable[[], object]

Recorder: TypeAlias = Callable[[Action, Action], Action]
"""Given a warm-up and the work, returns what replays the work. The work has not yet run."""

STEPS_BEFORE_RECORDING = 32  # A shorter run would not repay it.
STEPS_PER_GRAPH = 16
_STREAM_POOL_SIZE = 32
_capture_lock = threading.Lock()  # PyTorch allows a process one capture at a time.
_graphs_by_stream: weakref.WeakValueDictionary[torch.cuda.Stream, torch.cuda.CUDAGraph] = (
    weakref.WeakValueDictionary()
)


def record_cuda_graph(warm_up: Action, work: Action) -> Action:
    """A `Recorder` for the current CUDA device. With no stream to spare, it returns `work`."""
    with _capture_lock:
        if (stream := _find_unused_stream()) is None:
            return work
        graph = _graphs_by_stream[stream] = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), _pause_garbage_collection():
            warm_up()  # Sets up cuBLAS and loads every kernel, which a capture must not do.
            # In the default mode, another thread's work on the device would abort the capture.
            # `torch.cuda.graph` is avoided because it empties the caller's memory cache.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
    replay: Action = graph.replay
    return replay


def _find_unused_stream() -> torch.cuda.Stream | None:
    """Freeing a graph frees its stream's cuBLAS workspace, so live graphs must not share a stream.

    PyTorch hands streams out of fixed pools. A caller is least likely to use the high-priority one.
    """
    pool = (torch.cuda.Stream(priority=-1) for _ in range(_STREAM_POOL_SIZE))
    return next((stream for stream in pool if stream not in _graphs_by_stream), None)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collecting an old graph during a capture would abort it too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class ReplayedScan:
    """A `Scan` that replays graphs of `STEPS_PER_GRAPH` steps, then of one step for the remainder.

    A replay repeats the same kernels on the same addresses, so the state and the entries of the
    next steps are copied to fixed buffers.
    """

    def __init__(self, step: Step, record: Recorder) -> None:
        self._step, self._record = step, record
        self._requested_step_count = 0
        self._replays: dict[int, tuple[Arrays, Action]] = {}
        self._state: Arrays = []

    def __call__(self, state: Arrays, tables: Arrays) -> Arrays:
        step_count = tables[0].shape[0]
        self._requested_step_count += step_count
        if self._requested_step_count < STEPS_BEFORE_RECORDING:
            return scan(self._step, state, tables)
        # Buffers made in a caller's inference mode could not be written from another thread.
        with torch.inference_mode(False):
            self._state = self._state or [values.new_empty(values.shape) for values in state]
            _copy_arrays(state, self._state)
            start = 0
            while start < step_count:
                stop_if_abandoned()
                length = STEPS_PER_GRAPH if start + STEPS_PER_GRAPH <= step_count else 1
                self._replay_steps([table[start : start + length] for table in tables])
                start += length
            return [buffer.clone() for buffer in self._state]

    def _replay_steps(self, tables: Arrays) -> None:
        buffers: Arrays
        if (length := len(tables[0])) not in self._replays:
            step, state = self._step, self._state
            buffers = [table.clone() for table in tables]
            replay = self._record(
                lambda: scan(step, [values.clone() for values in state], buffers),
                lambda: _copy_arrays(scan(step, state, buffers), state),
            )
            self._replays[length] = buffers, replay
        buffers, replay = self._replays[length]
        _copy_arrays(tables, buffers)
        replay()


def _copy_arrays(sources: Arrays, destinations: Arrays) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        if source is not destination:
            destination.copy_(source)
