"""Which rows each round of cross-validation holds out."""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope.matrices.matrix import Split
from downslope.models.data import Data
from downslope.models.dealing import Hand, deal
from downslope.models.settings import Settings, is_whole, is_word
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError

USUAL_FOLDS = 5


class _Listed(NamedTuple):
    numbers: Index
    target: Array
    n_given: int
    n_rows: int


class Splits:
    """Calling it gives a fit's splits, which are made only once, and only if they are needed."""

    def __init__(self, settings: Settings, data: Data) -> None:
        self._settings, self._data, self._made = settings, data, list[Split]()

    def __call__(self) -> list[Split]:
        self._made = self._made or make_splits(self._settings, self._data)
        return self._made


def make_splits(settings: Settings, data: Data) -> list[Split]:
    cv = settings.cv
    if is_word(cv, "auto") or is_whole(cv):
        count = min(USUAL_FOLDS, data.n_rows) if is_word(cv, "auto") else cv
        if data.n_rows < max(count, 2):
            raise InputError(
                f"Cross-validation with {max(count, 2):,} folds needs as many rows, but there "
                f"are {data.n_rows:,} (n_samples={data.n_rows})."
            )
        return deal(data, settings.generator(), partial(_folds, count))
    rows = _row_by_row(data)
    splits = [_given_split(rows, *pair) for pair in _given_pairs(cv, rows)]
    splits = [
        split for split in splits if len(split.held_out) and len(split.training_rows(data.n_rows))
    ]
    if not splits:
        raise InputError("cv gave no split with rows on both sides.")
    held_out = np.concatenate([np.asarray(split.held_out) for split in splits])
    if len(held_out) == data.n_rows and np.bincount(held_out).max() > 1:
        # As many held-out rows as rows would pass for a partition.
        return [Split(split.held_out, split.training_rows(data.n_rows)) for split in splits]
    return splits


def _folds(count: int, n_dealt: int) -> list[Hand]:
    return [partial(_is_in_fold, fold, count) for fold in range(min(count, n_dealt))]


def _is_in_fold(fold: int, count: int, places: Index) -> Array:
    return np.asarray(places - places // count * count == fold)  # NumPy's `%` is slower.


def _row_by_row(data: Data) -> _Listed:
    """A splitter needs every row's target in one place."""
    runs = data.total(lambda part: [(part.row_numbers, part.target)], operator.iadd)
    numbers, target = map(np.concatenate, zip(*runs, strict=True))
    order = np.argsort(numbers, kind="stable")
    return _Listed(numbers[order], target[order], data.n_given, data.n_rows)


def _given_pairs(cv: Any, data: _Listed) -> list[tuple[Any, Any]]:
    if not hasattr(cv, "split"):
        return list(cv)
    target = np.zeros(data.n_given)
    target[data.numbers] = data.target
    try:
        return list(cv.split(np.empty((data.n_given, 1)), target))
    except ValueError as problem:
        raise InputError(
            f"cv could not split the rows: {problem} A splitter that needs groups can be given "
            "as a list: cv=list(splitter.split(X, y, groups))."
        ) from None


def _given_split(data: _Listed, training: Any, held_out: Any) -> Split:
    training, held_out = _our_rows(data, training), _our_rows(data, held_out)
    uses = np.bincount(np.concatenate([training, held_out]), minlength=data.n_rows)
    return Split(held_out) if (uses == 1).all() else Split(held_out, training)


def _our_rows(data: _Listed, given: Any) -> Index:
    """The caller's row numbers as ours, without the rows that do not count."""
    positions: Array = np.full(data.n_given, -1)
    positions[data.numbers] = np.arange(data.n_rows)
    try:
        rows = positions[np.asarray(given)] if len(given) else positions[:0]
    except IndexError:
        raise InputError(f"cv must name rows by position, from 0 to {data.n_given - 1}.") from None
    return np.sort(rows[rows >= 0])
