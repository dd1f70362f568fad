"""Check every solver on a device against the CPU, then race downslope's peers there.

The targets are for an H100 at full size; `--device cpu --scale 0.002` only shows that it all runs.
The data is on the device before the clock starts, and the clock waits for the device. Each entrant
is warmed up and timed by its best run. An entrant that fails is reported, and the others go on.
The exit status is 1 if a check fails or downslope raises an error.
"""

import argparse
import itertools
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gpu_checks
import gpu_peers
import numpy as np
import torch

import downslope as ds

RUN_COUNT = 3
CLASS_COUNT = 10
NETWORK = {"hidden_sizes": (256, 256), "batch_size": 1024, "epoch_count": 5, "learning_rate": 1e-3}


class Race(NamedTuple):
    """Entrants tie if their objectives are within the fraction `accuracy` of each other."""

    title: str
    X: torch.Tensor
    target: str
    accuracy: float
    compute_objective: Callable
    fit: Callable
    peers: dict[str, Callable]
    """Each takes the objective to reach, does its untimed set-up and returns the call to time."""


def time_call(call, device):
    """Return the best time of the runs after the first, and the last result."""
    durations = []
    for _ in range(1 + RUN_COUNT):
        synchronize_device(device)
        start = time.perf_counter()
        result = call()
        synchronize_device(device)
        durations.append(time.perf_counter() - start)
    return min(durations[1:]), result


def synchronize_device(device):
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def create_linear_data(row_count, column_count, score_count, dtype, device):
    """Return columns whose neighbours are correlated 0.7, and scores that 40 of them determine."""
    X = torch.empty(row_count, column_count, dtype=dtype, device=device)
    indices = torch.arange(column_count, device=device)
    mixing = torch.linalg.cholesky(0.7 ** (indices - indices[:, None]).abs().to(dtype)).T
    for chunk in X.split(gpu_peers.CHUNK_ROWS):
        chunk[:] = torch.randn_like(chunk) @ mixing
    coef = torch.randn(column_count, score_count, dtype=dtype, device=device)
    coef[torch.randperm(column_count, device=device)[40:]] = 0
    scores = X @ coef
    return X, (scores / scores.std(0)).squeeze(1)


def compute_mean_loss(loss, X, y, coef):
    """In float64. `coef` has the intercept first, or is a fitted estimator."""
    if not torch.is_tensor(coef):
        coef = torch.tensor(np.c_[np.ravel(coef.intercept_), np.atleast_2d(coef.coef_)].T.squeeze())
    coef, total = coef.to(X.device, torch.float64), 0.0
    for rows, target in zip(*(part.split(gpu_peers.CHUNK_ROWS) for part in (X, y)), strict=True):
        scores = rows.double() @ coef[1:] + coef[0]
        target = target if loss == "softmax" else target.double()
        if loss == "squared":
            total += (scores - target).square().sum() / 2
        else:
            total += gpu_peers.compute_derivatives(loss, scores, target)[0]
        if loss == "poisson":  # The deviance, which unlike the likelihood is positive.
            total += (target.xlogy(target) - target).sum()
    return float(total) / len(y)


def create_least_squares_race(scale, dtype, device):
    X, scores = create_linear_data(int(scale * 10_000_000), 256, 1, dtype, device)
    y = 2 * scores + 0.5 + torch.randn_like(scores)
    peers = {
        f"normal equations, {precision}": lambda _, precision=precision: partial(
            gpu_peers.solve_normal_equations, X, y, precision
        )
        for precision in gpu_peers.PRECISIONS
    }
    objective, fit = partial(compute_mean_loss, "squared", X, y), ds.LinearRegressor().fit
    return Race("Least squares", X, "2x, or 4 reads", 1e-9, objective, partial(fit, X, y), peers)


def create_glm_race(loss, scale, dtype, device):
    score_count = CLASS_COUNT if loss == "softmax" else 1
    X, scores = create_linear_data(int(scale * 10_000_000), 256, score_count, dtype, device)
    if loss == "poisson":
        y, model = torch.poisson((scores / 2 + 0.5).exp()), ds.LinearRegressor("poisson")
    elif loss == "softmax":
        gumbel_noise = -torch.empty_like(scores).exponential_().log()
        y, model = (2 * scores + gumbel_noise).argmax(1), ds.LinearClassifier()
    else:
        y, model = torch.bernoulli((2 * scores + 0.5).sigmoid()), ds.LinearClassifier()
    objective = partial(compute_mean_loss, loss, X, y)

    def prepare_peer(solve, goal):
        objectives = []
        solve(loss, X, y, lambda coef: objectives.append(objective(coef)) or objectives[-1] <= goal)

        def fit():
            counter = itertools.count(1)
            return solve(loss, X, y, lambda _: next(counter) == len(objectives))

        return fit

    peers = {"L-BFGS": partial(prepare_peer, gpu_peers.run_lbfgs)}
    if loss != "softmax":  # Its Hessian alone would cost 55 weighted Gram matrices.
        peers["Newton"] = partial(prepare_peer, gpu_peers.run_newton)
    return Race(loss.title(), X, "3x", 1e-6, objective, partial(model.fit, X, y), peers)


