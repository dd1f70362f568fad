"""The rows near a loss's kink. All the others add up to one straight line."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from downslope.formulas.losses import KinkedLoss
from downslope.matrices.array_rows import weighted
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix
from downslope.support.arrays import Array


@dataclass(frozen=True)
class _Rule:
    """Which rows are near, in a form that any part can apply to its own."""

    width: float
    reach: float = -1.0
    crossed_by: tuple[Array, ...] = ()


class _Measured(HeldMatrix):
    """A part, and how far its rows are from the kink."""

    def __init__(self, loss: KinkedLoss, anchor: Array, wobbles: Array, part: HeldMatrix) -> None:
        super().__init__(part.rows, part.target, part.weights)
        self._place, below, above = loss.kink(part.target)
        self._offsets = part.rows.times(anchor) - self._place
        self._slopes = np.where(self._offsets < 0, below, above)
        moves = part.rows.times(wobbles)
        self.distances = np.abs(self._offsets) / np.sqrt(np.einsum("ij,ij->i", moves, moves))

    def crosses(self, coef: Array) -> Array:
        return np.asarray((self.rows.times(coef) - self._place) * self._offsets < 0)

    def is_near(self, rule: _Rule) -> Array:
        is_near = (np.abs(self._offsets) <= rule.width) | ~(self.distances > rule.reach)
        return np.asarray(np.logical_or.reduce([is_near, *map(self.crosses, rule.crossed_by)]))

    def split(self, rule: _Rule) -> tuple[list[HeldMatrix], Array]:
        is_near = self.is_near(rule)
        far_slopes = weighted(np.where(is_near, 0.0, self._slopes), self.weights)
        near = HeldMatrix.joined([self.take(np.flatnonzero(is_near))])
        return [near], self.rows.transposed_times(far_slopes)


class Band:
    """Splits a matrix at `anchor`, a point near the optimum (Portnoy and Koenker, 1997).

    Taking a far row's loss as the line that it lies on never overstates that loss. So a solution
    of the smaller problem that moves no far row across the kink solves the whole one.
    """

    def __init__(
        self, matrix: Matrix, loss: KinkedLoss, anchor: Array, width: float, wobbles: Array
    ) -> None:
        """Rows within `width` are near from the start.

        `wobbles` are random errors that the anchor might have. A row that they move a lot, such
        as one with a rare flag, counts as nearer.
        """
        self._matrix: Any = matrix.changed(partial(_Measured, loss, anchor, wobbles))
        self._rule = _Rule(width)

    def widen(self, count: int) -> None:
        """Take in the `count` nearest rows."""
        lowest = partial(_lowest, count)
        nearest = self._matrix.total(lambda part: lowest(part.distances), lowest)
        self._rule = replace(self._rule, reach=float(np.nanmax(nearest, initial=0.0)))

    def admit_crossers(self, coef: Array, most: int) -> int:
        """Count the far rows that `coef` moves across the kink, and take them in if few."""
        rule = self._rule
        count = int(
            self._matrix.total(
                lambda part: np.count_nonzero(part.crosses(coef) & ~part.is_near(rule))
            )
        )
        if count <= most:
            self._rule = replace(rule, crossed_by=(*rule.crossed_by, coef))
        return count

    def parts(self) -> tuple[HeldMatrix, Array] | None:
        """The near rows and the gradient of the far rows' summed loss, if the near ones are few."""
        rule, matrix = self._rule, self._matrix
        if not matrix.can_gather(matrix.n_rows) and not matrix.can_gather(
            matrix.total(lambda part: np.count_nonzero(part.is_near(rule)))
        ):
            return None
        runs, pull = matrix.total(
            lambda part: part.split(rule), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        return HeldMatrix.joined(runs), pull


def _lowest(count: int, *values: Array) -> Array:
    together = np.concatenate(values)
    return together if len(together) <= count else np.partition(together, count - 1)[:count]
