"""Moving values between two orderings of keyed items, of which the second may have new ones."""

from collections.abc import Hashable, Sequence

import numpy as np

from downslope.support.arrays import Array, Index


def find_indices(keys: Sequence[Hashable], known_keys: Sequence[Hashable]) -> Index:
    """Return the index of each of `keys` in `known_keys`, or -1."""
    indices = {key: index for index, key in enumerate(known_keys)}
    return np.array([indices.get(key, -1) for key in keys], np.intp)


def take_or_fill(values: Array, indices: Index, fill: Array | float = 0.0) -> Array:
    """Return `values[indices]`, with the broadcast `fill` where an index is -1."""
    result = np.full((len(indices), *values.shape[1:]), fill, values.dtype)
    result[indices >= 0] = values[indices[indices >= 0]]
    return result
