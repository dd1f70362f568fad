"""A model beside the rows that its pictures are drawn from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope.devices.finding import device_of, on_host
from downslope.matrices.hessian import spread_rows
from downslope.models.evaluation import class_positions
from downslope.models.given import named_columns, source_of
from downslope.models.model import Model
from downslope.models.sampling import MOST_VALUES, gathered
from downslope.models.settings import is_whole
from downslope.models.sources import opened
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError, listed, unknown_column
from downslope.support.lazy import lazy
from downslope.tables.arrays import finite_vector, one_per_row, row_weights
from downslope.tables.frames import label_of
from downslope.views.plots.columns import Columns
from downslope.views.text import counted

MOST_POINTS = 2000
_MOST_ROWS, _MOST_COUNTED_ROWS = 50_000, 2_000_000


@dataclass(frozen=True)
class Sample:
    model: Model
    columns: Columns
    known_target: Array | None
    weights: Array | None
    n_given: int
    """How many rows these were taken from."""

    @classmethod
    def of(
        cls, model: Model, X: Any, y: Any = None, weight: Any = None, *, whole: bool = False
    ) -> Sample:
        """Of the rows that have a target and a weight. `whole` asks for all that memory holds."""
        most = _MOST_COUNTED_ROWS if whole else _MOST_ROWS
        X, y, weight, out_of = gathered(opened(X, model), y, weight, most)
        model = replace(model, target_name=model.target_name or name_of(y))
        if isinstance(y, str) or isinstance(weight, str):
            X, y, weight, _ = named_columns(source_of(X), y, weight, model.classes is None)
        columns = Columns.of(model, X)
        if not columns.n_rows:
            raise InputError("There are no rows to draw.")
        weights = None if weight is None else row_weights(weight, columns.n_rows)
        rows = np.arange(columns.n_rows) if weights is None else np.flatnonzero(weights)
        target = None if y is None else _target(model, y, columns.n_rows, rows)
        n_given = out_of or len(rows)
        if not whole:
            most = min(max(MOST_VALUES // len(columns.kinds), MOST_POINTS), _MOST_ROWS)
            rows = rows[spread_rows(len(rows), min(most, len(rows)))]
        sample = cls(model, columns, target, weights, n_given)
        return sample.take(rows) if whole and device_of(X) is None else sample._copy_of(rows)

    @property
    def n_rows(self) -> int:
        return self.columns.n_rows

    @property
    def target(self) -> Array:
        """In its own units. Classes are positions among the model's."""
        if self.known_target is None:
            raise InputError("This needs the target y: its values, or the name of its column.")
        return self.known_target

    @property
    def target_name(self) -> str:
        return self.model.target_name or "y"

    @property
    def description(self) -> str:
        share = f"{self.n_rows:,} of " * (self.n_rows < self.n_given)
        return share + counted(self.n_given, "row")

    def resolve_column(self, column: str | int) -> str:
        """Return a column's name, given that or its index in `feature_names_in_`."""
        encoding, used_names = self.model.terms.encoding, list(self.columns.kinds)
        name = str(column)
        if is_whole(column):
            names = used_names
            if encoding is not None:
                names = encoding.inputs[: len(encoding.inputs) - len(encoding.added)]
            if not 0 <= int(column) < len(names):
                raise InputError(
                    f"There is no column {column}: they run from 0 to {len(names) - 1}."
                )
            name = names[int(column)]
        if name in used_names:
            return name
        if encoding is not None and name in encoding.left_out:
            raise InputError(f"The model does not use {name!r}, which {encoding.left_out[name]}.")
        raise unknown_column(name, used_names)

    def qualify_label(self, label: str) -> str:
        """Add the row counts to the label of a statistic that is not of all the rows given."""
        return f"{label} ({self.description})" if self.n_rows < self.n_given else label

    @lazy
    def scores(self) -> Array:
        return self.model.scores(self.columns.X)

    @lazy
    def shares(self) -> Array:
        """Each row's part of the total weight."""
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        return np.asarray(weights / weights.sum())

    def take(self, rows: Index) -> Sample:
        """`rows` are distinct and in order."""
        return self if len(rows) == self.n_rows else self._copy_of(rows)

    def _copy_of(self, rows: Index) -> Sample:
        target, weights = (
            None if v is None else v[rows] for v in (self.known_target, self.weights)
        )
        return Sample(self.model, self.columns.take(rows), target, weights, self.n_given)

    def for_model(self, model: Model) -> Sample:
        """The same rows, for another model of the same target."""
        columns = Columns.of(model, self.columns.X)
        return replace(
            self, model=replace(model, target_name=self.model.target_name), columns=columns
        )

    def thinned(self, count: int = MOST_POINTS) -> Sample:
        return self.take(spread_rows(self.n_rows, min(count, self.n_rows)))


def name_of(y: Any) -> str | None:
    name = y if isinstance(y, str) else getattr(y, "name", None)
    is_label = isinstance(name, str) and not hasattr(y, "chunks")  # A Dask array's is its key.
    return name if is_label and name else None


def _target(model: Model, y: Any, n_rows: int, counted_rows: Index) -> Array:
    if model.classes is None:
        return finite_vector(y, "y", n_rows)
    # A class that only weightless rows have is unknown to the model.
    labels = one_per_row(np.asarray(on_host(y)), "y", n_rows)[counted_rows]
    positions = np.zeros(n_rows, dtype=np.intp)
    positions[counted_rows] = class_positions(model.classes, labels, model.target_name or "y")
    return positions


def class_names(model: Model) -> list[str]:
    if model.classes is None:
        raise InputError("This picture is for a classifier, and this model is a regression.")
    return [label_of(label) for label in model.classes.tolist()]


def require_regression(model: Model) -> None:
    if model.classes is not None:
        raise InputError("This picture is for a regression, and this model predicts classes.")


def class_position(model: Model, label: object) -> int:
    """Of the class that a picture is about: by default the last. A regression's is 0."""
    if label is None:
        return 0 if model.classes is None else len(model.classes) - 1
    names = class_names(model)
    if label_of(label) not in names:
        raise InputError(f"There is no class {label_of(label)!r}. They are {listed(names)}.")
    return names.index(label_of(label))


def score_of(model: Model, position: int) -> int:
    """Which of the model's scores is that class's. Two classes share one."""
    return position if model.n_scores > 1 else 0


def class_scores(scores: Array) -> Array:
    """With a column for each class, even of two."""
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def responses(model: Model, scores: Array) -> Array:
    """What a curve shows: a column of predictions, or each class's probability or score."""
    if model.classes is None:
        return model.predictions(scores)[:, None]
    return model.probabilities(scores) if model.settings.loss == "log" else class_scores(scores)


def response_name(model: Model, position: int | None) -> str:
    """For one class, or with `None` for several."""
    name = model.target_name or "y"
    if model.classes is None:
        return name
    kind = "probability" if model.settings.loss == "log" else "score"
    return kind if position is None else f"{kind} of {name} being {class_names(model)[position]}"


def commonest_classes(sample: Sample, count: int) -> Index:
    """Their positions, in the model's order."""
    totals = np.bincount(sample.target, sample.shares, len(class_names(sample.model)))
    return np.sort(np.argsort(-totals, kind="stable")[:count])
