"""The products in whole-array operations, which need no compiling."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from downslope.formulas.losses import Loss, Softmax
from downslope.formulas.primitives import namespace
from downslope.matrices.basis import Basis
from downslope.matrices.storage import Codes, Compressed, Storage
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy
from downslope.support.threads import parallel_map

_FEW_LEVELS, _FEW_CATEGORIES = 32, 8
_PANEL_VALUES = 1 << 19
_NARROW = 32
_SHARED_GRAM_WORK = 4e7
_CACHED_VALUES = 1 << 15


def log_probabilities(scores: Array) -> Array:
    """Each row's scores less their log-sum-exp."""
    xp = namespace(scores)
    lowered = scores - xp.max(scores, axis=1, keepdims=True)
    result: Array = lowered - xp.log(xp.sum(xp.exp(lowered), axis=1, keepdims=True))
    return result


def loss_arguments(loss: Loss, scores: Array, target: Array) -> tuple[Array, Array]:
    """Scores and targets as the loss takes them. Several scores a row mean one for each class."""
    if scores.ndim == 1:
        return scores, target
    xp = namespace(scores)
    belongs = target[:, None] == xp.arange(scores.shape[1], dtype=xp.float64, device=scores.device)
    scores = log_probabilities(scores) if isinstance(loss, Softmax) else scores
    return scores, xp.astype(belongs, xp.float64)


def weighted(values: Array, weights: Array | None) -> Array:
    """Each row of `values` times its weight."""
    if weights is None:
        return values
    product: Array = values * (weights if values.ndim == 1 else weights[:, None])
    return product


def bent(curvature: Array, moves: Array) -> Array:
    """How each row's slopes change as its scores move. Several scores a row are softmax's."""
    if moves.ndim == 1:
        return curvature * moves
    changes: Array = moves - namespace(moves).vecdot(curvature, moves)[:, None]
    changes *= curvature
    return changes


