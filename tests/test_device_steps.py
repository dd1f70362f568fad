"""The array form of the training loop: it is the kernel's, and a CUDA graph could record it."""

import numpy as np
import pytest
from libraries import LIBRARIES, device_for, needs_torch, onto
from problems import CASES, estimator, target_for

import downslope as ds
from downslope.formulas.activations import ACTIVATIONS, ReLU
from downslope.formulas.losses import Huber, Poisson, Softmax, Squared
from downslope.formulas.network import Network
from downslope.formulas.optimizers import OPTIMIZERS, SGD, Adam, Pull
from downslope.formulas.primitives import maximum, namespace
from downslope.matrices.basis import Basis
from downslope.matrices.held import HeldMatrix
from downslope.matrices.moving import moved
from downslope.matrices.rows import rows_of
from downslope.matrices.storage import Storage
from downslope.solvers.descent.device_network import DeviceNetwork
from downslope.solvers.descent.packed_network import PackedNetwork

pytestmark = [
    pytest.mark.usefixtures("short_runs"),
    pytest.mark.filterwarnings("ignore::downslope.FitWarning"),
]
N = 103  # Batches of 16 leave a short last one.


@pytest.fixture
def same_order(monkeypatch):
    """A device shuffles without the kernel, and so differently."""
    monkeypatch.setattr(
        "downslope.solvers.descent.linear.order_for",
        lambda part, generator: generator.permutation(part.n_rows),
    )


@pytest.mark.usefixtures("same_order")
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("loss", "classes", "settings"),
    [
        *[("squared", 0, {"optimizer": name, "learning_rate": 0.02}) for name in OPTIMIZERS],
        ("squared", 0, {"learning_rate": 0.05, "schedule": "cosine", "l1_ratio": 1, "alpha": 0.3}),
        ("squared", 0, {"optimizer": "nesterov"}),
        ("log", 3, {"optimizer": "sgd", "learning_rate": 0.1}),
    ],
)
def test_a_linear_model_takes_the_kernels_steps(library, loss, classes, settings, rng):
    X, weights = rng.normal(50, 3, (N, 4)), rng.uniform(0.2, 2, N)
    y = target_for(loss, classes, X, rng)
    settings = {"alpha": 0.01, "batch_size": 16, "max_epochs": 3, "tol": 0} | settings
    in_kernel, in_arrays = (
        estimator(loss, **settings).fit(rows, y, weights) for rows in (X, onto(library, X))
    )
    np.testing.assert_allclose(in_arrays.coef_, in_kernel.coef_, rtol=1e-10)
    np.testing.assert_allclose(in_arrays.history_.loss, in_kernel.history_.loss, rtol=1e-10)


def network_and_rows(rng, n_scores, activation=None, library=None):
    sizes = [5, 9, 20, n_scores]
    network = Network.random(activation or ReLU(), sizes, 2.0, rng)
    network.weights[-1][:] = rng.normal(0, 0.3, network.weights[-1].shape)
    storage = Storage(rng.normal(10, 1, (N, 5)))
    storage = storage if library is None else moved(storage, device_for(library))
    rows, y = rows_of(storage, Basis(np.full(5, 10.0), np.ones(5))), rng.integers(0, 3, N)
    return network, HeldMatrix(rows, y.astype(float), rng.uniform(0.5, 2, N))


