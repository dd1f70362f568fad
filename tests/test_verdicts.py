"""A property test of every loss, penalty and solver on ill-conditioned data.

`--example-factor N` runs N times as many examples.
"""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest
from decimal_oracle import DecimalObjective, to_decimal
from oracles import KINKED, Objective, weighted_deviations
from problems import CASES, correlated, estimator, target_for
from scipy import sparse
from stress_problems import PENALTIES, generate_problem

import downslope as ds

KINKED_CASES = [case for case in CASES if case[0] in KINKED]
SMOOTH_CASES = [case for case in CASES if case[0] not in KINKED]
OPTIMIZERS = ["sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw"]


def fit_dense(model, X, y, weights):
    return model.fit(X, y, weights)


def fit_sparse(model, X, y, weights):
    return model.fit(sparse.csr_array(X), y, weights)


def fit_streamed(model, X, y, weights):
    frame = pl.DataFrame(X).with_columns(y=y)
    if weights is None:
        return model.fit(frame.lazy(), "y")
    return model.fit(frame.with_columns(weight=weights).lazy(), "y", "weight")


@dataclass
class Route:
    """`patches` lowers size thresholds, so that a small problem selects a large one's solver."""

    example_count: int
    patches: dict = field(default_factory=dict)
    fit: Callable = fit_dense
    shape: tuple = (24, 3)
    repeat_count: int = 1
    """How often all rows but the first three are repeated. The oracle uses weights instead."""
    cases: list = field(default_factory=lambda: CASES)
    penalties: tuple = tuple(PENALTIES)
    must_converge: Callable = lambda loss: True
    uses_descent: bool = False


IN_PARTITIONS = {"tables.table_parts.PART_BYTES": 16_000}
USES_CONJUGATE_GRADIENTS = {
    "solvers.newton._factors_hessian": lambda problem: False,
    "solvers.exact.GRAM_UP_TO": 0,
}
IS_WIDE = {"solvers.exact._is_wide": lambda matrix: matrix.n_rows < matrix.n_terms}
ROUTES = {
    "direct": Route(15),
    "sparse": Route(6, fit=fit_sparse),
    "tall": Route(8, repeat_count=50),
    "sampled Hessian": Route(4, repeat_count=2500),
    "partitions": Route(3, IN_PARTITIONS, fit_streamed, repeat_count=50),
    "partitions beyond memory": Route(
        3,
        IN_PARTITIONS | {"matrices.parted._MOST_GATHERED_VALUES": 2500},
        fit_streamed,
        repeat_count=50,
        must_converge=lambda loss: loss not in (*KINKED, "squared_hinge"),
    ),
    "coordinate descent": Route(
        3, {"solvers.lasso.SWEEP_ABOVE": 0}, cases=CASES[:1], penalties=("l1", "elastic net")
    ),
    "conjugate gradients": Route(5, USES_CONJUGATE_GRADIENTS, cases=SMOOTH_CASES),
    "conjugate gradients without a factorization": Route(
        4,
        USES_CONJUGATE_GRADIENTS
        | {
            "solvers.newton.DIRECT_UP_TO": 0,
            "solvers.newton.is_qr_affordable": lambda problem: False,
            "solvers.exact.is_direct": lambda problem: False,
        },
        cases=SMOOTH_CASES,
        must_converge=lambda loss: False,
    ),
    "working set": Route(
        5,
        {"solvers.exact._WORKING_SET_ABOVE": 0, "solvers.working_set._FEWEST_CANDIDATES": 1}
        | {"solvers.exact.GRAM_UP_TO": 0},
        cases=SMOOTH_CASES,
        penalties=("l1", "elastic net"),
    ),
    "row space": Route(3, IS_WIDE, shape=(6, 19), penalties=("l2", "l2", "l1", "elastic net")),
    "dual ascent": Route(4, {"solvers.exact.is_direct": lambda problem: False}, cases=KINKED_CASES),
    "descent": Route(6, must_converge=lambda loss: False, uses_descent=True),
}


