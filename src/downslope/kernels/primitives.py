"""The formulas' primitives for vector registers, and the calls through which kernels use formulas.

The C library's `exp` and `log` take one number at a time. Range reduction and a polynomial do
eight at once, to within a few units in the last place.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from downslope.formulas import activations, losses, optimizers, penalties, primitives
from downslope.formulas.primitives import Values, maximum, minimum, where
from downslope.kernels.compiling import as_method, compiled_form, helper, method
from downslope.kernels.vectors import (
    Code,
    Vector,
    as_vector,
    elementwise,
    emit_maximum,
    llvm_function,
    typed,
)

loss_value, loss_slope, loss_curvature = map(method, ["value", "slope", "curvature"])
proximal, decays = method("proximal"), method("decays")
as_method(activations.activate, "apply")
for _call in losses.kink, optimizers.step:
    as_method(_call, _call.__name__)
helper(optimizers.descend)
helper(penalties.shrunk)
helper(losses.kinked_value)
helper(losses.kinked_slope)

_FLOAT_FORMATS = {64: (52, 1023), 32: (23, 127)}
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_SHORT_EXP2_SERIES = tuple(
    math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1)
)
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


def _emit_minimum(builder: Code, first: Code, second: Code) -> Code:
    return builder.select(builder.fcmp_ordered(">", first, second), second, first)


def _for_numbers(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given: form if all(isinstance(kind, types.Number) for kind in given) else None


elementwise(primitives.maximum, 2, emit_maximum)
elementwise(primitives.minimum, 2, _emit_minimum)
elementwise(primitives.sqrt, 1, llvm_function("sqrt"))
compiled_form(primitives.maximum)(_for_numbers(lambda first, second: max(first, second)))
compiled_form(primitives.minimum)(_for_numbers(lambda first, second: min(first, second)))


@type_callable(where)  # type: ignore[untyped-decorator]
def _type_where(_: Code) -> Code:
    def typer(condition: Code, if_true: Code, if_false: Code) -> Code:
        return next((side for side in (if_true, if_false) if isinstance(side, Vector)), None)

    return typer


@lower_builtin(where, Vector, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _lower_where(context: Code, builder: Code, signature: Code, values: Code) -> Code:
    sides = zip(values[1:], signature.args[1:], strict=True)
    vectors = (as_vector(context, builder, *side, signature.return_type) for side in sides)
    return builder.select(values[0], *vectors)


def _integers(vector: Code) -> Code:
    return ir.VectorType(ir.IntType(512 // vector.type.count), vector.type.count)


@typed
def _nearest_whole(_: Code, vector: Code) -> Code:
    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        return llvm_function("rint")(builder, values[0])

    return vector(vector), generate


@typed
def _power_of_two(_: Code, exponent: Code) -> Code:
    """2 ** exponent for the whole exponents of normal floats, and zero for the one below those."""
    fraction_bits, bias = _FLOAT_FORMATS[exponent.element.bitwidth]

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        floats, integers = values[0].type, _integers(values[0])
        # Adding so large a number leaves a small whole one in the lowest bits.
        biased = builder.fadd(values[0], floats(2.0**fraction_bits + bias))
        bits = builder.shl(builder.bitcast(biased, integers), integers(fraction_bits))
        return builder.bitcast(bits, floats)

    return exponent(exponent), generate


@typed
def _binary_exponent(_: Code, positive: Code) -> Code:
    """floor(log2(positive))."""
    fraction_bits, bias = _FLOAT_FORMATS[positive.element.bitwidth]

    def generate(context: Code, builder: Code, signature: Code, values: Code) -> Code:
        floats, integers = values[0].type, _integers(values[0])
        biased = builder.lshr(builder.bitcast(values[0], integers), integers(fraction_bits))
        return builder.sitofp(builder.sub(biased, integers(bias)), floats)

    return positive(positive), generate


@helper
def _polynomial(x: Values, coefficients: tuple[float, ...]) -> Values:
    result = x * coefficients[0] + coefficients[1]
    for position in range(2, len(coefficients)):
        result = result * x + coefficients[position]
    return result


def _exp(values: Values) -> Values:
    held = minimum(maximum(values, -709.0), 709.0)
    doublings = _nearest_whole(held * (1 / math.log(2.0)))
    rest = held - doublings * _LN2_HIGH - doublings * _LN2_LOW
    return _polynomial(rest, _EXP_SERIES) * _power_of_two(doublings)


def _short_exp(values: Values) -> Values:
    """For float32, whose digits need half the series."""
    doublings = minimum(maximum(values * (1 / math.log(2.0)), -127.0), 127.0)
    whole = _nearest_whole(doublings)
    return _polynomial(doublings - whole, _SHORT_EXP2_SERIES) * _power_of_two(whole)


def _log(values: Values) -> Values:
    doublings = _binary_exponent(values * math.sqrt(2.0))
    near_one = values * _power_of_two(-doublings)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return doublings * math.log(2.0) + ratio * _polynomial(ratio * ratio, _ATANH_SERIES)


def _log1p(values: Values) -> Values:
    rounded = 1.0 + values
    return primitives.log(rounded) + (values - (rounded - 1.0)) / rounded


compiled_form(primitives.exp)(lambda values: _exp if values.lanes == 8 else _short_exp)
compiled_form(primitives.log)(lambda values: _log)
compiled_form(primitives.log1p)(lambda values: _log1p)