def create_lasso_race(scale, dtype, device):
    X, scores = create_linear_data(int(scale * 5_000_000), 128, 1, dtype, device)
    y = 2 * scores + 0.5 + torch.randn_like(scores)
    fit = ds.LinearRegressor(alpha="cv", l1_ratio=1).fit
    peers = {"its CPU path": lambda _: partial(fit, X.cpu().numpy(), y.cpu().numpy())}
    objective = partial(compute_mean_loss, "squared", X, y)
    return Race("Cross-validated lasso", X, "10x", 1e-5, objective, partial(fit, X, y), peers)


def create_network_race(scale, dtype, device):
    row_count = int(scale * 1_000_000)
    rows = torch.randn(row_count + row_count // 5, 64, dtype=dtype, device=device)
    target = rows[:, 0] * rows[:, 1] + rows[:, 2].abs() + torch.randn_like(rows[:, 0])
    target = (target - target.mean()) / target.std()
    (X, X_test), (y, y_test) = rows.split(row_count), target.split(row_count)
    model = ds.MLPRegressor(
        NETWORK["hidden_sizes"],
        optimizer="adam",
        learning_rate=NETWORK["learning_rate"],
        batch_size=NETWORK["batch_size"],
        max_epochs=NETWORK["epoch_count"],
        validation_fraction=0,
        tol=0,
    )

    def compute_test_error(predict):
        return float((predict(X_test) - y_test).square().mean().sqrt())

    peers = {
        "PyTorch graph": lambda _: gpu_peers.prepare_torch_network(X, y, **NETWORK),
        "JAX scan": lambda _: gpu_peers.prepare_jax_network(X, y, **NETWORK),
    }
    title = "Network 256-256, 5 epochs"
    return Race(title, X, "2x", 0.01, compute_test_error, lambda: model.fit(X, y).predict, peers)


BOTH_DTYPES = [torch.float32, torch.float64]
RACES = {
    "least-squares": (create_least_squares_race, BOTH_DTYPES),
    "logistic": (partial(create_glm_race, "logistic"), BOTH_DTYPES),
    "poisson": (partial(create_glm_race, "poisson"), BOTH_DTYPES),
    "softmax": (partial(create_glm_race, "softmax"), BOTH_DTYPES),
    "lasso": (create_lasso_race, BOTH_DTYPES),
    "network": (create_network_race, [torch.float32]),
}


def run_race(race):
    """Return the race's row of the table. Every peer's result goes to standard error."""
    device = race.X.device
    read_seconds, _ = time_call(race.X.sum, device)
    seconds, result = time_call(race.fit, device)
    objective, entries = race.compute_objective(result), []
    for name, prepare in race.peers.items():
        try:
            peer_seconds, result = time_call(prepare(objective * (1 + race.accuracy)), device)
            excess = race.compute_objective(result) / objective - 1
        except Exception as error:
            print(f"  {name} failed: {error!r}", file=sys.stderr)
            continue
        print(f"  {name}: {peer_seconds:.4f} s, objective {excess:+.1e}", file=sys.stderr)
        is_inexact = not excess <= race.accuracy
        note = " (inexact)" if is_inexact else " (more exact)" * (excess < -race.accuracy)
        entries.append((is_inexact, peer_seconds, name + note))
    _, peer_seconds, name = min(entries, default=(True, np.nan, "none ran"))
    dtype = str(race.X.dtype).removeprefix("torch.")
    return (
        f"| {race.title}, {len(race.X):,} x {race.X.shape[1]} {dtype} | {1000 * seconds:.1f} "
        f"| {seconds / read_seconds:.1f} | {name} {1000 * peer_seconds:.1f} "
        f"| {peer_seconds / seconds:.1f}x | {race.target} |"
    )


def run_checks(scale, device):
    """Print each check, and return whether all passed."""
    failure_count = 0
    for title, measure_difference, tolerance in gpu_checks.list_checks(scale, device):
        try:
            difference = measure_difference()
        except Exception:
            traceback.print_exc()
            difference = np.nan
        failure_count += (has_failed := not difference <= tolerance)
        print(f"{'FAILED' if has_failed else 'ok':6} {difference:.0e} {title}", flush=True)
    return not failure_count


def main():
    names = ["checks", *RACES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all by default: {', '.join(names)}")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of the rows to use")
    parser.add_argument("--seed", type=int, default=0, help="of the races' data")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no race {', '.join(unknown)}; choose from {', '.join(names)}")
    names, device, scale = arguments.names or names, arguments.device, arguments.scale
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device; try --device cpu --scale 0.002")
    warnings.simplefilter("ignore", ds.FitWarning)  # A fixed count of epochs may not converge.
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{device_name}, PyTorch {torch.__version__}\n")

    has_passed = "checks" not in names or run_checks(scale, device)
    print("\n| Workload | downslope (ms) | In reads of X | Fastest peer (ms) | Speed-up | Target |")
    print("| --- " * 6 + "|", flush=True)
    for create_race, dtypes in (RACES[name] for name in names if name != "checks"):
        for dtype in dtypes:
            torch.manual_seed(arguments.seed)
            try:
                print(run_race(create_race(scale, dtype, device)), flush=True)
            except Exception:
                traceback.print_exc()
                has_passed = False
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
