"""A vector register as a Numba type, with arithmetic, loads and stores.

Formulas run on these unchanged, so their loops are vectorised by construction and not at the
compiler's discretion. A vector is always 64 bytes; LLVM splits it for narrower processors.
A number that meets a vector takes the vector's precision.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

Code: TypeAlias = Any
"""Numba's and LLVM's objects, which have no annotations."""

LANES = 8
"""The float64 values in a vector. Scratch rows are padded to a multiple of this."""

FUSE = ("contract",)
_INT32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Code, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element} x {lanes})")

    @classmethod
    def of(cls, element: Code) -> "Vector":
        return cls(element, LANES * 64 // element.bitwidth)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Code, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def typed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: `function` sees types, and returns a signature and a code generator."""
    return intrinsic(function)  # type: ignore[no-any-return]


def broadcast(builder: Code, value: Code, lanes: int) -> Code:
    vector_type = ir.VectorType(value.type, lanes)
    first = builder.insert_element(vector_type(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


def as_vector(context: Code, builder: Code, value: Code, given: Code, wanted: Vector) -> Code:
    if isinstance(given, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, given, wanted.element), wanted.lanes)


def call_llvm(builder: Code, name: str, returned: Code, operands: list[Code]) -> Code:
    signature = ir.FunctionType(returned, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def llvm_suffix(vector_type: Code) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def elementwise(
    function: Callable[..., Any], arity: int, emit: Callable[..., Code], *, compares: bool = False
) -> None:
    """Define `function` for vectors, and for vectors mixed with numbers, as `emit`'s code."""

    def operand_type(given: tuple[Code, ...]) -> Vector | None:
        vectors = [kind for kind in given if isinstance(kind, Vector)]
        usable = len(given) == arity and all(isinstance(k, Vector | types.Number) for k in given)
        return vectors[-1] if usable and vectors else None

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, given: tuple[Code, ...], _: Code) -> Code:
            if (vector := operand_type(given)) is None:
                return None
            returned = Vector(types.boolean, vector.lanes) if compares else vector
            return returned(*map(types.unliteral, given))

    def lower(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        vector = operand_type(signature.args)
        assert vector is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(as_vector(context, builder, *pair, vector) for pair in pairs))

    templates.infer_global(function)(Template)
    mixes = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for mix in mixes if arity == 2 else [(Vector,)]:
        lower_builtin(function, *mix)(lower)


def llvm_function(name: str) -> Callable[..., Code]:
    return lambda builder, x: call_llvm(builder, f"llvm.{name}.{llvm_suffix(x.type)}", x.type, [x])


def _arithmetic(instruction: str) -> Callable[..., Code]:
    return lambda builder, *operands: getattr(builder, instruction)(*operands, flags=FUSE)


def _comparison(symbol: str) -> Callable[..., Code]:
    return lambda builder, first, second: builder.fcmp_ordered(symbol, first, second)


for _operator, _in_place, _instruction in [
    (operator.add, operator.iadd, "fadd"),
    (operator.sub, operator.isub, "fsub"),
    (operator.mul, operator.imul, "fmul"),
    (operator.truediv, operator.itruediv, "fdiv"),
]:
    elementwise(_operator, 2, _arithmetic(_instruction))
    elementwise(_in_place, 2, _arithmetic(_instruction))
for _operator, _symbol in [
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
    (operator.eq, "=="),
]:
    elementwise(_operator, 2, _comparison(_symbol), compares=True)
elementwise(operator.neg, 1, _arithmetic("fneg"))
elementwise(abs, 1, llvm_function("fabs"))


def address(context: Code, builder: Code, kind: Code, array: Code, place: list[Code]) -> Code:
    """A pointer to `array[place]`, unchecked."""
    view = context.make_array(kind)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, kind, view, place, wraparound=False)


def _address_in_call(context: Code, builder: Code, signature: Code, values: Code) -> Code:
    """The address named by a call's first two arguments: an array, and an index or a tuple."""
    array_kind, place_kind = signature.args[:2]
    if isinstance(place_kind, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), place_kind, strict=True))
    else:
        pairs = [(values[1], place_kind)]
    place = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    return address(context, builder, array_kind, values[0], place)


def _lane_numbers(lanes: int) -> Code:
    return ir.VectorType(ir.IntType(64), lanes)(list(range(lanes)))


def _lanes_between(builder: Code, start: Code, stop: Code, lanes: int) -> Code:
    numbers = _lane_numbers(lanes)
    return builder.and_(
        builder.icmp_signed(">=", numbers, broadcast(builder, start, lanes)),
        builder.icmp_signed("<", numbers, broadcast(builder, stop, lanes)),
    )


