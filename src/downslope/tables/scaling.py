"""The ways to put columns on one scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from downslope.matrices.basis import Basis
from downslope.matrices.conditioning import build_centered_matrix
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix, widest
from downslope.matrices.rows import rows_of
from downslope.matrices.storage import Storage
from downslope.support.arrays import Array

RANGED_SCALES = ("minmax", "mean")
SCALES = ("zscore", *RANGED_SCALES)


def widths(matrix: Matrix, method: str) -> Array:
    """What `method` divides each term by, in the matrix's basis. A constant's is its own size."""
    spread = matrix.spread
    width = np.sqrt(spread.variance) if method == "zscore" else matrix.ranges()
    return np.where(spread.variance > 0, width, np.abs(spread.mean))


@dataclass(frozen=True)
class Scaling:
    """`(x - centre) / width` for each column."""

    centre: Array
    width: Array

    @classmethod
    def learn(cls, storage: Storage, weights: Array | None, method: str) -> Scaling:
        def build_matrix(basis: Basis) -> Matrix:
            return HeldMatrix(rows_of(storage, basis), np.zeros(storage.n_rows), weights)

        matrix, _ = build_centered_matrix(build_matrix, Basis.suiting(storage, centre=True), True)
        return cls.of(matrix, method)

    @classmethod
    def of(cls, matrix: Matrix, method: str) -> Scaling:
        """For the matrix's columns as they are stored."""
        rows = matrix.at_hand().rows
        varies = matrix.spread.variance[1:] > 0
        basis = rows.basis if rows.storage.sparse is None else Basis.plain(matrix.n_terms - 1)
        centre = basis.shift + matrix.spread.mean[1:] / basis.unit
        if method == "minmax":
            centre = matrix.total(lambda part: part.storage.extremes(), widest)[0]
        return cls(centre, np.where(varies, widths(matrix, method)[1:] / basis.unit, 1.0))
