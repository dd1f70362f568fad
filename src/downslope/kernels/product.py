"""Matrix products on scratch arrays, with the running sums held in registers.

On the narrow shapes that tables give, this beats BLAS, whose set-up and packing then dominate.
"""

from numba import types
from numba.core import cgutils

from downslope.kernels.compiling import helper
from downslope.kernels.vectors import FUSE, Code, Vector, address, broadcast, lanes_of, typed
from downslope.support.arrays import Array

_PATCH_ROWS = 8


def _patch_code(vectors: int) -> Code:
    """An intrinsic that adds or writes `left @ right` to 8 rows by `vectors` vectors of `out`."""

    def define(
        _: Code,
        left: Code,
        right: Code,
        out: Code,
        row: Code,
        column: Code,
        depth: Code,
        adds: Code,
    ) -> Code:
        signature = types.void(left, right, out, types.intp, types.intp, types.intp, types.boolean)
        return signature, generate

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> None:
        if "+avx512f" in context.codegen().magic_tuple()[2]:
            _emit_patch(context, builder, signature, values, range(_PATCH_ROWS), range(vectors))
            return
        for vector in range(vectors):  # Fewer and narrower registers hold less at a time.
            for rows in range(4), range(4, _PATCH_ROWS):
                _emit_patch(context, builder, signature, values, rows, range(vector, vector + 1))

    return typed(define)


def _emit_patch(
    context: Code, builder: Code, signature: Code, values: Code, rows: range, vectors: range
) -> None:
    left, right, out = zip(signature.args[:3], values[:3], strict=True)
    first_row, first_column, depth, adds = values[3:]
    vector = Vector.of(signature.args[2].dtype)
    vector_type = context.get_value_type(vector)
    row_at = {row: builder.add(first_row, depth.type(row)) for row in rows}
    column_at = {v: builder.add(first_column, depth.type(v * vector.lanes)) for v in vectors}

    def vector_pointer(array: tuple[Code, Code], *place: Code) -> Code:
        pointer = address(context, builder, *array, list(place))
        return builder.bitcast(pointer, vector_type.as_pointer())

    sums = {
        (r, v): cgutils.alloca_once_value(builder, vector_type(None)) for r in rows for v in vectors
    }
    with cgutils.for_range(builder, depth) as loop:
        loaded = {
            v: builder.load(vector_pointer(right, loop.index, column_at[v]), align=1)
            for v in vectors
        }
        for row in rows:
            number = builder.load(address(context, builder, *left, [row_at[row], loop.index]))
            factor = broadcast(builder, number, vector.lanes)
            for v in vectors:
                product = builder.fmul(factor, loaded[v], flags=FUSE)
                running = builder.load(sums[row, v])
                builder.store(builder.fadd(running, product, flags=FUSE), sums[row, v])
    for (row, v), running in sums.items():
        pointer = vector_pointer(out, row_at[row], column_at[v])
        product = builder.load(running)
        added = builder.fadd(builder.load(pointer, align=1), product)
        builder.store(builder.select(adds, added, product), pointer, align=1)


_add_narrow_patch, _add_middle_patch, _add_wide_patch = map(_patch_code, (1, 2, 3))


@helper
def add_product(left: Array, right: Array, out: Array, depth: int, upper_only: bool) -> None:
    """`out += left[:, :depth] @ right[:depth]`, or only its patches on and above the diagonal.

    `right` and `out` are C-ordered, and `out` is whole patches high and whole vectors wide.
    """
    _multiply(left, right, out, depth, upper_only, True)


@helper
def write_product(left: Array, right: Array, out: Array, depth: int) -> None:
    """Like `add_product`, but replacing what `out` held."""
    _multiply(left, right, out, depth, False, False)


@helper
def _multiply(
    left: Array, right: Array, out: Array, depth: int, upper_only: bool, adds: bool
) -> None:
    height, width = out.shape
    for row in range(0, height, _PATCH_ROWS):
        column = row if upper_only else 0
        while column < width:
            vectors = (width - column) // lanes_of(out)
            if vectors == 1:
                _add_narrow_patch(left, right, out, row, column, depth, adds)
            elif vectors == 2 or vectors == 4:
                vectors = 2
                _add_middle_patch(left, right, out, row, column, depth, adds)
            else:
                vectors = 3
                _add_wide_patch(left, right, out, row, column, depth, adds)
            column += vectors * lanes_of(out)
