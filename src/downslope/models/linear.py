"""A fitted linear model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from downslope.matrices.storage import Storage
from downslope.models.inference import PendingUncertainty, Uncertainty
from downslope.models.model import Model
from downslope.models.selection import Selection
from downslope.models.sums import Sums
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy


@dataclass(frozen=True)
class SpecialTerms:
    """The terms that a reader of the coefficients must be told about."""

    references: list[int]
    constant: list[int]
    collinear: list[int]
    held_finite: list[int]


def terms_along(directions: Array) -> list[int]:
    """The terms, the intercept aside, that take part in any of these directions."""
    return (1 + np.flatnonzero(np.abs(directions[1:]).sum(axis=1))).tolist()


@dataclass(kw_only=True)
class LinearModel(Model):
    coef: Array
    """In the basis of `terms`, followed by the effect of an unseen level of each category."""
    raw_coef: Array
    """In the user's units."""
    special: SpecialTerms
    selection: Selection | None
    uncertainty: Uncertainty | PendingUncertainty | None
    r_squared: float | None
    deviance: tuple[float, float] | None = None
    """The fit's, and that of always guessing the same."""
    sums: Sums | None = field(default=None, metadata={"is_saved": False})
    """What lets `partial_fit` stay exact. They can reveal rows, so no model file holds them."""

    @property
    def shown(self) -> Index:
        return self.terms.shown(self.special.references)

    @lazy
    def shown_coef(self) -> Array:
        """The raw coefficients of the `shown` terms."""
        return np.asarray(self.raw_coef[self.shown])

    def scores_of(self, inputs: Storage) -> Array:
        return self.terms.scores(inputs, self.coef)

    def check_consistent(self) -> None:
        n_terms, scores = self.terms.checked_count(), (self.n_scores,) * (self.n_scores > 1)
        expected = (n_terms, *scores), (n_terms + len(self.terms.categories), *scores)
        if (self.raw_coef.shape, self.coef.shape) != expected:
            raise ValueError("its coefficients do not match its terms")
        if (found := self.resolved_uncertainty()) is not None:
            roots = [root for root in (found.root, found.robust_root) if root is not None]
            if any(root.shape[:-1] != self.raw_coef.shape for root in roots):
                raise ValueError("its standard errors do not match its terms")

    def resolved_uncertainty(self) -> Uncertainty | None:
        if isinstance(self.uncertainty, PendingUncertainty):
            self.uncertainty = self.uncertainty.resolve()
        return self.uncertainty
