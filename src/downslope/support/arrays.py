"""Names for the array types used throughout."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""Any NumPy array. Unless a docstring says otherwise, it holds float64."""

DeviceArray: TypeAlias = Any
"""An array of another library, such as a PyTorch tensor, on any of its devices."""

Index: TypeAlias = NDArray[Any]
"""Positions of rows or terms."""
