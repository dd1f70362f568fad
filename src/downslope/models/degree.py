"""Choosing a polynomial's degree by cross-validation."""

import numpy as np

from downslope.formulas.losses import Loss
from downslope.models import strength
from downslope.models.assessment import fold_fits
from downslope.models.data import Data
from downslope.models.design import Design
from downslope.models.folds import Splits
from downslope.models.settings import Settings
from downslope.models.strength import Fit
from downslope.solvers.problem import STANDARD
from downslope.tables.polynomial import count_terms
from downslope.tables.terms import number_columns

HIGHEST_TRIED = 10
_MOST_TERMS = 1000
_PATIENCE = 3  # An odd function gains nothing from an even degree, nor may it from the next.


def choose_degree(settings: Settings, data: Data, loss: Loss, splits: Splits) -> tuple[int, str]:
    """The lowest degree whose held-out loss is within a standard error of the best one's."""
    n_numbers = number_columns(data.at_hand().storage, data.encoding).shape[1]
    by_degree, is_penalised = [], strength.starts_penalised(settings.alpha)
    for degree in range(1, HIGHEST_TRIED + 1):
        if degree > 1 and not 0 < count_terms(n_numbers, degree) <= _MOST_TERMS:
            break
        design = Design.build(settings, data, loss, degree, is_penalised)
        by_degree.append(
            _fold_losses(strength.solve(design, strength.Exact(STANDARD), splits), splits)
        )
        if degree - 1 - np.argmin(np.mean(by_degree, axis=1)) >= _PATIENCE:
            break
    losses = np.array(by_degree)
    best = losses[losses.mean(axis=1).argmin()]
    behind = losses - best
    # A degree that is behind in every fold is worse, however much the folds differ.
    error = np.minimum(best.std(), 2 * behind.std(axis=1)) / np.sqrt(max(len(best) - 1, 1))
    chosen = 1 + int(np.argmax(behind.mean(axis=1) <= error + 1e-12 * losses[0].mean()))
    return chosen, f"degree={chosen} was chosen by cross-validation, from 1 to {len(losses)}."


def _fold_losses(fit: Fit, splits: Splits) -> list[float]:
    return [
        float(held_out.mean_losses(fit.design.loss, [coef])[0])
        for _, held_out, coef in fold_fits(fit, splits())
    ]
