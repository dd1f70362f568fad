"""One fit for each variation of the settings, all judged on the same held-out rows."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from downslope.models import metrics
from downslope.models.examination import scores_on
from downslope.models.fitting import fit_linear
from downslope.models.folds import make_splits
from downslope.models.model import Model
from downslope.models.settings import NOT_FOR, Settings, check_choice, is_number, is_whole, is_word
from downslope.models.targets import original_target
from downslope.models.training import Training
from downslope.support import progress
from downslope.support.arrays import Array, Index
from downslope.support.errors import DivergenceError, FitError, FitWarning, InputError

Verdict: TypeAlias = Literal["converged", "not converged", "diverged", "failed"]
Value = TypeVar("Value")

MOST_FITS = 200
FEWEST_ROWS_TO_SPLIT = 10
_PENALTIES: dict[str, dict[str, float]] = {
    "none": {"alpha": 0.0},
    "l1": {"l1_ratio": 1.0},
    "l2": {"l1_ratio": 0.0},
}
# A steady loss never climbs above its lowest so far by these shares of its fall and of itself.
_STEADY_OF_FALL, _STEADY_OF_LOSS = 0.01, 0.05
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Variation:
    values: dict[str, Any]
    """What sets it apart, by the name of each parameter that varies."""
    settings: Settings


@dataclass(frozen=True)
class Trial:
    """A run that diverged or failed has no model and no errors."""

    variation: Variation
    verdict: Verdict
    message: str
    seconds: float
    epochs: Index
    losses: Array
    model: Model | None = None
    training_errors: dict[str, float] = field(default_factory=dict)
    held_out_errors: dict[str, float] = field(default_factory=dict)

    @property
    def falls_steadily(self) -> bool:
        if self.model is None or len(self.losses) < 2:
            return False
        lowest = np.minimum.accumulate(self.losses)
        fall = lowest[0] - lowest[-1]
        allowed = np.minimum(_STEADY_OF_FALL * fall, _STEADY_OF_LOSS * lowest) + _ROUNDING * fall
        return bool(fall > 0 and (self.losses - lowest <= allowed).all())


@dataclass(frozen=True)
class Trials:
    each: list[Trial]
    n_training: int
    n_held_out: int


def combinations(choices: Mapping[str, Sequence[Value]]) -> list[dict[str, Value]]:
    """Every way to take one value for each parameter."""
    if not choices:
        raise InputError("Name a parameter to vary, with its values, such as optimizer.")
    for name in (name for name, values in choices.items() if not values):
        raise InputError(f"{name} has no values to compare.")
    if (count := prod(map(len, choices.values()))) > MOST_FITS:
        raise InputError(f"That makes at least {count:,} fits, and the limit is {MOST_FITS}.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def changed(parameters: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Settings`, after changes that may also name a `model` or a `penalty`."""
    found = {**parameters, **changes}
    if "model" in changes:
        found["family"] = found.pop("model")
        check_choice("model", found["family"], NOT_FOR)
        found |= NOT_FOR[found["family"]]  # Each kind ignores what only the other has.
    if "penalty" in changes:
        check_choice("penalty", penalty := found.pop("penalty"), _PENALTIES)
        if "l1_ratio" in changes:
            raise InputError("penalty sets l1_ratio, so vary only one of the two.")
        is_alpha_zero = is_number(found["alpha"]) and found["alpha"] == 0
        if penalty != "none" and is_alpha_zero and "alpha" not in changes:
            raise InputError(f"penalty={penalty!r} has no effect with alpha=0: change alpha.")
        if penalty != "none" and is_word(found["alpha"], "auto"):
            if found["family"] != "linear":
                raise InputError("To compare a network's penalties, give alpha a number.")
            found["alpha"] = "cv"
        found |= _PENALTIES[penalty]
    if "loss" in changes:  # These belong to one loss each.
        found["own_loss"] = None
        found["quantile"] = found["quantile"] if found["loss"] == "quantile" else 0.5
        found["delta"] = found["delta"] if found["loss"] == "huber" else None
    return found


def check_variations(variations: Sequence[Variation]) -> None:
    """Refuse a checkpoint, and a varied parameter that every fit would ignore."""
    if any(variation.settings.checkpoint is not None for variation in variations):
        raise InputError("A checkpoint is for one fit, and this compares several: leave it out.")
    for name in variations[0].values:
        if not any(_has_effect(name, variation) for variation in variations):
            raise InputError(f"{name} has no effect on any of these fits: do not vary it.")


