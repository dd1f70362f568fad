"""Control characters in user text never reach a terminal, and stay unchanged in piped data."""

import contextlib
import csv
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.cli.main import run

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="this needs a pseudo-terminal")

CONTROL = "\x1b]0;a\x07\x9b2J\u202e"
ESCAPED = r"\x1b]0;a\x07\x9b2J\u202e"
DATA_PATH, TARGET = f"rows{CONTROL}.parquet", f"y{CONTROL}"


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.DataFrame(
        {
            f"x{CONTROL}": rng.normal(size=40),
            "town": np.resize([f"a{CONTROL}a", "b", "c"], 40),
            TARGET: rng.choice([f"yes{CONTROL}s", "no"], 40),
        }
    )
    rows.write_parquet(DATA_PATH)
    ds.LinearClassifier().fit(rows, TARGET).save("m")
    return rows


def assert_escaped(text):
    assert ESCAPED in text
    assert not re.search("[\x07\x9b\u202e]|\x1b]", text)


def run_on_terminal(*arguments):
    controller, terminal = os.openpty()
    command, chunks = [sys.executable, "-m", "downslope", *arguments], []
    with subprocess.Popen(command, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux reports the end of the output as EIO.
            while chunk := os.read(controller, 1 << 16):
                chunks.append(chunk)
    os.close(controller)
    return b"".join(chunks).decode()


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", "m", DATA_PATH],
        ["predict", "m", DATA_PATH, "--out", "/dev/stdout"],
        ["show", "m", DATA_PATH],
    ],
    ids=["rows", "rows to a device", "usage error"],
)
def test_a_terminal_gets_escaped_text(arguments):
    assert_escaped(run_on_terminal(*arguments))


def test_a_binary_file_is_not_written_to_a_terminal():
    output = run_on_terminal("export", "m", "--onnx", "/dev/stdout")
    assert output.strip() == "Error: Cannot write the ONNX file to the terminal /dev/stdout."


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", DATA_PATH, "--target", TARGET, "--out", f"m{CONTROL}"],
        ["compare", DATA_PATH, "--target", TARGET, "--vary", "alpha=1,2"],
        ["evaluate", "m", f"absent{CONTROL}"],
        ["show", "m"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_messages_and_summaries_are_escaped(arguments, capsys):
    run(arguments)
    assert_escaped("".join(capsys.readouterr()))


def test_piped_rows_and_files_are_unchanged(table, capsys):
    assert run(["predict", "m", DATA_PATH]) == run(["predict", "m", DATA_PATH, "--out", "o"]) == 0
    piped = capsys.readouterr().out
    assert piped == Path("o").read_text("utf-8")
    assert [row["town"] for row in csv.DictReader(piped.split("\n"))] == table["town"].to_list()


def test_the_librarys_errors_and_warnings_are_escaped():
    with pytest.raises(ds.InputError) as raised:
        ds.read_table(f"absent{CONTROL}.csv")
    assert_escaped(str(raised.value))
    for index, title in enumerate(["Title\n\n", ""]):
        Path(f"{index}{CONTROL}.csv").write_text(f"{title}a,b\n1,2\n3,4\n")
    with pytest.warns(ds.ReadWarning) as records:
        ds.read_table("*.csv")
    assert_escaped(warnings.formatwarning(records[0].message, ds.ReadWarning, "script.py", 1))
