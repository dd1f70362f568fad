"""The operations that a formula may use besides arithmetic, comparisons and `abs`.

These are their forms for whole arrays, of any library and on any device.
`kernels.primitives` gives each a form for a vector register, so a formula written with them runs
in both places.
"""

from typing import Any, TypeAlias

import numpy as np

Values: TypeAlias = Any
"""A number, an array or, inside a kernel, a vector register."""


_ON_HOST = (np.ndarray, float, int, np.generic)


def namespace(*values: Values) -> Any:
    """The array library that these belong to: NumPy, unless one is another library's array."""
    for value in values:
        if not isinstance(value, _ON_HOST):
            from array_api_compat import array_namespace

            return array_namespace(value)
    return np


def where(condition: Values, if_true: Values, if_false: Values) -> Values:
    """Choose by element. Both sides are evaluated, so both must stay finite."""
    return namespace(condition).where(condition, if_true, if_false)


def maximum(first: Values, second: Values) -> Values:
    library = namespace(first, second)
    if library is not np and (pair := _tensor_and_number(first, second)):
        return pair[0].clamp(min=pair[1])
    return library.maximum(first, second)


def minimum(first: Values, second: Values) -> Values:
    library = namespace(first, second)
    if library is not np and (pair := _tensor_and_number(first, second)):
        return pair[0].clamp(max=pair[1])
    return library.minimum(first, second)


def _tensor_and_number(first: Values, second: Values) -> tuple[Values, float] | None:
    """PyTorch's `maximum` needs the number copied to the device, which a CUDA graph forbids."""
    for tensor, number in (first, second), (second, first):
        if isinstance(number, float | int) and hasattr(type(tensor), "clamp"):
            return tensor, number
    return None


def sqrt(values: Values) -> Values:
    return namespace(values).sqrt(values)


def exp(values: Values) -> Values:
    return namespace(values).exp(values)


def log(values: Values) -> Values:
    return namespace(values).log(values)


def log1p(values: Values) -> Values:
    return namespace(values).log1p(values)
