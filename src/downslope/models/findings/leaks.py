"""Columns that give the target away."""

from collections.abc import Iterator

import numpy as np

from downslope.matrices.storage import Codes
from downslope.models.findings.sample import Sample, standardised
from downslope.support.arrays import Array
from downslope.support.errors import listed

_FEWEST_ROWS = 20
_ENOUGH_ROWS = 2000
_ROWS_PER_LEVEL = 5
_FEWEST_OF_A_CLASS = 5
_MOST_TOGETHER = 4
_UNEXPLAINED_BY_ONE, _UNEXPLAINED_BY_SEVERAL = 5e-4, 1e-7


def leaks(sample: Sample) -> Iterator[str]:
    data = sample.data
    if data.n_inputs < 2 or data.n_rows < _FEWEST_ROWS or not np.ptp(sample.target):
        return
    target = sample.target[sample.is_whole]
    if data.classes is not None:
        columns = _separating(sample.whole_numbers, target)
    elif len(target) < _FEWEST_ROWS or not sample.names or not np.ptp(target):
        columns = []
    else:
        numbers, target = sample.standard_numbers, standardised(target)
        columns = _following(numbers, target) or _adding_up(numbers, target)
    names = [sample.names[column] for column in columns] + _telling_categories(sample)
    if names:
        verb, subject = ("gives", "it is") if len(names) == 1 else ("give", "they are")
        yield (
            f"{listed(names)} {verb} the target away. Unless {subject} known before the target "
            f"is, the fit is too good to be true: use --drop {','.join(names)}."
        )


def _following(columns: Array, target: Array) -> list[int]:
    """Those that each follow the target: in a line, or always one way, as its logarithm does."""
    follows = 1 - (target @ columns) ** 2 < _UNEXPLAINED_BY_ONE
    suspects = np.arange(columns.shape[1])
    for step in len(target) // _FEWEST_ROWS, 1 + len(target) // _ENOUGH_ROWS:  # A few clear most.
        rows = np.argsort(target[::step])
        steps = np.diff(columns[step * rows[:, None], suspects], axis=0)
        is_monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        if not (suspects := suspects[is_monotone]).size:
            return np.flatnonzero(follows).tolist()
    if len(np.unique(target)) >= _FEWEST_ROWS:
        follows[suspects] |= np.count_nonzero(steps, axis=0)[is_monotone] >= _FEWEST_ROWS - 1
    return np.flatnonzero(follows).tolist()


def _adding_up(columns: Array, target: Array) -> list[int]:
    """A few whose weighted sum is the target, picked greedily by Cholesky's elimination."""
    pulls, lengths, unexplained = target @ columns, np.vecdot(columns.T, columns.T), 1.0
    factor, chosen = np.zeros((_MOST_TOGETHER, columns.shape[1])), []
    for overlaps in factor[: columns.shape[1]]:
        gains = pulls**2 / np.maximum(lengths, 1e-12)
        chosen.append(best := int(gains.argmax()))
        if lengths[best] < 1e-12:
            break
        if (unexplained := unexplained - gains[best]) < _UNEXPLAINED_BY_SEVERAL:
            parts = np.linalg.lstsq(columns[:, chosen], target, rcond=None)[0]
            return sorted(np.array(chosen)[parts**2 > _UNEXPLAINED_BY_SEVERAL].tolist())
        overlaps[:] = (columns[:, best] @ columns - factor[:, best] @ factor) / lengths[best] ** 0.5
        pulls -= overlaps * (pulls[best] / overlaps[best])
        lengths -= overlaps**2
    return []


def _separating(numbers: Array, labels: Array) -> list[int]:
    """Those in which no two classes overlap."""
    labels = labels.astype(np.int16)
    counts = np.bincount(labels)
    if np.count_nonzero(counts >= _FEWEST_OF_A_CLASS) < 2:
        return []
    by_class = numbers.T.take(np.argsort(labels, kind="stable"), axis=1)
    starts = (np.cumsum(counts) - counts)[counts > 0]
    low, high = (
        np.sort(end.reduceat(by_class, starts, axis=1)) for end in (np.minimum, np.maximum)
    )
    return np.flatnonzero((high[:, :-1] < low[:, 1:]).all(axis=1)).tolist()


def _telling_categories(sample: Sample) -> list[str]:
    """Those whose level settles the target."""
    encoding, codes, names = sample.data.encoding, sample.data.storage.sparse_rows(), []
    if encoding is None or not isinstance(codes, Codes):
        return []
    target = standardised(sample.target)
    for category, levels in zip(encoding.categories, codes.columns.T.astype(np.intp), strict=True):
        counts, totals = np.bincount(levels), np.bincount(levels, target)
        unexplained = 1 - (totals**2 / np.maximum(counts, 1)).sum()
        has_company = counts[levels] >= _ROWS_PER_LEVEL
        if unexplained < _UNEXPLAINED_BY_ONE and target[has_company] @ target[has_company] > 0.5:
            names.append(category.name)
    return names
