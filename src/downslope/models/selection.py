"""Choosing the penalty's strength by cross-validation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from downslope.matrices.matrix import Matrix, Split
from downslope.matrices.summed import SummedMatrix
from downslope.models.alphas import alpha_grid
from downslope.models.design import Design
from downslope.solvers import exact
from downslope.solvers.problem import FOR_SELECTION, Solution
from downslope.support import progress
from downslope.support.arrays import Array
from downslope.support.lazy import lazy
from downslope.support.threads import parallel_map

_FOLDS_AT_ONCE = 10
_THREADS_ABOVE_VALUES = 100_000
_RISEN = 1.002
_SETTLED = 1e-5


@dataclass(frozen=True)
class Selection:
    """The held-out loss at each strength that was tried, strongest first."""

    alphas: Array
    losses: Array
    n_folds: int

    @property
    def best(self) -> int:
        return int(np.argmin(self.losses))


class _Fold:
    """One split's walk down the path."""

    def __init__(self, design: Design, held_out: Matrix, alphas: Array) -> None:
        self._design, self._held_out, self._alphas = design, held_out, alphas
        self.weight = held_out.total_weight

    @lazy
    def _path(self) -> Iterator[Solution]:
        return exact.follow(self._design.problem, self._alphas.tolist(), FOR_SELECTION)

    def advance(self, count: int) -> tuple[list[Array], Array]:
        """The next coefficients, and their losses on the held-out rows."""
        design = self._design
        coefs = [solution.coef for solution in islice(self._path, count)]
        scored = [design.for_new_rows(coef) for coef in coefs]
        return coefs, self._held_out.mean_losses(design.loss, scored)


def cross_validate(
    design: Design, splits: Sequence[Split], given: Array | None
) -> tuple[Selection, Array]:
    """Try the `given` alphas, or else our own until the held-out loss has clearly turned.

    Also returns one fold's coefficients at the best alpha, as a start for the final fit.
    """
    pairs = design.folds(splits)
    alphas = alpha_grid(design.problem, design.settings.l1_ratio) if given is None else given
    is_summed = isinstance(design.matrix, SummedMatrix)
    may_stop = given is None and not is_summed
    stride = len(alphas) if is_summed else max(len(alphas) // 12, 2)
    is_threaded = design.matrix.n_rows * design.matrix.values_per_row > _THREADS_ABOVE_VALUES
    totals, weight, first_path = np.zeros(len(alphas)), 0.0, list[Array]()

    groups = -(-len(splits) // _FOLDS_AT_ONCE)
    with progress.stage("Cross-validating", groups * -(-len(alphas) // stride)) as advance:
        while folds := [_Fold(*pair, alphas) for pair in islice(pairs, _FOLDS_AT_ONCE)]:
            for start in range(0, len(alphas), stride):
                stop = min(start + stride, len(alphas))

                def work(fold: _Fold, count: int = stop - start) -> tuple[list[Array], Array]:
                    return fold.advance(count)

                found = parallel_map(work, folds) if is_threaded else list(map(work, folds))
                for fold, (_, losses) in zip(folds, found, strict=True):
                    totals[start:stop] += fold.weight * losses
                advance()
                if not weight:  # The first folds decide how far all of them go.
                    first_path += found[0][0]
                    if may_stop and _has_turned(alphas[:stop], totals[:stop]):
                        alphas, totals = alphas[:stop], totals[:stop]
                        break
            weight += sum(fold.weight for fold in folds)
    selection = Selection(alphas, totals / weight, len(splits))
    return selection, first_path[selection.best]


def _has_turned(alphas: Array, losses: Array) -> bool:
    """Whether the last decade of strengths was clearly worse than the best, or changed nothing."""
    recent = losses[alphas <= 10 * alphas[-1]]
    if len(recent) == len(losses):
        return False
    has_fallen = recent.max() < 0.9 * losses[0]
    is_level = np.ptp(recent) <= _SETTLED * recent.min()
    return bool(recent.min() > _RISEN * losses.min() or (has_fallen and is_level))
