"""Stopping a command on SIGTERM or SIGHUP with its cleanup handlers run."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from downslope.support.temporary_files import TERMINATION_SIGNALS, remove_temporary_files

_CLEANUP_TIMEOUT_SECONDS = 8  # Container runtimes send SIGKILL after 10.


class _Terminated(BaseException):
    """Not a `KeyboardInterrupt`, which would save the unfinished model over the existing one."""


@contextmanager
def handle_termination() -> Iterator[None]:
    """Unwind the block, which saves a checkpoint and closes a cluster, then die of the signal."""
    received_signals: list[int] = []
    # An ignored signal, as under nohup, stays ignored.
    handled_signals = [s for s in TERMINATION_SIGNALS if signal.getsignal(s) is signal.SIG_DFL]

    def restore_handlers() -> None:
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)

    def raise_terminated(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        remove_temporary_files()
        restore_handlers()
        # Native code may swallow the exception, and cleanup may block.
        arguments = os.getpid(), signal_number
        threading.Timer(_CLEANUP_TIMEOUT_SECONDS, os.kill, arguments).start()
        raise _Terminated

    for signal_number in handled_signals:
        signal.signal(signal_number, raise_terminated)
    try:
        yield
    finally:
        remove_temporary_files()
        restore_handlers()
        if received_signals:
            signal.raise_signal(received_signals[0])
            os._exit(128 + received_signals[0])  # A container's process 1 survives the signal.
