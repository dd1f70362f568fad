"""Logistic, softmax, median and hinge fits."""

import datasets
import numpy as np
from race import TOLERANCES, Entrant, Workload, ours, peer

LOGISTIC = "sklearn.linear_model.LogisticRegression"


def scores_of(data, answer):
    coef, intercept = answer
    return data.X @ np.atleast_2d(coef).T + intercept


def log_loss(l1_ratio):
    def objective(data, answer):
        scores, coef = scores_of(data, answer), np.asarray(answer[0])
        if scores.shape[1] == 1:
            scores = np.hstack([np.zeros_like(scores), scores])
        losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(scores)), data.y]
        penalty = np.abs(coef).sum() if l1_ratio else (coef**2).sum() / 2
        return losses.mean() + penalty / len(scores)

    return objective


def logistic(key, title, target, make, n_rows, peers, l1_ratio=0):
    settings = {"alpha": 1 / n_rows, "l1_ratio": l1_ratio, "scale": None}
    entrants = [ours("LinearClassifier", **settings), *peers]
    reference = ours("LinearClassifier", inference=True, **settings)
    return Workload(key, title, target, make, log_loss(l1_ratio), 1e-6, entrants, reference)


def scikit_learn(solver, **more):
    return peer(f"scikit-learn {solver}", LOGISTIC, True, solver=solver, max_iter=300, **more)


def glum(n_rows):
    def prepare(data, tol):
        from glum import GeneralizedLinearRegressor

        settings = {"family": "binomial", "alpha": 1 / n_rows, "l1_ratio": 0, "gradient_tol": tol}
        return lambda: GeneralizedLinearRegressor(**settings).fit(data.X, data.y)

    return Entrant("glum", prepare, TOLERANCES)


def intelex(solver):
    path = "sklearnex.linear_model.LogisticRegression"
    return peer(f"scikit-learn-intelex {solver}", path, True, solver=solver, max_iter=300)


def dense_logistic(key, title, target, n_rows, n_columns, raw_units=False):
    peers = [scikit_learn("newton-cholesky"), glum(n_rows)]
    peers += [] if raw_units else [intelex("lbfgs"), intelex("newton-cg"), scikit_learn("lbfgs")]
    make = datasets.classification(n_rows, n_columns, raw_units=raw_units)
    return logistic(key, title, target, make, n_rows, peers)


def skglm(data, tol):
    from skglm import SparseLogisticRegression

    X = data.X.tocsc()
    return lambda: SparseLogisticRegression(alpha=1 / len(data.y), tol=tol).fit(X, data.y)


def statsmodels_median(data, tol):
    from statsmodels.api import QuantReg, add_constant

    return lambda: QuantReg(data.y, add_constant(data.X)).fit(p_tol=tol)


def hinge_loss(data, answer):
    margins = (2 * data.y - 1) * scores_of(data, answer)[:, 0]
    return np.maximum(1 - margins, 0).mean() + 1e-4 * (answer[0] ** 2).sum() / 2


def linear_svc(data, tol):
    from sklearn.svm import LinearSVC

    settings = {"loss": "hinge", "C": 1 / (1e-4 * len(data.y)), "max_iter": 100_000, "tol": tol}
    return lambda: LinearSVC(**settings).fit(data.X, data.y)


DOCUMENTS = datasets.documents(200_000, 50_000)
WORKLOADS = [
    dense_logistic("logistic", "Logistic, 500k x 50", 10, 500_000, 50),
    dense_logistic("logistic-raw", "The same in raw units", 10, 500_000, 50, raw_units=True),
    dense_logistic("logistic-small", "Logistic, 500 x 10", 2, 500, 10),
    logistic(
        "softmax",
        "Softmax, 100k x 50, 10 classes",
        4,
        datasets.classification(100_000, 50, 10),
        100_000,
        [intelex("lbfgs"), intelex("newton-cg"), scikit_learn("newton-cg"), scikit_learn("lbfgs")],
    ),
    logistic(
        "sparse-l2",
        "Sparse logistic L2, 200k x 50k",
        6,
        DOCUMENTS,
        200_000,
        [scikit_learn("newton-cg"), scikit_learn("lbfgs")],
    ),
    logistic(
        "sparse-l1",
        "Sparse logistic L1, 200k x 50k",
        4,
        DOCUMENTS,
        200_000,
        [
            Entrant("skglm", skglm, TOLERANCES[6:]),
            scikit_learn("liblinear", l1_ratio=1, intercept_scaling=100),
        ],
        l1_ratio=1,
    ),
    Workload(
        "median",
        "Median regression, 20k x 20",
        3,
        datasets.regression(20_000, 20, heavy_tails=True),
        lambda data, answer: np.abs(scores_of(data, answer)[:, 0] - data.y).mean(),
        1e-6,
        [
            ours("LinearRegressor", loss="absolute"),
            Entrant(
                "statsmodels",
                statsmodels_median,
                TOLERANCES,
                read=lambda fit: (fit.params[1:], fit.params[0]),
            ),
        ],
        ours("LinearRegressor", loss="absolute", inference=True),
    ),
    Workload(
        "hinge",
        "Hinge, 50k x 50, alpha 1e-4",
        4,
        datasets.classification(50_000, 50),
        hinge_loss,
        1e-4,
        [
            ours("LinearClassifier", loss="hinge", alpha=1e-4, scale=None),
            Entrant("LinearSVC", linear_svc, (3.0, 1.0, 0.3, *TOLERANCES)),
        ],
        ours("LinearClassifier", loss="hinge", alpha=1e-4, scale=None, inference=True),
    ),
]
