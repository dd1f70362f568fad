"""`derive` formulas in plain operators, from the expression tree that Polars parsed."""

from __future__ import annotations

import functools
import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from downslope.export.graph import NUMBER, TEXT, Graph
from downslope.support.errors import InputError
from downslope.tables.derived import Derivation, parsed, spelling

GAP_TEXT = ""


class _Cell(NamedTuple):
    """SQL tells a null from a NaN. The value of a null is anything, and a truth value is 0 or 1."""

    value: Any
    is_null: Any
    literal: Any = None


class _Untranslatable(Exception):
    pass


def derived_column(
    derivation: Derivation, name: str, column: Callable[[str], Any], graph: Graph
) -> Any:
    """`column` gives the table's columns, and those derived earlier, by name."""
    formula, names = derivation.formulas[name], [*derivation.sources, *derivation.formulas]

    def cell_of(written: str) -> _Cell:
        source = spelling(written, names)
        if derivation.sources.get(source) == "date":
            raise _Untranslatable(f"the date {source!r}")
        values = column(source)
        return _Cell(
            values, _is_text(values, GAP_TEXT) if values.dtype == TEXT else np.isnan(values)
        )

    tree = json.loads(parsed(name, formula).meta.serialize(format="json"))
    try:
        value, is_null, _ = _translated(tree, cell_of, graph)
    except _Untranslatable as part:
        raise InputError(
            f"Cannot export the derived column {name!r}: its formula, {formula!r}, uses {part}. "
            "Add the column to the table yourself, and fit without deriving it."
        ) from None
    if value.dtype == TEXT:
        return np.where(is_null, GAP_TEXT, value)
    return np.where(is_null | np.isinf(value), np.nan, value)


def _translated(tree: Any, cell_of: Callable[[str], _Cell], graph: Graph) -> _Cell:
    expression = pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")
    if not expression.meta.root_names():  # Polars works literals out in its own decimal types.
        return _literal(pl.select(expression).item(), graph)
    match tree:
        case {"Column": name}:
            return cell_of(name)
        case {"BinaryExpr": {"left": left, "op": operation, "right": right}}:
            operands = [left, right]
        case {"Function": {"input": operands, "function": operation}}:
            pass
        case {"Ternary": {"predicate": test, "truthy": if_true, "falsy": if_false}}:
            operation, operands = "Case", [test, if_true, if_false]
        case {"Cast": {"expr": operand, "dtype": {"Literal": str(dtype)}}}:
            operation, operands = f"CastTo{dtype}", [operand]
        case _:
            raise _Untranslatable(f"the operation {next(iter(tree))}")
    while isinstance(operation, dict):  # Such as {"Sql": {"Binary": "Mul"}}, or {"Round": options}.
        [(family, inner)] = operation.items()
        operation = inner if family in _FAMILIES else family
    if operation not in _OPERATIONS:
        raise _Untranslatable(f"the operation {operation}")
    cells = [_translated(operand, cell_of, graph) for operand in operands]
    if operation not in _ON_TEXT and any(cell.value.dtype == TEXT for cell in cells):
        raise _Untranslatable(f"the operation {operation} on text")
    return _OPERATIONS[operation](*cells)


def _literal(value: Any, graph: Graph) -> _Cell:
    if isinstance(value, str):
        return _Cell(graph.value(value), graph.value(False), value)
    try:
        number = 0.0 if value is None else float(value)
    except TypeError:
        raise _Untranslatable(f"the value {value}") from None
    return _Cell(graph.value(number), graph.value(value is None), value)


def _is_text(values: Any, text: str) -> Any:
    return values.looked_up({text: 1}, 0) == 1


def _strict(function: Callable[..., Any]) -> Callable[..., _Cell]:
    """An operation that gives null if any operand is null."""

    def apply(*cells: _Cell) -> _Cell:
        is_null = functools.reduce(np.bitwise_or, [cell.is_null for cell in cells])
        return _Cell(function(*(cell.value for cell in cells)).astype(NUMBER), is_null)

    return apply


