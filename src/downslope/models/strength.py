"""Solving a design at the strength that `alpha` asks for, or finding that strength."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from downslope.formulas.losses import is_kinked
from downslope.models.design import Design
from downslope.models.folds import Splits
from downslope.models.history import History
from downslope.models.selection import Selection, cross_validate
from downslope.models.separation import Separation, held_finite, minimise_watchfully
from downslope.models.settings import is_number, is_word
from downslope.solvers import exact
from downslope.solvers.problem import FOR_HINGE, STANDARD, Accuracy, Solution
from downslope.support.arrays import Array
from downslope.support.errors import listed


@dataclass
class Fit:
    """A solved design, and all that its verdict is made from."""

    design: Design
    alpha: float
    solution: Solution
    selection: Selection | None = None
    separation: Separation | None = None
    history: History | None = None
    notes: list[str] = field(default_factory=list)
    has_optimum: bool = True
    promised_gap: float = STANDARD.gap
    advice: str = "A larger alpha, or fewer nearly equal columns, makes it easier."
    stopped_by: str | None = None


class Method(Protocol):
    def penalised(self, design: Design, alpha: float, start: Array | None) -> Fit: ...

    def unpenalised(self, design: Design) -> Fit:
        """With its `separation`, if the data have one."""


@dataclass(frozen=True)
class Exact:
    accuracy: Accuracy

    def penalised(self, design: Design, alpha: float, start: Array | None) -> Fit:
        return self._fit(design, alpha, exact.minimise(design.problem, alpha, self.accuracy, start))

    def unpenalised(self, design: Design) -> Fit:
        solution, separation = minimise_watchfully(design.problem, self.accuracy)
        if separation is not None and separation.is_complete and is_number(design.settings.alpha):
            solution = held_finite(design.problem, design.problem.slopes, self.accuracy)
        fit = self._fit(design, 0.0, solution)
        fit.separation = separation
        if separation is not None:
            others = "" if separation.is_complete else "; the others are not penalised"
            fit.notes = [f"A weak prior holds those terms finite{others}."]
        return fit

    def _fit(self, design: Design, alpha: float, solution: Solution) -> Fit:
        return Fit(
            design, alpha, solution, promised_gap=promised_accuracy(design.settings.loss).gap
        )


def promised_accuracy(loss: str) -> Accuracy:
    return FOR_HINGE if loss == "hinge" else STANDARD


def starts_penalised(alpha: object) -> bool:
    return not (is_word(alpha, "auto") or (is_number(alpha) and alpha == 0))


def solve(design: Design, method: Method, splits: Splits) -> Fit:
    alpha = design.settings.alpha
    if is_word(alpha, "auto"):
        return _solve_automatically(design, method, splits)
    if not is_number(alpha):
        return _solve_by_selection(design, method, splits, "")
    if alpha:
        return method.penalised(design, float(alpha), None)
    fit = _solve_unpenalised(design, method)
    if fit.separation is not None:
        fit.has_optimum = False
        fit.notes.append("alpha='auto' deals with this.")
    return fit


def _solve_automatically(design: Design, method: Method, splits: Splits) -> Fit:
    unknowns = len(design.problem.free)
    if design.data.classes is not None and is_kinked(design.loss):
        reason = "Hinge loss needs a penalty"
    elif unknowns > 1 and not design.matrix.has_more_distinct_rows_than(unknowns - 1):
        reason = (
            f"There are too few distinct rows to determine {len(design.problem.slopes):,} terms"
        )
    else:
        fit = _solve_unpenalised(design, method)
        if fit.separation is None or not fit.separation.is_complete:
            return fit
        reason = _describe(design, fit.separation)
    return _solve_by_selection(design.penalised(), method, splits, f"{reason}, so ")


def _solve_unpenalised(design: Design, method: Method) -> Fit:
    fit = method.unpenalised(design)
    if fit.separation is not None:
        cause = _describe(design, fit.separation)
        fit.notes.insert(0, f"{cause}, which would make coefficients grow without end.")
    return fit


def _solve_by_selection(design: Design, method: Method, splits: Splits, reason: str) -> Fit:
    asked = design.settings.alpha
    given = None if isinstance(asked, str) else np.unique(np.asarray(asked, dtype=np.float64))[::-1]
    selection, start = cross_validate(design, splits(), given)
    fit = method.penalised(design, float(selection.alphas[selection.best]), start)
    fit.selection = selection
    how = f"{selection.n_folds}-fold cross-validation"
    fit.notes.insert(0, f"{reason}alpha={fit.alpha:.3g} was chosen by {how}.")
    return fit


def _describe(design: Design, separation: Separation) -> str:
    names = [design.terms.names[term] for term in separation.blamed]
    by = f" by {listed(names)}" if names else ""
    if separation.is_complete:
        return f"The classes are completely separated{by}"
    rows = "zero counts" if design.data.classes is None else "rows of one class"
    return f"Some {rows} are separated from the rest{by}"
