"""What a solver is given and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope.formulas.losses import Loss, Softmax
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.matrix import Matrix
from downslope.solvers.factor import Factor
from downslope.support.arrays import Array, Index


class Accuracy(NamedTuple):
    """When to stop: the relative distance from the best objective, and from the best coefficients.

    The second is for smooth losses, and is relative to the largest scaled coefficient.
    """

    gap: float
    coef: float = np.inf
    requires_certificate: bool = True
    """Whether the gap must be verified on the rows, which costs about one more pass."""


TO_ROUNDING = Accuracy(1e-11, 1e-6)  # Newton's last step squares both.
STANDARD = Accuracy(1e-6, 1e-3)
ALONG_PATH = Accuracy(1e-5, 1e-3)
FOR_HINGE = Accuracy(1e-4)
FOR_SELECTION = Accuracy(1e-4, 1e-2, requires_certificate=False)

DIRECT_UP_TO = 2500
"""The most coefficients for which a Hessian is written out."""

UNCERTIFIED_GAP = 1.0
"""The gap without a certificate. It is a valid bound because no objective is negative."""

NEGLIGIBLE = 1e-10
"""Below this share of the starting objective, a fit is perfect and its gap is judged by that."""
ROUGHLY_PERFECT = 1e-6
"""The same for kinked losses, whose value rises with the rounding error and not with its square."""


@dataclass(frozen=True)
class Problem:
    """Minimise the mean loss plus `alpha` times the penalty, over the `free` terms.

    The other terms stay at zero. Everything is stated in the matrix's basis.
    """

    matrix: Matrix
    loss: Loss
    penalty: ElasticNet
    free: Index
    scales: Array
    """What turns each coefficient into the `w` of the objective. Least norm means least `w`."""
    n_scores: int = 1
    enough: float = 0.0
    """A solver may stop at an objective below this."""
    has_classes: bool = False

    @property
    def has_intercept(self) -> bool:
        return len(self.free) > 0 and bool(self.free[0] == 0)

    @property
    def slopes(self) -> Index:
        """The free terms besides the intercept."""
        return self.free[self.has_intercept :]

    @property
    def size(self) -> int:
        return len(self.free) * self.n_scores

    @property
    def is_one_against_rest(self) -> bool:
        return self.n_scores > 1 and not isinstance(self.loss, Softmax)

    def by_class(self) -> list[Problem]:
        """The separate problems that this one is made of."""
        if not self.is_one_against_rest:
            return [self]
        matrices = map(self.matrix.one_against_rest, range(self.n_scores))
        return [replace(self, matrix=matrix, n_scores=1) for matrix in matrices]

    def penalty_on(self, terms: Index, alpha: float) -> ElasticNet:
        return ElasticNet(alpha * self.penalty.l1[terms], alpha * self.penalty.l2[terms])

    def has_l1(self, alpha: float) -> bool:
        return alpha > 0 and bool(self.penalty.l1[self.free].any())

    def unpenalised(self, alpha: float) -> Index:
        """The free terms that no penalty holds."""
        if not alpha:
            return self.free
        penalty = self.penalty_on(self.free, 1.0)
        terms: Index = self.free[(penalty.l1 == 0) & (penalty.l2 == 0)]
        return terms

    def penalty_value(self, coef: Array, alpha: float) -> float:
        return alpha * float(self.penalty.value(coef.T).sum())

    def zeros(self) -> Array:
        n_terms = self.matrix.n_terms
        return np.zeros(n_terms if self.n_scores == 1 else (n_terms, self.n_scores))

    def on_terms(self, slopes: Index) -> Problem:
        """The smaller problem in which only `slopes` and the intercept exist."""
        kept = np.concatenate([[0], slopes])
        return replace(
            self,
            matrix=self.matrix.keep_terms(slopes),
            penalty=self.penalty_on(kept, 1.0),
            free=np.arange(not self.has_intercept, len(kept)),
            scales=self.scales[kept],
        )


@dataclass
class Solution:
    """Where a solver stopped."""

    coef: Array
    objective: float
    gap: float
    """The estimated distance from the best objective, as a share of the objective."""
    solver: str
    history: list[float] = field(default_factory=list)
    """The objective before each step, for solvers that take steps."""
    coef_remainder: Array | None = None
    """The digits beyond `coef`'s, where the solver found them."""
    factor: Factor | None = None
    """Least squares' factored Gram matrix of the slopes."""
    collinear: Array | None = None
    """Directions, one a column, along which no prediction changes."""
    drift: Array | None = None
    """The last step, if the coefficients kept moving after the objective had settled."""
    row_slopes: Array | None = None
    """For a kinked loss, the slope of each row's part of the mean loss that proves the gap."""
    is_error_free: bool = False
    """Whether the solver stopped because the objective was low `enough`."""
    constant_loss: float = 0.0
    """The part of `objective` that comes from clipped extreme targets, which `gap` excludes."""

    @classmethod
    def side_by_side(cls, parts: Sequence[Solution]) -> Solution:
        """One solution from those of each class against the rest."""
        steps = max(len(part.history) for part in parts)
        histories = [p.history + [p.objective] * (steps - len(p.history)) for p in parts]
        return cls(
            np.column_stack([part.coef for part in parts]),
            sum(part.objective for part in parts),
            max(part.gap for part in parts),
            f"{parts[0].solver}, each class against the rest",
            np.sum(histories, axis=0).tolist(),
            collinear=parts[0].collinear,
            is_error_free=any(part.is_error_free for part in parts),
        )


Follow: TypeAlias = Callable[[Problem, Sequence[float], Accuracy, Array], Iterator[Solution]]
"""Solves a problem at each of some falling alphas, to an accuracy, from a start."""