@typed
def load(_: Code, array: Code, place: Code) -> Code:
    """The vector that starts at `array[place]`."""
    vector = Vector.of(array.dtype)

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        pointer = _address_in_call(context, builder, signature, values)
        vector_type = context.get_value_type(vector)
        return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)

    return vector(array, place), generate


@typed
def store(_: Code, array: Code, place: Code, vector: Code) -> Code:
    """Write `vector` from `array[place]` on."""

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> None:
        pointer = _address_in_call(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(pointer, values[2].type.as_pointer()), align=1)

    return types.void(array, place, vector), generate


@typed
def load_between(_: Code, array: Code, place: Code, start: Code, stop: Code) -> Code:
    """Lanes `start:stop` of the `LANES` values at `array[place]`, as float64; zero elsewhere.

    The other lanes are not read, so they may lie outside the array.
    """
    vector = Vector.of(types.float64)

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        stored = context.get_value_type(Vector(array.dtype, LANES))
        pointer = _address_in_call(context, builder, signature, values)
        mask = _lanes_between(builder, values[2], values[3], LANES)
        operands = [builder.bitcast(pointer, stored.as_pointer()), _INT32(1), mask, stored(None)]
        loaded = call_llvm(builder, f"llvm.masked.load.{llvm_suffix(stored)}.p0", stored, operands)
        wide = context.get_value_type(vector)
        return loaded if stored == wide else builder.fpext(loaded, wide)

    return vector(array, place, types.intp, types.intp), generate


@typed
def store_first(_: Code, array: Code, place: Code, vector: Code, count: Code) -> Code:
    """Write at most the first `count` lanes of `vector`, from `array[place]` on."""

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> None:
        stored = values[2].type
        pointer = _address_in_call(context, builder, signature, values)
        mask = _lanes_between(builder, values[3].type(0), values[3], vector.lanes)
        operands = [values[2], builder.bitcast(pointer, stored.as_pointer()), _INT32(1), mask]
        call_llvm(builder, f"llvm.masked.store.{llvm_suffix(stored)}.p0", ir.VoidType(), operands)

    return types.void(array, place, vector, types.intp), generate


@typed
def prefetch(_: Code, array: Code, place: Code) -> Code:
    """Start bringing `array[place]` into the second-level cache. Any address is safe."""

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> None:
        pointer = _address_in_call(context, builder, signature, values)
        for_reading, second_level, is_data = _INT32(0), _INT32(2), _INT32(1)
        operands = [builder.bitcast(pointer, cgutils.voidptr_t), for_reading, second_level, is_data]
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.void(array, place), generate


@typed
def filled(_: Code, number: Code) -> Code:
    """A vector with `number` in every lane."""
    vector = Vector.of(types.unliteral(number))

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        return broadcast(builder, values[0], vector.lanes)

    return vector(vector.element), generate


@typed
def lanes_of(_: Code, array: Code) -> Code:
    """How many of the array's values fill a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(
        types.intp, Vector.of(array.dtype).lanes
    )


@typed
def narrowed(_: Code, first: Code, second: Code) -> Code:
    """Two float64 vectors as one of float32."""
    vector = Vector.of(types.float32)

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        both = ir.VectorType(_INT32, vector.lanes)(list(range(vector.lanes)))
        return builder.fptrunc(
            builder.shuffle_vector(*values, both), context.get_value_type(vector)
        )

    return vector(first, second), generate


@typed
def counting(_: Code) -> Code:
    """The float64 vector 0, 1, 2, ..."""
    vector = Vector.of(types.float64)

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        return context.get_value_type(vector)([float(lane) for lane in range(LANES)])

    return vector(), generate


def _folded(combine: Callable[..., Code]) -> Callable[..., Code]:
    """Code that combines a vector's halves until one number is left."""

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            picks = [ir.VectorType(_INT32, half)(list(range(at, at + half))) for at in (0, half)]
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, p) for p in picks))
        return builder.extract_element(vector, _INT32(0))

    return generate


def emit_maximum(builder: Code, first: Code, second: Code) -> Code:
    return builder.select(builder.fcmp_ordered("<", first, second), second, first)


@typed
def total(_: Code, vector: Code) -> Code:
    """The sum of the lanes."""
    return vector.element(vector), _folded(_arithmetic("fadd"))


@typed
def largest(_: Code, vector: Code) -> Code:
    """The largest lane."""
    return vector.element(vector), _folded(emit_maximum)
