"""X, y and sample_weight stay paired when Dask reorders the rows of their common frame."""

import os
import signal

import dask
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import downslope as ds
from downslope.parts.cluster import ClusterParts
from downslope.parts.dask_alignment import build_aligned_partitions
from downslope.parts.dask_input import local_cluster

FEATURES, COEF = ["u", "v"], [3.0, -2.0]
KEYS = pd.DataFrame({"key": range(20), "unused": 1.0})
REORDERINGS = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge": lambda frame: frame.merge(
        dask.dataframe.from_pandas(KEYS, npartitions=3), on="key", broadcast=False
    ),
    "set_index": lambda frame: frame.set_index("key"),
    "sort and filter": lambda frame: (rows := frame.sort_values("key"))[rows["u"] > -1],
    "unseeded sample": lambda frame: frame.map_partitions(lambda rows: rows.sample(frac=1)),
}


@pytest.fixture
def frame(rng):
    """The target is exact in the rows that have weight, and wrong in the others."""
    table = pd.DataFrame(rng.normal(size=(900, 2)), columns=FEATURES)
    table["key"], table["weight"] = rng.integers(0, 20, 900), rng.integers(0, 2, 900)
    table["exact"] = table[FEATURES] @ COEF
    table["target"] = table["exact"] + 50 * (table["weight"] == 0)
    return dask.dataframe.from_pandas(table, npartitions=6)


@pytest.fixture(params=REORDERINGS)
def reordered(request, frame):
    return REORDERINGS[request.param](frame)


def get_arguments(frame):
    return frame[FEATURES], frame["target"], frame["weight"]


def test_every_method_pairs_the_rows(reordered):
    X, y, weights = get_arguments(reordered)
    model = ds.LinearRegressor().fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, COEF)
    assert model.score(X, y, weights) == pytest.approx(1)
    np.testing.assert_allclose(ds.LinearRegressor().partial_fit(X, y, weights).coef_, COEF)
    np.testing.assert_allclose(model.path(X, y, [0], weights).coefs[0], COEF)
    comparison = ds.compare(model, X, y, weights, alpha=[0])
    np.testing.assert_allclose(comparison.models[0].coef_, COEF)


def test_a_cluster_pairs_the_rows(on_cluster, reordered):
    model = ds.LinearRegressor().fit(*get_arguments(reordered))
    np.testing.assert_allclose(model.coef_, COEF)


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_a_target_with_other_partitions_is_paired(request, scheduler, frame):
    if scheduler == "cluster":
        request.getfixturevalue("on_cluster")
    shuffled = REORDERINGS["unseeded sample"](frame)
    y = shuffled["exact"].repartition(npartitions=2)
    np.testing.assert_allclose(ds.LinearRegressor().fit(shuffled[FEATURES], y).coef_, COEF)


def test_validation_rows_and_plots_are_paired(frame):
    X, y = (shuffled := frame.shuffle("key"))[FEATURES], shuffled["exact"]
    table = frame.compute()
    network = ds.MLPRegressor((8,), inference=False)
    network.fit(table[FEATURES], table["exact"], X_val=X, y_val=y)
    assert network.history_.validation_loss.min() < 0.01 * table["exact"].var()
    figure = ds.plots.residuals(ds.LinearRegressor().fit(X, y), X, y)
    residuals = figure.axes[0].collections[0].get_offsets()[:, 1]
    assert len(residuals) == len(table)
    assert np.abs(residuals).max() < 1e-9


@pytest.mark.parametrize("name", ["shuffle", "merge", "set_index"])
def test_predictions_are_aligned_with_a_shuffled_frame(frame, name):
    shuffled = REORDERINGS[name](frame)
    predicted = ds.LinearRegressor().fit(*get_arguments(frame)).predict(shuffled[FEATURES])
    np.testing.assert_allclose(*dask.compute(predicted, shuffled["exact"]), atol=1e-9)
    scored = shuffled.assign(predicted=predicted).compute()
    np.testing.assert_allclose(scored["predicted"], scored["exact"], atol=1e-9)
    classifier = ds.LinearClassifier(alpha=0.01).fit(frame[FEATURES], frame["exact"] > 0)
    assert classifier.predict_proba(shuffled).compute().shape == (900, 2)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
def test_separately_shuffled_arguments_are_rejected_until_persisted(frame, method):
    def build_pairs(rows):
        X, y = rows[FEATURES], rows["exact"]
        return [(X.values, y.values), (X, y.values), (X, y.compute()), (X.compute().values, y)]

    model = ds.LinearRegressor().fit(*get_arguments(frame))
    for X, y in build_pairs(frame.shuffle("key")):
        with pytest.raises(ds.InputError, match="same Dask shuffle"):
            getattr(model, method)(X, y)
    for X, y in build_pairs(frame.shuffle("key").persist()):
        getattr(model, method)(X, y)
        np.testing.assert_allclose(model.coef_, COEF)


def test_unused_parquet_columns_are_not_read(frame, tmp_path):
    frame.to_parquet(tmp_path)
    rows = dask.dataframe.read_parquet(tmp_path)
    partitions = build_aligned_partitions([rows[FEATURES], rows["exact"]])
    graph = dict(partitions[0][0].dask)
    (read_key,) = (key for key in graph if key[0].startswith("read_parquet") and key[1] == 0)
    assert set(dask.get(graph, read_key).columns) == {*FEATURES, "exact"}


def test_rows_stay_paired_after_a_worker_is_lost(frame, monkeypatch):
    shuffled = REORDERINGS["unseeded sample"](frame.shuffle("key"))
    gather_answers, round_sizes = ClusterParts._answers, []
    with local_cluster(2) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        worker_pid = min(client.run(os.getpid).values())

        def kill_worker_once(self, tasks):
            round_sizes.append(len(tasks))
            if len(round_sizes) == 2:
                os.kill(worker_pid, signal.SIGKILL)
            return gather_answers(self, tasks)

        monkeypatch.setattr(ClusterParts, "_answers", kill_worker_once)
        model = ds.LinearRegressor().fit(*get_arguments(shuffled))
        assert worker_pid not in client.run(os.getpid).values()
    np.testing.assert_allclose(model.coef_, COEF)
