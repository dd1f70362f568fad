"""Generates a Triton function from a formula, by running the formula on symbolic values.

The formula's numeric fields are not compiled in: the generated function loads them from a float64
array, so a new `delta` or `momentum` reuses the compiled kernel.
"""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import triton
import triton.language as tl

from downslope.support.arrays import Array

Operand: TypeAlias = "Symbol | float"

_PROPAGATE_NAN = "propagate_nan=tl.PropagateNan.ALL"  # As NumPy does, so divergence stays visible.


class TracedFormula(NamedTuple):
    function: triton.JITFunction
    """Called in a kernel as `function(parameters, score_count, *tiles, *scalars)`."""
    parameters: Array
    """The formula's numeric fields."""


def trace_formula(
    function: Callable[..., Sequence[Operand]],
    formula: object,
    tile_ndims: Sequence[int],
    scalar_count: int = 0,
) -> TracedFormula:
    """Trace `function(formula, *tiles, *scalars)`, which returns a sequence of values.

    Args:
        function: Written in operators and `downslope.primitives`.
        formula: A NamedTuple of numbers and other such NamedTuples, or `None`.
        tile_ndims: The `ndim` that each tile argument reports: 2 if it has a column for each score.
        scalar_count: The number of trailing float64 scalar arguments.

    Every result has the dtype and shape of the first tile.
    """
    trace = _Trace()
    tiles = [Symbol(trace, f"tile{index}", ndim) for index, ndim in enumerate(tile_ndims)]
    scalars = [Symbol(trace, f"scalar{index}", 0) for index in range(scalar_count)]
    results = function(trace.replace_fields(formula), *tiles, *scalars)
    outputs = [f"tl.broadcast_to({trace.format_tile(result)}, tile0.shape)" for result in results]
    arguments = ", ".join(symbol.name for symbol in tiles + scalars)
    body = [*trace.statements, f"return ({', '.join(outputs)},)"]
    source = "\n    ".join([f"(parameters, score_count, {arguments}):", *body])
    return TracedFormula(_compile_source(source), np.array(trace.parameters or [0.0]))


@functools.cache
def _compile_source(source: str) -> triton.JITFunction:
    """Triton reads source through `inspect`, which `linecache` serves without a file on disk."""
    name = f"formula_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    text, filename = f"def {name}{source}\n", f"<downslope {name}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    namespace = {"__name__": __name__, "tl": tl}
    exec(compile(text, filename, "exec"), namespace)  # Only templates and floats reach `text`.
    return triton.jit(namespace[name])


def _define_operator(template: str) -> Callable[..., Symbol]:
    return lambda symbol, *others: symbol.trace.emit_operation(template, symbol, *others)


class Symbol:
    """A variable of the generated function. With `ndim` 0 it is a float64 scalar."""

    __array_ufunc__ = None  # Makes NumPy scalars defer to the reflected operators.
    shape = (None, None)
    device = None

    def __init__(self, trace: _Trace, name: str, ndim: int) -> None:
        self.trace, self.name, self.ndim = trace, name, ndim

    def __array_namespace__(self, api_version: str | None = None) -> _Trace:
        return self.trace

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its values or fields: use where(), not if.")

    def __getitem__(self, new_axis: object) -> Symbol:
        """`values[:, None]` changes nothing, because per-row tiles already broadcast."""
        return self

    __add__, __radd__ = map(_define_operator, ["{0} + {1}", "{1} + {0}"])
    __sub__, __rsub__ = map(_define_operator, ["{0} - {1}", "{1} - {0}"])
    __mul__, __rmul__ = map(_define_operator, ["{0} * {1}", "{1} * {0}"])
    __truediv__, __rtruediv__ = map(_define_operator, ["{0} / {1}", "{1} / {0}"])
    __lt__, __le__ = map(_define_operator, ["{0} < {1}", "{0} <= {1}"])
    __gt__, __ge__ = map(_define_operator, ["{0} > {1}", "{0} >= {1}"])
    __eq__, __ne__ = map(_define_operator, ["{0} == {1}", "{0} != {1}"])  # type: ignore[assignment]
    __neg__, __abs__ = map(_define_operator, ["-{0}", "tl.abs({0})"])


