"""Outputs never overwrite an input, and a failed write names its path."""

import errno
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import downslope as ds
from downslope.cli.main import run
from downslope.support import atomic
from downslope.tables.files.writing import write_table

COMMAND = [sys.executable, "-m", "downslope"]


@pytest.fixture
def model(rng, tmp_path, monkeypatch):
    """Also writes data/1.csv, data/2.csv, links to the second, and m.model."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name in "data/1.csv", "data/2.csv":
        table = pl.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30)})
        table.write_csv(name)
    Path("symbolic.csv").symlink_to("data/2.csv")
    Path("hard.csv").hardlink_to("data/2.csv")
    Path("alias").symlink_to("data")
    fitted = ds.LinearRegressor().fit(table, "y")
    fitted.save("m.model")
    return fitted


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", ["data/2.csv", "symbolic.csv", "hard.csv", "alias/2.csv"])
@pytest.mark.parametrize(
    "arguments",
    [
        "fit data/*.csv --target y --out",
        "fit data/?.csv --target y --history",
        "fit data/**/*.csv --target y --report",
        "fit data/[12].csv --target y --solver descent --checkpoint",
        "compare data/*.csv --target y --vary alpha=0,1 --report",
        "predict m.model data/*.csv --out",
    ],
)
def test_a_command_refuses_an_output_that_its_glob_matches(arguments, output, model, capsys):
    expected = read_files()
    assert run([*arguments.split(), output]) == 2
    assert f"Writing {output} would overwrite an input" in capsys.readouterr().err
    assert read_files() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict m.model data/1.csv --out m.model", "would overwrite an input"),
        ("export m.model --onnx ./m.model", "would overwrite an input"),
        ("fit data/1.csv --target y --out data/a --report alias/a", "Two outputs"),
        ("fit data/1.csv --target y --out a --history losses.xlsx", "Cannot write losses.xlsx"),
    ],
)
def test_other_bad_outputs_are_refused_before_any_work(arguments, message, model, capsys):
    expected = read_files()
    assert run(arguments.split()) == 2
    captured = capsys.readouterr()
    assert (captured.out, message in captured.err, read_files()) == ("", True, expected)


def test_redirected_standard_input_is_an_input(model):
    expected, arguments = read_files(), "fit - --target y --history data/1.csv"
    with Path("data/1.csv").open("rb") as stdin:
        result = subprocess.run([*COMMAND, *arguments.split()], stdin=stdin, capture_output=True)
    assert (result.returncode, read_files()) == (2, expected)


def test_dev_stdout_appends_to_a_redirected_file(model):
    Path("log").write_text("earlier\n")
    arguments = "predict m.model data/1.csv --out /dev/stdout"
    with Path("log").open("ab") as stdout:
        subprocess.run([*COMMAND, *arguments.split()], stdout=stdout, check=True)
    assert Path("log").read_text().startswith("earlier\nx,y,prediction")


LIBRARY_CALLS = {
    "report": lambda model: ds.report(model, "data/*.csv", "y", "symbolic.csv"),
    "report of a frame": lambda model: ds.report(model, ds.read_table("hard.csv"), "y", "hard.csv"),
    "comparison": lambda model: ds.compare(model, "data/*", "y", alpha=[1]).report("data/1.csv"),
    "save": lambda model: model.fit("data/*.csv", "y").save("data/2.csv"),
    "export over data": lambda model: model.fit("data/1.csv", "y").to_onnx("data/1.csv"),
    "export over the model": lambda model: ds.load("m.model").to_onnx("m.model"),
}


@pytest.mark.parametrize("call", LIBRARY_CALLS.values(), ids=LIBRARY_CALLS)
def test_the_library_does_not_overwrite_a_file_that_it_read(call, model):
    expected = read_files()
    with pytest.raises(ds.InputError, match="would overwrite an input"):
        call(model)
    assert read_files() == expected


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_loaded_model_replaces_its_file_and_keeps_the_mode(has_unnamed_files, model, monkeypatch):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    Path("m.model").chmod(0o600)
    expected_paths = read_files().keys()
    ds.load("m.model").set_params(alpha=2.0).fit("data/1.csv", "y").save("m.model")
    assert ds.load("m.model").alpha_ == 2
    assert stat.S_IMODE(Path("m.model").stat().st_mode) == 0o600
    assert read_files().keys() == expected_paths


WRITERS = {
    "out.model": lambda model, path: model.save(path),
    "out.onnx": lambda model, path: model.to_onnx(path),
    "out.html": lambda model, path: ds.report(model, "data/1.csv", "y", path),
    "out.checkpoint": lambda model, path: model.set_params(solver="descent", checkpoint=path).fit(
        "data/1.csv", "y"
    ),
    **dict.fromkeys(
        ["out.csv", "out.csv.gz", "out.parquet", "out.arrow"],
        lambda model, path: write_table(pl.read_csv("data/1.csv"), path),
    ),
}


@pytest.mark.parametrize(("path", "write"), WRITERS.items(), ids=WRITERS)
def test_a_write_error_names_the_path_and_leaves_no_file(path, write, model):
    expected, limits = read_files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as raised:
            write(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.filename, read_files()) == (path, expected)


@pytest.mark.parametrize("path", ["absent/m", "m.model/m", "data"])
def test_an_open_error_names_the_path_as_given(path, model):
    with pytest.raises(OSError, match=f": '{path}'$"):
        model.save(path)


def test_an_error_about_another_file_keeps_its_filename(tmp_path):
    with pytest.raises(OSError, match="'cache'"), atomic.replacing(tmp_path / "out", "data"):
        raise OSError(errno.ENOSPC, "No space", "cache")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize("arguments", ["show m.model", "predict m.model data/2.csv"])
def test_a_full_standard_output_is_named_once(arguments, model):
    with Path("/dev/full").open("wb") as stdout:
        command = [*COMMAND, *arguments.split()]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert result.stderr == "Error: Standard output: No space left on device.\n"
    assert result.returncode == 2
