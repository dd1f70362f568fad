"""Fitting and predicting on tensors and other arrays, and with `device=`."""

import pickle
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from libraries import LIBRARIES, TORCH_DEVICE, device_for, needs_torch, onto
from oracles import KINKED
from problems import CASES, correlated, estimator, target_for
from scipy import sparse
from sklearn.base import clone

import downslope as ds
from downslope.devices.base import Device
from downslope.devices.finding import device_of, on_host
from downslope.matrices import moving

cut_short = pytest.mark.filterwarnings("ignore::downslope.FitWarning")


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture
def device():
    needs_torch()
    return TORCH_DEVICE


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    frame["city"] = rng.choice(list("pqrst"), 400)
    frame["y"] = frame.a - frame.b**2 + 2 * (frame.city == "q") + rng.normal(0, 0.1, 400)
    frame.loc[::17, "a"] = np.nan
    return frame


def assert_same_fit(found, expected, rtol=1e-9):
    assert found.result_.converged
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=rtol, atol=rtol * 1e-3)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=rtol, atol=rtol * 1e-3)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_every_exact_solver_matches_on_rows_sorted_by_the_target(library, loss, classes, rng):
    X, weights = correlated(rng, 300, 5) + 3, rng.integers(0, 4, 300)
    y = target_for(loss, classes, X, rng)
    X, y = X[np.argsort(y)], np.sort(y)
    model = estimator(loss, alpha=0.01, l1_ratio=0.5)
    found = model.fit(*(onto(library, part) for part in (X, y, weights)))
    expected = estimator(loss, alpha=0.01, l1_ratio=0.5).fit(X, y, weights)
    assert_same_fit(found, expected, 1e-4 if loss in KINKED else 1e-9)


@pytest.mark.parametrize(
    ("loss", "shape", "settings"),
    [
        ("squared", (300, 5), {"alpha": "cv", "scale": "minmax"}),
        ("squared", (300, 3), {"degree": 3}),
        ("squared", (300, 3), {"fit_intercept": False, "scale": None}),
        ("squared", (40, 200), {"alpha": 0.1}),
        ("log", (60, 300), {"alpha": 0.1, "l1_ratio": 1}),
        ("log", (60, 500), {"alpha": 0.1}),
        ("log", (12_000, 20), {}),
        ("quantile", (12_000, 3), {}),
    ],
)
def test_every_shape_of_problem_matches(library, loss, shape, settings, rng):
    X = correlated(rng, *shape)
    y = target_for(loss, 2 * (loss == "log"), X, rng)
    found = estimator(loss, **settings).fit(onto(library, X), y)
    assert_same_fit(found, estimator(loss, **settings).fit(X, y), 1e-4 if loss in KINKED else 1e-9)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1.7e12), ("f4", 1e5), ("i8", 1.7e12)])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_far_columns_and_float32_keep_their_digits(library, dtype, offset, loss, rng):
    X = (100 * correlated(rng, 20_000, 3) + offset).astype(dtype)
    near = X.astype("f8") - offset
    y = target_for(loss, 0, near, rng)
    found, expected = (estimator(loss).fit(rows, y) for rows in (onto(library, X), near))
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-9)
    predicted = on_host(found.predict(onto(library, X)))
    np.testing.assert_allclose(predicted, expected.predict(near), atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "uint8", "uint32", "bool"])
def test_tensors_of_any_type_and_layout_are_read_and_never_changed(dtype, rng):
    torch = needs_torch()
    X = torch.tensor(rng.integers(0, 4, (6, 200))).to(getattr(torch, dtype)).T[::2]
    y, weights = (torch.tensor(values, requires_grad=True) for values in rng.random((2, 100)))
    X.requires_grad_(X.is_floating_point())
    before = [part.detach().double().numpy().copy() for part in (X, y, weights)]
    model = ds.LinearRegressor(alpha=[0.1, 1]).fit(X, y, weights)
    assert_same_fit(model, ds.LinearRegressor(alpha=[0.1, 1]).fit(*before))
    assert not model.predict(X).requires_grad
    for part, original in zip((X, y, weights), before, strict=True):
        assert np.array_equal(part.detach().double().numpy(), original)


