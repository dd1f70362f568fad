"""Public calls in a process forked from one whose thread pools are running."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")

SCRIPT = """
import multiprocessing, pickle, warnings
from pathlib import Path
import dask.array, numpy as np, pandas as pd, polars as pl, downslope as ds
from matplotlib.figure import Figure

warnings.simplefilter("ignore", ds.FitWarning)
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 70))
y = X[:, 0] + rng.normal(size=300)
table = pd.DataFrame({
    "town": rng.choice(["a", "b", None], 300),
    "x": np.where(rng.random(300) < 0.1, np.nan, X[:, 0]),
    "day": pd.date_range("2020", periods=300, freq="2D"),
    "flag": X[:, 1] > 0,
})

def render_report(model, rows, target):
    ds.report(model.fit(rows, target), rows, target, "report.html")
    summary = pickle.loads(pickle.dumps(model.summary()))
    return Path("report.html").read_text("utf-8"), repr(summary), summary.coefficients.to_dicts()

def plot_effects():
    model = ds.LinearRegressor().fit(table, y)
    figures = [ds.plots.column_effect(model, table, name, ax=Figure().gca()) for name in table]
    return [figure.axes[0].lines[0].get_xydata().tolist() for figure in figures]

def compare_rates():
    model = ds.LinearRegressor(batch_size="full", max_epochs=5)
    comparison = ds.compare(model, table, y, learning_rate=[0.01, 0.1, 1e6])
    comparison.report("comparison.html")
    comparison.plot(Figure().gca(), "coefficients")
    assert "diverged" in repr(comparison)
    return comparison.conclusions, comparison.table["held_out_error"].to_list()

def fit_dask_array():
    chunks = dask.array.from_array(X[:, :2], chunks=(100, 2))
    return ds.LinearRegressor().fit(chunks, y).predict(chunks).compute().tolist()

CALLS = {
    "descent": lambda: render_report(ds.LinearRegressor(batch_size="full", max_epochs=5), table, y),
    "classifier": lambda: render_report(ds.LinearClassifier(), table, y > 0),
    "many terms": lambda: render_report(ds.LinearRegressor(alpha=0.01, l1_ratio=1), X, y),
    "effects": plot_effects,
    "comparison": compare_rates,
    "dask": fit_dask_array,
}

def run_call(name):
    return CALLS[name]()

pl.DataFrame({"a": [2, 1]}).sort("a").write_csv()
expected = {name: run_call(name) for name in CALLS}
with multiprocessing.get_context("fork").Pool(1) as pool:
    for name in CALLS:
        print(name, flush=True)
        assert pool.apply_async(run_call, [name]).get(timeout=60) == expected[name]
"""


CLIENT_SCRIPT = """
import multiprocessing, dask.array, numpy as np, downslope as ds
from distributed import Client, LocalCluster

def fit_slope():
    X = dask.array.from_array(np.arange(40.0)[:, None], chunks=(20, 1))
    return ds.LinearRegressor().fit(X, 3 * np.arange(40.0)).predict(X).compute()[1]

addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=1, processes=False, **addresses) as cluster, Client(cluster):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.isclose(pool.apply_async(fit_slope).get(timeout=60), 3)
"""

READ_SCRIPT = """
import multiprocessing, pathlib, polars as pl
{parent_code}
def count_rows():
    import downslope as ds
    try:
        return len(ds.read_table("rows.csv"))
    except ds.FitError:
        return "refused"

pathlib.Path("rows.csv").write_text("a,b\\n1,2\\n3,4\\n")
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(count_rows).get(timeout=60) == {expected!r}
"""
QUERY = "pl.LazyFrame({'a': [2, 1]}).sort('a').collect()"
SCRIPTS = {
    "thread pools": SCRIPT,
    "Dask client": CLIENT_SCRIPT,
    "imported only": READ_SCRIPT.format(
        parent_code=f"import downslope; {QUERY}", expected="refused"
    ),
    "imported in the child": READ_SCRIPT.format(parent_code=QUERY, expected="refused"),
    "Polars unused in the parent": READ_SCRIPT.format(parent_code="", expected=2),
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_calls_return_the_expected_results_after_a_fork(script, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
