"""One pool of threads for work that releases the GIL."""

import contextvars
import functools
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
_MOST_UNDER_WAY = 4  # This bounds the memory that streaming takes, however many cores there are.
_PATIENCE_SECONDS = 0.05

# Set while running a task of `parallel_map`: nested maps run in place and stop once it fires.
_abandoned: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar(
    "abandoned", default=None
)


class _Shared:
    """What the threads of one process share. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="downslope")
        # Each thread's allocator keeps what it once needed, so large items go to the same few.
        self.few = ThreadPoolExecutor(_MOST_UNDER_WAY - 1, thread_name_prefix="downslope-parts")
        self.working: Counter[int] = Counter()
        """The threads that are inside `own_threads`, and how deep each is."""
        self.blas_threads: dict[Any, int] = {}
        """What each BLAS library had before it was held to one thread."""


_shared = _Shared()


def _start_afresh() -> None:
    global _shared
    if _shared.working:
        _set_blas_threads(_shared.blas_threads)
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


@functools.cache
def _blas(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. SciPy brings its own, so its arrival calls for a new search."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: Mapping[Any, int]) -> None:
    for library, count in counts.items():
        library.set_num_threads(count)
        # Or threadpoolctl would ignore every other thread from now on, and another may restore it.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@functools.cache
def usable_cores() -> int:
    from joblib import cpu_count  # It knows about containers' quotas.

    return int(cpu_count())


def _is_pool_worker() -> bool:
    """Unlike loky, `multiprocessing.Pool` does not tell its workers their share of the cores."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and bool(multiprocessing.current_process().daemon)


def _allowed_threads(blas_threads: Iterable[int]) -> int:
    """The tightest of the machine's, the environment's and threadpoolctl's limits."""
    stated = (os.environ.get(name, "").partition(",")[0] for name in _LIMIT_VARIABLES)
    limits = [int(value) for value in stated if value.isdecimal() and int(value)]
    if not limits and _is_pool_worker():
        return 1
    return min([usable_cores(), *limits, *blas_threads])


@contextmanager
def own_threads() -> Iterator[None]:
    """Hold BLAS to one thread: its idle threads spin after each call, and would starve ours."""
    shared, thread = _shared, threading.get_ident()
    with shared.lock:
        if not shared.working:
            blas = _blas("scipy.linalg" in sys.modules)
            shared.blas_threads = {library: library.num_threads for library in blas}
            _set_blas_threads(dict.fromkeys(blas, 1))
        shared.working[thread] += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.working[thread] -= 1
            if not shared.working[thread]:
                del shared.working[thread]
            if not shared.working:
                _set_blas_threads(shared.blas_threads)


def stop_if_abandoned() -> None:
    """Let a long task end early once a sibling has failed or the user has pressed Ctrl-C."""
    abandoned = _abandoned.get()
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def parallel_map(work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """`[work(item) for item in items]`, shared between the caller's thread and the pool."""
    return _mapped(work, items, _shared.pool)


def _mapped(
    work: Callable[[Item], Answer], items: Sequence[Item], pool: ThreadPoolExecutor
) -> list[Answer]:
    if len(items) < 2 or _abandoned.get() is not None:
        stop_if_abandoned()
        return [work(item) for item in items]

    answers: dict[int, Answer] = {}
    waiting = iter(range(len(items)))
    taking = threading.Lock()
    abandoned = threading.Event()

    def drain(must_give_way: Callable[[], bool]) -> None:
        _abandoned.set(abandoned)
        try:
            while not abandoned.is_set() and not must_give_way():
                with taking:
                    position = next(waiting, None)
                if position is None:
                    return
                answers[position] = work(items[position])
        except CancelledError:
            return  # The thread that failed first reports why.
        except BaseException:
            abandoned.set()
            raise

    def assist() -> None:
        with own_threads():
            drain(lambda: len(_shared.working) > allowed)

    with own_threads():
        allowed = _allowed_threads(_shared.blas_threads.values())
        spare = allowed - len(_shared.working)  # Fits that run at the same time share the cores.
        helpers = [
            pool.submit(contextvars.copy_context().run, assist)
            for _ in range(min(spare, len(items) - 1))
        ]
        try:
            contextvars.copy_context().run(drain, lambda: False)
            while helpers:
                if not helpers[0].cancel():
                    helpers[0].result()
                del helpers[0]
        except Exception:  # So that nothing is still in use afterwards. Ctrl-C does not wait.
            abandoned.set()
            wait([helper for helper in helpers if not helper.cancel()])
            raise
        finally:
            abandoned.set()
            helpers.clear()  # A failed one would keep its traceback's data until a collection.
    return [answers[position] for position in range(len(items))]


def in_order(
    work: Callable[[Item], Answer], items: Sequence[Item], take: Callable[[Answer], None]
) -> None:
    """Hand each item's answer to `take`, in order. Only a few items are ever under way."""
    turn, taken = threading.Condition(), 0
    ready: dict[int, Answer] = {}

    def work_and_hand_over(position: int) -> None:
        nonlocal taken
        with turn:
            while not turn.wait_for(lambda: position < taken + _MOST_UNDER_WAY, _PATIENCE_SECONDS):
                stop_if_abandoned()
        ready[position] = work(items[position])
        with turn:
            while taken in ready:
                take(ready.pop(taken))
                taken += 1
            turn.notify_all()

    _mapped(work_and_hand_over, range(len(items)), _shared.few)
