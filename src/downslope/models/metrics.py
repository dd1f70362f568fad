"""Measures of error that suit each task."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downslope.formulas.losses import Pinball, Poisson
from downslope.models.model import best_classes, class_log_probabilities, means
from downslope.models.settings import Settings
from downslope.support.arrays import Array


class Sums(dict[str, Any]):
    """Weighted sums over some rows, from which the metrics follow. Those of other rows add on."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums({name: value + other[name] for name, value in self.items()})


def measure(
    settings: Settings, scores: Array, target: Array, weights: Array | None
) -> dict[str, float]:
    """The first is the one that the loss aims at. Classes in `target` are positions."""
    centre = float(np.average(target, weights=weights))
    by_rank = partial(_weights_by_rank, scores, target, weights)
    return figures(settings, summed(settings, scores, target, weights, centre, by_rank))


def summed(
    settings: Settings,
    scores: Array,
    target: Array,
    weights: Array | None,
    centre: float,
    by_rank: Callable[[], Array] | None,
) -> Sums:
    """`centre` is the mean target of all the rows.

    For an AUC, `by_rank` gives each of two classes' weights in bins of rising score.
    """

    def total(values: Array) -> float:
        return float((values if weights is None else values * weights).sum(dtype=np.float64))

    sums = Sums(weight=len(target) if weights is None else float(weights.sum()))
    if settings.task == "classification":
        labels, n_classes = target.astype(np.intp), 2 if scores.ndim == 1 else scores.shape[1]
        is_right = best_classes(scores) == labels
        right = is_right if weights is None else is_right * weights
        sums["classes"] = np.bincount(labels, weights, n_classes)
        sums["right"] = np.bincount(labels, right, n_classes)
        if settings.loss == "log":
            sums["log"] = total(class_log_probabilities(scores)[np.arange(len(labels)), labels])
        if scores.ndim == 1 and by_rank is not None:
            sums["by_rank"] = by_rank()
        return sums

    errors = means(settings.loss, scores) - target
    sums["squared"], sums["absolute"] = total(errors**2), total(np.abs(errors))
    sums["spread"] = total((target - centre) ** 2)
    if settings.loss == "quantile":
        pinball = Pinball(settings.quantile, 1 - settings.quantile).value(scores, target)
        sums["pinball"], sums["below"] = total(pinball), total(errors >= 0)
    if settings.loss == "poisson":
        sums["poisson"] = total(Poisson().value(scores, target))
    return sums


def figures(settings: Settings, sums: Sums) -> dict[str, float]:
    def mean(name: str) -> float:
        return float(np.sum(sums[name]) / sums["weight"])

    if settings.task == "classification":
        is_present = sums["classes"] > 0
        recalls = sums["right"][is_present] / sums["classes"][is_present]
        found = {"accuracy": mean("right"), "balanced_accuracy": float(recalls.mean())}
        if settings.loss == "log":
            found["log_loss"] = -mean("log")
        if "by_rank" in sums and len(recalls) == 2:
            found["auc"] = _area_from_ranks(*sums["by_rank"])
        return found

    found = squared_error_metrics(mean("squared"), mean("spread"))
    absolute = {"mae": mean("absolute")}
    if settings.loss == "quantile":
        return {"pinball_loss": mean("pinball"), "share_below": mean("below")} | absolute
    if settings.loss == "poisson":
        return {"deviance": 2 * mean("poisson")} | found | absolute
    return found | absolute if settings.loss == "squared" else absolute | found


def squared_error_metrics(mean_squared_error: float, variance: float) -> dict[str, float]:
    rmse = {"rmse": mean_squared_error**0.5}
    return rmse | {"r2": 1 - mean_squared_error / variance} if variance else rmse


def constant_scores(
    settings: Settings, n_scores: int, target: Array, weights: Array | None
) -> Array:
    """The scores of the best guess that ignores X."""
    if settings.task == "classification":
        totals = np.bincount(target.astype(np.intp), weights, max(n_scores, 2))
        logs = np.log(np.maximum(totals / totals.sum(), 1e-15))
        return np.asarray(logs[1] - logs[0]) if n_scores == 1 else logs
    if not aims_at_quantile(settings):
        mean = np.average(target, weights=weights)
        return np.asarray(np.log(max(mean, 1e-300)) if settings.loss == "poisson" else mean)
    return np.asarray(
        np.quantile(target, settings.quantile, weights=weights, method="inverted_cdf")
    )


def aims_at_quantile(settings: Settings) -> bool:
    return settings.task == "regression" and settings.loss not in ("squared", "poisson")


def beside_baseline(found: dict[str, float], baseline: dict[str, float]) -> dict[str, float]:
    """Add the constant guess's figures, where they say something."""
    telling = baseline.keys() - {"r2", "auc", "share_below"}
    return found | {f"baseline_{name}": baseline[name] for name in found if name in telling}


def area_under_roc(scores: Array, labels: Array, weights: Array | None) -> float:
    return _area_from_ranks(*_weights_by_rank(scores, labels, weights))


def _weights_by_rank(scores: Array, labels: Array, weights: Array | None) -> Array:
    ranks = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(ranks, labels if weights is None else labels * weights)
    return np.array([np.bincount(ranks, weights) - positives, positives])


def _area_from_ranks(negatives: Array, positives: Array) -> float:
    beaten = np.cumsum(negatives) - negatives / 2
    return float(positives @ beaten / positives.sum() / negatives.sum())
