"""Logistic regression on a two-worker Dask cluster, and what each kind of fit sends.

`run.py` has the race. Run by itself, this file prints the rounds and bytes for docs/large-data.md.
"""

import atexit
import itertools
import pickle

import datasets
import numpy as np
from other_losses import log_loss
from race import OURS, TOLERANCES, Entrant, Workload, ours

N_COLUMNS, N_WORKERS, N_CHUNKS = 50, 2, 8
FEW_ROWS, MANY_ROWS = 500_000, 5_000_000
LOOPBACK = "127.0.0.1"


def on_workers(data):
    """The client, and X and y already in the workers' memory."""
    import dask.array
    from distributed import Client, wait

    if not hasattr(data, "held"):
        addresses = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
        client = Client(n_workers=N_WORKERS, threads_per_worker=1, **addresses)
        atexit.register(client.close)

        def spread(values):
            chunks = np.array_split(values, N_CHUNKS)
            placed = zip(chunks, itertools.cycle(client.nthreads()))
            return dask.array.concatenate(
                [
                    dask.array.from_delayed(client.scatter(run, [worker]), run.shape, run.dtype)
                    for run, worker in placed
                ]
            )

        data.held = client, *client.persist([spread(data.X), spread(data.y)])
        wait(data.held[1:])
    return data.held


def downslope(data, _):
    import downslope as ds

    _, X, y = on_workers(data)
    return lambda: ds.LinearClassifier(alpha=1 / len(data.y), scale=None).fit(X, y)


def dask_ml(data, tol):
    """Newton is its fastest solver: L-BFGS takes twenty times as long, and ADMM did not finish.

    It penalises the intercept too, which here moves the objective by under 1e-9.
    """
    from dask_ml.linear_model import LogisticRegression

    _, X, y = on_workers(data)
    return lambda: LogisticRegression(solver="newton", tol=tol, max_iter=300).fit(X, y)


def workload(key, size, n_rows):
    return Workload(
        key,
        f"Logistic on two Dask workers, {size} x {N_COLUMNS}",
        5,
        datasets.classification(n_rows, N_COLUMNS),
        log_loss(0),
        1e-6,
        [
            Entrant(OURS, downslope, environment=None),
            Entrant("dask-ml newton", dask_ml, TOLERANCES, "dask"),
        ],
        ours("LinearClassifier", alpha=1 / n_rows, scale=None, inference=True),
    )


WORKLOADS = [
    workload("dask-small", "500k", FEW_ROWS),
    workload("dask", "5M", MANY_ROWS),
]


def traffic(client, fit):
    """The rounds, and the bytes sent to the workers and received from them."""
    import cloudpickle

    submit, gather, counts = client.submit, client.gather, np.zeros(3)

    def counting_submit(task, *inputs, **options):
        counts[1] += len(cloudpickle.dumps(task))
        return submit(task, *inputs, **options)

    def counting_gather(futures):
        answers = gather(futures)
        counts[:] += 1, 0, len(pickle.dumps(answers))
        return answers

    client.submit, client.gather = counting_submit, counting_gather
    try:
        fit()
    finally:
        del client.submit, client.gather
    return counts


def megabytes(count):
    return np.format_float_positional(count / 1e6, 2, fractional=False, trim="-")


def main():
    import downslope as ds

    data = datasets.classification(FEW_ROWS, N_COLUMNS)(0)
    client, X, labels = on_workers(data)
    numbers = (X[:, :5].sum(axis=1) + labels).persist()
    fits = {
        "Least squares": ds.LinearRegressor(),
        "Lasso, cross-validated": ds.LinearRegressor(alpha="cv", l1_ratio=1),
        "Logistic": ds.LinearClassifier(),
        "Logistic, cross-validated": ds.LinearClassifier(alpha="cv"),
        "Median": ds.LinearRegressor("absolute"),
        "Default network": ds.MLPClassifier(),
    }
    print("| Fit | Rounds | Sent (MB) | Received (MB) |")
    print("| --- " * 4 + "|")
    for name, model in fits.items():
        y = labels if "Classifier" in type(model).__name__ else numbers
        rounds, sent, received = traffic(client, lambda: model.fit(X, y))  # noqa: B023
        print(f"| {name} | {rounds:.0f} | {megabytes(sent)} | {megabytes(received)} |", flush=True)


if __name__ == "__main__":
    main()