def parameters_of(packed):
    network = packed.network(packed.state.values)
    return np.concatenate([part.ravel() for part in network.weights + network.biases])


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("is_textbook", [True, False])
@pytest.mark.parametrize(
    ("activation", "loss", "optimizer"),
    [
        ("relu", Squared(), Adam()),
        ("relu", Softmax(), SGD()),
        ("relu", Poisson(), SGD()),
        ("gelu", Squared(), SGD()),
    ],
    ids=repr,
)
def test_a_network_takes_the_kernels_steps(library, is_textbook, activation, loss, optimizer):
    def trained(kind, library, *more):
        rng, n_scores = np.random.default_rng(0), 3 if isinstance(loss, Softmax) else 1
        network, matrix = network_and_rows(rng, n_scores, ACTIVATIONS[activation](), library)
        rates = rng.uniform(0.5, 1, (3, 2))
        packed = kind(network, matrix, 16, Pull(1e-3, 1e-2, 1.0), rates, *more)
        losses = [
            packed.run(loss, optimizer, rng.permutation(N), (0.02, 0.01), is_textbook)
            for _ in range(2)
        ]
        return losses, parameters_of(packed), packed.scores(packed.state.values, matrix)

    in_arrays, in_kernel = trained(DeviceNetwork, library), trained(PackedNetwork, None, False)
    for found, expected in zip(in_arrays, in_kernel, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_pass_back_is_the_gradient_of_the_pass_forward_with_dropout(rng):
    network, _ = network_and_rows(rng, 3, ACTIVATIONS["swish"]())
    X, slopes = rng.normal(size=(N, 5)), rng.normal(size=(N, 3))
    kept = [2.0 * (rng.random((N, size)) < 0.5) for size in (9, 20)]
    found = network.gradient(X, list(network.signals(X, kept=kept))[:-1], slopes)
    parts = [*network.weights, *network.biases]
    nudges = [1e-6 * rng.normal(size=part.shape) for part in parts]

    def total(sign):
        nudged = [part + sign * nudge for part, nudge in zip(parts, nudges, strict=True)]
        *_, scores = Network(network.activation, nudged[:3], nudged[3:]).signals(X, kept=kept)
        return np.sum(scores.outputs * slopes)

    change = sum(map(np.vdot, [*found.weights, *found.biases], nudges))
    assert change == pytest.approx((total(1) - total(-1)) / 2, rel=1e-6)


@pytest.mark.parametrize("library", LIBRARIES)
def test_dropout_differs_by_row_and_keeps_the_mean(library, rng):
    """With identity units that all output 1, a row's score is the mean of its factors."""
    _, matrix = network_and_rows(rng, 1, library=library)
    weights = [np.zeros((5, 10), "f4"), np.full((10, 1), 0.1, "f4")]
    network = Network(ACTIVATIONS["identity"](), weights, [np.ones(10, "f4"), np.zeros(1, "f4")])
    matrix = HeldMatrix(matrix.rows, np.ones(N))
    packed = DeviceNetwork(network, matrix, 50, Pull(0.0, 0.0, 1.0), np.ones((2, 2)))
    packed.draw_dropout(0.2, rng)
    half_variance = packed.run(Squared(), SGD(), rng.integers(0, N, 2000), (0.0, 0.0), True)
    assert 2 * half_variance == pytest.approx(0.2 / 0.8 / 10, rel=0.15)


class Recorder:
    """Does for CPU tensors what a CUDA graph does, and refuses what a capture refuses.

    A replay runs the recorded operations on the same memory, with the same Python numbers.
    """

    def __init__(self):
        self.torch, self.recordings, self.replays = needs_torch(), 0, 0

    def __call__(self, warm_up, work):
        from torch.utils._python_dispatch import TorchDispatchMode

        torch, operations, overwritten = self.torch, [], []

        class Capture(TorchDispatchMode):
            def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
                is_sync = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
                assert not is_sync & set(operation.tags), f"{operation} waits for the device"
                assert "lift" not in str(operation), "data is copied from the host"
                assert torch.Tag.nondeterministic_seeded not in operation.tags
                if operation._schema.is_mutable:
                    overwritten.append((args[0], args[0].clone()))
                answer = operation(*args, **(kwargs or {}))
                if not operation.is_view:
                    operations.append((operation, args, kwargs or {}, answer))
                return answer

        def replay():
            self.replays += 1
            for operation, args, kwargs, answer in operations:
                answer.copy_(operation(*args, **kwargs))

        warm_up()
        with Capture():
            work()
        for tensor, before in reversed(overwritten):  # A capture runs nothing.
            tensor.copy_(before)
        self.recordings += 1
        return replay


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def eager_and_replayed(recorder, monkeypatch):
    """Runs a fit twice: as the CPU does, and as CUDA does."""
    from downslope.devices.graphs import ReplayedScan
    from downslope.devices.pytorch import TorchDevice

    def both(fit):
        monkeypatch.setattr(TorchDevice, "supports_triton", False)
        eager = fit()
        monkeypatch.setattr("downslope.devices.graphs.STEPS_BEFORE_RECORDING", 3)
        monkeypatch.setattr("downslope.devices.graphs.STEPS_PER_GRAPH", 2)
        monkeypatch.setattr(TorchDevice, "scanner", lambda _, step: ReplayedScan(step, recorder))
        replayed = fit()
        assert recorder.replays > recorder.recordings > 0
        return eager, replayed

    return both


def test_the_recorder_refuses_what_a_capture_would(recorder):
    values = onto("torch", [1.0, -1.0])
    for work in (
        lambda: float(values.sum()),
        lambda: values[values > 0],
        lambda: namespace(values).maximum(values, 0.0),
    ):
        with pytest.raises(AssertionError):
            recorder(lambda: None, work)
    recorder(lambda: None, lambda: (maximum(values, 0.0), maximum(0.0, values)))


@pytest.mark.parametrize(
    ("case", "optimizer"), list(zip(CASES, 2 * [*OPTIMIZERS], strict=False)), ids=str
)
def test_a_replayed_step_trains_a_linear_model_alike(case, optimizer, eager_and_replayed, rng):
    X, weights = rng.normal(size=(N, 20)), rng.uniform(0.2, 2, N)
    y = target_for(*case, X, rng)
    settings = {"alpha": 0.01, "l1_ratio": 0.5, "learning_rate": 0.01, "schedule": "cosine"}
    model = estimator(case[0], optimizer=optimizer, batch_size=16, max_epochs=2, **settings)
    eager, replayed = eager_and_replayed(lambda: model.fit(onto("torch", X), y, weights).coef_)
    np.testing.assert_allclose(replayed, eager, rtol=1e-13)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_replayed_step_trains_a_network_alike(activation, eager_and_replayed):
    def fit():
        rng = np.random.default_rng(0)
        network, matrix = network_and_rows(rng, 1, ACTIVATIONS[activation](), "torch")
        packed = DeviceNetwork(network, matrix, 16, Pull(1e-3, 1e-2, 1.0), np.ones((3, 2)))
        losses = [packed.run(Huber(0.5), Adam(), rng.permutation(N), (0.0, 0.02), False)]
        packed.draw_dropout(0.2, rng)
        losses += [packed.run(Huber(0.5), Adam(), rng.permutation(N), (0.02, 0.0), False)]
        return np.r_[losses, parameters_of(packed)]

    np.testing.assert_allclose(*eager_and_replayed(fit), atol=1e-6)


def test_each_member_of_the_recipe_is_recorded_once(eager_and_replayed, recorder, rng):
    X = onto("torch", rng.normal(size=(N, 3)))
    model, y = ds.MLPClassifier(max_epochs=3), rng.integers(0, 3, N)
    with recorder.torch.inference_mode():
        eager, replayed = eager_and_replayed(lambda: model.fit(X, y).predict_proba(X))
    np.testing.assert_allclose(replayed, eager, atol=1e-6)
    assert recorder.recordings == len(model.networks_) > 1
