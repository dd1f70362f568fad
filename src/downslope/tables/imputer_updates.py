"""Keeps the imputer of missing values valid and representative while batches arrive."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from downslope.matrices.hessian import spread_rows
from downslope.support.arrays import Array, Index
from downslope.support.indexing import find_indices, take_or_fill
from downslope.tables.encoding import Encoding
from downslope.tables.frames import Table
from downslope.tables.gaps import GapFiller

_SUFFICIENT_ROWS = 512
_ROWS_FOR_NEW_COLUMN = 256
_RIDGE = 1e-9


@dataclass(frozen=True)
class ImputerSample:
    """The rows from which the imputer is refitted, until there have been enough of them."""

    values: Array | None = None
    refit_row_count: int | None = 0
    """The sample size at which to refit next, or `None` once the imputer is final."""

    def update_imputer(
        self, old: Encoding, new: Encoding, table: Table
    ) -> tuple[GapFiller | None, ImputerSample]:
        """Return the imputer for `new`, which extends `old` with `table`, and the next sample."""
        if not new.filling_width:
            return None, ImputerSample(refit_row_count=None)
        imputer, values, refit_row_count = old.filler, self.values, self.refit_row_count
        if (inputs := _list_inputs(new)) != (old_inputs := _list_inputs(old)):
            indices = find_indices(inputs, old_inputs)
            imputer = _reindex_imputer(imputer, indices, new)
            is_number = np.arange(len(indices)) < len(new.numbers)
            if values is not None:
                values = take_or_fill(values.T, indices, np.where(is_number, np.nan, 0)[:, None]).T
            if refit_row_count is None and (indices[is_number] < 0).any():
                refit_row_count = _ROWS_FOR_NEW_COLUMN
        if refit_row_count is None:
            return imputer, self
        rows = spread_rows(table.n_rows, min(table.n_rows, 2 * _SUFFICIENT_ROWS))
        batch = new.filling_values(*new.columns_of(table), rows)
        values = batch if values is None else np.concatenate([values, batch])
        if len(values) < refit_row_count:
            return imputer, ImputerSample(values, refit_row_count)
        if refit_row_count and not np.isnan(values).all(axis=0).any():
            imputer = GapFiller.learn(values, None)
        if len(values) >= _SUFFICIENT_ROWS:
            return imputer, ImputerSample(refit_row_count=None)
        return imputer, ImputerSample(values, 2 * len(values))


def _list_inputs(encoding: Encoding) -> list[tuple[str, ...]]:
    """Return a key for each column of `Encoding.filling_values`."""
    if not encoding.filling_width:
        return []
    levels = [
        (column.name, level)
        for column, width in zip(encoding.categories, encoding.filling_widths, strict=True)
        for level in column.levels[1 : 1 + width]
    ]
    return [*((name,) for name in encoding.number_names), *levels]


def _reindex_imputer(imputer: GapFiller | None, indices: Index, encoding: Encoding) -> GapFiller:
    """New inputs are taken to be uncorrelated with the others."""
    mean, deviation = np.zeros((2, len(indices)))
    for index, column in enumerate(encoding.numbers):
        mean[index], deviation[index] = column.mean, column.typical_deviation
    precision, is_known = np.eye(len(indices)), indices >= 0
    if imputer is None:
        return GapFiller(mean, deviation, precision)
    known = indices[is_known]
    mean[is_known], deviation[is_known] = imputer.mean[known], imputer.deviation[known]
    block = imputer.precision[np.ix_(known, known)]
    if len(known) < len(imputer.mean):  # Marginalise the inputs that were dropped.
        correlation = np.linalg.inv(imputer.precision)[np.ix_(known, known)]
        block = np.linalg.inv(correlation + _RIDGE * np.eye(len(known)))
    precision[np.ix_(is_known, is_known)] = block
    return GapFiller(mean, deviation, precision)
