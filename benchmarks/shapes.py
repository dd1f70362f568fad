"""Time downslope on many shapes and calls, each beside the nearest scikit-learn call.

A fit's peer gets its best solver, and the loosest tolerance that reaches downslope's objective. One
that is still short of it when its time is up is marked inexact, and its time is a lower bound.
Cross-validation tries the same alphas on as many folds, with the peer at its default tolerance.
Standard errors and intervals are set beside statsmodels, and model files beside joblib.
"""

import argparse
import fnmatch
import gc
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import joblib
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from race import TOLERANCES
from sklearn import linear_model as lm
from sklearn import neural_network, preprocessing
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

import downslope as ds

SECONDS_OF_REPEATS, SECONDS_OF_SEARCH = 0.15, 1.0
ALPHAS = np.geomspace(1e-1, 1e-4, 10)
FOLDER = tempfile.TemporaryDirectory()


class Job(NamedTuple):
    """Each peer is a list of calls, from the loosest to the tightest."""

    ours: Callable[[], Any]
    peers: dict[str, list[Callable[[], Any]]]
    objective: Callable[[Any], float] | None = None
    without_inference: Callable[[], Any] | None = None


def numbers(n_rows, n_columns, loss="squared", n_classes=2, form=np.asarray):
    if loss in ("log", "hinge", "squared_hinge"):
        data = datasets.classification(n_rows, n_columns, n_classes)(0)
    else:
        data = datasets.regression(n_rows, n_columns, heavy_tails=loss != "squared")(0)
        data.y /= data.y.std()
    if loss == "poisson":
        data.y = np.random.default_rng(0).poisson(np.exp(data.y.clip(-3, 3) / 2))
    return form(data.X), data.y


def table(n_rows, n_numbers, levels=(), loss="squared", form=lambda frame: frame):
    data = datasets.table(n_rows, n_numbers, levels)(0)
    noise = np.random.default_rng(0).logistic(size=n_rows)
    y = data.y if loss == "squared" else 2 * data.y / data.y.std() + noise > 0
    return form(data.X), y


def as_text(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))


def objective_of(ours, X, y, weights):
    """The objective that `ours` minimises, for any fitted linear model or pipeline."""
    alpha, sign = 0 if ours.alpha == "auto" else ours.alpha, 2.0 * y - 1

    def huber(errors):
        curved = np.minimum(errors, ours.delta)
        return curved * (errors - curved / 2)

    def log_loss(s):
        s = np.column_stack([np.zeros(len(s)), s]) if s.ndim == 1 else s
        return np.logaddexp.reduce(s, axis=1) - s[np.arange(len(s)), y.astype(int)]

    loss = {
        "squared": lambda s: (s - y) ** 2 / 2,
        "absolute": lambda s: abs(s - y),
        "quantile": lambda s: np.maximum(ours.quantile * (y - s), (1 - ours.quantile) * (s - y)),
        "huber": lambda s: huber(abs(s - y)),
        "poisson": lambda s: s - y - y * np.log(s / np.maximum(y, 1)),
        "log": log_loss,
        "hinge": lambda s: np.maximum(1 - sign * s, 0),
        "squared_hinge": lambda s: np.maximum(1 - sign * s, 0) ** 2,
    }[ours.loss]

    def objective(model):
        scores = model.decision_function(X) if is_classifier(model) else model.predict(X)
        w = np.float64((model[-1] if isinstance(model, Pipeline) else model).coef_)
        penalty = ours.l1_ratio * abs(w).sum() + (1 - ours.l1_ratio) / 2 * (w**2).sum()
        return np.average(loss(np.float64(scores)), weights=weights) + alpha * penalty

    return objective


def encoded(peer, X):
    """With one-hot encoding in front, if the table needs it."""
    names = [name for name in getattr(X, "columns", ()) if name.startswith("c")]
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, names), remainder="passthrough")
    return make_pipeline(steps, peer) if names else peer


