"""A model's answers for new rows, in the form that those rows came in."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from downslope.devices.finding import beside, on_host
from downslope.matrices.storage import Storage
from downslope.models.given import counting_from, named_columns
from downslope.models.model import Model
from downslope.models.sources import Parted, in_parts, opened
from downslope.parts.dask_alignment import compute_aligned, is_dask
from downslope.parts.dask_input import mapped
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.tables.arrays import finite_vector, one_per_row, weights_of_part
from downslope.tables.frames import Table

Question: TypeAlias = Callable[[Any, Storage], Array]
"""Given a model and encoded rows, something for each row."""


def predictions(model: Model, inputs: Storage) -> Array:
    return model.predictions(model.checked_scores(inputs))


def answered(model: Model, question: Question, X: Any, owner: str) -> Any:
    """A tensor gives a tensor, and a Dask collection a lazy Dask array. The rest give NumPy's."""
    answer = partial(_answer, model, question, owner)
    if isinstance(X, np.ndarray):
        return answer(X)
    if is_dask(X):
        example = question(model, model.terms.blank_row())
        return mapped(X, partial(counting_from, answer), example)
    if (parted := in_parts(X := opened(X, model))) is None:
        return beside(X, answer(X))
    return np.concatenate(_on_each(parted, lambda part: answer(part[0])))


def usual_score(model: Model, X: Any, y: Any, weight: Any, owner: str) -> float:
    """R² or accuracy. `y` and `weight` may name a table's columns."""
    if (parted := in_parts(X := opened(X, model), y, weight)) is None:
        sums = [_score_sums(model, owner, tuple(compute_aligned(X, y, weight)))]
    else:
        sums = _on_each(parted, partial(_score_sums, model, owner))
    weights, means, spreads, errors = np.array(sums).T
    if not weights.any():
        raise InputError("No row has both a target and a weight, so there is nothing to score.")
    if model.classes is not None:
        return float(1 - errors.sum() / weights.sum())
    spread = spreads.sum() + weights @ (means - np.average(means, weights=weights)) ** 2
    return float(1 - errors.sum() / spread if spread else not errors.any())


def _on_each(parted: Parted, work: Callable[[Any], Any]) -> list[Any]:
    answers = parted.parts.changed_each(partial(counting_from, work), parted.first_rows)
    return answers.map(lambda answer: answer)


def _answer(model: Model, question: Question, owner: str, X: Any) -> Array:
    with np.errstate(all="ignore"):
        return question(model, model.terms.storage(X, owner))


def _score_sums(model: Model, owner: str, part: tuple[Any, ...]) -> tuple[float, ...]:
    """The rows' weight, their mean target, the squares about that, and the errors."""
    X, y, weight = part
    if (isinstance(y, str) or isinstance(weight, str)) and (table := Table.of(X)):
        X, y, weight, _ = named_columns(table, y, weight, model.classes is None)
        if not X.n_rows:
            return 0.0, 0.0, 0.0, 0.0
    predicted = on_host(_answer(model, predictions, owner, X))
    n_rows = len(predicted)
    weights = np.ones(n_rows) if weight is None else weights_of_part(weight, n_rows)
    total = float(weights.sum())
    if model.classes is not None:
        return total, 0.0, 0.0, weights @ (predicted != _labels(model.classes, y, n_rows))
    target = finite_vector(y, "y", n_rows)
    mean = target[0] + weights @ (target - target[0]) / (total or 1.0)
    return total, mean, weights @ (target - mean) ** 2, weights @ (target - predicted) ** 2


def _labels(classes: Array, y: Any, n_rows: int) -> Array:
    labels = one_per_row(np.asarray(on_host(y)), "y", n_rows)
    if isinstance(labels[0], str) != isinstance(classes[0], str):
        raise InputError(
            f"y has labels like {labels[0]!r}, but the classes are like {classes[0]!r}."
        )
    return labels
