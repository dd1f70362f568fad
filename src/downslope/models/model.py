"""What every fitted model has: all that predictions, summaries and the model file need, no rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from downslope.matrices.array_rows import log_probabilities
from downslope.matrices.storage import Storage
from downslope.models.history import History
from downslope.models.noise import Noise
from downslope.models.settings import Settings
from downslope.models.targets import count_scores
from downslope.solvers.result import Result
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError
from downslope.support.threads import parallel_map
from downslope.tables.terms import Terms

_CACHED_SCORES = 1 << 18


@dataclass(frozen=True)
class Assessment:
    """The error on rows that the fit did not see."""

    method: str
    metrics: dict[str, float]


@dataclass(kw_only=True)
class Model(ABC):
    settings: Settings
    terms: Terms
    classes: Array | None
    target_name: str | None
    n_rows: int
    alpha: float
    delta: float | None
    result: Result
    history: History
    assessment: Assessment | None = None
    noise: Noise | None = None
    findings: list[str] = field(default_factory=list)
    log_bias: float = 0.0
    """With `log_target`, what turns a mean logarithm into the logarithm of the mean."""
    source: dict[str, Any] = field(default_factory=dict)
    """What the command line needs to read more files like the training file, and the
    rows' `mean_weight`."""

    @abstractmethod
    def scores_of(self, inputs: Storage) -> Array:
        """For rows that `terms.storage` has encoded."""

    @abstractmethod
    def check_consistent(self) -> None:
        """Kernels do not check their indices, so the sizes in a loaded model must agree."""

    @property
    def degree(self) -> int:
        return self.terms.degree

    @property
    def n_scores(self) -> int:
        return count_scores(self.classes)

    @property
    def mean_weight(self) -> float | None:
        """That of the training rows in the caller's units, or `None` if it was not recorded."""
        value = self.source.get("mean_weight")
        return value if isinstance(value, float) and 0 < value < np.inf else None

    def record_mean_weight(self, mean_weight: float) -> None:
        """`partial_fit` weighs later batches against it."""
        self.source = {**self.source, "mean_weight": float(mean_weight)}

    def scores(self, X: Any, owner: str = "the model") -> Array:
        with np.errstate(all="ignore"):
            return self.checked_scores(self.terms.storage(X, owner))

    def checked_scores(self, inputs: Storage) -> Array:
        with np.errstate(all="ignore"):
            scores = self.scores_of(inputs)
            if not np.isfinite(scores.sum()):
                inputs.check_finite()
                raise InputError("Some values are so large that their predictions overflow.")
        return scores

    def predictions(self, scores: Array) -> Array:
        if self.classes is not None:
            return self.classes[best_classes(scores)]
        return means(self.settings.loss, self.unlogged(scores))

    def unlogged(self, scores: Array) -> Array:
        """The scores as they would be for the target itself, if the fit was to its logarithm."""
        if not self.settings.log_target:
            return scores
        with np.errstate(over="ignore"):
            return np.exp(scores + self.log_bias)

    def probabilities(self, scores: Array) -> Array:
        if self.settings.loss != "log":
            raise InputError(
                f"loss={self.settings.loss!r} gives no probabilities; loss='log' does."
            )
        out = np.empty((len(scores), max(self.n_scores, 2)))
        step = max(_CACHED_SCORES // out.shape[1], 1)
        runs = [slice(start, start + step) for start in range(0, len(out), step)]
        parallel_map(lambda rows: _write_probabilities(scores[rows], out[rows]), runs)
        return out


def means(loss: str, scores: Array) -> Array:
    """A regression's predictions."""
    return np.exp(scores) if loss == "poisson" else scores


def best_classes(scores: Array) -> Index:
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)


def _write_probabilities(scores: Array, out: Array) -> None:
    if scores.ndim == 2:
        np.exp(scores - scores.max(axis=1, keepdims=True), out=out)
        out /= np.einsum("ij->i", out)[:, None]
        return
    out[:, 0], out[:, 1] = (
        scores,
        -scores,
    )  # Each from its own odds, so a small one keeps its digits.
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1.0
    np.divide(1.0, out, out=out)


def class_log_probabilities(scores: Array) -> Array:
    if scores.ndim == 1:
        return np.asarray(-np.logaddexp(0.0, np.column_stack([scores, -scores])))
    return log_probabilities(scores)
