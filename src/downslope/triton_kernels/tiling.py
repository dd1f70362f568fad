"""Tile sizes and grids.

They depend on the shapes alone, never on timings or on the device, so that sums are always taken
in the same order.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from triton import cdiv, next_power_of_2

from downslope.support.arrays import DeviceArray

Grid: TypeAlias = tuple[int, ...]
Options: TypeAlias = dict[str, int | str]
"""A kernel's compile-time arguments and launch options."""

MAX_FUSED_COLUMNS = 4096
MAX_SCORES = 64

_WARP_SIZE = 32
_VECTOR_BYTES = 16
_MIN_DOT_SIZE = 16
_MIN_SPLIT_ROWS = 512


class RowSumTile(NamedTuple):
    values_per_thread: int
    """Of one row."""
    rows_per_thread: int
    warp_count: int
    stage_count: int
    grid_warp_count: int


class ProductTile(NamedTuple):
    """One program's output tile of a matrix product, and its step along the summed axis."""

    rows: int
    columns: int
    depth: int
    warp_count: int
    stage_count: int
    precision: str = "ieee"

    def plan_launch(self, row_count: int, depth: int, column_count: int) -> tuple[Grid, Options]:
        """Return the grid that covers the product's output, and the kernel's options."""
        return (cdiv(row_count, self.rows), cdiv(column_count, self.columns)), {
            "TILE_ROWS": self.rows,
            "TILE_COLUMNS": self.columns,
            "TILE_DEPTH": max(min(self.depth, next_power_of_2(depth)), _MIN_DOT_SIZE),
            "PRECISION": self.precision,
            **_format_launch_options(self.warp_count, self.stage_count),
        }

    def widen_to(self, column_count: int) -> ProductTile:
        """Return a tile of `column_count` columns, with less depth to save shared memory."""
        columns = max(self.columns, next_power_of_2(column_count))
        depth = max(self.depth * self.columns // columns, _MIN_DOT_SIZE)
        return self._replace(columns=columns, depth=depth)


ROW_SUMS = RowSumTile(16, 1, 4, 3, 4224)
SCORES = ProductTile(64, 16, 32, 4, 3)
GRAM = ProductTile(64, 8, 32, 4, 3)
"""Its `columns` are those of the border. The Gram matrix's own tiles are square."""
TRANSPOSED_PRODUCT = ProductTile(128, 16, 32, 4, 3)
CROSS_PRODUCT_PROGRAM_COUNT = 4096

FORWARD = ProductTile(32, 32, 64, 4, 4, "tf32x3")
OUTPUT = ProductTile(16, 16, 64, 4, 4, "tf32x3")
BACKWARD = ProductTile(32, 32, 64, 4, 4, "tf32x3")
UPDATE = ProductTile(32, 32, 32, 4, 5, "tf32x3")


class CrossProductPlan(NamedTuple):
    grid: Grid
    split_rows: int
    gram_tile_count: int
    options: Options


def plan_row_sums(values: DeviceArray, row_count: int) -> tuple[Grid, Options]:
    """For `passes.sum_rows` on `row_count` rows of the tensor `values`."""
    width, vector_width = next_power_of_2(values.shape[1]), _VECTOR_BYTES // values.element_size()
    panel_count = max(min(ROW_SUMS.values_per_thread, width) // vector_width, 1)
    threads_per_row = max(width // panel_count // vector_width, 1)
    warp_count = max(ROW_SUMS.warp_count, threads_per_row // _WARP_SIZE)
    tile_rows = ROW_SUMS.rows_per_thread * _WARP_SIZE * warp_count // threads_per_row
    return (min(cdiv(row_count, tile_rows), ROW_SUMS.grid_warp_count // warp_count),), {
        "TILE_ROWS": tile_rows,
        "PANEL_COUNT": panel_count,
        "PANEL_COLUMNS": width // panel_count,
        "STAGE_COUNT": ROW_SUMS.stage_count,
        **_format_launch_options(warp_count, ROW_SUMS.stage_count),
    }


def plan_scores(row_count: int, score_count: int) -> tuple[Grid, Options]:
    """For `passes.map_scores`."""
    tile = SCORES.widen_to(score_count)
    return (cdiv(row_count, tile.rows),), {
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.depth,
        "TILE_SCORES": tile.columns,
        **_format_launch_options(tile.warp_count, tile.stage_count),
    }


def plan_cross_products(
    row_count: int, column_count: int, border_width: int, has_gram: bool
) -> CrossProductPlan:
    """For `passes.sum_cross_products`."""
    tile = (GRAM if has_gram else TRANSPOSED_PRODUCT).widen_to(border_width)
    border_tile_count = cdiv(column_count, tile.rows)
    gram_tile_count = has_gram * border_tile_count * (border_tile_count + 1) // 2
    tile_count = gram_tile_count + border_tile_count
    max_split_count = max(CROSS_PRODUCT_PROGRAM_COUNT // tile_count, 1)
    split_rows = (
        cdiv(max(cdiv(row_count, max_split_count), _MIN_SPLIT_ROWS), tile.depth) * tile.depth
    )
    options: Options = {
        "TILE_ROWS": tile.depth,
        "TILE_COLUMNS": tile.rows,
        "BORDER_COLUMNS": tile.columns,
        **_format_launch_options(tile.warp_count, tile.stage_count),
    }
    grid = tile_count, cdiv(row_count, split_rows)
    return CrossProductPlan(grid, split_rows, gram_tile_count, options)


def _format_launch_options(warp_count: int, stage_count: int) -> Options:
    """Fused multiply-adds are requested because Triton's default is to change."""
    return {"num_warps": warp_count, "num_stages": stage_count, "enable_fp_fusion": True}
