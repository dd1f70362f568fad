"""A fitted network, or the mean of a few."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from downslope.formulas.network import Network
from downslope.matrices.basis import Basis
from downslope.matrices.storage import Storage
from downslope.models.model import Model
from downslope.solvers.descent.device_network import device_scores
from downslope.support.arrays import Array
from downslope.support.threads import own_threads, parallel_map
from downslope.tables.features import Features
from downslope.tables.terms import expanded

_UNTHREADED_WORK = 100_000
_COMPILE_ABOVE = 1e9  # Multiplications by one member.
_SHARES = 8
_FEWEST_ROWS, _CACHED_SIGNALS = 256, 1 << 17


@dataclass(frozen=True)
class TargetScale:
    """A network's score s stands for `origin + unit * s`, and its loss for `loss_unit` times it."""

    origin: float = 0.0
    unit: float = 1.0
    loss_unit: float = 1.0


@dataclass(kw_only=True)
class NetworkModel(Model):
    features: Features
    members: list[Network]
    """Each first layer ends with a row for an unseen level of each category."""
    target_scale: TargetScale
    importance: dict[str, float] | None = None
    """By column: what `permutation_importance` found."""

    def scores_of(self, inputs: Storage) -> Array:
        inputs.check_finite()  # Squashing would hide an infinity.
        storage, basis = self.features.inputs(
            expanded(inputs, self.terms.encoding, self.terms.polynomial)
        )
        scores = member_scores(self.members, storage, basis)
        return self.target_scale.origin + self.target_scale.unit * scores

    def check_consistent(self) -> None:
        terms, features = self.terms, self.features
        n_levels = terms.checked_count() - 1 - terms.n_numbers + len(terms.categories)
        if len(features.basis.shift) + len(features.sparse_units) != terms.n_numbers:
            raise ValueError("its inputs do not match its columns")
        for member in self.members:
            sizes = [
                features.n_dense + len(features.sparse_units) + n_levels,
                *map(len, member.biases),
            ]
            shapes = [weights.shape for weights in member.weights]
            if shapes != list(pairwise(sizes)) or sizes[-1] != self.n_scores:
                raise ValueError("its layers do not match each other")


def member_scores(members: list[Network], storage: Storage, basis: Basis) -> Array:
    """The networks' mean, for the first layer's inputs."""
    if storage.device is not None:
        return device_scores(members, storage, basis)
    work = storage.n_rows * sum(map(np.size, members[0].weights))
    # On its own threads, BLAS would round differently from one machine to the next.
    with own_threads() if work > _UNTHREADED_WORK else nullcontext():
        scores_by = _compiled_scores if work > _COMPILE_ABOVE else _array_scores
        return scores_by(members, storage, basis)


def _array_scores(members: list[Network], storage: Storage, basis: Basis) -> Array:
    step = max(_CACHED_SIGNALS // max(map(len, members[0].biases)), _FEWEST_ROWS)

    def score(start: int) -> Array:
        rows = slice(start, start + step)
        dense, sparse = basis.apply(storage.dense_rows(rows)), storage.sparse_rows(rows)
        sparse = None if sparse is None else sparse.tocsr()
        return np.asarray(np.mean([member.scores(dense, sparse) for member in members], axis=0))

    return np.concatenate(parallel_map(score, range(0, storage.n_rows or 1, step)))


def _compiled_scores(members: list[Network], storage: Storage, basis: Basis) -> Array:
    """In float32, as in training, which is many times faster."""
    from downslope.solvers.descent.packed_network import mean_scores

    shares = np.array_split(np.arange(storage.n_rows), _SHARES)
    parts = [storage.take(rows) for rows in shares if len(rows)]
    return np.concatenate(parallel_map(lambda part: mean_scores(members, part, basis), parts))
