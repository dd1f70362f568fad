"""Kernels that read the rows of a dense matrix in its own dtype and compute in float64.

Each program writes its own partial sums and no kernel uses atomics, so results are reproducible.

`matrix` is a tuple of the values, their row and column strides, the column count, each column's
shift, and the row indices or `None`. `formula` maps a tile of scores and one of `row_inputs` to a
loss, its slope, and an output to store. Arguments that are `None` are compiled out.
"""

import triton
import triton.language as tl


@triton.jit
def _load_shift(matrix: tl.tuple, columns: tl.tensor) -> tl.tensor:
    return tl.load(matrix[4] + columns, columns < matrix[3], other=0.0)


@triton.jit
def _load_rows(matrix: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Return a float64 tile, with zeros past the last column. Every row must exist."""
    values, row_stride, column_stride, column_count, _, row_indices = matrix
    if row_indices is not None:
        rows = tl.load(row_indices + rows)
    pointers = values + rows * row_stride + columns.to(tl.int64) * column_stride
    return tl.load(pointers, columns < column_count, other=0.0).to(tl.float64)


@triton.jit
def _apply_weights(
    values: tl.tensor, weights: tl.tensor, rows: tl.tensor, is_valid: tl.tensor
) -> tl.tensor:
    if weights is not None:
        values *= tl.load(weights + rows, is_valid, other=0.0)
    return tl.where(is_valid, values, 0.0)


@triton.jit(do_not_specialize=["row_count"])
def sum_rows(
    matrix: tl.tuple,
    row_count: tl.tensor,
    coef: tl.tensor,
    row_inputs: tl.tensor,
    weights: tl.tensor,
    formula: tl.constexpr,
    parameters: tl.tensor,
    row_outputs: tl.tensor,
    partial_sums: tl.tensor,
    SUMS_SQUARES: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    PANEL_COUNT: tl.constexpr,
    PANEL_COLUMNS: tl.constexpr,
    STAGE_COUNT: tl.constexpr,
) -> None:
    """For one score a row: the scores, the formula and Z' @ slopes, from a single read.

    A program's row of `partial_sums` gets the loss, the slopes' sum, their products with each
    column, and with `SUMS_SQUARES` their products with each column's square.

    A row is cut into panels that one thread holds together. Few threads then share a row, and so
    few repeat its float64 formula, which would otherwise cost more than the read.
    """
    column_count = matrix[3]
    columns, shifts, column_coefs, products, squares = (), (), (), (), ()
    for panel in tl.static_range(PANEL_COUNT):
        indices = panel * PANEL_COLUMNS + tl.arange(0, PANEL_COLUMNS)[None, :]
        columns += (indices,)
        shifts += (_load_shift(matrix, indices),)
        column_coefs += (tl.load(coef + 1 + indices, indices < column_count, other=0.0),)
        products += (tl.zeros((TILE_ROWS, PANEL_COLUMNS), tl.float64),)
        squares += (tl.zeros((TILE_ROWS, PANEL_COLUMNS), tl.float64),)
    intercept = tl.load(coef)
    losses, slope_sums = tl.zeros((TILE_ROWS, 1), tl.float64), tl.zeros((TILE_ROWS, 1), tl.float64)

    tile_count = tl.cdiv(row_count, TILE_ROWS)
    for index in tl.range(tl.program_id(0), tile_count, tl.num_programs(0), num_stages=STAGE_COUNT):
        rows = tl.cast(index, tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
        is_row, loaded_rows = rows < row_count, tl.minimum(rows, row_count - 1)
        tiles, terms = (), tl.zeros((TILE_ROWS, PANEL_COLUMNS), tl.float64)
        for panel in tl.static_range(PANEL_COUNT):
            tiles += (_load_rows(matrix, loaded_rows, columns[panel]) - shifts[panel],)
            terms += tiles[panel] * column_coefs[panel]
        scores = intercept + tl.sum(terms, 1, keep_dims=True)
        inputs = scores if row_inputs is None else tl.load(row_inputs + rows, is_row, other=0.0)
        loss, slopes, outputs = formula(parameters, 1, scores, inputs)
        if row_outputs is not None:
            # The no-op sum stops Triton from evaluating the formula again in the store's layout.
            tl.store(tl.ravel(row_outputs + rows), tl.sum(outputs, 1), tl.ravel(is_row))
        slopes = _apply_weights(slopes, weights, rows, is_row)
        losses += _apply_weights(loss, weights, rows, is_row)
        slope_sums += slopes
        new_products, new_squares = (), ()
        for panel in tl.static_range(PANEL_COUNT):
            new_products += (products[panel] + tiles[panel] * slopes,)
            new_squares += (squares[panel] + tiles[panel] * slopes * tiles[panel],)
        products, squares = new_products, new_squares

    sums = partial_sums + tl.program_id(0) * (2 + (1 + SUMS_SQUARES) * column_count)
    tl.store(sums, tl.sum(losses))
    tl.store(sums + 1, tl.sum(slope_sums))
    for panel in tl.static_range(PANEL_COUNT):
        pointers, is_column = sums + 2 + columns[panel], columns[panel] < column_count
        tl.store(pointers, tl.sum(products[panel], 0, keep_dims=True), is_column)
        if SUMS_SQUARES:
            tl.store(pointers + column_count, tl.sum(squares[panel], 0, keep_dims=True), is_column)


@triton.jit(do_not_specialize=["row_count", "score_count"])
def map_scores(
    matrix: tl.tuple,
    row_count: tl.tensor,
    coef: tl.tensor,
    score_count: tl.tensor,
    row_inputs: tl.tensor,
    weights: tl.tensor,
    formula: tl.constexpr,
    parameters: tl.tensor,
    row_outputs: tl.tensor,
    row_slopes: tl.tensor,
    partial_sums: tl.tensor,
    HAS_INPUT_PER_SCORE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_SCORES: tl.constexpr,
) -> None:
    """For several scores a row: the scores, the formula, and each row's weighted slopes.

    A program's row of `partial_sums` gets each score's loss, then the sum of its slopes.
    """
    column_count = matrix[3]
    rows = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    classes = tl.arange(0, TILE_SCORES)[None, :]
    is_class = classes < score_count
    scores = tl.zeros((TILE_ROWS, TILE_SCORES), tl.float64)
    for start in range(0, column_count, TILE_COLUMNS):
        columns = start + tl.arange(0, TILE_COLUMNS)
        tile = _load_rows(matrix, tl.minimum(rows, row_count - 1), columns[None, :])
        tile -= _load_shift(matrix, columns[None, :])
        is_coef = (columns[:, None] < column_count) & is_class
        tile_coef = tl.load(
            coef + (1 + columns[:, None]) * score_count + classes, is_coef, other=0.0
        )
        scores = tl.dot(tile, tile_coef, scores, out_dtype=tl.float64)
    scores += tl.load(coef + classes, is_class, other=0.0)

    offsets, is_valid = rows * score_count + classes, (rows < row_count) & is_class
    if row_inputs is None:
        inputs = scores
    elif HAS_INPUT_PER_SCORE:
        inputs = tl.load(row_inputs + offsets, is_valid, other=0.0)
    else:
        inputs = tl.load(row_inputs + rows, rows < row_count, other=0.0)
    loss, slopes, outputs = formula(parameters, score_count, scores, inputs)
    if row_outputs is not None:
        tl.store(row_outputs + offsets, outputs, is_valid)
    if row_slopes is not None:
        rows = tl.broadcast_to(rows, scores.shape)
        loss = _apply_weights(loss, weights, rows, is_valid)
        slopes = _apply_weights(slopes, weights, rows, is_valid)
        tl.store(row_slopes + offsets, slopes, is_valid)
        sums = partial_sums + tl.program_id(0).to(tl.int64) * 2 * score_count + classes
        tl.store(sums, tl.sum(loss, 0, keep_dims=True), is_class)
        tl.store(sums + score_count, tl.sum(slopes, 0, keep_dims=True), is_class)


@triton.jit
def _multiply_tiles(
    matrix: tl.tuple,
    row_count: tl.tensor,
    weights: tl.tensor,
    split_rows: tl.tensor,
    left_start: tl.tensor,
    right_matrix: tl.tuple,
    right_start: tl.tensor,
    partial_sums: tl.tensor,
    TILE_ROWS: tl.constexpr,
    LEFT_COLUMNS: tl.constexpr,
    RIGHT_COLUMNS: tl.constexpr,
) -> None:
    """Store one tile of X' diag(weights) right_matrix, summed over this program's split."""
    left_columns = left_start + tl.arange(0, LEFT_COLUMNS)[:, None]
    right_columns = right_start + tl.arange(0, RIGHT_COLUMNS)[None, :]
    left_shift = _load_shift(matrix, left_columns)
    right_shift = _load_shift(right_matrix, right_columns)
    split = tl.program_id(1).to(tl.int64)
    first_row = split * split_rows
    tile_count = (tl.minimum(row_count - first_row, split_rows) // TILE_ROWS).to(tl.int32)

    sums = tl.zeros((LEFT_COLUMNS, RIGHT_COLUMNS), tl.float64)
    for index in range(tile_count):
        rows = first_row + index * TILE_ROWS + tl.arange(0, TILE_ROWS)
        left = _load_rows(matrix, rows[None, :], left_columns) - left_shift
        right = _load_rows(right_matrix, rows[:, None], right_columns) - right_shift
        if weights is not None:
            right *= tl.load(weights + rows[:, None])
        sums = tl.dot(left, right, sums, out_dtype=tl.float64)
    if split == tl.num_programs(1) - 1:  # Masking the ragged tile in the loop would slow them all.
        rows = first_row + tile_count * TILE_ROWS + tl.arange(0, TILE_ROWS)
        is_row, rows = rows[:, None] < row_count, tl.minimum(rows, row_count - 1)
        left = _load_rows(matrix, rows[None, :], left_columns) - left_shift
        right = _load_rows(right_matrix, rows[:, None], right_columns) - right_shift
        right = _apply_weights(right, weights, rows[:, None], is_row)
        sums = tl.dot(left, right, sums, out_dtype=tl.float64)

    left_count, right_count = matrix[3], right_matrix[3]
    offsets = (split * left_count + left_columns) * right_count + right_columns
    tl.store(
        partial_sums + offsets, sums, (left_columns < left_count) & (right_columns < right_count)
    )


@triton.jit(do_not_specialize=["row_count", "split_rows", "gram_tile_count"])
def sum_cross_products(
    matrix: tl.tuple,
    row_count: tl.tensor,
    weights: tl.tensor,
    split_rows: tl.tensor,
    border: tl.tuple,
    border_sums: tl.tensor,
    gram_tile_count: tl.tensor,
    gram_sums: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    BORDER_COLUMNS: tl.constexpr,
) -> None:
    """X' diag(weights) border, and the tiles of X' diag(weights) X on and above its diagonal.

    `border` is a narrow `matrix`. Grid axis 0 is the output tile, and axis 1 the split of the rows.
    The programs of a split run together, so all but the first find its rows in the L2 cache.
    """
    tile = tl.program_id(0)
    if tile >= gram_tile_count:
        start = (tile - gram_tile_count) * TILE_COLUMNS
        _multiply_tiles(
            matrix, row_count, weights, split_rows, start, border, 0, border_sums,
            TILE_ROWS, TILE_COLUMNS, BORDER_COLUMNS,
        )  # fmt: skip
    elif gram_sums is not None:
        # Tiles are numbered along the columns of the upper triangle.
        right = ((tl.sqrt(8.0 * tile + 2.0) - 1.0) / 2.0).to(tl.int32)
        left = tile - right * (right + 1) // 2
        _multiply_tiles(
            matrix, row_count, weights, split_rows, left * TILE_COLUMNS,
            matrix, right * TILE_COLUMNS, gram_sums, TILE_ROWS, TILE_COLUMNS, TILE_COLUMNS,
        )  # fmt: skip
