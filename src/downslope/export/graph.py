"""An ONNX graph under construction, and values that add to it when NumPy is called on them.

So the code that predicts can be run once on `Symbol`s, and leaves its arithmetic behind as a graph.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

from downslope.support.arrays import Array
from downslope.support.errors import InputError

NUMBER, WHOLE, TRUTH, TEXT = map(np.dtype, ("float64", "int64", "bool", "object"))

# Old enough for the runtimes in use, and new enough for every operator here.
_OPERATOR_SETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
_MOST_BYTES = 2_000_000_000  # A protocol buffer ends at 2 GiB.
_HASH_CHUNK_SIZE = 1 << 16

_ARITHMETIC: dict[Any, str] = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.divide: "Div", np.power: "Pow",
    np.negative: "Neg", np.positive: "Identity", np.absolute: "Abs", np.sign: "Sign",
    np.maximum: "Max", np.minimum: "Min", np.floor: "Floor", np.ceil: "Ceil", np.sqrt: "Sqrt",
    np.exp: "Exp", np.log: "Log", np.sin: "Sin",
}  # fmt: skip
_TESTS: dict[Any, str] = {
    np.greater: "Greater", np.greater_equal: "GreaterOrEqual", np.less: "Less",
    np.less_equal: "LessOrEqual", np.equal: "Equal", np.isnan: "IsNaN", np.isinf: "IsInf",
}  # fmt: skip
_LOGIC: dict[Any, str] = {np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not"}


class Symbol(NDArrayOperatorsMixin):
    """A tensor that the graph will compute. `shape` is known only where someone states it."""

    def __init__(self, graph: Graph, name: str, dtype: np.dtype[Any]) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype
        self.shape: tuple[int | None, ...] = ()

    def then(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> Symbol:
        """An operator's result, with this as its first input and, unless told, of this type."""
        dtype = self.dtype if dtype is None else dtype
        return self.graph.add(operator, [self, *others], [dtype], **attributes)[0]

    def astype(self, dtype: np.dtype[Any]) -> Symbol:
        return self if dtype == self.dtype else self.then("Cast", dtype=dtype, to=_code(dtype))

    def take(self, positions: Any, axis: int) -> Symbol:
        return self.then("Gather", positions, axis=axis)

    def sum(self, axis: int) -> Symbol:
        return self.then("ReduceSum", [axis], keepdims=0)

    def with_axis(self, axis: int) -> Symbol:
        return self.then("Unsqueeze", [axis])

    def looked_up(self, codes: Mapping[str, int], default: int) -> Symbol:
        """The code of each text."""
        return self.then(
            "LabelEncoder",
            dtype=WHOLE,
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=default,
        )

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the graph runs, so `if` cannot test it")

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        if method != "__call__":
            return NotImplemented
        if ufunc in _COMPOSED:
            return _stored(_COMPOSED[ufunc](*operands), out and out[0])
        if ufunc in _LOGIC:
            operator, given, made = _LOGIC[ufunc], TRUTH, TRUTH
        elif ufunc in _TESTS:
            operator, given, made = _TESTS[ufunc], _common_type(operands), TRUTH
        elif ufunc in _ARITHMETIC:
            operator, given = _ARITHMETIC[ufunc], _common_type(operands)
            made = given
        else:
            return NotImplemented
        first, *others = (self.graph.value(operand, given) for operand in operands)
        return _stored(first.then(operator, *others, dtype=made), out and out[0])

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function not in _COMPOSED:
            return NotImplemented
        return _COMPOSED[function](*arguments, **keywords)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}
        self._constant_names: dict[tuple[Any, ...], str] = {}
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._names: set[str] = set()
        self._numbers = itertools.count()

    def input(self, name: str, dtype: np.dtype[Any], about: str, *width: int) -> Symbol:
        """Declare the inputs before anything else, so that they get the names that they ask for."""
        symbol = self._symbol(dtype, name)
        self._inputs.append(_declared(symbol, ["rows", *width], about))
        return symbol

    def output(self, name: str, value: Symbol, about: str, *width: int) -> None:
        symbol = self._symbol(value.dtype, name)
        self._nodes.append(helper.make_node("Identity", [value.name], [symbol.name]))
        self._outputs.append(_declared(symbol, ["rows", *width], about))

    def value(self, value: Any, dtype: np.dtype[Any] | None = None) -> Symbol:
        """A symbol or a constant, as a symbol. A constant is stored once, in its own type."""
        if not isinstance(value, Symbol):
            array = np.asarray(value, None if isinstance(value, np.ndarray) else dtype)
            array = array.astype(TEXT) if array.dtype.kind == "U" else array
            content = tuple(array.flat) if array.dtype == TEXT else _hash_array(array)
            if (key := (array.dtype, array.shape, content)) not in self._constant_names:
                name = self._constant_names[key] = self._symbol(array.dtype).name
                self._constants[name] = array
            value = Symbol(self, self._constant_names[key], array.dtype)
        symbol: Symbol = value
        return symbol if dtype is None else symbol.astype(dtype)

    def add(
        self, operator: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any
    ) -> list[Symbol]:
        """An input of `None` is an optional one that is left out."""
        names = ["" if value is None else self.value(value).name for value in inputs]
        results = [self._symbol(dtype) for dtype in dtypes]
        self._nodes.append(
            helper.make_node(operator, names, [result.name for result in results], **attributes)
        )
        return results

    def repeat(
        self, count: Symbol, step: Callable[[Symbol, Symbol], Symbol], start: Symbol
    ) -> Symbol:
        """`for turn in range(count): start = step(turn, start)`, as a Loop."""
        turn, goes_on, carried = (self._symbol(dtype) for dtype in (WHOLE, TRUTH, start.dtype))
        outer, self._nodes = self._nodes, []
        results = goes_on.then("Identity"), step(turn, carried)
        body = helper.make_graph(
            self._nodes,
            f"loop over {turn.name}",
            [_declared(turn, []), _declared(goes_on, []), _declared(carried, None)],
            [_declared(results[0], []), _declared(results[1], None)],
        )
        self._nodes = outer
        return self.add("Loop", [count, None, start], [start.dtype], body=body)[0]

    def finished(self, name: str, **fields: Any) -> Any:
        """The ONNX model, without what no output needs, such as the activations' derivatives."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(_read_by(node))
                nodes.append(node)
        arrays = {name: array for name, array in self._constants.items() if name in needed}
        if (size := sum(array.nbytes for array in arrays.values())) > _MOST_BYTES:
            raise InputError(
                f"Cannot export {size / 1e9:.1f} GB of parameters: an ONNX file holds "
                f"{_MOST_BYTES / 1e9:g} GB."
            )
        constants = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        graph = helper.make_graph(nodes[::-1], name, self._inputs, self._outputs, constants)
        sets = list(itertools.starmap(helper.make_opsetid, _OPERATOR_SETS.items()))
        return helper.make_model(graph, opset_imports=sets, ir_version=_IR_VERSION, **fields)

    def _symbol(self, dtype: np.dtype[Any], name: str | None = None) -> Symbol:
        name = f"v{next(self._numbers)}" if name is None else name
        while not name or name in self._names:
            name += "_"
        self._names.add(name)
        return Symbol(self, name, dtype)


def _hash_array(array: Array) -> bytes:
    """Hash in chunks, so that parameters over the size limit are refused without being copied."""
    digest = hashlib.sha256()
    for start in range(0, array.size, _HASH_CHUNK_SIZE):
        digest.update(array.flat[start : start + _HASH_CHUNK_SIZE].tobytes())
    return digest.digest()


def _code(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def _declared(symbol: Symbol, shape: list[Any] | None, about: str = "") -> Any:
    return helper.make_tensor_value_info(symbol.name, _code(symbol.dtype), shape, about)


def _read_by(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def _common_type(operands: Sequence[Any]) -> np.dtype[Any]:
    """Truth values count as numbers, which is how formulas use them."""
    kinds = {(o if isinstance(o, Symbol) else np.asarray(o)).dtype.kind for o in operands}
    return TEXT if kinds & {"O", "U"} else WHOLE if kinds == {"i"} else NUMBER


def _stored(result: Symbol, out: Symbol | None) -> Symbol:
    if out is None:
        return result
    out.name, out.dtype = result.name, result.dtype
    return out


def _where(condition: Any, *choices: Any) -> Symbol:
    graph = next(value.graph for value in (condition, *choices) if isinstance(value, Symbol))
    dtype = _common_type(choices)
    first, second = (graph.value(choice, dtype) for choice in choices)
    return graph.value(condition, TRUTH).then("Where", first, second, dtype=dtype)


def _concat(parts: Sequence[Symbol], axis: int = 1) -> Symbol:
    return parts[0].then("Concat", *parts[1:], axis=axis)


def _clip(values: Any, low: float, high: float, out: Symbol | None = None) -> Symbol:
    clipped: Any = np.minimum(np.maximum(values, low), high)
    return _stored(clipped, out)


def _log1p(values: Any) -> Any:
    """The second term gives back what rounding the sum lost."""
    total = 1.0 + values
    lost = (values - (total - 1.0)) / total
    return np.log(total) + np.where(np.isnan(lost), 0.0, lost)


def _multiply_matrices(*operands: Any) -> Symbol:
    """Flatten leaves a matrix unchanged, and separates the product from any scalar factor.

    onnxruntime 1.28 would fuse such a factor into MatMul as a float32, losing digits or range.
    """
    graph = next(operand.graph for operand in operands if isinstance(operand, Symbol))
    left, right = (graph.value(operand, NUMBER) for operand in operands)
    return left.then("Flatten").then("MatMul", right).then("Flatten")


def _hypot(first: Any, second: Any) -> Any:
    size = np.maximum(np.maximum(abs(first), abs(second)), np.finfo(NUMBER).tiny)
    first, second = first / size, second / size
    return size * np.sqrt(first * first + second * second)


def _compute_cosine(values: Any) -> Any:
    """onnxruntime 1.22 to 1.28 have no float64 Cos. Unlike adding pi / 2, halving is exact."""
    sine = np.sin(0.5 * values)
    return 1.0 - 2.0 * sine * sine


_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.log1p: _log1p,
    np.hypot: _hypot,
    np.matmul: _multiply_matrices,
    np.cos: _compute_cosine,
    np.take: Symbol.take,
    np.concat: _concat,
    np.hstack: _concat,
    np.column_stack: lambda parts: _concat([part.with_axis(1) for part in parts]),
    np.not_equal: lambda first, second: ~(first == second),
    np.remainder: lambda values, divisor: values - np.floor(values / divisor) * divisor,
}
