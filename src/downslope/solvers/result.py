"""The one policy that turns a solver's gap into a verdict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from downslope.solvers.problem import UNCERTIFIED_GAP

_SETTLED_NETWORK = 0.02


@dataclass(frozen=True)
class Result:
    """How a fit went.

    Attributes:
        converged: Whether the fit reached its optimum, to the accuracy promised for its solver.
        gap: The estimated distance from the best objective, as a share of the objective.
        solver: The method that finished the fit.
        message: The verdict in words, with anything that the fit decided on the way.
    """

    converged: bool
    gap: float
    solver: str
    message: str

    @classmethod
    def judge(
        cls, gap: float, solver: str, promised: float | None, advice: str, notes: Sequence[str]
    ) -> Result:
        """`promised` is the largest gap that counts, or `None` if no optimum exists."""
        converged = promised is not None and gap <= promised
        if converged and gap < 1e-13:
            verdict = f"Converged: at the optimum to rounding error ({solver})."
        elif converged:
            verdict = f"Converged: within {gap:.0e} of the optimum ({solver})."
        elif promised is None:
            verdict = "Not converged: there is no optimum to reach."
        elif not gap < UNCERTIFIED_GAP:
            cause = "no bound on the distance from the optimum was found"
            verdict = f"Not converged: {cause} ({solver}). {advice}"
        else:
            share = f"{gap:.1%}" if gap >= 1e-3 else f"{gap:.1e}"
            verdict = (
                f"Not converged: about {share} of the objective could still go ({solver}). {advice}"
            )
        return cls(converged, gap, solver, " ".join([verdict.strip(), *notes]))

    @classmethod
    def of_one_epoch(cls, solver: str) -> Result:
        message = f"partial_fit ran one epoch ({solver}), which cannot show convergence."
        return cls(False, math.nan, solver, message)

    @classmethod
    def build_failure(cls, cause: str, solver: str) -> Result:
        """For a fit whose loss stopped decreasing because it could not learn."""
        return cls(False, UNCERTIFIED_GAP, solver, f"Not converged ({solver}): {cause}")

    @classmethod
    def of_network(
        cls,
        gain: float,
        solver: str,
        epochs: int,
        is_cut_short: bool,
        tolerance: float | None,
        notes: Sequence[str],
    ) -> Result:
        """A network has no one optimum, so its gap is the `gain` of its last epochs."""
        converged = not is_cut_short or gain <= (tolerance or _SETTLED_NETWORK)
        ending = f"the last tenth of its {epochs:,} epochs gained {gain:.1%} ({solver})."
        verdict = (
            f"Converged: {ending}"
            if converged
            else f"Not converged: {ending} Try a larger max_epochs."
        )
        return cls(converged, gain, solver, " ".join([verdict, *notes]))
