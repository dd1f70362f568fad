"""Seeded problems with extreme rows, extreme weights and nearly collinear columns."""

from dataclasses import dataclass, field

import numpy as np
from problems import CASES, correlated, target_for

PENALTIES = {"none": None, "l2": 0.0, "l1": 1.0, "elastic net": 0.5}


@dataclass
class StressProblem:
    loss: str
    X: np.ndarray
    y: np.ndarray
    alpha: float
    l1_ratio: float
    scale: str | None
    weights: np.ndarray
    is_outlier: np.ndarray
    """The rows whose target is extreme."""
    stresses: list = field(default_factory=list)

    def describe(self):
        settings = f"alpha={self.alpha:.1e}, l1_ratio={self.l1_ratio}, scale={self.scale}"
        return f"{self.loss}, {settings}, {self.stresses}"


def add_extreme_cell(problem, rng, magnitude):
    problem.X[rng.integers(2), 0] = rng.choice([-1, 1]) * magnitude


def add_sentinel_rows(problem, rng, magnitude):
    """The same value in several columns makes them collinear on the scale of that value."""
    problem.X[: rng.integers(1, 3), : rng.choice([2, problem.X.shape[1]])] = round(magnitude) - 1


def add_leverage_row(problem, rng, magnitude):
    problem.X[0] *= magnitude
    if problem.loss in ("squared", "huber", "absolute", "quantile") and rng.random() < 0.5:
        problem.y[0] *= magnitude


def add_extreme_target(problem, rng, magnitude):
    if problem.loss == "poisson":
        problem.y[2] = round(magnitude**0.5)
    elif problem.loss in ("squared", "huber", "absolute", "quantile"):
        problem.y[2] = rng.choice([-1, 1]) * magnitude
        problem.is_outlier[2] = problem.loss != "squared"


def add_collinear_pair(problem, rng, magnitude):
    """The target still depends on the small difference between the two columns."""
    problem.X[:, 1] = problem.X[:, 2] + problem.X[:, 1] / magnitude**0.85


def add_spread_weights(problem, rng, magnitude):
    problem.weights *= magnitude ** rng.random(len(problem.y))


def add_heavy_rows(problem, rng, magnitude):
    problem.weights[: rng.integers(1, 4)] *= magnitude


def add_inverse_variance_weights(problem, rng, magnitude):
    """One column spans many decades, and the weights favor its smallest values."""
    column = magnitude ** (0.75 * rng.random(len(problem.y)))
    problem.X[:, -1], problem.weights = column, problem.weights / column**2


STRESSES = [
    add_extreme_cell,
    add_sentinel_rows,
    add_leverage_row,
    add_extreme_target,
    add_collinear_pair,
    add_spread_weights,
    add_heavy_rows,
    add_inverse_variance_weights,
]


def generate_problem(
    seed, index, row_count, column_count, cases=CASES, penalties=tuple(PENALTIES), exponents=(4, 12)
):
    """Consecutive values of `index` cycle through `cases`, and then through `penalties`."""
    rng = np.random.default_rng([seed, index])
    loss, class_count = cases[index % len(cases)]
    l1_ratio = PENALTIES[penalties[(index + index // len(cases)) % len(penalties)]]
    X = correlated(rng, row_count, column_count, shared=0.5)
    y = target_for(loss, class_count, X, rng).astype(float)
    alpha = 0.0 if l1_ratio is None else 10 ** rng.uniform(-5, -1)
    scale = None if rng.random() < 0.5 else "zscore"
    weights, is_outlier = np.ones(row_count), np.zeros(row_count, bool)
    problem = StressProblem(loss, X, y, alpha, l1_ratio or 0.0, scale, weights, is_outlier)
    stress_count = 1 + (rng.random() < 0.3)
    for stress in rng.choice(STRESSES, stress_count, replace=False):
        magnitude = 10 ** (rng.uniform(*exponents) / stress_count)
        stress(problem, rng, magnitude)
        problem.stresses.append(f"{stress.__name__}({magnitude:.0e})")
    if row_count > column_count:
        _prevent_separation(problem, class_count)
    return problem


def _prevent_separation(problem, class_count):
    """Give several points every class, or a positive count, so that an optimum exists."""
    point_count = problem.X.shape[1] + 1
    if class_count:
        count = point_count * class_count
        problem.X[-count:] = problem.X[-point_count:].repeat(class_count, axis=0)
        problem.y[-count:] = np.arange(count) % class_count
    elif problem.loss == "poisson":
        problem.y[-point_count:] += 1
