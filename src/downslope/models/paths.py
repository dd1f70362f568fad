"""The coefficients at every strength of the penalty."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope.models.alphas import alpha_grid
from downslope.models.data import Data
from downslope.models.design import MOST_POLYNOMIAL_TERMS, Design
from downslope.models.fitting import solving
from downslope.models.losses import loss_for
from downslope.models.settings import Settings, are_strengths, count_values, is_whole, require
from downslope.models.strength import promised_accuracy
from downslope.solvers import exact
from downslope.solvers.problem import ALONG_PATH
from downslope.support.arrays import Array, Index
from downslope.support.errors import FitWarning, InputError
from downslope.support.lazy import lazy
from downslope.tables.polynomial import check_terms, count_terms
from downslope.tables.terms import Terms

USUAL_COUNT = 100
MOST_COEFFICIENTS = 1_000_000_000


@dataclass(frozen=True)
class Path:
    """One fit for each alpha, in the user's units.

    Attributes:
        alphas: The strengths: as given, or else falling.
        coefs: A row for each alpha; with more than two classes, alphas by classes by terms.
        intercepts: One for each alpha, or alphas by classes.
        gaps: Each fit's estimated distance from its best objective, as a share of it.
        classes: A classifier's classes.
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    gaps: Array
    classes: list[Any]
    _terms: Terms
    _shown: Index
    _widths: Array | None
    """What `scale` multiplies each coefficient by, where that is all that it does."""

    @lazy
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        return [self._terms.names[term] for term in self._shown]

    @property
    def scaled_coefs(self) -> Array | None:
        """The coefficients of the scaled columns, or `None` with no `scale` or with a `degree`."""
        return None if self._widths is None else self.coefs * self._widths


def fit_path(settings: Settings, data: Data, alphas: Any) -> Path:
    """`alphas` is the strengths, how many to choose, or `None`."""
    require(is_whole(settings.degree), "degree", settings.degree, "a number to follow a path")
    require(settings.checkpoint is None, "checkpoint", settings.checkpoint, "None for a path")
    count = USUAL_COUNT if alphas is None else int(alphas) if is_whole(alphas) else None
    _check_path_size(data, settings.degree, count_values(alphas) if count is None else count)
    usable = count > 0 if count is not None else are_strengths(alphas) and len(alphas) > 0
    require(usable, "alphas", alphas, "a count, or a list of numbers from 0 up")
    accuracy = max(ALONG_PATH, promised_accuracy(settings.loss))
    with solving(data, settings.degree):
        loss = loss_for(settings, data, settings.degree)
        design = Design.build(settings, data, loss, settings.degree, is_penalised=True)
        problem, terms = design.problem, design.terms
        if count is not None:
            alphas = alpha_grid(problem, settings.l1_ratio, count)
        alphas = np.array(alphas, dtype=np.float64)
        order = np.argsort(-alphas, kind="stable")
        raw, gaps = np.empty((len(alphas), *problem.zeros().T.shape)), np.empty(len(alphas))
        solutions = exact.follow(problem, alphas[order].tolist(), accuracy)
        for place, solution in zip(order, solutions, strict=True):
            raw[place], gaps[place] = solution.coef.T, solution.gap
        if terms.polynomial is not None or not terms.basis.changes_nothing:
            raw = terms.to_raw(raw.reshape(-1, raw.shape[-1]).T).T.reshape(raw.shape)
    if not (gaps <= accuracy.gap).all():
        missed = np.count_nonzero(~(gaps <= accuracy.gap))
        message = f"{missed} of the path's {len(alphas)} fits did not converge: see its gaps."
        warnings.warn(message, FitWarning, stacklevel=3)
    shown = terms.shown(design.references)
    coefs = raw[..., shown] if terms.categories else raw[..., 1:]
    widths = None
    if settings.scale is not None and terms.polynomial is None:
        widths = problem.scales.copy()
        widths[1 : 1 + len(terms.basis.unit)] /= terms.basis.unit
        widths = widths[shown]
    classes = [] if data.classes is None else data.classes.tolist()
    return Path(alphas, coefs, raw[..., 0], gaps, classes, terms, shown, widths)


def _check_path_size(data: Data, degree: int, alpha_count: int) -> None:
    """Count the terms from the shape alone, since building a design allocates for each of them."""
    storage = data.at_hand().storage
    term_count = 1 + storage.n_columns
    if degree > 1:
        column_count = storage.n_columns if data.encoding is None else len(data.encoding.numbers)
        check_terms(column_count, degree, MOST_POLYNOMIAL_TERMS)
        term_count += count_terms(column_count, degree) - column_count
    if (size := alpha_count * term_count * data.n_scores) > MOST_COEFFICIENTS:
        raise InputError(
            f"The path would have {size:,} coefficients; the limit is {MOST_COEFFICIENTS:,}."
        )
