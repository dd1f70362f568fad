"""Descent on a linear model, and epochs of plain networks."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import datasets
import numpy as np
from least_squares import squared_error
from race import OURS, Entrant, Workload, ours, peer

SGD = "sklearn.linear_model.SGDRegressor"
TALL = datasets.regression(1_000_000, 50)
EXACT = ours("LinearRegressor")
EPOCHS = 10


def curved(n_columns):
    def make(seed):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((20_000, n_columns))
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, len(X))
        return SimpleNamespace(X=X, y=(y - y.mean()) / y.std())

    return make


def our_network(name, sizes, batch_size, activation):
    settings = {"optimizer": "adam", "learning_rate": 1e-3, "max_epochs": EPOCHS, "tol": 0}
    settings |= {"hidden_layer_sizes": sizes, "batch_size": batch_size, "validation_fraction": 0}
    entrant = ours("MLPRegressor", activation=activation, **settings)
    return replace(entrant, name=name, read=lambda model: model.predict)


def in_jax(sizes, batch_size):
    """Each epoch is one jitted scan over the shuffled batches."""

    def prepare(data, _):
        import jax
        import jax.numpy as jnp
        import optax

        X, y, adam = jnp.asarray(data.X, "f4"), jnp.asarray(data.y, "f4"), optax.adam(1e-3)

        def predict(layers, rows):
            for weights, bias in layers[:-1]:
                rows = jax.nn.relu(rows @ weights + bias)
            return (rows @ layers[-1][0] + layers[-1][1])[:, 0]

        def step(state, batch):
            gradient = jax.grad(lambda p: jnp.mean((predict(p, batch[0]) - batch[1]) ** 2) / 2)
            updates, moments = adam.update(gradient(state[0]), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        epoch = jax.jit(lambda state, order: jax.lax.scan(step, state, (X[order], y[order]))[0])
        rng, widths = np.random.default_rng(0), [X.shape[1], *sizes, 1]
        first = [
            (jnp.asarray(rng.normal(0, a**-0.5, (a, b)), "f4"), jnp.zeros(b))
            for a, b in pairwise(widths)
        ]

        def train():
            state, used = (first, adam.init(first)), len(y) // batch_size * batch_size
            for _ in range(EPOCHS):
                state = epoch(state, rng.permutation(len(y))[:used].reshape(-1, batch_size))
            layers = jax.block_until_ready(state[0])
            return lambda rows: np.asarray(predict(layers, rows))

        return train

    return Entrant("JAX", prepare, environment="networks", read=lambda predict: predict)


def in_pytorch(sizes, batch_size):
    def prepare(data, _):
        import torch

        X, y = torch.tensor(data.X).float(), torch.tensor(data.y).float()

        def train():
            layers, width = [], X.shape[1]
            for size in sizes:
                layers, width = [*layers, torch.nn.Linear(width, size), torch.nn.ReLU()], size
            network = torch.nn.Sequential(*layers, torch.nn.Linear(width, 1))
            adam = torch.optim.Adam(network.parameters(), fused=True)
            for _ in range(EPOCHS):
                for rows in torch.randperm(len(y)).split(batch_size):
                    adam.zero_grad()
                    torch.nn.functional.mse_loss(network(X[rows])[:, 0], y[rows]).backward()
                    adam.step()
            return lambda rows: network(torch.tensor(rows).float())[:, 0].detach().numpy()

        return train

    return Entrant("PyTorch", prepare, environment="networks", read=lambda predict: predict)


def network(key, target, n_columns, sizes, batch_size, activations=()):
    settings = {"hidden_layer_sizes": sizes, "batch_size": batch_size, "max_iter": EPOCHS, "tol": 0}
    shape = "-".join(map(str, (n_columns, *sizes, 1)))
    scikit_learn = peer("scikit-learn", "sklearn.neural_network.MLPRegressor", **settings)
    return Workload(
        key,
        f"{EPOCHS} epochs, 20k rows, {shape}, batch {batch_size}",
        target,
        curved(n_columns),
        lambda data, predict: np.mean((predict(data.X) - data.y) ** 2),
        0.25,  # All take the same steps, from different starts.
        [
            our_network(OURS, sizes, batch_size, "relu"),
            in_jax(sizes, batch_size),
            in_pytorch(sizes, batch_size),
            replace(scikit_learn, read=lambda model: model.predict),
            *(our_network(f"{OURS} {name}", sizes, batch_size, name) for name in activations),
        ],
    )


OTHER_ACTIVATIONS = ("leaky_relu", "elu", "selu", "gelu", "swish", "sigmoid", "tanh", "identity")
WORKLOADS = [
    Workload(
        "sgd",
        "Five SGD epochs, 1M x 50",
        4,
        TALL,
        squared_error,
        0.05,
        [
            ours("LinearRegressor", optimizer="sgd", batch_size=1, max_epochs=5, tol=0, scale=None),
            peer("SGDRegressor", SGD, penalty=None, max_iter=5, tol=None),
        ],
        EXACT,
    ),
    Workload(
        "descent",
        "Descent at defaults to 1e-4, 1M x 50",
        10,
        TALL,
        squared_error,
        1e-4,
        [
            ours("LinearRegressor", solver="descent"),
            peer("averaged SGDRegressor", SGD, penalty=None, average=True),
            peer("SGDRegressor", SGD, penalty=None),
        ],
        EXACT,
    ),
    network("network-small", 3, 16, (64, 64), 32),
    network("network-shallow", 2, 16, (100,), 200, OTHER_ACTIVATIONS),
    network("network-wide", 1.3, 32, (256, 256, 256), 256),
]
