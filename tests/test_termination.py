"""A terminated process leaves no temporary file, and keeps the file that it was replacing."""

import gzip
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="this needs Linux's signals")

WRITER_SCRIPT = """
import os, signal
from downslope.support.atomic import replacing
{setup}
with replacing("out.csv", "data") as stream:
    stream.write(b"new")
    stream.flush()
    signal.raise_signal({signal_number})
"""


@pytest.mark.parametrize(
    ("signal_number", "setup", "expected"),
    [
        (signal.SIGKILL, "", "old"),
        (signal.SIGTERM, "", "old"),
        (signal.SIGTERM, "del os.O_TMPFILE", "old"),
        (signal.SIGHUP, "del os.O_TMPFILE; signal.signal(1, signal.SIG_DFL)", "old"),
        (signal.SIGHUP, "del os.O_TMPFILE; signal.signal(1, signal.SIG_IGN)", "new"),
        (signal.SIGTERM, "del os.O_TMPFILE; signal.signal(15, lambda *_: None)", "new"),
    ],
)
def test_a_signal_during_a_write(signal_number, setup, expected, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    script = WRITER_SCRIPT.format(setup=setup, signal_number=int(signal_number))
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=60)
    assert result.returncode == (-signal_number if expected == "old" else 0)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": expected}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_command_removes_its_spool_and_worker_directories(signal_number, rng, tmp_path):
    rows = pl.DataFrame({"x": rng.normal(size=50), "y": rng.normal(size=50)})
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(rows.write_csv().encode()))
    (temporary_directory := tmp_path / "tmp").mkdir()
    arguments = "fit rows.csv.gz --target y --workers 1 --batch-size full --tol 0 --max-epochs"
    with subprocess.Popen(
        [sys.executable, "-m", "downslope", *arguments.split(), "1000000"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            assert process.stdout.readline().startswith(b"Read 50 rows")
            assert list(temporary_directory.glob("downslope-*"))
            process.send_signal(signal_number)
            assert process.wait(60) == (130 if signal_number == signal.SIGINT else -signal_number)
        finally:
            process.kill()
    leftovers = [*temporary_directory.glob("downslope-*"), *temporary_directory.rglob("storage")]
    assert not leftovers
