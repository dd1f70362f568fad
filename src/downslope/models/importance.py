"""How much a network leans on each of the user's columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from downslope.matrices.storage import Codes, Storage
from downslope.models.examination import guessing_loss, mean_loss
from downslope.models.network import NetworkModel
from downslope.models.network_design import NetworkDesign
from downslope.models.training import Training
from downslope.support.arrays import Array
from downslope.support.threads import parallel_map
from downslope.tables.terms import number_columns

MOST_COLUMNS = 500
_ROWS = 600


def permutation_importance(
    model: NetworkModel, design: NetworkDesign, data: Training, held_out: Sequence[Training]
) -> dict[str, float] | None:
    """How much the loss grows when a column is shuffled, largest first.

    The unit is the loss of always guessing the same.
    Each member is judged on the rows that it held out, or else on any of `data`.
    """
    generator = np.random.default_rng(0)
    names = model.terms.number_names + [column.name for column, _ in model.terms.categories]
    if len(names) > MOST_COLUMNS:
        return None
    totals = np.zeros(len(names) + 1)
    for member, rows in zip_longest(model.members, held_out):
        rows = data if rows is None else rows
        order = generator.permutation(rows.n_rows)[: _ROWS // len(model.members)]
        totals += _losses(replace(model, members=[member]), design, rows.take(order))
    baseline = guessing_loss(model, design.loss, data)
    growth = (totals[:-1] - totals[-1]) / len(model.members) / (baseline or 1.0)
    return {names[column]: float(growth[column]) for column in np.argsort(-growth, kind="stable")}


def _losses(model: NetworkModel, design: NetworkDesign, data: Training) -> Array:
    """With each column shuffled in turn, and last with none. The rows come in a random order."""
    storage = model.terms.with_spare_levels(data.storage)
    numbers = np.array(number_columns(storage, model.terms.encoding)[storage.locate(slice(None))])
    codes = storage.sparse_rows() if isinstance(storage.sparse, Codes) else None

    def loss_with(column: int) -> float:
        dense, sparse = numbers.copy(), codes and replace(codes, columns=codes.columns.copy())
        at = column - dense.shape[1]
        values = (
            dense[:, column : column + 1]
            if at < 0 or sparse is None
            else sparse.columns[:, at : at + 1]
        )
        values[:] = np.roll(values, 1, axis=0)
        return mean_loss(design.loss, data, model.scores_of(Storage(dense, sparse)))

    n_columns = numbers.shape[1] + (0 if codes is None else codes.columns.shape[1])
    return np.array(parallel_map(loss_with, range(n_columns + 1)))
