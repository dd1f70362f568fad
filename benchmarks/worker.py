"""Times one entrant on one workload, in a process of its own. `run.py` starts it."""

import json
import sys
import time
import tracemalloc
import warnings

import cluster
import descent
import lasso
import least_squares
import numpy as np
import other_losses
from race import OURS

WORKLOADS = {
    w.key: w
    for module in (least_squares, lasso, other_losses, descent, cluster)
    for w in module.WORKLOADS
}
REFERENCE = "reference"
_SECONDS_OF_REPEATS = 2.0
_TOO_SLOW = 30.0


def timed(call):
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def measure(workload, name, seed, best):
    data = workload.make(seed)
    if name == REFERENCE:
        entrant = workload.reference or workload.entrants[0]
        answer = entrant.read(entrant.prepare(data, None)())
        return np.asarray(workload.objective(data, answer)).tolist()
    entrant = next(entrant for entrant in workload.entrants if entrant.name == name)
    for setting in entrant.settings:
        call = entrant.prepare(data, setting)
        first, answer = timed(call)
        excess = np.asarray(workload.objective(data, entrant.read(answer))) / best - 1
        if excess.max() <= workload.accuracy or first > _TOO_SLOW:
            break
    times = [timed(call)[0]]
    while sum(times) < _SECONDS_OF_REPEATS or (len(times) < 3 and sum(times) < 10):
        times.append(timed(call)[0])
    found = {"seconds": min(times), "excess": excess.max(), "below": -excess.min()}
    if name == OURS and isinstance(getattr(data, "X", None), np.ndarray):
        tracemalloc.start()
        call()
        found["memory"] = tracemalloc.get_traced_memory()[1] / data.X.nbytes
    return found | {"setting": setting}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    key, name, seed, best = json.load(sys.stdin)
    print(f"\n{json.dumps(measure(WORKLOADS[key], name, seed, np.asarray(best)))}")
