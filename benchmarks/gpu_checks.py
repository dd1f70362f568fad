"""Checks that every solver gives the CPU's answer on a device, at a size that runs the kernels."""

from functools import partial

import numpy as np
import torch

import downslope as ds

ROW_COUNT, COLUMN_COUNT = 400_000, 45
DESCENT = {"alpha": 0.01, "batch_size": 1024, "max_epochs": 20}

# Each estimator's target, and the largest difference allowed, as a fraction of the CPU's largest
# coefficient or of its score.
CHECKS = [
    (ds.LinearRegressor(), "real", 1e-9),
    (ds.LinearRegressor(alpha="cv"), "real", 1e-9),
    (ds.LinearRegressor(alpha="cv", l1_ratio=1), "real", 1e-4),
    (ds.LinearRegressor("huber"), "real", 1e-4),
    (ds.LinearRegressor("absolute"), "real", 1e-3),
    (ds.LinearRegressor("poisson"), "count", 1e-4),
    (ds.LinearClassifier(), "binary", 1e-4),
    (ds.LinearClassifier(alpha=0.001, l1_ratio=1), "binary", 1e-4),
    (ds.LinearClassifier(), "multiclass", 1e-4),
    (ds.LinearClassifier("squared_hinge"), "binary", 1e-4),
    (ds.LinearClassifier("hinge", alpha=0.001), "binary", 1e-2),
    (ds.LinearRegressor(**DESCENT), "real", 0.1),
    (ds.MLPRegressor((64, 64), max_epochs=3), "real", 0.05),
    (ds.MLPClassifier(max_epochs=2), "multiclass", 0.05),
]


def create_data(row_count):
    generator = np.random.default_rng(0)
    columns = generator.normal(size=(row_count, COLUMN_COUNT))
    scores = columns @ generator.normal(size=(COLUMN_COUNT, 3)) / COLUMN_COUNT**0.5
    noisy = 2 * scores + generator.gumbel(size=scores.shape)
    targets = {
        "real": noisy[:, 0],
        "count": generator.poisson(np.exp(scores[:, 0] / 2)),
        "binary": noisy[:, 0] > noisy[:, 1],
        "multiclass": noisy.argmax(axis=1),
    }
    return 10 * columns + 1000, targets, generator.uniform(0.5, 2, row_count)


def measure_difference(model, X, y, weights, device):
    def fit(rows):
        model.fit(rows, y, weights)
        return model.coef_.copy() if hasattr(model, "coef_") else model.score(rows, y)

    actual, expected = fit(torch.from_numpy(X).to(device)), fit(X)
    return np.max(np.abs(actual - expected)) / np.max(np.abs(expected))


def list_checks(scale, device):
    """Yield each check's title, a function that measures its difference, and its tolerance."""
    X, targets, weights = create_data(max(int(scale * ROW_COUNT), 5000))
    for dtype, row_weights in ("float32", None), ("float64", weights):
        for model, target, tolerance in CHECKS:
            title = f"{model!r}, {target}, {dtype}" + ", weighted" * (row_weights is not None)
            arguments = model, X.astype(dtype, copy=False), targets[target], row_weights, device
            yield title, partial(measure_difference, *arguments), tolerance