def name_of(peer):
    peer = getattr(peer, "estimator", peer)
    solver = getattr(peer, "solver", "auto")
    return type(peer).__name__ + ("" if solver in ("auto", "adam", "highs") else f" {solver}")


def fit(data, ours, *peers, weighted=False, same_objective=True):
    X, y = data
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y)) if weighted else None
    given = {"sample_weight": weights / weights.mean()} if weighted else {}

    def calls(peer):
        is_direct = getattr(peer, "solver", "") == "cholesky" or not hasattr(peer, "tol")
        tols = [{}] if is_direct or not same_objective else [{"tol": t} for t in TOLERANCES[2:]]
        return [partial(encoded(clone(peer).set_params(**t), X).fit, X, y, **given) for t in tols]

    plain = clone(ours).set_params(inference=False)
    return Job(
        partial(ours.fit, X, y, **given),
        {name_of(peer): calls(peer) for peer in peers},
        objective_of(ours, X, y, weights) if same_objective else None,
        partial(plain.fit, X, y, **given) if hasattr(X, "columns") else None,
    )


def least_squares(data, alpha=0, weighted=False):
    ours = ds.LinearRegressor(alpha=alpha, scale=None) if alpha else ds.LinearRegressor()
    ridge = partial(lm.Ridge, alpha * len(data[1]))
    has_levels = isinstance(encoded(ridge(), data[0]), Pipeline)
    peers = [ridge(solver=s) for s in (["sparse_cg", "lsqr"] if has_levels else ["cholesky"])]
    return fit(data, ours, *peers, *[lm.LinearRegression()] * (not alpha), weighted=weighted)


def logistic(data, solvers=("newton-cholesky", "lbfgs"), C=1.0, weighted=False):
    alpha = 1 / (C * len(data[1]))
    ours = ds.LinearClassifier(alpha=alpha, scale=None) if alpha else ds.LinearClassifier()
    peers = (lm.LogisticRegression(C=C, solver=solver, max_iter=1000) for solver in solvers)
    return fit(data, ours, *peers, weighted=weighted)


def linear(loss, **parameters):
    own = {"quantile": {"quantile": 0.9}, "huber": {"delta": 0.5}}.get(loss, {})
    kind = ds.LinearClassifier if "hinge" in loss or loss == "log" else ds.LinearRegressor
    return kind(loss, scale=None, **own, **parameters)


def elastic_net(loss, n_rows=5000, n_columns=50, alpha=1e-3):
    """scikit-learn has only L1 for a quantile, and only L2 for Poisson loss."""
    penalty = {"alpha": alpha, "l1_ratio": 0.5}
    sgd = {"penalty": "elasticnet", **penalty}
    peer = {
        "squared": lm.ElasticNet(precompute=n_rows > n_columns, **penalty),
        "absolute": lm.SGDRegressor("epsilon_insensitive", epsilon=0, **sgd),
        "quantile": lm.QuantileRegressor(quantile=0.9, alpha=alpha / 2, solver="highs-ipm"),
        "huber": lm.SGDRegressor("huber", epsilon=0.5, **sgd),
        "poisson": lm.PoissonRegressor(alpha=alpha / 2, solver="newton-cholesky"),
        "log": lm.LogisticRegression(C=1 / (alpha * n_rows), l1_ratio=0.5, solver="saga"),
        "hinge": lm.SGDClassifier("hinge", **sgd),
        "squared_hinge": lm.SGDClassifier("squared_hinge", **sgd),
    }[loss]
    data, is_same = numbers(n_rows, n_columns, loss), loss not in ("quantile", "poisson")
    return fit(data, linear(loss, **penalty), peer, same_objective=is_same)


