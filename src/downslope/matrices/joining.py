"""Copying rows out of several storages into one, and telling whether parts need mixing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from downslope.matrices.hessian import spread_rows
from downslope.matrices.storage import Codes, Storage
from downslope.parts.rows import RowParts
from downslope.support.arrays import Array

_SAMPLED_VALUES, _FEWEST_SAMPLED_ROWS = 1 << 16, 200
_BEYOND_CHANCE = 5.0  # In standard errors.


def joined_storage(storages: Sequence[Storage]) -> Storage:
    dense = np.concatenate([storage.dense_rows() for storage in storages])
    sparse: list[Any] = [storage.sparse_rows() for storage in storages]
    if sparse[0] is None:
        return Storage(np.ascontiguousarray(dense))
    if isinstance(sparse[0], Codes):
        codes = Codes(np.concatenate([part.columns for part in sparse]), sparse[0].width)
        return Storage(np.ascontiguousarray(dense), codes)
    from scipy.sparse import vstack

    return Storage(np.ascontiguousarray(dense), vstack(sparse, format="csr"))


def joined_values(runs: Sequence[Any]) -> Any:
    """Something known for each row, or `None` if it is known for none."""
    return None if runs[0] is None else np.concatenate(runs)


def mixed_if_unlike(rows: RowParts[Any]) -> RowParts[Any]:
    """Descent takes a part at a time, so each must be a fair sample: sorted data is dealt anew."""
    counts, means, variances = map(np.array, zip(*rows.parts.map(_summary), strict=True))
    distances = (means - np.average(means, axis=0, weights=counts)) ** 2 * counts[:, None]
    usual = np.average(variances, axis=0, weights=counts) + 1e-24 * means[0] ** 2
    return rows.mixed() if (distances > _BEYOND_CHANCE**2 * usual).any() else rows


def _summary(part: Any) -> tuple[int, Array, Array]:
    """Of a sample: its rows, and the means and variances of the target and of each column."""
    count = max(int(_SAMPLED_VALUES / (part.storage.values_per_row + 1)), _FEWEST_SAMPLED_ROWS)
    sample = part.take(spread_rows(part.n_rows, min(count, part.n_rows)))
    columns, codes = [sample.target, sample.storage.dense_rows()], sample.storage.sparse_rows()
    values = np.column_stack([*columns, codes.columns] if isinstance(codes, Codes) else columns)
    return len(values), values.mean(axis=0), values.var(axis=0)
