"""Turning Python functions into machine code that is cached safely.

Numba's own cache notices changes only in a kernel's file, and two processes that compile at once
can file one signature's code under another's key. Here each source digest and each kind of
arguments has cache files of its own, so neither can happen.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

from downslope.kernels.caching import ChecksummedCache
from downslope.support import progress

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a kernel cannot allocate, and so never counts references either.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {**_OPTIONS, "forceinline": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock._at_fork_reinit,
    )


def helper(function: Function) -> Function:
    """Let kernels call `function`."""
    return cast(Function, register_jitable(**_HELPER_OPTIONS)(function))


def view_helper(function: Function) -> Function:
    """A helper that returns a view. Without Numba's runtime, only inlined code may do that."""
    # Numba takes a lock of its own and then this one, which would deadlock with a compiling thread.
    with global_compiler_lock:
        return cast(Function, numba.njit(inline="always")(function))


def compiled_form(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register a chooser: given the argument types, it returns what kernels run for `function`."""
    return cast(
        Callable[[Function], Function],
        overload(function, strict=False, jit_options=_HELPER_OPTIONS),
    )


def as_method(function: Callable[..., Any], name: str) -> None:
    """In kernels, let `function(formula, ...)` run the formula's method of that name."""
    compiled_form(function)(lambda self, *arguments: getattr(self.instance_class, name))


def method(name: str) -> Callable[..., Any]:
    """A function f for which `f(formula, ...)` is `formula.<name>(...)`, in kernels too."""

    def call(self: Any, *arguments: Any) -> Any:
        return getattr(self, name)(*arguments)

    as_method(call, name)
    return call


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("formulas/*.py"), *package.glob("kernels/*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _kind(argument: Any) -> Any:
    """All that Numba specialises on, found faster than Numba finds it."""
    if isinstance(argument, np.ndarray):
        flags = argument.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return argument.dtype, argument.ndim, layout, flags.writeable, flags.aligned
    if isinstance(argument, tuple):
        return type(argument), *map(_kind, argument)
    return type(argument)


def _is_ours(argument: Any) -> bool:
    """Outside classes are not in the digest, and may be gone when the cache is next read."""
    if not isinstance(argument, tuple):
        return True
    package = type(argument).__module__.partition(".")[0]
    return package in ("downslope", "builtins") and all(map(_is_ours, argument))


@contextlib.contextmanager
def _announcing_compilation() -> Iterator[None]:
    with contextlib.ExitStack() as stages:

        class Announcer(event.Listener):  # type: ignore[misc]
            announced = False

            def on_start(self, _: Any) -> None:
                if not self.announced:
                    self.announced = True
                    stages.enter_context(progress.stage(progress.COMPILING))

            def on_end(self, _: Any) -> None:
                pass

        stages.enter_context(event.install_listener("numba:compile", Announcer()))
        yield


class Kernel(Generic[Arguments, Returned]):
    """A function compiled on first use, which runs without the GIL.

    It writes its results into its arguments and returns at most one number, because Numba turns
    Ctrl-C into a `SystemError` while it boxes anything larger.
    """

    def __init__(self, function: Callable[Arguments, Returned]) -> None:
        self._function = cast(FunctionType, function)
        self._dispatchers: list[Any] = []
        self._variants: dict[Hashable, Callable[..., Returned]] = {}

    def __call__(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> Returned:
        kinds = tuple(map(_kind, arguments))
        if kinds not in self._variants:
            with global_compiler_lock:
                if kinds not in self._variants:
                    self._variants[kinds] = self._compile(arguments, kinds)
        return self._variants[kinds](*arguments)

    def _compile(self, arguments: tuple[Any, ...], kinds: Hashable) -> Callable[..., Returned]:
        function = self._function
        variant = FunctionType(function.__code__, function.__globals__, function.__name__)
        # Numba names its cache files after the qualified name.
        tag = hashlib.sha256(f"{_source_digest()}{kinds}".encode()).hexdigest()[:16]
        variant.__qualname__ = f"{function.__qualname__}_{tag}"
        signature = tuple(map(numba.typeof, arguments))
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(variant)
        if _is_ours(arguments):
            with contextlib.suppress(RuntimeError, OSError):  # No cache directory is writable.
                dispatcher._cache = ChecksummedCache(variant)
        with _announcing_compilation():
            dispatcher.compile(signature)
        self._dispatchers.append(dispatcher)  # The machine code lives as long as this does.
        # Numba's own dispatch is slower, and takes classes of one name for the same class.
        return cast(Callable[..., Returned], dispatcher.get_overload(signature))