def _has_effect(name: str, variation: Variation) -> bool:
    settings = variation.settings
    conditions = {
        "quantile": settings.loss == "quantile",
        "delta": settings.loss == "huber",
        "class_weight": settings.task == "classification",
        "alpha": not is_word(variation.values.get("penalty"), "none"),
    }
    return name not in NOT_FOR[settings.family] and conditions.get(name, True)


def run_trials(variations: Sequence[Variation], prepare: Callable[[Settings], Training]) -> Trials:
    """`prepare` encodes the data afresh for each, since settings such as `derive` change it."""
    trials, split, rehearsed = [], None, set[str]()
    with progress.stage("Comparing", len(variations)) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # Each trial carries its own verdict.
        for variation in variations:
            settings, data = variation.settings, prepare(variation.settings)
            split = split or _shared_split(settings, data)
            training, judged = (
                _part(data, split[0]),
                _without_class_weights(settings, data, prepare),
            )
            seen, unseen = (_part(judged, rows) for rows in split)
            variation = replace(variation, settings=_with_usable_folds(settings, training))
            _rehearse(variation.settings, training, rehearsed)
            trials.append(_trial(variation, training, seen, unseen))
            advance()
    return Trials(trials, seen.n_rows, unseen.n_rows)


def _without_class_weights(
    settings: Settings, data: Training, prepare: Callable[[Settings], Training]
) -> Training:
    """Errors can be compared only if each row counts the same in all of them."""
    if settings.class_weight is None:
        return data
    plain = prepare(replace(settings, class_weight=None))
    if plain.n_rows != data.n_rows:
        raise InputError("To compare fits, every class needs a class_weight above zero.")
    return replace(data, weights=plain.weights)


def _shared_split(settings: Settings, data: Training) -> tuple[Index, Index]:
    """In the caller's row numbers. The last split suits a splitter that respects time."""
    rows = data.row_numbers
    if data.n_rows < FEWEST_ROWS_TO_SPLIT:
        return rows, rows[:0]
    split = make_splits(settings, data)[-1]
    return rows[np.asarray(split.training_rows(data.n_rows))], rows[np.asarray(split.held_out)]


def _part(data: Training, given_rows: Index) -> Training:
    return data.take(np.flatnonzero(np.isin(data.row_numbers, given_rows)))


def _with_usable_folds(settings: Settings, training: Training) -> Settings:
    """A user's own splits may leave none within the training rows, where a fit may need some."""
    if isinstance(settings.cv, str) or is_whole(settings.cv):
        return settings
    try:
        make_splits(settings, training)
    except InputError:
        return replace(settings, cv="auto")
    return settings


def _fit(settings: Settings, data: Training) -> Model:
    if settings.family == "linear":
        return fit_linear(settings, data)
    from downslope.models.network_fitting import fit_network  # It loads Numba.

    return fit_network(settings, data)


def _rehearse(settings: Settings, data: Training, rehearsed: set[str]) -> None:
    """Load or compile what a fit needs, or the first to need it would look the slowest."""
    if settings.family != "linear" or settings.descends:
        settings = replace(settings, max_epochs=1)
    elif settings.loss in rehearsed:
        return
    rehearsed.add(settings.loss)
    with suppress(FitError):
        _fit(settings, data)


def _trial(variation: Variation, training: Training, seen: Training, unseen: Training) -> Trial:
    began = time.perf_counter()
    try:
        model = _fit(variation.settings, training)
    except FitError as problem:
        seconds, has_diverged = time.perf_counter() - began, isinstance(problem, DivergenceError)
        losses = np.asarray(getattr(problem, "losses", ()), dtype=np.float64)
        verdict: Verdict = "diverged" if has_diverged else "failed"
        return Trial(variation, verdict, str(problem), seconds, np.arange(len(losses)), losses)
    seconds = time.perf_counter() - began
    epochs, history = model.history.from_start()
    verdict = "converged" if model.result.converged else "not converged"
    errors = _errors(model, seen), _errors(model, unseen)
    return Trial(
        variation, verdict, model.result.message, seconds, epochs, history.loss, model, *errors
    )


def _errors(model: Model, data: Training) -> dict[str, float]:
    if not data.n_rows:
        return {}
    settings, weights = model.settings, data.weights
    with np.errstate(all="ignore"):
        scores = model.unlogged(scores_on(model, data))
        return metrics.measure(settings, scores, original_target(settings, data.target), weights)
