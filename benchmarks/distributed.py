"""A data-parallel training step (gradient and Adam) on single-threaded ranks, against `jit` on one thread.

Both are timed in one job, by turns. While rank 0 times `jit`, the other ranks sleep.
"""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

from benchmarks.kits import primir_kit
from benchmarks.workloads import ROWS, VARIATIONS

WORKLOADS = ROWS | VARIATIONS
DEFAULT_ROWS = ["Burgers", "biharmonic", "Laplacian, 16-D", "Burgers, 8 x 20"]
TURN_SECONDS = 0.2


def median_seconds(function, arguments, calls):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(name, turns):
    import primir as pr
    import primir.distributed as dist

    workload, optimizer = WORKLOADS[name], pr.optim.adam()
    gradient = workload.forms.get("laplacian", workload.forms["jvp"])(primir_kit())

    def step(params, state, x):
        return optimizer.update(params, gradient(params, x), state)

    params, x = workload.arguments()
    arguments = params, optimizer.init(params), x
    alone = pr.jit(step, shapes=workload.shapes)
    together = dist.data_parallel(alone, batch="x")
    before = dist.bytes_sent()
    results = [pr.tree.ravel(function(*arguments)[1]["exp_avg"])[0] for function in (alone, together)]
    sent, difference = dist.bytes_sent() - before, np.abs(results[0] - results[1]).max()
    calls = int(dist.broadcast(max(round(TURN_SECONDS / median_seconds(alone, arguments, 3)), 5)))
    one, many = [], []
    for _ in range(turns):
        if dist.rank() == 0:
            one.append(median_seconds(alone, arguments, calls))
        else:
            time.sleep(TURN_SECONDS)
        many.append(median_seconds(together, arguments, calls))
    if dist.rank() == 0:
        one, many = statistics.median(one), statistics.median(many)
        print(
            f"| {name} | {len(x):,} | {one * 1000:.2f} ms | {many * 1000:.2f} ms | {one / many:.2f}× "
            f"| {sent:,} | {difference / np.abs(results[0]).max():.0e} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [name for name, workload in WORKLOADS.items() if "jvp" in workload.forms]
    parser.add_argument("--rows", nargs="+", choices=choices, default=DEFAULT_ROWS, metavar="ROW")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--launched", action="store_true", help="this process is a rank already")
    options = parser.parse_args()
    if options.launched:
        for name in options.rows:
            measure(name, options.turns)
        return
    print(
        f"| row | points | 1 process | {options.ranks} ranks | speed-up | bytes sent | gradient difference |"
    )
    print("|---|---|---|---|---|---|---|", flush=True)
    mpiexec = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", str(options.ranks)]
    rank = [sys.executable, "-m", __spec__.name, "--launched", *sys.argv[1:]]
    subprocess.run([*mpiexec, *rank], env=os.environ | {"PRIMIR_NUM_THREADS": "1"}, check=True)


if __name__ == "__main__":
    main()
