"""The Triton kernels against the array form. `test_rows` holds the contract of the products."""

from typing import NamedTuple

import numpy as np
import pytest
from libraries import device_for, enable_triton, onto
from oracles import KINKED
from problems import CASES, correlated, estimator, target_for

from downslope.devices.finding import on_host
from downslope.formulas import losses
from downslope.formulas.activations import ACTIVATIONS
from downslope.formulas.network import Network
from downslope.formulas.optimizers import OPTIMIZERS, Pull
from downslope.matrices.array_rows import ArrayRows
from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import Resident
from downslope.matrices.held import HeldMatrix
from downslope.matrices.rows import rows_of
from downslope.matrices.storage import Storage
from downslope.primitives import exp, log1p, sqrt
from downslope.solvers.descent.device_network import DeviceNetwork

pytestmark = pytest.mark.triton


class PseudoHuber(NamedTuple):
    delta: float

    def value(self, score, target):
        error = (score - target) / self.delta
        return self.delta * self.delta * (sqrt(1.0 + error * error) - 1.0)

    def slope(self, score, target):
        error = (score - target) / self.delta
        return self.delta * error / sqrt(1.0 + error * error)

    def curvature(self, score, target):
        error = (score - target) / self.delta
        return 1.0 / ((1.0 + error * error) * sqrt(1.0 + error * error))


class Softplus(NamedTuple):
    def apply(self, z):
        return log1p(exp(z)), 1.0 / (1.0 + exp(-z))


LOSSES = [
    losses.Squared(),
    losses.Huber(0.7),
    losses.Poisson(),
    losses.Logistic(),
    losses.Softmax(),
    losses.SquaredHinge(),
    losses.Pinball(0.3, 0.7),
    losses.Hinge(),
    losses.Rounded(losses.Pinball(0.3, 0.7), 0.4),
    PseudoHuber(1.3),
]

LAYOUTS = {
    "row-major": lambda values: values,
    "column-major": lambda values: values.T.contiguous().T,
    "strided": lambda values: values.repeat_interleave(2, 0).repeat_interleave(3, 1)[::2, 1::3],
}


@pytest.fixture(autouse=True)
def use_triton(monkeypatch):
    enable_triton(monkeypatch)


def create_rows(X, layout="row-major"):
    """Return the Triton form and the NumPy form of the same rows."""
    basis = Basis.suiting(Storage(X), centre=True)
    resident = Resident(LAYOUTS[layout](onto("torch", X)), device_for("torch"))
    rows = rows_of(Storage(resident), basis)
    assert type(rows).__name__ == "TritonRows"
    return rows, ArrayRows(Storage(X), basis)


def assert_same_sums(actual, expected):
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(on_host(actual_part), expected_part, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_traced_loss_matches_array_form(loss, dtype, rng):
    X, weights = rng.normal(100, 1, (77, 5)).astype(dtype), rng.random(77)
    coef = rng.normal(size=(6, 3) if isinstance(loss, losses.Softmax) else 6)
    target = rng.integers(0, 1 + coef.ndim, 77).astype(float)
    assert_same_sums(*(rows.loss_sums(loss, coef, target, weights) for rows in create_rows(X)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 1), "f8"), ((1100, 3), "f4"), ((70, 130), "f4"), ((9, 300), "f8")]
)
def test_products_match_on_ragged_and_strided_shapes(layout, shape, dtype, rng):
    X, weights = rng.normal(5, 1, shape).astype(dtype), rng.random(shape[0])
    target, coef = rng.integers(0, 2, shape[0]).astype(float), rng.normal(size=(shape[1] + 1, 3))

    def compute_products(rows):
        return [
            rows.gram(weights, target, 0.5),
            *rows.column_sums(weights),
            *rows.loss_sums(losses.Logistic(), coef[:, 0], target, weights),
            *rows.loss_sums(losses.Softmax(), coef, target, weights),
        ]

    assert_same_sums(*map(compute_products, create_rows(X, layout)))


@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Poisson()], ids=repr)
def test_extreme_scores_keep_relative_accuracy(loss):
    X, target = np.array([[-600.0], [-40], [-1e-9], [40], [600]]), np.array([0.0, 0, 1, 1, 1])
    for index in range(len(X)):
        actual, expected = (
            rows.take(np.array([index])).loss_sums(loss, np.array([0.0, 1]), target[[index]], None)
            for rows in create_rows(X)
        )
        for actual_part, expected_part in zip(actual, expected, strict=True):
            np.testing.assert_allclose(on_host(actual_part), expected_part, rtol=1e-12)


def test_formula_fields_do_not_change_generated_function():
    from downslope.matrices.triton_rows import evaluate_loss
    from downslope.triton_kernels.tracing import trace_formula

    first, second = (trace_formula(evaluate_loss, losses.Huber(d), [1, 1]) for d in (1.0, 2.5))
    assert first.function is second.function
    assert second.parameters.tolist() == [2.5]


@pytest.mark.parametrize(("loss", "class_count"), CASES)
def test_whole_fit_matches_cpu(loss, class_count, rng):
    X, weights = correlated(rng, 60, 3) + 3, rng.uniform(0.5, 2, 60)
    y = target_for(loss, class_count, X, rng)
    actual, expected = (
        estimator(loss, alpha=0.05).fit(rows, y, weights) for rows in (onto("torch", X), X)
    )
    assert actual.result_.converged
    tolerance = 1e-4 if loss in KINKED else 1e-9
    np.testing.assert_allclose(actual.coef_, expected.coef_, rtol=tolerance, atol=tolerance)


def train_network(library, activation, loss, optimizer, sizes, dropout):
    rng, row_count = np.random.default_rng(0), 90
    network = Network.random(activation, sizes, 2.0, rng)
    network.weights[-1][:] = rng.normal(0, 0.1, network.weights[-1].shape)
    storage = Storage(Resident(onto(library, rng.normal(size=(90, sizes[0]))), device_for(library)))
    target, weights = rng.integers(0, max(sizes[-1], 2), row_count), rng.uniform(0.5, 2, row_count)
    matrix = HeldMatrix(rows_of(storage, Basis.plain(sizes[0])), target.astype(float), weights)
    rates = rng.uniform(0.5, 1, (len(sizes) - 1, 2))
    stepper = DeviceNetwork(network, matrix, 37, Pull(1e-4, 1e-2, 1.0), rates)
    if dropout:
        stepper.draw_dropout(dropout, rng)
    mean_loss = stepper.run(loss, optimizer, rng.permutation(row_count), (0.01, 0.005), True)
    return np.r_[mean_loss, *stepper.state]


@pytest.mark.parametrize(
    ("activation", "loss", "optimizer"),
    [
        pytest.param(activation(), loss, optimizer(), id=activation.__name__)
        for activation, loss, optimizer in zip(
            [*ACTIVATIONS.values(), Softplus], LOSSES, 2 * [*OPTIMIZERS.values()], strict=False
        )
    ],
)
def test_fused_step_matches_array_step(activation, loss, optimizer):
    has_classes = isinstance(loss, losses.Softmax | losses.Hinge)
    if hasattr(optimizer, "epsilon"):  # The default would amplify the rounding of tiny gradients.
        optimizer = optimizer._replace(epsilon=1e-2)
    sizes, dropout = ([3, 70, 3], 0.0) if has_classes else ([35, 9, 20, 1], 0.2)
    actual, expected = (
        train_network(library, activation, loss, optimizer, sizes, dropout)
        for library in ("torch", "strict")
    )
    np.testing.assert_allclose(actual, expected, atol=2e-5)