class _Trace:
    """The statements recorded so far. It is also the array namespace of its symbols."""

    __name__ = "triton"
    float64 = None  # Every tile already has the first tile's dtype.

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.parameters: list[float] = []

    def replace_fields(self, formula: object) -> object:
        """Return `formula` with each number replaced by a load from `parameters`."""
        if formula is None:
            return None
        if isinstance(formula, tuple):
            return type(formula)(*map(self.replace_fields, formula))  # type: ignore[arg-type]
        self.parameters.append(float(formula))  # type: ignore[arg-type]
        return self._assign_variable(f"tl.load(parameters + {len(self.parameters) - 1})", 0)

    def emit_operation(self, template: str, *operands: Operand) -> Symbol:
        """Scalar subexpressions stay in float64: float32 would round `1 - 0.999` badly."""
        ndim = max(operand.ndim if isinstance(operand, Symbol) else 0 for operand in operands)
        format_operand = self.format_tile if ndim else self._format_scalar
        return self._assign_variable(template.format(*map(format_operand, operands)), ndim)

    def format_tile(self, operand: Operand) -> str:
        is_tile = isinstance(operand, Symbol) and operand.ndim
        return self._format_scalar(operand) + ("" if is_tile else ".to(tile0.dtype)")

    def _format_scalar(self, operand: Operand) -> str:
        if isinstance(operand, Symbol):
            return operand.name
        return f"tl.full((), float('{float(operand)!r}'), tl.float64)"

    def _assign_variable(self, expression: str, ndim: int) -> Symbol:
        name = f"value{len(self.statements)}"
        self.statements.append(f"{name} = {expression}")
        return Symbol(self, name, ndim)

    def where(self, condition: Symbol, if_true: Operand, if_false: Operand) -> Symbol:
        template = f"tl.where({condition.name}, {{1}}, {{2}})"
        return self.emit_operation(template, condition, if_true, if_false)

    def maximum(self, first: Operand, second: Operand) -> Symbol:
        return self.emit_operation(f"tl.maximum({{0}}, {{1}}, {_PROPAGATE_NAN})", first, second)

    def minimum(self, first: Operand, second: Operand) -> Symbol:
        return self.emit_operation(f"tl.minimum({{0}}, {{1}}, {_PROPAGATE_NAN})", first, second)

    def sqrt(self, values: Symbol) -> Symbol:
        return self.emit_operation("tl.sqrt({0})", values)

    def exp(self, values: Symbol) -> Symbol:
        return self.emit_operation("tl.exp({0})", values)

    def log(self, values: Symbol) -> Symbol:
        return self.emit_operation("tl.log({0})", values)

    def log1p(self, values: Symbol) -> Symbol:
        """`triton.language` has none, so this corrects `log` for the rounding of `1 + values`."""
        return self.emit_operation("tl.log(1 + {0}) + ({0} - ((1 + {0}) - 1)) / (1 + {0})", values)

    def astype(self, values: Symbol, dtype: None) -> Symbol:
        return self.emit_operation("{0}.to(tile0.dtype)", values)

    def arange(self, stop: None, dtype: None, device: None) -> Symbol:
        """The index of each score."""
        return self._assign_variable("tl.arange(0, tile0.shape[1])[None, :]", 2)

    def max(self, values: Symbol, axis: int, keepdims: bool) -> Symbol:
        return self._reduce_scores("max", values, -np.inf)

    def sum(self, values: Symbol, axis: int, keepdims: bool) -> Symbol:
        return self._reduce_scores("sum", values, 0.0)

    def vecdot(self, first: Symbol, second: Symbol) -> Symbol:
        return self._reduce_scores("sum", first * second, 0.0)

    def _reduce_scores(self, reduction: str, values: Symbol, identity: float) -> Symbol:
        """A tile is padded to a power of two, and the padding must not count."""
        is_score = f"{self.arange(None, None, None).name} < score_count"
        template = f"tl.{reduction}(tl.where({is_score}, {{0}}, {{1}}), 1, keep_dims=True)"
        return self.emit_operation(template, values, identity)