def _above(first: Any, second: Any) -> Any:
    """To Polars, NaN is the highest number and equals itself."""
    return (first > second) | (np.isnan(first) & ~np.isnan(second))


def _equal(first: _Cell, second: _Cell) -> _Cell:
    if TEXT not in (first.value.dtype, second.value.dtype):
        return _strict(lambda a, b: ~(_above(a, b) | _above(b, a)))(first, second)
    for cell, other in (first, second), (second, first):
        if isinstance(other.literal, str) and cell.value.dtype == TEXT:
            return _strict(lambda values: _is_text(values, other.literal))(cell)  # noqa: B023
    raise _Untranslatable("a comparison of text with something other than fixed text")


def _choose(is_first: Any, first: _Cell, second: _Cell) -> _Cell:
    values = [first.value, second.value]
    if first.value.dtype != second.value.dtype:
        values = [value if value.dtype == TEXT else GAP_TEXT for value in values]
    is_null = (is_first & first.is_null) | (~is_first & second.is_null)
    return _Cell(np.where(is_first, *values), is_null)


def _holds(cell: _Cell) -> Any:
    return (cell.value != 0) & ~cell.is_null


def _connective(decisive: bool) -> Callable[..., _Cell]:
    """AND is settled by a false operand and OR by a true one, even beside a null."""

    def apply(first: _Cell, second: _Cell) -> _Cell:
        settles = [(cell.value == float(decisive)) & ~cell.is_null for cell in (first, second)]
        is_settled = settles[0] | settles[1]
        value = np.where(is_settled, float(decisive), float(not decisive))
        return _Cell(value, ~is_settled & (first.is_null | second.is_null))

    return apply


def _best(is_better: Callable[[_Cell, _Cell], Any]) -> Callable[..., _Cell]:
    """The best of any number of operands, nulls aside."""

    def better(first: _Cell, second: _Cell) -> _Cell:
        return _choose(first.is_null | (is_better(second, first) & ~second.is_null), second, first)

    return lambda *cells: functools.reduce(better, cells)


_FAMILIES = {"Sql", "Binary", "Pow", "Boolean", "Trigonometry"}
_ON_TEXT = {"Case", "Coalesce", "Eq", "IsNull", "IsNotNull"}
_ON_VALUES: dict[str, Callable[..., Any]] = {
    "Plus": np.add, "Minus": np.subtract, "Mul": np.multiply, "Div": np.divide,
    "Generic": np.power, "Sqrt": np.sqrt, "Abs": np.absolute, "Exp": np.exp, "Log1p": np.log1p,
    "Floor": np.floor, "Ceil": np.ceil, "Sin": np.sin, "Cos": np.cos,
    "ToFloat": np.positive, "CastToFloat64": np.positive,
    "Log": lambda values, base: np.log(values) / np.log(base),
    "Rem": lambda values, divisor: values.then("Mod", divisor, fmod=1),
    "CastToBoolean": lambda values: values != 0,
    "Not": lambda values: values == 0,
    "Gt": _above,
    "Lt": lambda first, second: _above(second, first),
    "GtEq": lambda first, second: ~_above(second, first),
    "LtEq": lambda first, second: ~_above(first, second),
}  # fmt: skip
_OPERATIONS: dict[str, Callable[..., _Cell]] = {
    **{name: _strict(function) for name, function in _ON_VALUES.items()},
    "Eq": _equal,
    "And": _connective(decisive=False),
    "Or": _connective(decisive=True),
    "IsNull": lambda cell: _Cell(cell.is_null.astype(NUMBER), cell.is_null & False),
    "IsNotNull": lambda cell: _Cell((~cell.is_null).astype(NUMBER), cell.is_null & False),
    "Case": lambda test, first, second: _choose(_holds(test), first, second),
    "Coalesce": _best(lambda new, old: old.is_null),
    "MaxHorizontal": _best(lambda new, old: (new.value > old.value) | np.isnan(old.value)),
    "MinHorizontal": _best(lambda new, old: (new.value < old.value) | np.isnan(old.value)),
}
