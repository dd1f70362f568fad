"""The kernels of one float32 training step of a network.

A step is bound by launch latency, so each layer's product is fused with what follows it, and one
kernel computes every layer's gradient and applies the optimizer. All matrices are row-major.
"""

import triton
import triton.language as tl


@triton.jit
def _multiply_matrices(
    left: tl.tensor,
    left_strides: tl.tuple,
    right: tl.tensor,
    right_strides: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    shape: tl.tuple,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return the tile `rows` x `columns` of left @ right. `shape` is (rows, depth, columns)."""
    row_count, depth, column_count = shape
    sums = tl.zeros((rows.shape[0], columns.shape[1]), tl.float32)
    for start in range(0, depth, TILE_DEPTH):
        inner = start + tl.arange(0, TILE_DEPTH)
        left_offsets = rows * left_strides[0] + inner[None, :] * left_strides[1]
        right_offsets = inner[:, None] * right_strides[0] + columns * right_strides[1]
        is_left = (rows < row_count) & (inner[None, :] < depth)
        is_right = (inner[:, None] < depth) & (columns < column_count)
        left_tile = tl.load(left + left_offsets, is_left, other=0.0)
        right_tile = tl.load(right + right_offsets, is_right, other=0.0)
        sums = tl.dot(left_tile, right_tile, sums, input_precision=PRECISION)
    return sums


@triton.jit
def _locate_tile(TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr) -> tl.tuple:
    rows = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    return rows, tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]


@triton.jit
def _compute_weighted_sums(
    inputs: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    shape: tl.tuple,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    _, fan_in, fan_out = shape
    sums = _multiply_matrices(
        inputs, (fan_in, 1), weights, (fan_out, 1), rows, columns, shape, TILE_DEPTH, PRECISION
    )
    return sums + tl.load(biases + columns, columns < fan_out, other=0.0)


@triton.jit
def forward_hidden_layer(
    inputs: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    shape: tl.tuple,
    activation: tl.constexpr,
    parameters: tl.tensor,
    dropout_factors: tl.tensor,
    dropout_stride: tl.tensor,
    outputs: tl.tensor,
    derivatives: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Store the activation of inputs @ weights + biases and its derivative, after dropout."""
    row_count, _, fan_out = shape
    rows, columns = _locate_tile(TILE_ROWS, TILE_COLUMNS)
    is_valid = (rows < row_count) & (columns < fan_out)
    sums = _compute_weighted_sums(
        inputs, weights, biases, rows, columns, shape, TILE_DEPTH, PRECISION
    )
    values, slopes = activation(parameters, fan_out, sums)
    if dropout_factors is not None:
        factors = tl.load(dropout_factors + rows * dropout_stride + columns, is_valid)
        values, slopes = values * factors, slopes * factors
    tl.store(outputs + rows * fan_out + columns, values, is_valid)
    tl.store(derivatives + rows * fan_out + columns, slopes, is_valid)


@triton.jit(do_not_specialize_on_alignment=["target", "row_weights", "row_fractions"])
def forward_output_layer(
    inputs: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    shape: tl.tuple,
    loss: tl.constexpr,
    parameters: tl.tensor,
    target: tl.tensor,
    row_weights: tl.tensor,
    row_fractions: tl.tensor,
    losses: tl.tensor,
    deltas: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Add each score's weighted loss to `losses`, and store the batch loss's slope in `deltas`."""
    row_count, _, score_count = shape
    rows, columns = _locate_tile(TILE_ROWS, TILE_COLUMNS)
    is_row = rows < row_count
    offsets, is_valid = rows * score_count + columns, is_row & (columns < score_count)
    targets = tl.load(target + rows, is_row, other=0.0)
    loss_factors = tl.load(row_weights + rows, is_row)
    slope_factors = tl.load(row_fractions + rows, is_row)
    previous_losses = tl.load(losses + offsets, is_valid)
    scores = _compute_weighted_sums(
        inputs, weights, biases, rows, columns, shape, TILE_DEPTH, PRECISION
    )
    values, slopes, _curvatures = loss(parameters, score_count, scores.to(tl.float64), targets)
    tl.store(losses + offsets, previous_losses + values * loss_factors, is_valid)
    tl.store(deltas + offsets, (slopes * slope_factors).to(tl.float32), is_valid)


@triton.jit
def backpropagate_layer(
    output_deltas: tl.tensor,
    weights: tl.tensor,
    derivatives: tl.tensor,
    shape: tl.tuple,
    input_deltas: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Store (output_deltas @ weights.T) * derivatives."""
    row_count, fan_in, fan_out = shape
    rows, columns = _locate_tile(TILE_ROWS, TILE_COLUMNS)
    offsets, is_valid = rows * fan_in + columns, (rows < row_count) & (columns < fan_in)
    factors = tl.load(derivatives + offsets, is_valid)
    sums = _multiply_matrices(
        output_deltas, (fan_out, 1), weights, (1, fan_out), rows, columns,
        (row_count, fan_out, fan_in), TILE_DEPTH, PRECISION,
    )  # fmt: skip
    tl.store(input_deltas + offsets, sums * factors, is_valid)


@triton.jit
def _update_parameters(
    offsets: tl.tensor,
    is_valid: tl.tensor,
    gradient: tl.tensor,
    state: tl.tuple,
    settings: tl.tuple,
    optimizer: tl.constexpr,
    parameters: tl.tensor,
    step: tl.tensor,
) -> None:
    values, first_moments, second_moments = state
    rates, l1, l2, decayed = settings
    value, first, second = optimizer(
        parameters,
        1,
        gradient,
        tl.load(values + offsets, is_valid),
        tl.load(first_moments + offsets, is_valid),
        tl.load(second_moments + offsets, is_valid),
        tl.load(rates + offsets, is_valid),
        tl.load(l1 + offsets, is_valid),
        tl.load(l2 + offsets, is_valid),
        tl.load(decayed + offsets, is_valid),
        tl.load(step),
        tl.load(step + 1),
        tl.load(step + 2),
    )
    tl.store(values + offsets, value, is_valid)
    tl.store(first_moments + offsets, first, is_valid)
    tl.store(second_moments + offsets, second, is_valid)


@triton.jit(do_not_specialize_on_alignment=["step"])
def update_layers(
    layers: tl.tuple,
    state: tl.tuple,
    settings: tl.tuple,
    optimizer: tl.constexpr,
    parameters: tl.tensor,
    step: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Compute one tile of one layer's gradient, and apply the optimizer to it.

    Each of `layers` is its inputs, its deltas, its shape, and the offsets of its weights and biases
    in the flat arrays of `state` and `settings`. A layer's last row of tiles holds its biases.
    `step` points to the learning rate, followed by each of the optimizer's decays to date.
    """
    tile = tl.program_id(0)
    for index in tl.static_range(len(layers)):
        inputs, deltas, shape, weight_offset, bias_offset = layers[index]
        row_count, fan_in, fan_out = shape
        column_tile_count = tl.cdiv(fan_out, TILE_COLUMNS)
        weight_tile_count = tl.cdiv(fan_in, TILE_ROWS) * column_tile_count
        columns = tile % column_tile_count * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
        if (tile >= 0) & (tile < weight_tile_count):
            rows = tile // column_tile_count * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
            gradient = _multiply_matrices(
                inputs, (1, fan_in), deltas, (fan_out, 1), rows, columns,
                (fan_in, row_count, fan_out), TILE_DEPTH, PRECISION,
            )  # fmt: skip
            _update_parameters(
                weight_offset + rows * fan_out + columns, (rows < fan_in) & (columns < fan_out),
                gradient, state, settings, optimizer, parameters, step,
            )  # fmt: skip
        elif (tile >= 0) & (tile < weight_tile_count + column_tile_count):
            sums = tl.zeros((TILE_DEPTH, TILE_COLUMNS), tl.float32)
            for start in tl.range(0, row_count, TILE_DEPTH, num_stages=4):
                batch_rows = start + tl.arange(0, TILE_DEPTH)[:, None]
                is_delta = (batch_rows < row_count) & (columns < fan_out)
                sums += tl.load(deltas + batch_rows * fan_out + columns, is_delta, other=0.0)
            _update_parameters(
                bias_offset + columns, columns < fan_out, tl.sum(sums, 0, keep_dims=True),
                state, settings, optimizer, parameters, step,
            )  # fmt: skip
        tile -= weight_tile_count + column_tile_count
