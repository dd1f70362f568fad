"""Race downslope against its peers, and print the table for docs/performance.md.

Each entrant runs in its own process, warm, and is timed by its best run. Peers are installed in
environments of their own under .peers/ on first use.
"""

import argparse
import json
import subprocess
import sys
import venv
from pathlib import Path

from race import OURS
from worker import REFERENCE, WORKLOADS

HERE = Path(__file__).resolve().parent


def python_for(environment):
    if environment is None:
        return sys.executable
    home, pins = HERE.parent / ".peers" / environment, HERE / "peers" / f"{environment}.txt"
    installed = home / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        venv.create(home.resolve(), with_pip=True)
        subprocess.run(
            [home / "bin/pip", "install", "-q", "-r", pins], check=True, stdout=sys.stderr
        )
        installed.write_text(pins.read_text())
    return home / "bin/python"


def ask(environment, *question):
    worker = [python_for(environment), HERE / "worker.py"]
    said = subprocess.run(
        worker, input=json.dumps(question), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(said.stdout.splitlines()[-1])


def race(workload, seed, ours_only):
    best, results = ask(None, workload.key, REFERENCE, seed, None), {}
    for entrant in workload.entrants[: 1 if ours_only else None]:
        results[entrant.name] = found = ask(
            entrant.environment, workload.key, entrant.name, seed, best
        )
        print(f"{workload.key}: {entrant.name}: {found}", file=sys.stderr, flush=True)
    return results


def table_row(workload, results):
    """An entrant that ends too far from the best objective anyone found is marked, not ranked."""
    # The reference may itself be beaten; everyone is then that much further from the best.
    beaten_by = max(0.0, *(found["below"] for found in results.values()))

    def is_accurate(name):
        return results[name]["excess"] + beaten_by * (name == OURS) <= workload.accuracy

    def entry(name):
        seconds = f"{results[name]['seconds']:.3g}" + ("" if is_accurate(name) else " (inexact)")
        return seconds if name == OURS else f"{name} {seconds}"

    def beside_ours(name):
        ratio = results[name]["seconds"] / results[OURS]["seconds"]
        return f"{name.removeprefix(OURS).strip()} takes {ratio:.2f}x"

    variants = [name for name in results if name.startswith(f"{OURS} ")]
    peers = sorted(
        results.keys() - {OURS, *variants},
        key=lambda n: (not is_accurate(n), results[n]["seconds"]),
    )
    ratio = results[peers[0]]["seconds"] / results[OURS]["seconds"] if peers else float("nan")
    memory = results[OURS].get("memory")
    cells = [
        workload.title,
        entry(OURS),
        entry(peers[0]) if peers else "",
        f"{ratio:.1f}x" + (" (missed)" if ratio < workload.target else ""),
        f"{workload.target:g}x",
        "" if memory is None else f"{memory:.0%}",
        "; ".join([*map(entry, peers[1:]), *map(beside_ours, variants)]),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"all by default: {', '.join(WORKLOADS)}")
    parser.add_argument("--seed", type=int, default=0, help="for the generated data")
    parser.add_argument("--ours-only", action="store_true", help="skip the peers")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    print("| Workload | downslope (s) | Fastest peer (s) | Speed-up | Target | Memory/X | Others |")
    print("| --- " * 7 + "|", flush=True)
    for key in arguments.workloads or WORKLOADS:
        results = race(WORKLOADS[key], arguments.seed, arguments.ours_only)
        print(table_row(WORKLOADS[key], results), flush=True)


if __name__ == "__main__":
    main()
