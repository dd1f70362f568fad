"""Seeded data for every loss, and the estimator that goes with each."""

import numpy as np
from oracles import DELTA, QUANTILE, REGRESSION

import downslope as ds

# A loss, with the number of classes if it has any.
CASES = [(loss, 0) for loss in REGRESSION] + [
    (loss, classes) for loss in ("log", "hinge", "squared_hinge") for classes in (2, 3)
]


def estimator(loss, **settings):
    if loss not in REGRESSION:
        return ds.LinearClassifier(loss, **settings)
    own = {"quantile": {"quantile": QUANTILE}, "huber": {"delta": DELTA}}.get(loss, {})
    return ds.LinearRegressor(loss, **own, **settings)


def target_for(loss, classes, X, rng, strength=1.0):
    coef = rng.normal(size=(X.shape[1], classes or 1)) * (np.arange(X.shape[1]) < 10)[:, None]
    scores = X @ coef
    scores = strength * (scores - scores.mean(0)) / scores.std(0)
    if classes:
        y = (scores + rng.gumbel(size=scores.shape)).argmax(1)
        y[: 2 * classes] = np.arange(2 * classes) % classes
        return y
    if loss == "poisson":
        return rng.poisson(np.exp(1 + np.clip(scores[:, 0], -4, 4) / 2)).astype(float)
    return scores[:, 0] + 3 + rng.standard_t(4, len(scores))


def correlated(rng, n_rows, n_columns, shared=1.0):
    return rng.normal(size=(n_rows, n_columns)) + shared * rng.normal(size=(n_rows, 1))