def cross_validation(loss, l1_ratio=0, n_rows=2000, n_columns=20):
    strengths = ALPHAS * n_rows * 4 / 5

    def search(peer, **grid):
        return GridSearchCV(peer, grid, cv=5)

    median = partial(lm.QuantileRegressor, solver="highs-ipm")
    peer = {
        "squared": lm.LassoCV(alphas=ALPHAS, cv=5) if l1_ratio else lm.RidgeCV(strengths),
        "absolute": search(median(), alpha=ALPHAS / 2),
        "quantile": search(median(quantile=0.9), alpha=ALPHAS),
        "huber": search(lm.HuberRegressor(), alpha=strengths),
        "poisson": search(lm.PoissonRegressor(solver="newton-cholesky"), alpha=ALPHAS),
        "log": lm.LogisticRegressionCV(Cs=1 / strengths, cv=5, solver="newton-cholesky"),
        "hinge": search(LinearSVC(loss="hinge"), C=1 / strengths),
        "squared_hinge": search(LinearSVC(), C=1 / strengths),
    }[loss]
    ours = linear(loss, alpha=ALPHAS, l1_ratio=l1_ratio)
    return fit(numbers(n_rows, n_columns, loss), ours, peer, same_objective=False)


def networks(kind, epochs=20):
    shared = {"hidden_layer_sizes": (32, 32), "batch_size": 32, "tol": 0}
    ours = getattr(ds, kind)(max_epochs=epochs, validation_fraction=0, **shared)
    return ours, getattr(neural_network, kind)(max_iter=epochs, n_iter_no_change=epochs, **shared)


def network(kind, data):
    return fit(data, *networks(kind), same_objective=False)


def fitted(kind, data):
    """One of ours and its peer."""
    ours, peer = {
        "squared": (ds.LinearRegressor(), lm.LinearRegression()),
        "log": (ds.LinearClassifier(), lm.LogisticRegression()),
        "network": networks("MLPRegressor", 2),
    }[kind]
    return ours.fit(*data), encoded(peer, data[0]).fit(*data)


def answer(method, kind, data, n_rows):
    ours, peer = fitted(kind, data)
    X, rows = data[0], np.arange(n_rows) % len(data[1])
    X = X.iloc[rows].reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[rows]
    calls = [partial(getattr(model, method), X) for model in (ours, peer)]
    return Job(calls[0], {type(peer).__name__: calls[1:]})


def summary(loss, n_rows):
    X, y = numbers(n_rows, 10, loss)
    ours, peer = linear(loss, inference=True), sm.OLS if loss == "squared" else sm.Logit
    calls = [lambda: str(peer(y, sm.add_constant(X)).fit(disp=False).summary())]
    return Job(lambda: str(ours.fit(X, y).summary()), {f"statsmodels {peer.__name__}": calls})


