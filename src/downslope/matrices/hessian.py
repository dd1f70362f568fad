"""The second derivative of the mean loss at one point, in whichever form a solver can afford."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from downslope.devices.finding import device_of, on_host
from downslope.formulas.primitives import namespace
from downslope.matrices.array_rows import weighted
from downslope.matrices.device_rows import DeviceRows
from downslope.matrices.rows import Rows, compute_max_score
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy
from downslope.support.threads import parallel_map

_SOFTMAX_SHARES = 8
_MOSTLY_CURVED = 0.7


def spread_rows(n_rows: int, count: int) -> Index:
    """One row at random from each of `count` runs, which suits sorted and periodic data alike."""
    if count == n_rows:
        return np.arange(n_rows)
    jitter = np.random.default_rng(n_rows).random(count)
    edges = np.arange(count + 1) * n_rows // count
    return edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)


class Hessian:
    """Kept as each row's curvature. Softmax's entries are ordered by term, then by class.

    The curvature is on the rows' device, if they have one, and stays there.
    """

    def __init__(self, rows: Rows, curvature: Array, weights: Array | None, total: float) -> None:
        self._rows, self._curvature, self._weights, self._total = rows, curvature, weights, total

    def _take(self, index: Index, total: float) -> Hessian:
        weights = None if self._weights is None else self._weights[index]
        curvature, device = self._curvature, device_of(self._curvature)
        curvature = (
            curvature[index] if device is None else device.take(curvature, device.put(index))
        )
        return Hessian(self._rows.take(index), curvature, weights, total)

    def _weighted(self, curvature: Array) -> Array:
        rows = self._rows
        if self._weights is not None and isinstance(rows, DeviceRows):
            return weighted(curvature, rows.kept(self._weights))
        return weighted(curvature, self._weights)

    @property
    def _curved(self) -> Hessian:
        """Without the rows on a straight part of the loss, where they are many."""
        return self._fewer_rows or self  # Caching `self` would keep its rows until a collection.

    @lazy
    def _fewer_rows(self) -> Hessian | None:
        if self._curvature.ndim == 2:
            return None
        is_curved = self._curvature != 0
        if int(namespace(is_curved).count_nonzero(is_curved)) > _MOSTLY_CURVED * self.n_rows:
            return None
        return self._take(np.flatnonzero(on_host(is_curved)), self._total)

    @property
    def n_rows(self) -> int:
        return int(self._curvature.shape[0])

    @property
    def n_curved_rows(self) -> int:
        return self._curved.n_rows

    def sampled(self, count: int) -> Hessian:
        """An estimate that costs about as much as `count` rows."""
        if 2 * count > self.n_rows or 2 * count > (curved := self._curved).n_rows:
            return self
        return curved._take(spread_rows(curved.n_rows, count), self._total * count / curved.n_rows)

    def compute_max_score(self, coef: Array) -> float:
        """Return the largest magnitude of the scores of the rows that this Hessian sums over."""
        return compute_max_score(self._rows, coef)

    def times(self, direction: Array) -> Array:
        curved = self._curved
        product = curved._rows.hessian_times(curved._curvature, curved._weights, direction)
        return product / self._total

    def edge_and_diagonal(self) -> tuple[Array, Array]:
        """The intercept's row and the diagonal. For softmax, their mean over the classes."""
        curved = self._curved
        curvature = curved._curvature
        if curvature.ndim == 2:
            curvature = namespace(curvature).mean(curvature * (1.0 - curvature), axis=1)
        edge, diagonal = curved._rows.column_sums(curved._weighted(curvature))
        return edge / self._total, diagonal / self._total

    def class_blocks(self) -> Array:
        """For softmax: the part of the Hessian that lies within each class, classes first."""
        own = self._weighted(self._curvature * (1.0 - self._curvature))
        if not isinstance(self._rows, DeviceRows):
            own = np.asfortranarray(own)
        return np.array([self._rows.gram(own[:, k]) / self._total for k in range(own.shape[1])])

    def explicit(self) -> Array:
        if self._curvature.ndim == 2:
            return self._explicit_softmax() / self._total
        rows, weights = self.as_gram()
        return rows.gram(weights)

    def as_gram(self) -> tuple[Rows, Array]:
        """With one score a row: the rows and the weights whose Gram matrix this is."""
        curved = self._curved
        return curved._rows, curved._weighted(curved._curvature) / self._total

    def _explicit_softmax(self) -> Array:
        rows, classes = self._rows, self._curvature.shape[1]
        n_terms = 1 + rows.storage.n_columns
        size = n_terms * classes
        if isinstance(rows, DeviceRows):
            weights = rows.kept(self._weights)
            sums = _softmax_sums(rows.term_runs(size), self._curvature, weights)
            coupling, own = map(on_host, sums)
        else:

            def add_up(chunks: list[slice]) -> tuple[Array, Array]:
                runs = ((run, rows.basis.terms(rows.storage, run)) for run in chunks)
                return _softmax_sums(runs, self._curvature, self._weights)

            chunks = list(rows.storage.chunks(min(size, 512)))
            shares = min(len(chunks), _SOFTMAX_SHARES if size < 1024 else 2)
            parts = parallel_map(add_up, [chunks[i::shares] for i in range(shares)])
            coupling, own = (np.sum(sums, axis=0) for sums in zip(*parts, strict=True))
        by_class = -coupling.reshape(classes, n_terms, classes, n_terms)
        by_class[range(classes), :, range(classes), :] += own.reshape(classes, n_terms, n_terms)
        by_term: Array = by_class.transpose(1, 0, 3, 2)
        return by_term.reshape(size, size)


def _softmax_sums(
    runs: Iterable[tuple[slice, Array]], probabilities: Array, weights: Array | None
) -> tuple[Array, Array]:
    """With S each row's terms Z times each of its probabilities, the weighted S'S and S'Z."""
    xp = namespace(probabilities)
    coupling: Any = 0.0
    own: Any = 0.0
    for rows, terms in runs:
        terms = weighted(terms, None if weights is None else xp.sqrt(weights[rows]))
        products = probabilities[rows, :, None] * terms[:, None, :]
        shared = xp.reshape(products, (terms.shape[0], -1))
        coupling += shared.T @ shared
        own += shared.T @ terms
    return coupling, own