def check_example(route_name, index, exponents=(4, 12)):
    """Return a description of the example's failure, or `None`."""
    route, seed = ROUTES[route_name], zlib.crc32(route_name.encode())
    problem = generate_problem(
        seed, seed + index, *route.shape, route.cases, route.penalties, exponents
    )
    settings = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "scale": problem.scale}
    tolerance = 1e-4 if problem.loss == "hinge" or route.uses_descent else 1e-6
    if route.uses_descent:
        settings |= {"optimizer": OPTIMIZERS[index % len(OPTIMIZERS)], "max_epochs": 150}
    counts = np.where(np.arange(len(problem.y)) < 3, 1, route.repeat_count)
    rows = np.arange(len(counts)).repeat(counts)
    weights = problem.weights[rows] if np.ptp(problem.weights) else None
    model = estimator(problem.loss, inference=False, **settings)
    with warnings.catch_warnings(action="ignore", category=ds.FitWarning):
        route.fit(model, problem.X[rows], problem.y[rows], weights)

    weights = problem.weights * counts
    widths = weighted_deviations(problem.X, weights) if problem.scale else np.ones(route.shape[1])
    l1, l2 = problem.l1_ratio * widths, (1 - problem.l1_ratio) * widths**2
    objective = DecimalObjective(
        problem.loss, problem.X, problem.y, weights, problem.alpha * l1, problem.alpha * l2
    )
    optimum = objective.minimize()
    fitted = to_decimal(np.vstack([model.intercept_, np.atleast_2d(model.coef_).T]))
    # An extreme target adds a constant to the objective, which must not loosen the tolerance much.
    trimmed_value = objective.evaluate(optimum, ~problem.is_outlier)
    scale = float(min(objective.evaluate(optimum), 100 * trimmed_value))
    excess = float(objective.evaluate(fitted) - objective.evaluate(optimum)) / scale
    rounding_error = objective.estimate_rounding_error(optimum) / scale
    is_attainable = route.must_converge(problem.loss) and rounding_error < tolerance / 10
    if excess < -tolerance / 100:
        failure = "the oracle is not optimal"
    elif model.result_.converged and not excess <= tolerance + rounding_error:
        failure = "false convergence"
    elif is_attainable and not model.result_.converged:
        failure = "not converged"
    else:
        return None
    details = f"excess={excess:.1e}, gap={model.result_.gap:.1e}, {model.result_.solver}"
    return f"{failure}: example {index}, {problem.describe()}, {details}"


@pytest.mark.parametrize("route_name", ROUTES)
def test_fits_reach_the_optimum_and_never_claim_it_falsely(route_name, example_factor, monkeypatch):
    route = ROUTES[route_name]
    for name, value in route.patches.items():
        monkeypatch.setattr(f"downslope.{name}", value)
    indices = range(route.example_count * example_factor)
    failures = [failure for index in indices if (failure := check_example(route_name, index))]
    assert not failures, "\n".join(failures)


def test_conjugate_gradients_do_not_certify_a_softmax_with_an_extreme_row(monkeypatch):
    """The example has a cell of 2e8, and weights over 12 decades."""
    for name, value in USES_CONJUGATE_GRADIENTS.items():
        monkeypatch.setattr(f"downslope.{name}", value)
    assert check_example("conjugate gradients", 27, exponents=(12, 20)) is None


@pytest.mark.parametrize(("loss", "class_count"), CASES)
def test_the_decimal_oracle_agrees_with_other_oracles_on_ordinary_data(loss, class_count, rng):
    X, weights = correlated(rng, 24, 2), rng.uniform(0.5, 2, 24)
    y = target_for(loss, class_count, X, rng)
    reference = Objective(loss, X, y, 0.02, 1.0 if loss in KINKED else 0.0, weights)
    objective = DecimalObjective(loss, X, y, weights, reference.l1, reference.l2)
    optimum = objective.minimize()
    coef, intercept = optimum[1:].T.astype(float), optimum[0].astype(float)
    assert float(objective.evaluate(optimum)) == pytest.approx(reference.value(coef, intercept))
    if loss in KINKED:
        assert reference.value(coef, intercept) == pytest.approx(reference.best_kinked(), rel=1e-9)
    else:
        assert reference.violation(coef, intercept) < 1e-12
