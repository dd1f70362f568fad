"""All that least squares needs to remember of the rows that it has seen."""

from __future__ import annotations

from dataclasses import dataclass

from downslope.matrices.moments import Moments
from downslope.matrices.summed import SummedMatrix
from downslope.models.design import Design
from downslope.support.arrays import Array
from downslope.tables.scaling import RANGED_SCALES
from downslope.tables.terms import Terms

MOST_TERMS = 2000
"""Beyond these, factoring the sums after every batch would take far longer than descending."""


@dataclass(frozen=True)
class Sums:
    terms: Terms
    moments: Moments
    weight_unit: float
    """What a weight of 1 in the sums is in the caller's units."""
    extremes: tuple[Array, Array] | None
    """Of each term, if `scale` depends on them."""

    @classmethod
    def of(cls, design: Design) -> Sums | None:
        """Only if the design has them already, and they are few enough to add to."""
        matrix, settings = design.matrix, design.settings
        if not isinstance(matrix, SummedMatrix) or matrix.n_terms > MOST_TERMS:
            return None
        extremes = matrix.extremes if settings.scale in RANGED_SCALES else None
        return cls(design.terms, matrix.moments, design.data.at_hand().weight_unit, extremes)
