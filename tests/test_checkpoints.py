"""A fit that is stopped and run again ends exactly as if it had never stopped."""

import signal
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from libraries import onto
from problems import correlated, target_for
from scipy import sparse
from sklearn.base import clone

import downslope as ds
from downslope.models import checkpoint
from downslope.models.fitting import fit_linear
from downslope.models.network_fitting import fit_network
from downslope.solvers.descent.engine import Run

pytestmark = pytest.mark.filterwarnings("ignore::downslope.FitWarning")


class StopAfter:
    """A callback that counts epochs."""

    def __init__(self, epochs=None, action=lambda: True):
        self.epochs, self.action, self.seen = epochs, action, 0

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        self.seen += context.task_name == "epoch"
        return context.task_name == "epoch" and self.seen == self.epochs and self.action()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.fixture
def data(rng):
    X = correlated(rng, 400, 4)
    return X, target_for("squared", 0, X, rng)


def fitted(model, path, X, y, *callbacks):
    model = clone(model).set_params(checkpoint=path)
    return (model.set_callbacks(*callbacks) if callbacks else model).fit(X, y)


def assert_same_model(found, expected, folder):
    """Model files hold every parameter, the history and the verdict."""
    found.save(folder / "found.model")
    expected.save(folder / "expected.model")
    assert (folder / "found.model").read_bytes() == (folder / "expected.model").read_bytes()


def assert_resumes(model, X, y, path, pieces=5):
    whole = fitted(model, None, X, y, counter := StopAfter())
    step, epochs = max(counter.seen // pieces, 1), 0
    while not epochs or path.exists():
        resumed = fitted(model, path, X, y, stopper := StopAfter(step))
        epochs += stopper.seen
        assert epochs <= counter.seen
    assert epochs == counter.seen > step
    assert_same_model(resumed, whole, path.parent)
    return whole


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "descent"},
        {"optimizer": "adam", "batch_size": 32, "schedule": "cosine", "max_epochs": 20},
        {"batch_size": 32, "alpha": "cv", "l1_ratio": 1.0, "inference": True},
        {"learning_rate": 0.01, "batch_size": 1, "max_epochs": 10},
    ],
    ids=str,
)
def test_linear_descent(settings, data, path):
    assert_resumes(ds.LinearRegressor(**settings), *data, path)


def test_a_run_that_stalls_and_changes_its_optimizer(data, path):
    model = ds.LinearRegressor(optimizer="rmsprop", batch_size=8)
    whole = assert_resumes(model, *data, path, pieces=20)
    assert "the last epochs ran with epsilon" in whole.result_.message


def test_wide_sparse_rows(rng, path):
    X = sparse.random_array((300, 2000), density=0.005, format="csr", rng=rng)
    y = rng.normal(size=300)
    assert_resumes(ds.LinearRegressor(alpha=0.1, batch_size=8, max_epochs=10, tol=0), X, y, path)
    assert_resumes(ds.MLPClassifier((16,), max_epochs=5), X, y > 0, path)


def test_a_fit_that_descends_twice(data, path):
    X, model = data[0], ds.LinearClassifier(max_epochs=30, batch_size="full")
    whole = assert_resumes(model, X, X[:, 0] > 0, path)
    assert "completely separated" in whole.result_.message


@pytest.mark.parametrize(
    "settings", [{"max_epochs": 12, "inference": True}, {"hidden_layer_sizes": (8,)}], ids=str
)
def test_networks(settings, data, path):
    assert_resumes(ds.MLPRegressor(**settings), *data, path)


def test_a_network_that_starts_again(rng, path):
    whole = assert_resumes(ds.MLPRegressor((1,)), rng.normal(size=(20, 1)), rng.random(20), path)
    assert "started again" in whole.result_.message


MODELS = [ds.LinearRegressor(batch_size=32, max_epochs=8, tol=0), ds.MLPRegressor(max_epochs=8)]


@pytest.mark.parametrize("model", [MODELS[0], ds.MLPRegressor((8,), max_epochs=8)], ids=type)
def test_streamed_rows(model, data, path, lazy_frame):
    table = pd.DataFrame(data[0], columns=list("abcd")).assign(y=data[1]).sort_values("y")
    assert_resumes(clone(model).set_params(inference=False), lazy_frame(table), "y", path, pieces=2)


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_ctrl_c_in_the_middle_of_an_epoch(model, data, path, monkeypatch):
    def interrupted(run, advance=Run.advance):
        advance(run)
        if run.epochs == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "advance", interrupted)
        with pytest.raises(KeyboardInterrupt):
            fitted(model, path, *data)
    resumed = fitted(model, path, *data, counter := StopAfter())
    assert counter.seen == 8 - 3
    assert_same_model(resumed, fitted(model, None, *data), path.parent)


