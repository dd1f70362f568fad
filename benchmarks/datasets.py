"""Seeded inputs. They need only NumPy, SciPy and pandas, so every environment makes the same."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

TABLES = Path(os.environ.get("TABLES", Path(__file__).parent / "../../shared/data/tables"))


def correlated(rng, n_rows, n_columns, neighbours):
    """Gaussian columns, each correlated with the next."""
    X = rng.standard_normal((n_columns, n_rows))
    for j in range(1, n_columns):
        X[j] = neighbours * X[j - 1] + np.sqrt(1 - neighbours**2) * X[j]
    return np.ascontiguousarray(X.T)


def regression(n_rows, n_columns, informative=None, heavy_tails=False):
    def make(seed):
        rng = np.random.default_rng(seed)
        X, coef = correlated(rng, n_rows, n_columns, 0.7), rng.standard_normal(n_columns)
        coef[rng.permutation(n_columns)[informative or n_columns :]] = 0
        noise = rng.standard_t(3, n_rows) if heavy_tails else rng.standard_normal(n_rows)
        return SimpleNamespace(X=X, y=X @ coef + 1 + noise * np.linalg.norm(coef) / 2)

    return make


def classification(n_rows, n_columns, n_classes=2, raw_units=False):
    def make(seed):
        rng = np.random.default_rng(seed)
        X = correlated(rng, n_rows, n_columns, 0.9)
        coef = rng.standard_normal((n_columns, n_classes)) * 1.5 / np.sqrt(n_columns)
        y = (X @ coef + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
        if raw_units:
            X = (X + rng.uniform(0, 5, n_columns)) * 10 ** rng.uniform(-2, 4, n_columns)
        return SimpleNamespace(X=X, y=y)

    return make


def documents(n_rows, n_columns, per_row=50):
    """Rows of unit length, whose entries fall on columns by Zipf's law."""

    def make(seed):
        from scipy import sparse

        rng = np.random.default_rng(seed)
        odds = 1 / np.arange(1, n_columns + 1)
        columns = rng.choice(n_columns, n_rows * per_row, p=odds / odds.sum()).astype(np.int32)
        starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
        X = sparse.csr_matrix((np.ones(len(columns)), columns, starts), (n_rows, n_columns))
        X.sum_duplicates()
        X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1).A1), np.diff(X.indptr))
        scores = X @ (rng.standard_normal(n_columns) * (rng.random(n_columns) < 0.2))
        scores = 3 * (scores - scores.mean()) / scores.std()
        return SimpleNamespace(X=X, y=(scores + rng.logistic(size=n_rows) > 0).astype(int))

    return make


def table(n_rows, n_numbers=16, levels=(5, 10, 300, 1000)):
    """Each `block` is another sample of rows from the same population."""

    def make(seed, block=0):
        import pandas as pd

        effects, rng = np.random.default_rng(seed), np.random.default_rng([seed, block + 1])
        numbers = correlated(rng, n_rows, n_numbers, 0.7)
        y = numbers @ effects.standard_normal(n_numbers) + rng.standard_normal(n_rows)
        X = pd.DataFrame(numbers, columns=[f"n{j}" for j in range(n_numbers)])
        for j, count in enumerate(levels):
            codes = rng.integers(0, count, n_rows)
            y += effects.standard_normal(count)[codes]
            X[f"c{j}"] = pd.Categorical.from_codes(codes, [f"v{k:04}" for k in range(count)])
        return SimpleNamespace(X=X, y=y)

    return make