class ArrayRows:
    """`Rows` for small or wide data. It keeps a conditioned copy where the data needs one."""

    max_magnitudes: Array | None = None

    def __init__(self, storage: Storage, basis: Basis) -> None:
        self.storage, self.basis = storage, basis
        self._is_wide = storage.n_dense > storage.n_rows

    @lazy
    def _parts(self) -> tuple[Array, Compressed | None]:
        """The dense and the sparse columns. A copy of the dense ones starts with the ones."""
        dense, sparse = self.storage.dense_rows(), self.storage.sparse_rows()
        flags = None
        if isinstance(sparse, Codes) and sparse.width <= _FEW_LEVELS:
            flags, sparse = sparse, None
        elif sparse is not None:
            sparse = sparse.tocsr().astype(np.float64, copy=False)
        is_usable = self._is_wide and dense.dtype == np.float64 and dense.flags.forc
        if is_usable and flags is None and self.basis.changes_nothing:
            return dense, sparse
        # With the longer side contiguous, NumPy's inner loops are long.
        return self.basis.beside_ones(dense, flags, "K" if self._is_wide else "F"), sparse

    @lazy
    def _lacks_ones(self) -> bool:
        return int(self._parts[0].shape[1]) == self.storage.n_dense

    @lazy
    def _sparse_transposed(self) -> Compressed:
        sparse = self._parts[1]
        assert sparse is not None
        return sparse.T.tocsr()

    @lazy
    def _few_codes(self) -> Codes | None:
        codes = self.storage.sparse_rows() if isinstance(self.storage.sparse, Codes) else None
        return codes if codes is not None and codes.columns.shape[1] <= _FEW_CATEGORIES else None

    def take(self, rows: Index) -> ArrayRows:
        taken = ArrayRows(self.storage.take(rows), self.basis)
        if "_parts" in vars(self):
            dense, sparse = self._parts
            dense = dense.T.take(rows, axis=1).T if dense.flags.f_contiguous else dense[rows]
            taken._parts = dense, None if sparse is None else sparse[rows]
        return taken

    def times(self, coef: Array) -> Array:
        dense, sparse = self._parts
        split = self._lacks_ones + dense.shape[1]
        slopes = coef[self._lacks_ones : split]
        if not self._is_wide:
            scores: Array = dense @ slopes
        elif slopes.any():
            scores = sum(
                self._by_panel(lambda panel: dense[:, panel] @ slopes[panel]), np.zeros(())
            )
        else:  # A search starts here, and the pass is dear.
            scores = np.zeros((len(dense), *coef.shape[1:]))
        if self._lacks_ones:
            scores += coef[0]
        if sparse is not None:
            scores += sparse @ coef[split:]
        return scores

    def transposed_times(self, by: Array) -> Array:
        (dense, sparse), across = self._parts, by.T
        if sparse is None and not self._is_wide:
            return (across @ dense).T
        parts = self._by_panel(lambda panel: across @ dense[:, panel])
        if self._lacks_ones:
            parts.insert(0, across.sum(axis=-1, keepdims=True))
        if sparse is not None:
            parts.append((sparse.T @ by).T)
        return np.concatenate(parts, axis=-1).T

    def _by_panel(self, work: Callable[[slice], Array]) -> list[Array]:
        """Work on runs of the dense columns, on several threads if they are large and wide."""
        dense = self._parts[0]
        count = 2 * (dense.size // (2 * _PANEL_VALUES))
        if count < 2 or not self._is_wide:
            return [work(slice(None))]
        edges = [dense.shape[1] * part // count for part in range(count + 1)]
        return parallel_map(work, list(map(slice, edges, edges[1:])))

    def gram(self, weights: Array | None, target: Array | None = None, shift: float = 0.0) -> Array:
        dense, sparse = self._parts
        if self._lacks_ones:
            dense = self.basis.beside_ones(dense, None)
        split, by_dense = dense.shape[1], _dense_gram(dense, weights)
        if sparse is None and target is None:
            return by_dense
        size = split + (0 if sparse is None else sparse.shape[1])
        gram = np.empty((size + (target is not None),) * 2)
        gram[:split, :split] = by_dense
        if sparse is not None:
            across = self._sparse_transposed
            if weights is not None:
                across = _with_values(across, across.data * weights.take(across.indices))
            gram[split:size, :split] = across @ dense
            gram[:split, split:size] = gram[split:size, :split].T
            codes = self._few_codes
            by_sparse = (across @ sparse).toarray() if codes is None else codes.gram(weights)
            gram[split:size, split:size] = by_sparse
        if target is not None:
            shifted = target - shift
            pulls = weighted(shifted, weights)
            gram[-1, :-1] = gram[:-1, -1] = self.transposed_times(pulls)
            gram[-1, -1] = pulls @ shifted
        return gram

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        dense, sparse = self._parts
        by = np.ones(len(dense)) if weights is None else weights

        def both_sums(panel: slice) -> Array:
            columns = dense[:, panel]
            if weights is None:
                return np.array([by @ columns, np.einsum("ij,ij->j", columns, columns)])
            return np.array([by @ columns, by @ (columns * columns)])

        parts = [np.full((2, 1), by.sum())] if self._lacks_ones else []
        parts += self._by_panel(both_sums)
        if sparse is not None:
            parts.append(np.array([sparse.T @ by, _with_values(sparse, sparse.data**2).T @ by]))
        sums, squares = np.concatenate(parts, axis=1)
        return sums, squares

    def loss_sums(
        self, loss: Loss, coef: Array, target: Array, weights: Array | None
    ) -> tuple[float, Array, Array]:
        arguments = loss_arguments(loss, self.times(coef), target)
        value = float(weighted(loss.value(*arguments), weights).sum())
        gradient = self.transposed_times(weighted(loss.slope(*arguments), weights))
        return value, gradient, loss.curvature(*arguments)

    def hessian_times(self, curvature: Array, weights: Array | None, direction: Array) -> Array:
        return self.transposed_times(weighted(bent(curvature, self.times(direction)), weights))


def _with_values(sparse: Compressed, values: Array) -> Compressed:
    return type(sparse)((values, sparse.indices, sparse.indptr), shape=sparse.shape)


def _dense_gram(columns: Array, weights: Array | None) -> Array:
    n_rows, width = columns.shape
    if weights is None or width > _NARROW:
        rooted = weighted(columns, None if weights is None else np.sqrt(weights))
        if n_rows * width**2 < _SHARED_GRAM_WORK:
            return rooted.T @ rooted
        first, second = parallel_map(lambda half: half.T @ half, np.array_split(rooted, 2))
        first += second
        return np.asarray(first)
    # On narrow runs that stay in cache, BLAS's general product beats its symmetric one.
    step = _CACHED_VALUES // width
    gram: Array = (columns[:step].T * weights[:step]) @ columns[:step]
    for start in range(step, n_rows, step):
        run = columns[start : start + step]
        gram += (run.T * weights[start : start + step]) @ run
    return gram
