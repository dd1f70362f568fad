"""The data of one fit, checked and encoded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope.devices.finding import device_named, on_host
from downslope.matrices.basis import Basis
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import spread_rows
from downslope.matrices.joining import joined_values
from downslope.matrices.matrix import SomeRows
from downslope.matrices.moving import moved
from downslope.matrices.storage import Storage
from downslope.models import targets
from downslope.models.data import Data
from downslope.models.given import Given, Weighing, source_of
from downslope.models.model import Model
from downslope.models.settings import Settings
from downslope.parts.base import Answer, added
from downslope.parts.rows import Picks
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError, listed
from downslope.tables.encoding import Encoding
from downslope.tables.frames import Table
from downslope.tables.gaps import joined_with_gaps
from downslope.tables.learning import Request, learn
from downslope.tables.terms import Terms


@dataclass(frozen=True)
class Series:
    """What one of several batches must agree with. The first has no `terms` yet."""

    classes: Array | None
    terms: Terms | None
    owner: str = "the model"
    is_held_out: bool = False
    keeps_unseen_levels: bool = False
    """If the rows have any, they are encoded as for `predict`, with a spare term for each."""

    @classmethod
    def after(cls, model: Model | None, classes: Any, owner: str) -> Series:
        """For the batch that follows `model`, given the caller's list of classes."""
        classes = None if classes is None else np.unique(np.asarray(on_host(classes)))
        if model is None:
            return cls(classes, None, owner)
        if classes is not None and not np.array_equal(classes, np.asarray(model.classes)):
            raise InputError(f"classes is {listed(classes)}, which differs from the first call's.")
        return cls(model.classes, model.terms, owner)

    def known_classes(self) -> Array:
        if self.classes is None:
            raise InputError("The first call of partial_fit needs `classes`, listing them all.")
        return self.classes

    def storage(self, source: Table | Storage) -> Storage:
        assert self.terms is not None
        storage, encoding = self.terms.storage(source, self.owner), self.terms.encoding
        storage.check_finite()
        if encoding is None or (self.keeps_unseen_levels and encoding.has_unseen_levels(storage)):
            return storage
        return encoding.without_spare_levels(storage, as_missing=not self.is_held_out)


@dataclass(frozen=True)
class Training(Data):
    """Rows in memory: all of a fit's data, or one part of it."""

    storage: Storage
    target: Array
    """For classes, positions in `classes`, as floats. With `log_target`, the logarithm."""
    weights: Array | None
    classes: Array | None
    encoding: Encoding | None
    n_given: int
    kept: Index | None
    """Which of the caller's rows these are, if not all, counted from `first_row`."""
    target_name: str | None = None
    first_row: int = 0
    weight_unit: float = 1.0
    """What the caller's weights were divided by."""

    @classmethod
    def prepare(
        cls,
        settings: Settings,
        X: Any,
        y: Any,
        weight: Any = None,
        wanted: Collection[str] = (),
        series: Series | None = None,
        unused: Collection[str] = (),
    ) -> Training:
        """`y` and `weight` may name a table's columns. `Request` explains `wanted` and `unused`."""
        given = validate_rows(settings, X, y, weight, series)
        name = y if isinstance(y, str) else None
        return cls.encode_rows(settings, given, name, series, wanted, unused)

    @classmethod
    def encode_rows(
        cls,
        settings: Settings,
        given: Given,
        name: str | None,
        series: Series | None,
        wanted: Collection[str] = (),
        unused: Collection[str] = (),
    ) -> Training:
        """Encode validated rows, whose target is called `name`."""
        encoding, source = None, given.source
        if series is not None and series.terms is not None:
            encoding, source = series.terms.encoding, series.storage(source)
        elif isinstance(source, Table):
            request = request_for(settings, wanted, unused, expects_more=series is not None)
            encoding, source = learn(source, given.weights, request)
        elif settings.derive:
            raise InputError("derive needs a table, whose columns have names.")
        if settings.device is not None:
            source = moved(source, device_named(settings.device))
        return cls.of(settings, given, source, encoding, given.n_given, name)

    @classmethod
    def of(
        cls,
        settings: Settings,
        given: Given,
        storage: Storage,
        encoding: Encoding | None,
        n_given: int,
        name: str | None,
    ) -> Training:
        values = given.fitted_target(settings), given.weights, given.classes
        first_row, unit = given.first_row, given.weight_unit
        return cls(storage, *values, encoding, n_given, given.kept, name, first_row, unit)

    @classmethod
    def joined(cls, runs: Sequence[Training]) -> Training:
        return replace(
            runs[0],
            storage=joined_with_gaps([run.storage for run in runs]),
            target=joined_values([run.target for run in runs]),
            weights=joined_values([run.weights for run in runs]),
            kept=joined_values([run.row_numbers for run in runs]),
            first_row=0,
        )

    @property
    def n_rows(self) -> int:
        return len(self.target)

    @property
    def total_weight(self) -> float:
        """In the caller's units."""
        return self.weight_unit * float(self.n_rows if self.weights is None else self.weights.sum())

    @property
    def row_numbers(self) -> Index:
        return self.first_row + (np.arange(self.n_rows) if self.kept is None else self.kept)

    def total(
        self,
        work: Callable[[Training], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        return work(self)

    def take(self, rows: SomeRows) -> Training:
        assert not isinstance(rows, Picks)
        return replace(
            self,
            storage=self.storage.take(rows),
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            kept=rows if self.kept is None else self.kept[rows],
        )

    def at_most(self, count: int) -> Training:
        return self if count >= self.n_rows else self.take(spread_rows(self.n_rows, count))

    def at_hand(self, count: int = 0) -> Training:
        return self

    def matrix(self, make: Callable[[Training], HeldMatrix]) -> HeldMatrix:
        return make(self)

    def mixed(self) -> Training:
        return self

    def class_counts(self) -> Array:
        if self.classes is None:
            return np.array([[self.n_rows]])
        return np.bincount(self.target.astype(np.intp), minlength=len(self.classes))[None]


def validate_rows(settings: Settings, X: Any, y: Any, weight: Any, series: Series | None) -> Given:
    """Return the rows that have a target and a weight, not yet encoded."""
    check_target_given(y)
    source = source_of(X)
    given = replace(Given.of(settings, source, y, weight), n_given=source.n_rows)
    if not given.n_rows:
        raise no_rows(y if source.n_rows and isinstance(y, str) else None)
    if series is not None and given.classes is not None:
        given = given.among(series.known_classes())
    if given.weights is not None or settings.class_weight is not None:
        weighing = Weighing.of(settings, given.classes, given.tally())
        given = given.weighed(weighing, series is not None)
    if given.classes is not None:
        targets.check_classes(given.classes)
    elif settings.loss == "poisson" and series is None:
        targets.check_counts(given.target)
    return given


def held_out_like(data: Data, settings: Settings, X: Any, y: Any) -> Training:
    """Other rows, encoded as the data's are."""
    terms = Terms(data.n_inputs, data.encoding, None, Basis.plain(0))
    series = Series(data.classes, terms, is_held_out=True, keeps_unseen_levels=True)
    return Training.prepare(settings, X, y, series=series)


def request_for(
    settings: Settings, wanted: Collection[str], unused: Collection[str], expects_more: bool = False
) -> Request:
    with_season = settings.degree == 1  # Products of the season's waves would repeat each other.
    return Request(wanted, unused, settings.derive, with_season, expects_more)


def check_target_given(y: Any) -> None:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")


def no_rows(target_name: str | None) -> InputError:
    return InputError(
        "There are no rows to fit." if target_name is None else f"{target_name!r} is empty."
    )
