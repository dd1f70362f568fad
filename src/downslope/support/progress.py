"""How long work tells whoever is watching, usually nobody, what it is doing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[], None]
Watcher: TypeAlias = Callable[[str, int | None], AbstractContextManager[Advance]]

COMPILING = "Compiling for this machine (done once, then cached)"

_UNWATCHED = nullcontext(lambda: None)
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def stage(title: str, steps: int | None = None) -> AbstractContextManager[Advance]:
    """Mark a stretch of work. Call what it yields after each of its `steps`."""
    watcher = _watcher.get()
    return _UNWATCHED if watcher is None else watcher(title, steps)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Send the stages of the work inside this block to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
