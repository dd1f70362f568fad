"""A square root of the Hessian by QR factorization, which does not square the condition number."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.linalg import qr

from downslope.formulas.losses import Loss
from downslope.matrices.array_rows import loss_arguments
from downslope.matrices.held import HeldMatrix
from downslope.support.arrays import Array, Index
from downslope.support.threads import stop_if_abandoned

_CHUNK_VALUE_COUNT = 1 << 20


def sort_rows_by_norm(rows: Array) -> Index:
    """Return the row order in which column-pivoted QR keeps every row's relative accuracy."""
    return np.argsort(-np.abs(rows).max(axis=1, initial=0.0), kind="stable")


def compress_rows(*blocks: Array) -> Array:
    """Return at most one row per column, with the same Gram matrix as the stacked `blocks`."""
    rows = np.vstack(blocks)
    if len(rows) <= rows.shape[1]:
        return rows
    upper, pivots = qr(rows[sort_rows_by_norm(rows)], mode="r", pivoting=True, check_finite=False)
    return np.asarray(upper[: rows.shape[1], np.argsort(pivots)])


def compute_hessian_root(loss: Loss, coef: Array, terms: Index, partition: HeldMatrix) -> Array:
    """Return S such that S'S is the Hessian of the summed loss by the coefficients of `terms`."""
    score_count = coef[0].size
    root = np.empty((0, len(terms) * score_count))
    chunk_size = max(_CHUNK_VALUE_COUNT // root.shape[1], 2 * root.shape[1]) // score_count + 1
    build_rows = partial(_build_scaled_rows, loss, coef, terms)
    for start in range(0, partition.n_rows, chunk_size):
        stop_if_abandoned()
        indices = np.arange(start, min(start + chunk_size, partition.n_rows))
        root = compress_rows(root, build_rows(partition.take(indices)))
    return root


def _build_scaled_rows(loss: Loss, coef: Array, terms: Index, chunk: HeldMatrix) -> Array:
    curvature = loss.curvature(*loss_arguments(loss, chunk.rows.times(coef), chunk.target))
    rows = chunk.written_out(terms) * np.sqrt(chunk.row_weights)[:, None]
    if coef.ndim == 1:
        return np.asarray((rows * np.sqrt(curvature)[:, None])[curvature > 0])
    # Softmax: diag(p) - p p' is the sum over classes k of p_k (e_k - p)(e_k - p)'.
    class_count = coef.shape[1]
    roots = np.sqrt(curvature)[:, :, None] * (np.eye(class_count) - curvature[:, None, :])
    products = rows[:, None, :, None] * roots[:, :, None, :]
    return np.asarray(products.reshape(len(rows) * class_count, -1))
