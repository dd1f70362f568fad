"""Removing named temporary files when the process exits or receives SIGTERM or SIGHUP."""

import atexit
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

TERMINATION_SIGNALS = [signal.Signals[n] for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n)]

_paths: set[Path] = set()


def register_temporary_file(path: Path) -> None:
    """Call this before creating `path`. An application's own signal handlers are left in place."""
    _paths.add(path)
    _replace_handlers(signal.SIG_DFL, _handle_signal)


def remove_temporary_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    _paths.discard(path)
    if not _paths:
        _replace_handlers(_handle_signal, signal.SIG_DFL)


def remove_temporary_files() -> None:
    for path in _paths.copy():
        remove_temporary_file(path)


def _handle_signal(signal_number: int, _frame: object) -> None:
    remove_temporary_files()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def _replace_handlers(old_handler: "signal._HANDLER", new_handler: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():
        for signal_number in TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) is old_handler:
                signal.signal(signal_number, new_handler)


atexit.register(remove_temporary_files)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_paths.clear)  # The files belong to the parent.
