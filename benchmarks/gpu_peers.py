"""The peers of `gpu.py`, written as an expert would write them for one device.

Linear peers return the intercept and coefficients as one tensor. Iterative ones pass every
iterate to `is_done`, so that they can be told in hindsight when to stop.
"""

import contextlib
import os
from itertools import pairwise

import torch

CHUNK_ROWS = 1 << 20
MAX_EVALUATIONS = 300
PRECISIONS = {"TF32": torch.float32, "float32": torch.float32, "float64": torch.float64}


@contextlib.contextmanager
def allow_tf32(is_allowed=True):
    previous = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if is_allowed else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(previous)


def compute_gram(X, precision, row_factors=None):
    """Return X.T @ X in float64, from products of chunks in the named precision."""
    gram = X.new_zeros(X.shape[1], X.shape[1], dtype=torch.float64)
    with allow_tf32(precision == "TF32"):
        for start in range(0, len(X), CHUNK_ROWS):
            chunk = X[start : start + CHUNK_ROWS].to(PRECISIONS[precision])
            if row_factors is not None:
                chunk = chunk * row_factors[start : start + CHUNK_ROWS, None].to(chunk.dtype)
            gram += chunk.T @ chunk
    return gram


def solve_bordered(gram, column_sums, total, right_side):
    """Solve the system of `gram`, bordered by the intercept's row and column."""
    border = torch.cat([total[None], column_sums]).double()
    matrix = torch.cat([border[None], torch.cat([border[1:, None], gram], 1)])
    return torch.cholesky_solve(right_side.double()[:, None], torch.linalg.cholesky(matrix))[:, 0]


def solve_normal_equations(X, y, precision):
    right_side = torch.cat([y.sum()[None], y @ X])
    return solve_bordered(compute_gram(X, precision), X.sum(0), X.new_tensor(len(X)), right_side)


def compute_derivatives(loss, scores, y):
    """Return the summed loss, and its slopes and curvatures by the scores."""
    if loss == "softmax":
        log_probabilities, index = scores.log_softmax(1), y[:, None]
        value = -log_probabilities.gather(1, index).sum(dtype=torch.float64)
        slopes = log_probabilities.exp_()
        return value, slopes.scatter_(1, index, -1.0, reduce="add"), None
    if loss == "poisson":
        means = scores.exp()
        return (means - y * scores).sum(dtype=torch.float64), means - y, means
    means = scores.sigmoid()
    values = torch.nn.functional.binary_cross_entropy_with_logits(scores, y, reduction="none")
    return values.sum(dtype=torch.float64), means - y, means * (1 - means)


def evaluate_loss(loss, X, y, coef):
    coef = coef.to(X.dtype)
    value, slopes, curvatures = compute_derivatives(loss, X @ coef[1:] + coef[0], y)
    return value, torch.cat([slopes.sum(0, keepdim=True), X.T @ slopes]), curvatures


def create_start(loss, X, y):
    shape = (1 + X.shape[1], int(y.max()) + 1) if loss == "softmax" else (1 + X.shape[1],)
    coef = X.new_zeros(shape, dtype=torch.float64)
    if loss == "poisson":
        coef[0] = y.mean().log()
    return coef


def run_newton(loss, X, y, is_done):
    """Gradients are in the data's precision, and the Hessian in TF32."""
    coef = create_start(loss, X, y)
    for _ in range(MAX_EVALUATIONS // 10):
        _, gradient, curvatures = evaluate_loss(loss, X, y, coef)
        gram = compute_gram(X, "TF32", curvatures.sqrt())
        coef = coef - solve_bordered(gram, curvatures @ X, curvatures.sum(), gradient)
        if is_done(coef):
            break
    return coef


def run_lbfgs(loss, X, y, is_done):
    coef = create_start(loss, X, y)
    optimizer = torch.optim.LBFGS(
        [coef],
        max_iter=MAX_EVALUATIONS,
        max_eval=MAX_EVALUATIONS,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def evaluate():
        if is_done(coef):
            raise StopIteration
        value, gradient, _ = evaluate_loss(loss, X, y, coef)
        coef.grad = gradient.double() / len(X)
        return value / len(X)

    with contextlib.suppress(StopIteration):
        optimizer.step(evaluate)
    return coef


def prepare_torch_network(X, y, hidden_sizes, batch_size, epoch_count, learning_rate):
    """Return a function that trains with fused Adam and TF32. The graph is captured beforehand."""
    sizes, layers = [X.shape[1], *hidden_sizes, 1], []
    for fan_in, fan_out in pairwise(sizes):
        layers += [torch.nn.Linear(fan_in, fan_out, device=X.device), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(
        model.parameters(), lr=learning_rate, fused=True, capturable=X.is_cuda
    )
    batch = torch.arange(batch_size, device=X.device)

    def step():
        optimizer.zero_grad()
        with allow_tf32():
            torch.nn.functional.mse_loss(model(X[batch])[:, 0], y[batch]).backward()
        optimizer.step()

    replay_step = step
    if X.is_cuda:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        replay_step = graph.replay

    def train(step=step):  # The default keeps alive all that the graph reads.
        for layer in model[::2]:
            layer.reset_parameters()
        for state in optimizer.state.values():
            for values in state.values():
                values.zero_()
        for _ in range(epoch_count):
            order = torch.randperm(len(X), device=X.device)[: len(X) - len(X) % batch_size]
            for indices in order.view(-1, batch_size):
                batch.copy_(indices)
                replay_step()
        return lambda rows: model(rows)[:, 0].detach()

    return train


def prepare_jax_network(X, y, hidden_sizes, batch_size, epoch_count, learning_rate):
    """Return a function that trains with one compiled `scan` an epoch, in JAX's default TF32."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp
    import optax

    inputs, target = jnp.from_dlpack(X.contiguous()), jnp.from_dlpack(y.contiguous())
    optimizer, sizes = optax.adam(learning_rate), [X.shape[1], *hidden_sizes, 1]

    def predict(layers, rows):
        for weights, biases in layers[:-1]:
            rows = jax.nn.relu(rows @ weights + biases)
        return (rows @ layers[-1][0] + layers[-1][1])[:, 0]

    def step(state, batch):
        layers, moments = state
        gradient = jax.grad(lambda at: jnp.mean((predict(at, batch[0]) - batch[1]) ** 2))(layers)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(layers, updates), moments), None

    @jax.jit
    def run_epoch(state, key, inputs, target):
        order = jax.random.permutation(key, len(X))[: len(X) - len(X) % batch_size]
        order = order.reshape(-1, batch_size)
        return jax.lax.scan(step, state, (inputs[order], target[order]))[0]

    @jax.jit
    def initialize(key):
        shapes = zip(jax.random.split(key, len(sizes) - 1), pairwise(sizes), strict=True)
        layers = [
            (jax.random.uniform(own, shape, minval=-1) / shape[0] ** 0.5, jnp.zeros(shape[1]))
            for own, shape in shapes
        ]
        return layers, optimizer.init(layers)

    def train():
        state = initialize(jax.random.key(0))
        for epoch in range(epoch_count):
            state = run_epoch(state, jax.random.key(epoch + 1), inputs, target)
        layers = jax.block_until_ready(state[0])
        return lambda rows: torch.from_dlpack(predict(layers, jnp.from_dlpack(rows.clone())))

    return train
