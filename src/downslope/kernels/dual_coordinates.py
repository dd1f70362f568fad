"""Coordinate ascent on the slopes of a kinked loss, one row at a time."""

from downslope.formulas.penalties import shrunk
from downslope.kernels.compiling import Kernel
from downslope.kernels.tiles import Block, entry, fill_tile, span
from downslope.kernels.vectors import LANES, filled, load, store, total
from downslope.support.arrays import Array, Index


@Kernel
def sweep_rows(
    block: Block,
    order: Index,
    kinks: Array,
    slopes: Array,
    tile: Array,
    give: Array,
    reach: Array,
    unshrunk: Array,
) -> None:
    """Move each row's slope to its best value, keeping `unshrunk` in step.

    `order` says where the block's rows are in `slopes` and in `kinks`, whose columns are the
    kink's place and the lowest and highest slope. A coefficient is `unshrunk` moved towards zero
    by `reach`, which is empty without an L1 term. It falls by `give` for each unit of gradient.
    """
    width = tile.shape[1]
    sparse_give, sparse_reach, sparse_unshrunk = give[width:], reach[width:], unshrunk[width:]
    for i in range(order.size):
        fill_tile(block, i, 1, tile)
        scores, responses = filled(0.0), filled(0.0)
        for j in range(0, width, LANES):
            values, coefs = load(tile, (0, j)), load(unshrunk, j)
            scores += values * (shrunk(coefs, load(reach, j)) if reach.size else coefs)
            responses += values * values * load(give, j)
        score, response = total(scores), total(responses)
        start, stop = span(block.sparse, block.rows[i])
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            coef = sparse_unshrunk[column]
            score += value * (shrunk(coef, sparse_reach[column]) if reach.size else coef)
            response += value * value * sparse_give[column]

        row = order[i]
        wanted = slopes[row] + (score - kinks[row, 0]) / max(response, 1e-300)
        slope = min(max(wanted, kinks[row, 1]), kinks[row, 2])
        change = slope - slopes[row]
        if change == 0.0:
            continue
        slopes[row] = slope
        for j in range(0, width, LANES):
            store(unshrunk, j, load(unshrunk, j) - change * load(tile, (0, j)) * load(give, j))
        for position in range(start, stop):
            column, value = entry(block.sparse, position)
            sparse_unshrunk[column] -= change * value * sparse_give[column]
