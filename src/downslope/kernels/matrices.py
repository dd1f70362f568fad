"""Matrices inside a flat buffer."""

from llvmlite import ir
from numba import types
from numba.np.arrayobj import populate_array

from downslope.kernels.vectors import Code, Vector, address, typed


@typed
def matrix_at(_: Code, flat: Code, offset: Code, height: Code, width: Code) -> Code:
    """The C-ordered matrix that starts at `flat[offset]`. Unlike `reshape`, it costs nothing."""
    matrix_type = types.Array(flat.dtype, 2, "C")

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        item = values[1].type(flat.dtype.bitwidth // 8)
        matrix = context.make_array(matrix_type)(context, builder)
        data = address(context, builder, flat, values[0], [values[1]])
        populate_array(matrix, data, values[2:], [builder.mul(values[3], item), item], item, None)
        return matrix._getvalue()

    return matrix_type(flat, types.intp, types.intp, types.intp), generate


@typed
def transpose_square(_: Code, source: Code, out: Code, row: Code, column: Code) -> Code:
    """Copy the vector-wide square at `source[row, column]` to `out[column, row]`, transposed."""
    vector = Vector.of(source.dtype)
    side, half = vector.lanes, vector.lanes // 2

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> None:
        pointer_type = context.get_value_type(vector).as_pointer()

        def line(which: int, down: Code, across: Code, number: int) -> Code:
            place = [builder.add(down, down.type(number)), across]
            pointer = address(context, builder, signature.args[which], values[which], place)
            return builder.bitcast(pointer, pointer_type)

        lines = [builder.load(line(0, values[2], values[3], n), align=1) for n in range(side)]
        interleavings = [
            ir.VectorType(ir.IntType(32), side)(
                [start + i // 2 + side * (i % 2) for i in range(side)]
            )
            for start in (0, half)
        ]
        for _ in range(side.bit_length() - 1):  # So many perfect shuffles make a transpose.
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [
                builder.shuffle_vector(*pair, picks) for pair in pairs for picks in interleavings
            ]
        for number, transposed in enumerate(lines):
            builder.store(transposed, line(1, values[3], values[2], number), align=1)

    return types.void(source, out, types.intp, types.intp), generate
