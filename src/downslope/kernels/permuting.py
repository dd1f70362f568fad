"""A random permutation, several times faster than NumPy's."""

import numpy as np

from downslope.kernels.compiling import Kernel
from downslope.support.arrays import Array, Index


@Kernel
def permute(draws: Array, out: Index) -> None:
    """Fisher and Yates' shuffle of 0, 1, ..., from a uniform draw in [0, 1) for each."""
    for i in range(out.size):
        other = np.uint64(draws[i] * (i + 1))
        out[i] = out[other]
        out[other] = i
