"""Time the whole command on large CSV files, and print the tables for docs/performance.md.

Each command runs in its own process on a file that is in the page cache, and is timed by its best
run. Memory is the peak resident size, mapped pages included. The files are made on first use and
take 7 GB.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import datasets
import polars as pl
from run import HERE, python_for

BLOCK_ROWS, DECIMALS = 250_000, 4
RACE_ROWS, TARGET_SPEED_UP, MOST_MIB = 2_000_000, 2, 1024
TASKS = ("regression", "classification")
DOWNSLOPE = [sys.executable, "-m", "downslope"]

# A child's peak includes what its parent held when it was forked, so a bare Python starts it.
WATCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
said = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True).stdout
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
mib = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, mib, said]))
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float
    output: str


def blocks(task, n_rows, seed):
    for block, start in enumerate(range(0, n_rows, BLOCK_ROWS)):
        data = datasets.table(min(BLOCK_ROWS, n_rows - start))(seed, block)
        y = data.y if task == "regression" else (data.y > 0).astype(int)
        yield pl.DataFrame({name: data.X[name].to_numpy() for name in data.X} | {"y": y})


def write_csv(frame, stream):
    frame.write_csv(stream, include_header=not stream.tell(), float_precision=DECIMALS)


def write_vowpal(frame, stream):
    numbers = frame.drop("y").select(pl.col(pl.Float64)).columns
    features = [pl.format(f"{name}:{{}}", pl.col(name).round(DECIMALS)) for name in numbers]
    features += [
        pl.format(f"{name}={{}}", name) for name in frame.select(pl.col(pl.String)).columns
    ]
    lines = pl.concat_str(pl.col("y").round(DECIMALS), pl.lit("|"), *features, separator=" ")
    frame.select(lines).write_csv(stream, include_header=False, quote_style="never")


def made(folder, task, n_rows, seed, suffix=".csv"):
    path = folder / f"{task}-{n_rows}-{seed}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        with draft.open("wb", buffering=0) as stream:
            for frame in blocks(task, n_rows, seed):
                {".csv": write_csv, ".vw": write_vowpal}[suffix](frame, stream)
        draft.replace(path)
    return path


def best_run(command, repeats):
    """The quickest run, with the most memory that any took."""
    watched = [sys.executable, "-S", "-c", WATCHER, *command]
    runs = [Run(*json.loads(subprocess.check_output(watched))) for _ in range(repeats)]
    return min(runs)._replace(mib=max(run.mib for run in runs))


def fit(path, model):
    return [*DOWNSLOPE, "fit", path, "--target", "y", "--json", "--out", model]


def race(folder, seed, repeats, scratch):
    csv, own = (made(folder, "regression", RACE_ROWS, seed, suffix) for suffix in (".csv", ".vw"))
    vowpal = [python_for("vowpal"), "-m", "vowpalwabbit", "--quiet", "-d", own]
    commands = {
        "downslope: exact, with five-fold errors": fit(csv, scratch / "model"),
        "Vowpal Wabbit: its own format, one inexact pass": [*vowpal, "-f", scratch / "vowpal"],
        "Polars and glum: exact": [python_for("linear"), HERE / "peers/polars_glum.py", csv, "y"],
    }
    runs = {name: best_run(command, repeats + 1) for name, command in commands.items()}
    ours = next(iter(runs.values()))
    size = f"{RACE_ROWS:,} rows, {csv.stat().st_size / 1e6:.0f} MB"
    print(f"| Whole command, {size} | Seconds | Peak MiB | downslope's speed-up |")
    print("| --- " * 4 + "|")
    for name, run in runs.items():
        ratio = run.seconds / ours.seconds
        verdict = f"{ratio:.1f}x" + f" (missed {TARGET_SPEED_UP}x)" * (ratio < TARGET_SPEED_UP)
        print_row(name, f"{run.seconds:.3g}", f"{run.mib:.0f}", "" if run is ours else verdict)


def growth(folder, sizes, seed, repeats, scratch):
    print("| Command | Rows | Seconds | CPU seconds | Seconds per million rows | Peak MiB |")
    print("| --- " * 6 + "|")
    for task in TASKS:
        for n_rows in sizes:
            path, model = made(folder, task, n_rows, seed), scratch / "model"
            commands = {
                "fit": fit(path, model),
                "predict": [*DOWNSLOPE, "predict", model, path, "--out", scratch / "scored.csv"],
                "evaluate": [*DOWNSLOPE, "evaluate", model, path, "--json"],
            }
            for name, command in commands.items():
                run = best_run(command, repeats if n_rows <= RACE_ROWS else 1)
                if name != "predict" and json.loads(run.output)["rows"] != n_rows:
                    sys.exit(f"{name} did not use every row of {path}")
                print_row(
                    f"{name}, {task}",
                    f"{n_rows:,}",
                    *(f"{s:.3g}" for s in (run.seconds, run.cpu_seconds)),
                    f"{run.seconds / n_rows * 1e6:.2f}",
                    f"{run.mib:.0f}" + (" (missed)" if run.mib > MOST_MIB else ""),
                )


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build/large-files")
    parser.add_argument("--rows", type=int, nargs="*", default=[RACE_ROWS, 10 * RACE_ROWS])
    parser.add_argument("--repeats", type=int, default=3, help="for files of up to 2M rows")
    parser.add_argument("--seed", type=int, default=0, help="for the generated data")
    parser.add_argument("--ours-only", action="store_true", help="skip the peers")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        if not given.ours_only:
            race(given.folder, given.seed, given.repeats, Path(scratch))
            print()
        if given.rows:
            growth(given.folder, given.rows, given.seed, given.repeats, Path(scratch))


if __name__ == "__main__":
    main()
