"""What the commands print: answers on standard output, notes and progress on standard error."""

import io
import json
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from downslope.support import progress
from downslope.support.atomic import STDOUT_NAME, attribute_os_errors
from downslope.support.escaping import printable

_QUIET_SECONDS = 0.5


class EscapingStream(io.TextIOWrapper):
    """Standard error for text that `note` does not see: usage errors, warnings and tracebacks."""

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # Typer probes a stream by writing bytes to it.
            raise TypeError(f"text must be str, not {type(text).__name__}")
        super().write("\n".join(map(printable, text.split("\n"))))
        return len(text)


def print_result(text: str) -> None:
    with attribute_os_errors(STDOUT_NAME):
        print(text, flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(answer: dict[str, Any]) -> None:
    print_result(json.dumps(_with_nulls(answer), indent=2))


def _with_nulls(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class _Bars:
    """A bar for each stage that lasts long enough to be worth one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Any = None

    @contextmanager
    def watch(self, title: str, steps: int | None) -> Iterator[progress.Advance]:
        done, task, is_over = 0, None, False

        def appear() -> None:
            nonlocal task
            with self._lock:
                if not is_over:
                    task = self._started().add_task(title, total=steps, completed=done)

        def advance() -> None:
            nonlocal done
            done += 1
            if task is not None:
                self._display.update(task, completed=done)

        timer = threading.Timer(_QUIET_SECONDS, appear)
        timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            with self._lock:
                is_over = True
                if task is not None:
                    self._remove(task)

    def _started(self) -> Any:
        from rich.console import Console
        from rich.progress import Progress

        if self._display is None:
            console = Console(file=sys.__stderr__)  # Its escape sequences must not be escaped.
            self._display = Progress(console=console, transient=True)
            self._display.start()
        return self._display

    def _remove(self, task: Any) -> None:
        self._display.remove_task(task)
        if not self._display.tasks:
            self._display.stop()
            self._display = None


@contextmanager
def showing_progress() -> Iterator[None]:
    """Bars on a terminal. Anywhere, one line when compiling begins."""
    bars, said_compiling = _Bars(), False

    @contextmanager
    def watch(title: str, steps: int | None) -> Iterator[progress.Advance]:
        nonlocal said_compiling
        if title == progress.COMPILING and not said_compiling:
            said_compiling = True
            note(f"{title} ...")
        if title != progress.COMPILING and sys.stderr.isatty():
            with bars.watch(title, steps) as advance:
                yield advance
        else:
            yield lambda: None

    with progress.watched_by(watch):
        yield