KILLED = """
import os, signal, numpy as np
from downslope.models import checkpoint, fitting, settings, training

class Killer:
    keeps_best_if_interrupted, epochs = False, 0
    def before_epoch(self):
        self.epochs += 1
        if self.epochs == 6:
            os.kill(os.getpid(), signal.SIGKILL)
    def after_epoch(self, current):
        return False

checkpoint.SECONDS_BETWEEN_SAVES = 0
asked = settings.Settings("regression", "squared", max_epochs=9, tol=0, checkpoint="fit.checkpoint")
data = training.Training.prepare(asked, np.load("X.npy"), np.load("y.npy"))
fitting.fit_linear(asked, data, Killer())
"""


def test_a_killed_process(data, path):
    np.save(path.parent / "X.npy", data[0])
    np.save(path.parent / "y.npy", data[1])
    ending = subprocess.run([sys.executable, "-c", KILLED], cwd=path.parent, check=False)
    assert ending.returncode == -signal.SIGKILL
    model = ds.LinearRegressor(max_epochs=9, tol=0)
    resumed = fitted(model, path, *data, counter := StopAfter())
    assert 9 - 5 <= counter.seen < 9
    assert_same_model(resumed, fitted(model, None, *data), path.parent)


def one_changed(values):
    values = values.copy()
    values[137] += 0.1
    return values


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_other_data_or_settings_are_refused(model, data, path):
    X, y = data
    fitted(model, path, X, y, StopAfter(2))
    before = path.read_bytes()
    others = [(X[1:], y[1:]), (X[:, 1:], y), (X + 1, y), (2 * X, y), (X, y + 1), (X, y[::-1])]
    for other in *others, (one_changed(X), y), (X, one_changed(y)):
        with pytest.raises(ds.InputError, match="from a fit on other data"):
            fitted(model, path, *other)
    with pytest.raises(ds.InputError, match="with max_epochs=8, and this fit has max_epochs=9"):
        fitted(clone(model).set_params(max_epochs=9), path, X, y)
    assert path.read_bytes() == before


def test_a_damaged_or_foreign_file_is_left_alone(data, path):
    model = fitted(MODELS[0], path, *data, StopAfter(2))
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        place = archive.getinfo("3.npy").header_offset - 1
    model.save(path)
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for contents in path.read_bytes(), b"", b"area,price\n", whole[:-40], flipped:
        path.write_bytes(contents)
        with pytest.raises(ds.InputError, match=r"not a downslope checkpoint|damaged"):
            fitted(model, path, *data)
        assert path.read_bytes() == contents


def test_a_file_that_appears_during_the_fit_is_left_alone(data, path):
    with pytest.raises(ds.InputError, match="Give each fit its own checkpoint"):
        fitted(MODELS[0], path, *data, StopAfter(2, lambda: path.write_text("mine") == 0))
    assert path.read_text() == "mine"


def test_a_run_that_diverges_leaves_no_file(data, path):
    with pytest.raises(ds.DivergenceError):
        fitted(ds.LinearRegressor(learning_rate=2.0), path, *data)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("model", "fit"), list(zip(MODELS, [fit_linear, fit_network], strict=True))
)
def test_inner_refits_do_not_touch_it(model, fit, data, path, monkeypatch):
    writes, write = [], checkpoint._FILE.write
    monkeypatch.setattr(checkpoint._FILE, "write", lambda *a: writes.append(write(*a)))
    prepared = clone(model).set_params(checkpoint=path)._prepared(*data, None)
    assert fit(*prepared, assessed=True).assessment is not None
    assert len(writes) == 1
    assert not path.exists()


def test_what_cannot_use_a_checkpoint_says_so(data, path):
    for settings, message in [
        ({"solver": "auto"}, "no effect with an exact solver"),
        ({"random_state": None}, "random_state must be a whole number"),
        ({"checkpoint": True}, "a file's path"),
        ({"checkpoint": path.parent}, "it is not a file"),
        ({"checkpoint": path / "deeper"}, "its folder is missing"),
    ]:
        with pytest.raises(ds.InputError, match=message):
            ds.LinearRegressor(**{"solver": "descent", "checkpoint": path} | settings).fit(*data)
    model = ds.LinearRegressor(solver="descent", checkpoint=path)
    assert not hasattr(model, "partial_fit")
    with pytest.raises(ds.InputError, match="checkpoint must be None for a path"):
        model.path(*data)


@pytest.mark.parametrize("model", [ds.LinearRegressor(), ds.MLPRegressor((8,), dropout=0.1)])
def test_a_fit_on_a_device_resumes_alike(model, data, path, tmp_path):
    model = clone(model).set_params(batch_size=100, max_epochs=4, tol=0)
    X, y = onto("strict", data[0]), data[1]
    fitted(model, path, X, y, StopAfter(2))
    resumed = fitted(model, path, X, y, counter := StopAfter())
    assert counter.seen == 2
    assert_same_model(resumed, model.fit(X, y), tmp_path)