def intervals(n_rows):
    X, y = numbers(max(n_rows, 1000), 10)
    ours, peer = ds.LinearRegressor().fit(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    X, with_ones = X[:n_rows], sm.add_constant(X)[:n_rows]
    calls = [lambda: peer.get_prediction(with_ones).conf_int(obs=True, alpha=0.1)]
    return Job(partial(ours.predict_interval, X), {"statsmodels": calls})


def stored(action, kind, data):
    ours, peer = fitted(kind, data)
    our_path, peer_path = (Path(FOLDER.name, name) for name in ("ours", "peer"))
    save, dump = partial(ours.save, our_path), partial(joblib.dump, peer, peer_path)
    if action == "save":
        return Job(save, {"joblib": [dump]})
    save(), dump()
    return Job(partial(ds.load, our_path), {"joblib": [partial(joblib.load, peer_path)]})


def transformer(kind, n_rows):
    X, _ = numbers(n_rows, 10)
    peer = {
        "Scaler": preprocessing.StandardScaler(),
        "PolynomialFeatures": preprocessing.PolynomialFeatures(include_bias=False),
    }[kind]
    calls = [partial(one.fit_transform, X) for one in (getattr(ds, kind)(), peer)]
    return Job(calls[0], {type(peer).__name__: calls[1:]})


def cases():
    """Each case's key, its title, and what makes its job."""
    many = ("newton-cg", "lbfgs")
    arrays = {
        "100-rows": ("100 x 5", 100, 5, np.asarray),
        "2-columns": ("1M x 2", 1_000_000, 2, np.asarray),
        "200-columns": ("400 x 200", 400, 200, np.asarray),
        "float32": ("100k x 50, float32", 100_000, 50, np.float32),
        "f-order": ("100k x 50, F order", 100_000, 50, np.asfortranarray),
    }
    tables = {
        "small": ("200 x 5", 200, 5, ()),
        "medium": ("20k x 10", 20_000, 10, ()),
        "large": ("300k x 20", 300_000, 20, ()),
        "levels-small": ("500 x 5 and 13 levels", 500, 5, (3, 10)),
        "levels-large": ("100k x 10 and 315 levels", 100_000, 10, (5, 10, 300)),
    }
    for loss, job in ("squared", least_squares), ("log", logistic):
        for key, (title, *shape, form) in arrays.items():
            yield f"{loss}-{key}", title, later(job, partial(numbers, *shape, loss, form=form))
        data = partial(numbers, 100_000, 50, loss)
        yield f"{loss}-weights", "100k x 50, weights", later(job, data, weighted=True)
        penalised = {"alpha": 1e-3} if loss == "squared" else {"solvers": many}
        for key, title, data in (
            ("wide", "1,000 x 5,000", partial(numbers, 1000, 5000, loss)),
            ("50k-levels", "200k rows, 50,000 levels", partial(table, 200_000, 5, [50_000], loss)),
            ("wide-table", "pandas, 500 x 5,000", partial(table, 500, 5000, (), loss)),
        ):
            yield f"{loss}-{key}", f"{title}, L2", later(job, data, **penalised)
        for key, (title, *shape) in tables.items():
            default = {"C": np.inf} if loss == "log" else {}
            for library, form in ("pandas", pd.DataFrame), ("Polars", pl.from_pandas):
                data = partial(table, *shape, loss, form)
                name = f"{loss}-{library.lower()}-{key}"
                yield name, f"{library}, {title}", later(job, data, **default)
    data = partial(table, 200, 0, [3] * 5000, form=as_text)
    yield "squared-text", "200 rows, 5,000 text columns, L2", later(least_squares, data, alpha=0.1)
    data = partial(numbers, 600, 20, "log", 8)
    yield "log-8-classes", "600 x 20, 8 classes", later(logistic, data, many)
    data = partial(numbers, 10_000, 20, "log", 100)
    yield "log-100-classes", "10k x 20, 100 classes", later(logistic, data, many)
    losses = (
        "squared",
        "absolute",
        "quantile",
        "huber",
        "poisson",
        "log",
        "hinge",
        "squared_hinge",
    )
    for loss in losses:
        yield f"net-{loss}", "Elastic net, 5,000 x 50", partial(elastic_net, loss)
    yield "net-wide", "Elastic net, 500 x 5,000", partial(elastic_net, "squared", 500, 5000, 0.02)
    for loss in losses:
        n_rows = 500 if loss in ("absolute", "quantile") else 2000
        job = partial(cross_validation, loss, int(n_rows == 500), n_rows)
        yield f"cv-{loss}", f"10 alphas, {n_rows:,} x 20", job
    yield "cv-lasso", "10 alphas, 2,000 x 20", partial(cross_validation, "squared", 1)

    array, classes = partial(numbers, 1000, 10), partial(numbers, 1000, 10, "log")
    frame = partial(table, 1000, 5, (3, 10))
    for key, kind, data in (
        ("100-rows", "MLPRegressor", partial(numbers, 100, 5)),
        ("classes", "MLPClassifier", classes),
        ("table", "MLPRegressor", frame),
    ):
        yield f"network-{key}", "32 x 32 units, 20 epochs", later(partial(network, kind), data)
    for key, method, kind, data, most in (
        ("array", "predict", "squared", array, 10_000_000),
        ("proba", "predict_proba", "log", classes, 10_000_000),
        ("classes", "predict", "log", partial(numbers, 1000, 10, "log", 5), 1_000_000),
        ("pandas", "predict", "squared", partial(table, 1000, 10), 10_000_000),
        ("polars", "predict", "squared", partial(table, 1000, 10, form=pl.from_pandas), 1_000_000),
        ("levels", "predict", "squared", frame, 1_000_000),
        ("network", "predict", "network", array, 1_000_000),
    ):
        for size, n_rows in ("one", 1), ("some", 10_000), ("many", most):
            job = later(partial(answer, method, kind), data, n_rows)
            yield f"predict-{key}-{size}", f"`{method}`, {n_rows:,} x 10", job
    for size, n_rows in ("small", 100), ("large", 100_000):
        title = f"{n_rows:,} x 10"
        for loss in "squared", "log":
            job = partial(summary, loss, n_rows)
            yield f"summary-{loss}-{size}", f"`fit` and `summary`, {title}", job
        yield f"intervals-{size}", f"`predict_interval`, {title}", partial(intervals, n_rows)
        for kind in "Scaler", "PolynomialFeatures":
            job = partial(transformer, kind, n_rows)
            yield f"transform-{kind.lower()}-{size}", f"`fit_transform`, {title}", job
    for action in "save", "load":
        for key, kind, data in (
            ("array", "squared", array),
            ("table", "squared", frame),
            ("network", "network", array),
        ):
            yield f"{action}-{key}", f"`{action}`", later(partial(stored, action, kind), data)


def later(job, make_data, *arguments, **named):
    return lambda: job(make_data(), *arguments, **named)


def timed(call):
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def best_time(call, first=np.inf):
    """A call that is slow beside any warming up is not repeated."""
    times = []
    is_slow = SECONDS_OF_SEARCH / 2 < first < np.inf
    while not is_slow and (sum(times) < SECONDS_OF_REPEATS or len(times) < 2):
        times.append(timed(call)[0])
    return min([first, *times])


def fastest_peer(job, goal):
    """Its time, whether it is inexact, and its name. A try far behind the best is the last."""
    found = [(np.inf, True, "")]
    for name, calls in job.peers.items():
        spent, to_beat = 0.0, min(found)[0]
        for call in calls:
            seconds, model = timed(call)
            spent, is_inexact = spent + seconds, goal is not None and job.objective(model) > goal
            if not is_inexact or spent > SECONDS_OF_SEARCH or seconds > 2 * to_beat:
                break
        found.append((seconds if is_inexact else best_time(call, seconds), is_inexact, name))
    return min(found)


def table_row(key, title, job):
    model = job.ours()
    goal = None
    if job.objective is not None:
        goal = job.objective(model) * (1 + (1e-4 if model.loss == "hinge" else 1e-6))
    seconds = best_time(job.ours, timed(job.ours)[0])
    plain = job.without_inference and best_time(job.without_inference)
    peer_seconds, is_inexact, peer = fastest_peer(job, goal)
    time.sleep(0.1)  # The peer's idle BLAS threads spin for a while.
    cells = [
        f"`{key}`",
        title,
        f"{1e3 * seconds:.4g}",
        f"{1e3 * plain:.4g}" if plain else "",
        f"{peer} {1e3 * peer_seconds:.4g}" + " (inexact)" * bool(is_inexact),
        f"{peer_seconds / seconds:.2f}x" + " (slower)" * (peer_seconds < seconds),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    every = {key: case for key, *case in cases()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help=f"or patterns like 'cv-*': {', '.join(every)}")
    chosen = [fnmatch.filter(every, pattern) for pattern in parser.parse_args().keys or ["*"]]
    if not all(chosen):
        parser.error("a key matches no case; --help lists them")
    warnings.simplefilter("ignore")
    gc.freeze()  # Or a collection would walk every imported library, in the middle of a timing.
    print("| Key | Case | downslope (ms) | `inference=False` | Fastest peer (ms) | Speed-up |")
    print("| --- " * 6 + "|")
    for key in dict.fromkeys(key for keys in chosen for key in keys):
        title, make = every[key]
        print(table_row(key, title, make()), flush=True)


if __name__ == "__main__":
    main()
