"""A fitted model's error on new rows whose targets are known."""

from typing import TYPE_CHECKING

import numpy as np

from downslope.models import metrics, targets
from downslope.models.given import named_columns
from downslope.models.model import Assessment, Model
from downslope.models.settings import Settings
from downslope.support.arrays import Array
from downslope.support.errors import InputError, listed
from downslope.tables.arrays import finite_vector
from downslope.tables.frames import Table, label_of, loosely

if TYPE_CHECKING:
    from downslope.models.part_metrics import Scored
    from downslope.parts.base import Parts


def evaluate_on(
    model: Model, scores: Array, table: Table, target: str, weight: str | None
) -> tuple[Assessment, int]:
    """The metrics beside those of the best constant guess, and how many rows had a target."""
    scores, truth, weights = compared(model, scores, table, target, weight)
    has_weight = len(truth) and (weights is None or weights.any())
    found = errors_beside_guess(model.settings, scores, truth, weights) if has_weight else {}
    return _assessed(found, len(truth), target)


def errors_beside_guess(
    settings: Settings, scores: Array, truth: Array, weights: Array | None
) -> dict[str, float]:
    guess = metrics.constant_scores(settings, scores[0].size, truth, weights)
    found, baseline = (
        metrics.measure(settings, np.broadcast_to(one, scores.shape), truth, weights)
        for one in (scores, guess)
    )
    return metrics.beside_baseline(found, baseline)


def evaluate_parts(model: Model, parts: "Parts[Scored]", target: str) -> tuple[Assessment, int]:
    """The same, given what `compared` makes of each part."""
    from downslope.models.part_metrics import measure_parts

    parts = parts.kept()
    n_rows = parts.total(lambda part: len(part[1]))
    return _assessed(measure_parts(model.settings, parts), n_rows, target)


def compared(
    model: Model, scores: Array, table: Table, target: str, weight: str | None
) -> "Scored":
    """The scores, true values and weights of the rows that have a target."""
    table, values, weights, kept = named_columns(table, target, weight, model.classes is None)
    if not table.n_rows:
        return scores[:0], np.empty(0), None
    if model.classes is None:
        truth = finite_vector(values, repr(target), table.n_rows)
    else:
        truth = class_positions(model.classes, values, target)
    if model.settings.loss == "poisson":
        targets.check_not_negative(truth)
    return model.unlogged(scores if kept is None else scores[kept]), truth, weights


def _assessed(found: dict[str, float], n_rows: int, target: str) -> tuple[Assessment, int]:
    if not found:
        problem = "Every weight is zero" if n_rows else f"{target!r} is empty"
        raise InputError(f"{problem}, so there is nothing to compare with.")
    return Assessment(f"{n_rows:,} rows", found), n_rows


def class_positions(classes: Array, labels: Array, target: str) -> Array:
    found, codes = targets.class_codes(labels, len(labels))
    names = [label_of(label) for label in classes.tolist()]
    known = {loosely(name): at for at, name in enumerate(names)}
    known |= {name: at for at, name in enumerate(names)}
    found_names = [label_of(label) for label in found.tolist()]
    if unknown := [name for name in found_names if loosely(name) not in known]:
        raise InputError(
            f"{target!r} has labels that the model does not know: {listed(unknown)}. "
            f"Its classes are {listed(names)}."
        )
    positions = [known.get(name, known[loosely(name)]) for name in found_names]
    return np.array(positions, dtype=np.float64)[codes.astype(np.intp)]
