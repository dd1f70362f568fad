"""Tables, and ways to hand them over in parts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from downslope.tables import table_parts


def sales(n_rows=2400, seed=0):
    """With gaps, dates, a row number, weights of zero, and a city that is only in the last row."""
    random = np.random.default_rng(seed)
    area, age = random.uniform(30, 200, n_rows), random.uniform(0, 80, n_rows)
    city = random.integers(0, 5, n_rows)
    merit = area / 50 - age / 40 + 0.3 * city + random.standard_normal(n_rows)
    table = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "area": area,
            "age": np.where(random.random(n_rows) < 0.05, np.nan, age),
            "city": np.array(["Lyon", "Oslo", "台北", "Lima", "Pune"], dtype=object)[city],
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 90, n_rows), "D"),
            "weight": random.integers(0, 4, n_rows).astype(float),
            "price": 50 + 10 * merit,
            "sold": merit + random.standard_normal(n_rows) > 1.5,
            "grade": np.array(["low", "middle", "top"])[np.digitize(merit, [1, 2.5])],
        }
    )
    table.loc[n_rows - 1, ["city", "weight"]] = "Quito", 1.0
    table.loc[3, "price"] = np.nan
    return table


@pytest.fixture
def lazy_frame(monkeypatch):
    """Turns a pandas table into a query that is streamed in about five parts."""

    def make(table):
        frame = pl.from_pandas(table)
        row = table_parts.bytes_a_row(frame.schema)
        monkeypatch.setattr(table_parts, "PART_BYTES", row * (len(frame) // 5 + 1))
        return frame.lazy()

    return make


@pytest.fixture
def dask_array():
    import dask.array

    return lambda X: dask.array.from_array(X, chunks=(len(X) // 4 + 1, *X.shape[1:]))


@pytest.fixture(scope="session")
def two_workers():
    from distributed import LocalCluster

    from downslope.parts.dask_input import local_cluster

    with local_cluster(2) as cluster:
        assert isinstance(cluster, LocalCluster)
        yield cluster


@pytest.fixture
def on_cluster(two_workers):
    from distributed import Client

    with Client(two_workers) as client:
        client.wait_for_workers(2)
        yield client
