"""Streaming and clusters as users meet them: commands, predictions, lost workers, full disks."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client
from parted import sales

import downslope as ds
from downslope.cli.main import run
from downslope.parts import rows
from downslope.parts.cluster import ClusterParts
from downslope.parts.dask_input import local_cluster
from downslope.tables import table_parts


@pytest.fixture
def files(tmp_path, monkeypatch):
    """One table, whole and as three files, with an odd cell and a new city in its last row."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table_parts, "PART_BYTES", 40_000)
    frame = pl.from_pandas(sales().sort_values("grade")).cast({"area": pl.String})
    frame[-1, "area"], frame[-1, "city"] = "oops", "Accra"
    frame.write_csv("whole.csv")
    for number, part in enumerate(frame.iter_slices(800)):
        part.write_csv(f"part-{number}.csv")
    return frame


def fitted(capsys, line):
    assert run(["fit", *line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def estimates(answer):
    return {row["term"]: row["estimate"] for row in answer["coefficients"]}


@pytest.mark.parametrize(
    "flags",
    [
        "--target price --drop sold,grade --weight weight --alpha cv",
        "--target sold --drop price,grade --alpha 0.01 --class-weight true=2",
        "--target grade --columns area,age,city --derive ratio=age/area --alpha 0.01",
    ],
)
def test_the_command_fits_a_glob_as_it_fits_one_file(files, capsys, flags):
    whole, streamed = (fitted(capsys, f"{name} {flags}") for name in ("whole.csv", "part-*.csv"))
    assert streamed["rows"] == whole["rows"]
    assert "city[Accra]" in estimates(streamed)
    assert estimates(streamed) == pytest.approx(estimates(whole), rel=1e-7)
    assert streamed["metrics"] == pytest.approx(whole["metrics"], rel=0.1)


def test_a_streamed_file_gets_a_network_a_report_and_a_comparison(files, capsys):
    flags = "--target grade --columns area,age,city"
    whole, streamed = (
        fitted(capsys, f"{name} {flags} --model mlp {more}")
        for name, more in (("whole.csv", ""), ("part-*.csv", "--report r.html"))
    )
    assert streamed["metrics"]["log_loss"] < 1.1 * whole["metrics"]["log_loss"]
    assert "2,400" in Path("r.html").read_text("utf-8")
    assert run(f"compare part-*.csv {flags} --vary alpha=0.01,10 --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["best"] == 0


def test_workers_read_the_files_themselves(files, capsys, two_workers):
    flags = "--target price --drop sold,grade"
    expected = fitted(capsys, f"whole.csv {flags}")
    found = fitted(capsys, f"part-*.csv {flags} --scheduler {two_workers.scheduler_address}")
    assert estimates(found) == pytest.approx(estimates(expected), rel=1e-9)
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=1e-9)
    assert run(f"fit whole.csv {flags} --workers 2 --scheduler elsewhere".split()) == 2


def test_a_local_cluster_listens_on_loopback_alone(two_workers):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for process in processes for one in process.net_connections()]
    addresses = [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]
    assert len(addresses) >= 6
    assert set(addresses) == {"127.0.0.1"}


def test_the_library_takes_a_glob_and_a_query(files, lazy_frame):
    with pytest.warns(ds.ReadWarning, match="oops"):
        model, table = ds.LinearRegressor().fit("part-*.csv", "price"), ds.read_table("whole.csv")
    np.testing.assert_allclose(model.coef_, ds.LinearRegressor().fit(table, "price").coef_)
    query = lazy_frame(table.to_pandas())
    np.testing.assert_allclose(model.predict(query), model.predict(table))
    np.testing.assert_allclose(model.predict_interval(query), model.predict_interval(table))
    assert model.score(query, "price") == pytest.approx(model.score(table, "price"))
    assert len(model.path(query, "price", alphas=3).alphas) == 3


def test_dask_predictions_are_lazy_and_right(on_cluster, dask_array):
    import dask.dataframe

    table = sales()[["area", "age", "city", "grade"]]
    frame = dask.dataframe.from_pandas(table, npartitions=3)
    model = ds.LinearClassifier(alpha=0.01).fit(frame[["area", "age", "city"]], frame["grade"])
    assert model.predict(frame).compute().tolist() == model.predict(table).tolist()
    np.testing.assert_allclose(model.predict_proba(frame).compute(), model.predict_proba(table))
    assert model.score(frame, "grade") == pytest.approx(model.score(table, "grade"))
    assert model.predict(frame[frame["area"] < 0]).compute().shape == (0,)

    X = table[["area"]].to_numpy()
    model = ds.LinearRegressor().fit(X, np.sqrt(X[:, 0]))
    predicted = model.predict(dask_array(X))
    assert predicted.chunks == (dask_array(X).chunks[0],)
    np.testing.assert_allclose(predicted.compute(), model.predict(X))


def classes_in_chunks(n_rows):
    import dask.array

    X = dask.array.random.default_rng(0).standard_normal((n_rows, 10), chunks=(n_rows // 8, 10))
    return X, X[:, 0] + X[:, 1] * X[:, 2] > 0


def test_what_travels_does_not_grow_with_the_rows(on_cluster, monkeypatch):
    answers, received = ClusterParts._answers, []

    def weighing(self, tasks):
        received[-1] += sum(sys.getsizeof(stored) for stored in on_cluster.gather(tasks))
        return answers(self, tasks)

    monkeypatch.setattr(ClusterParts, "_answers", weighing)
    for n_rows in 16_000, 160_000:
        received.append(0)
        ds.LinearRegressor(alpha="cv").fit(*classes_in_chunks(n_rows))
    assert received[1] < 1.1 * received[0] < 50_000


def test_a_fit_survives_the_loss_of_a_worker(monkeypatch):
    X, y = classes_in_chunks(16_000)
    expected = ds.LinearClassifier().fit(X.compute(), y.compute())
    answers, rounds = ClusterParts._answers, []

    with local_cluster(2) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        victim = min(client.run(os.getpid).values())

        def killing(self, tasks):
            rounds.append(len(tasks))
            if len(rounds) == 8:
                os.kill(victim, signal.SIGKILL)
            return answers(self, tasks)

        monkeypatch.setattr(ClusterParts, "_answers", killing)
        found = ds.LinearClassifier().fit(X, y)
        assert len(rounds) > 10
        assert victim not in client.run(os.getpid).values()
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-6)


def open_caches():
    folder = tempfile.gettempdir()
    paths = map(os.path.realpath, Path("/proc/self/fd").iterdir())
    return [path for path in paths if path.startswith(folder) and path.endswith("(deleted)")]


@pytest.mark.skipif(sys.platform != "linux", reason="open files are read from /proc")
def test_the_cache_is_gone_after_success_and_after_failure(files, capsys, tmp_path, monkeypatch):
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    model = ds.LinearClassifier().fit(pl.scan_csv("part-0.csv").select("age", "sold"), "sold")
    assert run(["fit", "part-*.csv", "--target", "sold", "--columns", "age"]) == 0
    assert (
        run(
            [
                "fit",
                "part-*.csv",
                "--target",
                "age",
                "--loss",
                "poisson",
                "--weight",
                "price",
                "--cv",
                "9999",
            ]
        )
        == 2
    )
    assert model.result_.converged
    assert not open_caches()
    assert not list(folder.iterdir())


def test_a_full_disk_leaves_the_old_model_whole(files, capsys, monkeypatch):
    line = ["fit", "whole.csv", "--target", "price", "--out", "m.model"]
    assert run(line) == 0
    before = sorted(Path().iterdir()), Path("m.model").read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert run([*line, "--alpha", "1"]) == 2
    assert "No space left" in capsys.readouterr().err
    assert (sorted(Path().iterdir()), Path("m.model").read_bytes()) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of files")
def test_a_kill_or_a_write_cut_short_leaves_the_old_model_whole(files):
    import resource

    line = ["fit", "whole.csv", "--target", "price", "--out", "m.model"]
    assert run(line) == 0
    before = ds.load("m.model").coef_
    command = [sys.executable, "-B", "-m", "downslope", *line, "--alpha", "1"]

    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    ended = subprocess.run(command, preexec_fn=with_little_room, capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, False)
    np.testing.assert_array_equal(ds.load("m.model").coef_, before)

    stalling = (
        "import os, time; os.fsync = lambda _: (print('writing', flush=True), time.sleep(60))"
    )
    script = f"{stalling}; from downslope.cli.main import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", script, *command[4:]], stdout=subprocess.PIPE
    ) as child:
        assert b"writing\n" in iter(child.stdout.readline, b"")
        child.kill()
    np.testing.assert_array_equal(ds.load("m.model").coef_, before)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="counts open files through /proc")
@pytest.mark.parametrize("target", ["price", "sold"])
def test_a_sample_keeps_none_of_the_cache_in_memory(lazy_frame, monkeypatch, target):
    """Each mapped part holds a file open, and its pages count as memory."""
    mapped_parts = []

    def counting(runs):
        mapped_parts.append(len(list(Path("/proc/self/fd").iterdir())) - at_first)
        return joined(runs)

    joined, at_first = rows.joined, len(list(Path("/proc/self/fd").iterdir()))
    monkeypatch.setattr(rows, "joined", lambda runs: (counting if runs[1:] else joined)(runs))
    query = lazy_frame(sales(20_000).drop(columns=["day", "grade", "weight"]))
    monkeypatch.setattr(table_parts, "PART_BYTES", table_parts.PART_BYTES // 6)
    (ds.LinearClassifier if target == "sold" else ds.LinearRegressor)().fit(query, target)
    assert mapped_parts
    assert max(mapped_parts) < 10  # Of thirty parts.
