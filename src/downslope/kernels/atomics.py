"""Counters that threads share inside a kernel."""

from llvmlite import ir
from numba import types

from downslope.kernels.compiling import helper
from downslope.kernels.vectors import Code, address, typed
from downslope.support.arrays import Array


def _atomic(operation: str) -> Code:
    """An intrinsic that combines `counters[place]` with a number, and returns what it was."""

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        pointer = address(context, builder, signature.args[0], values[0], [values[1]])
        return builder.atomic_rmw(operation, pointer, values[2], "acq_rel")

    def define(_: Code, counters: Code, place: Code, number: Code) -> Code:
        return types.int64(counters, types.intp, types.int64), generate

    return typed(define)


add_atomically, raise_atomically = _atomic("add"), _atomic("max")


@typed
def _read_atomically(_: Code, counters: Code, place: Code) -> Code:
    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        pointer = address(context, builder, signature.args[0], values[0], [values[1]])
        return builder.load_atomic(pointer, "acquire", 8, typ=ir.IntType(64))

    return types.int64(counters, types.intp), generate


@helper
def wait_until(counters: Array, place: int, count: int) -> None:
    """Spin: the waits last microseconds, less than it takes to wake a sleeping thread."""
    while _read_atomically(counters, place) < count:
        pass