@cut_short
@pytest.mark.parametrize(
    "model",
    [
        ds.LinearRegressor(inference=True),
        ds.LinearClassifier(inference=True),
        ds.MLPRegressor(max_epochs=1, inference=True),
        ds.MLPClassifier((8,), max_epochs=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_answers_come_back_beside_the_rows(library, model, rng, tmp_path):
    X = rng.normal(size=(80, 3))
    y = target_for("log", 3, X, rng)
    X_there, y_there = onto(library, X), onto(library, y)
    model.fit(X_there, y_there).save(tmp_path / "m")
    loaded = ds.load(tmp_path / "m")
    names = "predict", "predict_interval", "predict_proba", "predict_log_proba", "decision_function"
    for name in (name for name in names if hasattr(model, name)):
        answer, expected = getattr(model, name)(X_there), getattr(loaded, name)(X)
        assert device_of(answer) == device_of(X_there)
        assert isinstance(expected, np.ndarray)
        np.testing.assert_allclose(on_host(answer), expected, atol=1e-12)
    weights = rng.random(80)
    found = model.score(X_there, y_there, onto(library, weights))
    assert found == pytest.approx(loaded.score(X, y, weights))
    assert str(model.summary()) == str(loaded.summary())


def test_labels_that_are_text_come_back_in_numpy(library):
    X = onto(library, [[1.0], [2], [3], [4], [5]])
    model = ds.LinearClassifier().fit(X, list("aabab"))
    assert model.predict(X)[[0, -1]].tolist() == ["a", "b"]


def test_a_path_and_the_transformers_take_such_arrays(library, rng):
    X, y = rng.normal(size=(100, 4)), rng.normal(size=100)
    found, expected = (ds.LinearRegressor(l1_ratio=1).path(x, y, 5) for x in (onto(library, X), X))
    np.testing.assert_allclose(found.coefs, expected.coefs, atol=1e-12)
    for step in ds.Scaler(), ds.PolynomialFeatures():
        found = step.fit_transform(onto(library, X))
        np.testing.assert_allclose(found, step.fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("model", [ds.LinearClassifier(), ds.MLPClassifier((8,))], ids=repr)
def test_partial_fit_goes_on_alike_wherever_each_batch_is(library, model, rng):
    """Each batch is one step, so the order of its rows does not matter."""
    X = rng.normal(size=(6, 32, 3))
    y, mixed, plain = X[..., 0] > X[..., 1], clone(model), clone(model)
    for turn, batch in enumerate(zip(X, y, strict=True)):
        arguments = *batch, [False, True]
        plain.partial_fit(*arguments)
        mixed.partial_fit(*(part if turn % 2 else onto(library, part) for part in arguments))
        mixed = pickle.loads(pickle.dumps(mixed))
    np.testing.assert_allclose(mixed.predict_proba(X[0]), plain.predict_proba(X[0]), atol=1e-5)


def test_descent_reaches_the_optimum(device, rng):
    X = correlated(rng, 2000, 4)
    y = target_for("log", 2, X, rng)
    found = ds.LinearClassifier(batch_size=200, device=device).fit(X, y)
    assert found.result_.converged
    np.testing.assert_allclose(found.coef_, ds.LinearClassifier().fit(X, y).coef_, atol=0.03)


@cut_short
@pytest.mark.parametrize("sizes", ["auto", (32, 32)])
def test_a_network_learns_a_table(sizes, table, device):
    model = ds.MLPRegressor(sizes, max_epochs=25, device=device)
    assert model.fit(table[:300], "y", X_val=table[300:]).score(table[300:], "y") > 0.85


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("settings", [{}, {"degree": 2}, {"loss": "huber", "alpha": "cv"}])
def test_a_table_is_moved_with_its_categories_and_gaps(settings, table, device):
    found, expected = (
        ds.LinearRegressor(**settings, device=d).fit(table, "y") for d in (device, None)
    )
    assert_same_fit(found, expected, 1e-7 if "loss" in settings else 1e-9)
    np.testing.assert_allclose(*(m.predict_interval(table) for m in (found, expected)), atol=1e-6)


def test_a_sparse_matrix_is_written_out_or_else_refused(device, rng, monkeypatch):
    X, y = sparse.random_array((300, 20), density=0.04, rng=rng), rng.normal(size=300)
    model = ds.LinearRegressor(device=device).fit(X, y)
    assert_same_fit(model, ds.LinearRegressor().fit(X, y))
    np.testing.assert_allclose(model.predict(X), model.predict(X.toarray()))
    monkeypatch.setattr(moving, "_FEW_VALUES", 1000)
    with pytest.raises(ds.InputError, match="sparse matrix of 20 columns"):
        model.fit(X, y)


def test_categories_of_very_many_levels_are_refused(device, monkeypatch):
    monkeypatch.setattr(moving, "_FEW_VALUES", 1000)
    frame = pd.DataFrame({"shop": (np.arange(3000) % 300).astype(str), "y": np.arange(3000) % 7})
    with pytest.raises(ds.InputError, match="categories have 300 levels"):
        ds.LinearRegressor(device=device).fit(frame, "y")


@cut_short
def test_held_out_rows_may_be_anywhere(rng):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    elsewhere = array_api_strict.asarray(X, device=array_api_strict.Device("device2"))
    model, there = ds.MLPRegressor((4,), max_epochs=2), onto("strict", X)
    beside, *others = (
        model.fit(there, y, X_val=rows, y_val=y).history_.validation_loss
        for rows in (there, X, elsewhere)
    )
    np.testing.assert_array_equal(others, [beside, beside])


def test_an_array_of_another_library_is_moved(device, rng):
    X, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    found = ds.LinearRegressor(device=needs_torch().device(device)).fit(onto("strict", X), y)
    assert_same_fit(found, ds.LinearRegressor().fit(X, y))


@cut_short
@pytest.mark.parametrize(
    "model",
    [ds.LinearRegressor(), ds.LinearClassifier(), ds.MLPRegressor((4,), max_epochs=1)],
    ids=repr,
)
def test_the_rows_stay_on_the_device_and_the_targets_go_there_once(model, rng, monkeypatch):
    X, moves = onto("strict", rng.normal(size=(20_000, 30))), {"fetch": [], "put": []}
    y = (rng.random(20_000) < 0.3).astype(float)

    def counting(name, move):
        return lambda device, values: moves[name].append(values.size) or move(device, values)

    for name in moves:
        monkeypatch.setattr(Device, name, counting(name, getattr(Device, name)))
    model.fit(X, y)
    assert sum(moves["fetch"]) < 0.1 * X.size
    assert moves["put"].count(len(y)) <= 1


def test_bad_arrays_get_the_usual_messages(library):
    X, y = np.ones((5, 2)), np.arange(5.0)
    X[3, 1] = np.nan
    for rows, target, message in [
        (X, y, "NaN at row 3, column 1"),
        (X[:2], y, "X has 2 rows but y has 5"),
        (X[:, :1], X[:, 1], "y has NaN at row 3"),
        (y, y, "must have rows and columns"),
        (X[:0], y, r"0 sample\(s\) \(shape=\(0, 2\)\)"),
        (X * 1j, y, "Complex data"),
    ]:
        for model in ds.LinearRegressor(), ds.MLPRegressor():
            with pytest.raises(ds.InputError, match=message):
                model.fit(onto(library, rows), onto(library, target))


def test_a_device_without_float64_is_refused():
    X = array_api_strict.ones((5, 2), device=array_api_strict.Device("no_float64"))
    with pytest.raises(ds.InputError, match="has no float64"):
        ds.LinearRegressor().fit(X, np.arange(5))


def test_tensors_without_plain_values_are_refused():
    X = needs_torch().eye(3)
    for rows, message in (X.to_sparse(), "sparse tensor"), (X.to("meta"), "no values"):
        with pytest.raises(ds.InputError, match=message):
            ds.LinearRegressor().fit(rows, np.arange(3))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:99", "'cuda:99' is not available"),
        ("xla", "'xla' is not available"),
        ("meta", "'meta' is not available"),
        ("gpu", "such as 'cuda'"),
        (True, "such as 'cuda'"),
    ],
)
def test_an_absent_device_is_refused_before_the_data_is_looked_at(name, message, device):
    with pytest.raises(ds.InputError, match=message):
        ds.MLPRegressor(device=name).fit(None, None)


def test_failed_probe_reports_its_cause(device, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess. To use CUDA, spawn.")

    monkeypatch.setattr("torch.zeros", fail)
    with pytest.raises(ds.InputError, match="Cannot re-initialize CUDA in forked subprocess"):
        ds.LinearRegressor(device=device).fit(None, None)


def test_command_reports_full_device_without_traceback(device, tmp_path, monkeypatch, capsys):
    from downslope.cli.main import run

    def fail(*arguments):
        raise needs_torch().OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(moving, "_copied", fail)
    (path := tmp_path / "data.csv").write_text("x,y\n1,2.5\n3,4.1\n4,5.5\n7,9.2\n")
    assert run(["fit", str(path), "--target", "y", "--device", device]) == 1
    assert "The fit failed: CUDA out of memory." in capsys.readouterr().err


@cut_short
def test_autocast_does_not_change_training(device, rng):
    torch, X, y = needs_torch(), onto("torch", rng.normal(size=(80, 3))), rng.normal(size=80)
    expected = ds.MLPRegressor((8,), max_epochs=3).fit(X, y)
    with torch.autocast(device, dtype=torch.bfloat16):
        actual = ds.MLPRegressor((8,), max_epochs=3).fit(X, y)
    np.testing.assert_array_equal(actual.history_.loss, expected.history_.loss)
    np.testing.assert_array_equal(*(m.history_.validation_loss for m in (actual, expected)))


@pytest.mark.parametrize("shape", [(4, 1), (1, 4), (1,), (3, 2)])
def test_reversed_axes_can_be_copied_to_device(shape, rng):
    values, device = np.flip(rng.normal(size=shape)), device_for("torch")
    np.testing.assert_array_equal(on_host(device.put(values)), values)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_cpu_tensor_fit_finishes_in_forked_worker(device):
    code = """
        import multiprocessing, torch, downslope as ds
        torch.set_num_threads(2)
        X = torch.randn(100_000, 4)
        def count_coefficients():
            return ds.LinearRegressor().fit(X, X.sum(1)).coef_.size
        count_coefficients()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(count_coefficients).get(timeout=60))
    """
    assert run_without([], code).split() == ["4"]


@pytest.mark.parametrize(
    ("version", "capability", "compiler", "expected"),
    [
        ("3.10.0+git1", (9, 0), "/bin/gcc", True),
        ("3.2.0", (9, 0), "/bin/gcc", False),
        (None, (9, 0), "/bin/gcc", False),
        ("3.6.0", (7, 5), "/bin/gcc", False),
        ("3.6.0", (8, 0), None, False),
    ],
)
def test_triton_is_chosen_only_where_it_can_run(
    version, capability, compiler, expected, device, tmp_path, monkeypatch
):
    from downslope.devices.pytorch import _can_run_triton

    (tmp_path / "Python.h").touch()
    packages = [SimpleNamespace(version=version)] if version else []
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
    monkeypatch.setattr("shutil.which", lambda name: compiler)
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: packages)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: capability)
    assert _can_run_triton.__wrapped__(device) is expected


BLOCKING = """
import sys
class Blocker:
    def find_spec(name, *_):
        if name in {blocked}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)
sys.meta_path.insert(0, Blocker)
"""


def run_without(blocked, code, *arguments):
    start = BLOCKING.format(blocked=blocked)
    command = [sys.executable, "-c", start + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_array_path_needs_neither_polars_nor_numba():
    code = """
        import array_api_strict as xp, numpy as np, downslope as ds
        X = np.random.default_rng(0).normal(size=(200, 3))
        X, y = xp.asarray(X, device=xp.Device("device1")), X[:, 0] > 0
        steps = {"batch_size": 16, "max_epochs": 4}
        for model in ds.LinearClassifier(**steps, alpha=0.01), ds.MLPClassifier((8,), **steps):
            print(model.fit(X, y).score(X, y) > 0.8)
    """
    assert run_without(["polars", "numba", "torch"], code).split() == ["True", "True"]


def test_a_model_from_a_device_works_where_there_is_no_pytorch(device, tmp_path):
    model = ds.LinearRegressor(device=needs_torch().device(device)).fit([[1], [2], [4]], [5, 7, 11])
    model.save(tmp_path / "m")
    code = """
        import downslope as ds
        model = ds.load(sys.argv[1])
        print(model.predict([[10]]).round(9))
        try:
            model.set_params(device="cuda").fit([[1], [2]], [1, 2])
        except ds.InputError as problem:
            print(problem)
    """
    said = run_without(["torch", "array_api_compat"], code, tmp_path / "m")
    assert said.startswith("[23.]\ndevice='cuda' needs PyTorch")
