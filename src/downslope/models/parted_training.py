"""The data of one fit, when it is in parts. It is checked and encoded as it would be in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import spread_rows
from downslope.matrices.joining import mixed_if_unlike
from downslope.matrices.matrix import Matrix, SomeRows
from downslope.matrices.parted import PartedMatrix
from downslope.matrices.storage import Storage
from downslope.models import targets
from downslope.models.data import Data
from downslope.models.given import Given, Tally, Weighing, counting_rows_from, source_of
from downslope.models.settings import Settings
from downslope.models.training import Training, no_rows
from downslope.parts.base import Answer, Parts, added
from downslope.parts.rows import RowParts
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.lazy import lazy
from downslope.tables.encoding import Encoding
from downslope.tables.frames import Table
from downslope.tables.learning import Request, learn_in_parts

_SPECIMEN_ROWS = 64


@dataclass(frozen=True)
class PartedTraining(Data):
    rows: RowParts[Training]
    classes: Array | None
    encoding: Encoding | None
    n_given: int
    target_name: str | None
    unencoded: tuple[RowParts[Given], Callable[[Given], Training]] | None = None
    """The same rows and what encodes them, so that a sample is encoded only once it is picked."""

    @classmethod
    def prepare(
        cls,
        settings: Settings,
        parts: Parts[tuple[Any, Any, Any]],
        sizes: Sequence[int],
        name: str | None,
        request: Request,
    ) -> PartedTraining:
        """Each part is an X, a y and weights. `name` is the target's."""
        first_rows = np.cumsum([0, *sizes[:-1]]).tolist()
        given = parts.changed_each(partial(_given, settings), first_rows)
        surveys = given.map(_Survey.of)
        rows, classes = _counting(settings, given, surveys, name)
        encoding = None
        if surveys[0].is_table:
            specimen: Any = rows.take(np.arange(1)).gathered().source
            encoding = learn_in_parts(rows, specimen, request)
        elif settings.derive:
            raise InputError("derive needs a table, whose columns have names.")
        encode = partial(_encoded, settings, encoding, name)
        data = cls(rows.changed(encode), classes, encoding, sum(sizes), name, (rows, encode))
        # Other tables take less time to encode than to store.
        if encoding is not None and (encoding.added or any(c.n_gaps for c in encoding.numbers)):
            data = replace(data, rows=data.rows.kept(), unencoded=None)
        if settings.loss == "poisson":
            targets.check_counts(np.array([data.total(lambda part: part.target.max(), max)]))
        return data

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def total(
        self,
        work: Callable[[Training], Answer],
        combine: Callable[[Answer, Answer], Answer] = added,
    ) -> Answer:
        return self.rows.parts.total(work, combine)

    def take(self, rows: SomeRows) -> Data:
        return self._with(self.rows.take(rows))

    def at_most(self, count: int) -> Training:
        picked = spread_rows(self.n_rows, min(count, self.n_rows))
        if self.unencoded is None:
            sample = self.rows.take(picked)
        else:
            given, encode = self.unencoded
            sample = given.take(picked).changed(encode)
        # A cached part's copy of these would keep that whole part in memory.
        bare: RowParts[Training] = sample.changed(partial(replace, encoding=None, classes=None))
        return replace(bare.gathered(), encoding=self.encoding, classes=self.classes)

    def at_hand(self, count: int = 0) -> Training:
        if not count:
            return self._specimen
        return self.at_most(min(count, self.rows.cheap_to_gather(self.n_values / self.n_rows)))

    def matrix(self, make: Callable[[Training], HeldMatrix]) -> Matrix:
        return PartedMatrix(self.rows.changed(make), make(self._specimen))

    def mixed(self) -> Data:
        return self._with(mixed_if_unlike(self.rows))

    def class_counts(self) -> Array:
        if self.classes is None:
            return np.array(self.rows.sizes)[:, None]
        return np.concatenate(self.rows.parts.map(Training.class_counts))

    @lazy
    def _specimen(self) -> Training:
        return self.at_most(_SPECIMEN_ROWS)

    def _with(self, rows: RowParts[Training]) -> Data:
        other = replace(self, rows=rows, unencoded=None)
        vars(other)["_specimen"] = self._specimen
        return other


def _given(settings: Settings, part: tuple[Any, Any, Any], first_row: int) -> Given:
    X, y, weight = part
    with counting_rows_from(first_row):
        return replace(Given.of(settings, source_of(X), y, weight), first_row=first_row)


class _Survey(NamedTuple):
    """What a first look at a part shows."""

    n_rows: int
    classes: Array | None
    tally: Tally | None
    has_weights: bool
    is_table: bool

    @classmethod
    def of(cls, part: Given) -> _Survey:
        if isinstance(part.source, Storage):
            with part.renumbering():
                part.source.check_finite()
        if part.classes is not None:
            targets.check_class_count(part.classes)
        tally, is_table = part.tally() if part.n_rows else None, isinstance(part.source, Table)
        return cls(part.n_rows, part.classes, tally, part.weights is not None, is_table)


def _counting(
    settings: Settings, given: Parts[Given], surveys: Sequence[_Survey], name: str | None
) -> tuple[RowParts[Given], Array | None]:
    """The rows that count, and their classes."""
    rows, classes = RowParts.of(given, [survey.n_rows for survey in surveys]), None
    if not rows.n_rows:
        raise no_rows(name)
    found: list[Any] = [(survey.classes, survey.tally) for survey in surveys if survey.n_rows]
    places = [np.zeros(1, np.intp)] * len(found)
    if settings.task == "classification":
        labels = np.concatenate([labels for labels, _ in found])
        classes, codes = targets.class_codes(labels, len(labels))
        places = np.split(codes.astype(np.intp), np.cumsum([len(own) for own, _ in found])[:-1])
        rows = rows.changed(partial(Given.among, classes=classes))
    if settings.class_weight is not None or any(survey.has_weights for survey in surveys):
        tally = Tally(*np.zeros((2, 1 if classes is None else len(classes))))
        for at, (_, own) in zip(places, found, strict=True):
            tally.totals[at] += own.totals
            tally.heaviest[at] = np.maximum(tally.heaviest[at], own.heaviest)
        weighing = Weighing.of(settings, classes, tally)
        weighed = rows.parts.changed(partial(Given.weighed, weighing=weighing, keeps_classes=False))
        rows = RowParts.of(weighed, weighed.map(lambda part: part.n_rows))
        classes = None if classes is None else classes[weighing.is_present]
    if classes is not None:
        targets.check_classes(classes)
    return rows, classes


def _encoded(
    settings: Settings, encoding: Encoding | None, name: str | None, part: Given
) -> Training:
    source: Any = part.source
    with part.renumbering():
        storage = source if encoding is None else encoding.encode_training(source)
        return Training.of(settings, part, storage, encoding, part.n_rows, name)
