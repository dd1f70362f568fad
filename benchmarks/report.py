"""What `--report` adds to `downslope fit`, in seconds and bytes: report.py [WORKLOAD ...].

Each command runs in its own process, warm, and is timed by its best run.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from datasets import TABLES, table

RUNS = 3
CALIFORNIA = [TABLES.resolve() / "california_housing.csv", "--target", "median_house_value"]
NUMBER = ["--target", "y", "--drop", "is_high"]
WORKLOADS = {
    "california": CALIFORNIA,
    "california-descent": [*CALIFORNIA, "--solver", "descent"],
    "california-network": [*CALIFORNIA, "--model", "mlp"],
    "million": ["million.parquet", *NUMBER],
    "million-streamed": ["part-*.parquet", *NUMBER],
    "million-classes": ["million.parquet", "--target", "is_high", "--drop", "y"],
    # Without the 300 levels, the model is small enough to record its way down.
    "million-descent": ["million.parquet", "--target=y", "--drop=is_high,c2", "--solver=descent"],
}


def write_million_rows(folder):
    made = table(1_000_000, levels=(5, 10, 300))(seed=0)
    frame = pl.from_pandas(made.X).with_columns(y=made.y, is_high=made.y > np.median(made.y))
    frame.write_parquet(folder / "million.parquet")
    for number, rows in enumerate(frame.iter_slices(250_000)):
        rows.write_parquet(folder / f"part-{number}.parquet")


def seconds(arguments, folder):
    command, began = [sys.executable, "-m", "downslope", "fit", *arguments], time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    return time.perf_counter() - began


def measured(arguments, folder):
    """The two commands take turns, after one run that fills the caches."""
    commands = arguments, [*arguments, "--report", "report.html"]
    seconds(commands[1], folder)
    plain, whole = np.min([[seconds(one, folder) for one in commands] for _ in range(RUNS)], axis=0)
    return plain, whole, whole - plain, (folder / "report.html").stat().st_size / 1e6


if __name__ == "__main__":
    print("| Workload | Fit (s) | With the report (s) | Added (s) | Page (MB) |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        write_million_rows(Path(folder))
        for name in sys.argv[1:] or WORKLOADS:
            figures = measured(WORKLOADS[name], Path(folder))
            print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)
