"""Keeping a forked child, which has none of its parent's threads, from waiting for them.

Dask's thread pools are recreated. Polars' cannot be, so work that needs them is refused.
"""

import contextlib
import functools
import os
import re
import sys
import threading
from pathlib import Path

from downslope.support.errors import FitError

# Linux truncates a thread's name to 15 characters, which removes an executor's number.
_is_polars_worker = re.compile(r"polars-[0-9]+|async-executor-").match
_had_workers = _lost_workers = False
_PROBE_TIMEOUT_SECONDS = 3
# A worker that imports this module after its fork did not run the hooks below.
_may_predate_hooks = (
    "polars" in sys.modules
    and "multiprocessing" in sys.modules
    and sys.modules["multiprocessing"].parent_process() is not None
)


def check_polars_can_run() -> None:
    if _lost_workers or (_may_predate_hooks and not _probe_polars()):
        raise FitError(
            "This needs Polars, which would hang here because this process was forked from one "
            "that had used it. Start the workers with multiprocessing.get_context('spawn') or "
            "joblib's default backend, or give them arrays or pandas tables."
        )


def _has_polars_workers() -> bool:
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread has ended.
            if _is_polars_worker(name.read_text(errors="replace")):
                return True
    return False


@functools.cache
def _probe_polars() -> bool:
    """Return whether a query finishes. One that hangs costs only a daemon thread."""
    if _has_polars_workers():
        return True
    query = sys.modules["polars"].LazyFrame({"key": [2, 1]}).sort("key")
    thread = threading.Thread(target=query.collect, daemon=True)
    thread.start()
    thread.join(_PROBE_TIMEOUT_SECONDS)
    # On a slow machine, workers that have started show that the pool is this process's own.
    return not thread.is_alive() or _has_polars_workers()


def _before_fork() -> None:
    global _had_workers
    _had_workers = _had_workers or ("polars" in sys.modules and _has_polars_workers())


def _in_child() -> None:
    global _lost_workers
    _lost_workers = _had_workers


def _reset_dask_schedulers() -> None:
    """Drop the parent's thread pools and default client, so that the child computes locally."""
    if (scheduler := sys.modules.get("dask.threaded")) is not None:
        vars(scheduler).update(default_pool=None, pools_lock=threading.Lock())
        scheduler.pools.clear()
    if (client_module := sys.modules.get("distributed.client")) is not None:
        client_module._global_clients.clear()
        client_module._current_client.set(None)
        config = sys.modules["dask.config"]
        if config.get("scheduler", None) == "dask.distributed":
            config.set(scheduler=None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    os.register_at_fork(after_in_child=_reset_dask_schedulers)
