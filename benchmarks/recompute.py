"""Peak working memory and time of a deep network's gradient, with recompute off and under budgets.

Each row runs in a process of its own. Working memory is how far the resident set rises above its level
after a call on two rows. Linux only, since it reads and resets the peak in /proc.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import primir as pr
from benchmarks.harness import resident

MIB = 2**20


def loss(layers, x):
    for w, b in layers:
        x = pr.tanh(x @ w + b)
    return pr.mean(x * x)


def measure(options, budget):
    rng, width = np.random.default_rng(0), options.width

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    layers = [(normal(width, width) / width**0.5, normal(width) / 10) for _ in range(options.layers)]
    flat, x = [array for layer in layers for array in layer], normal(options.batch, width)
    program = pr.trace(pr.grad(loss), layers, pr.TensorType(("n", width), "float32"))
    if budget:
        program = pr.recompute(program, budget * MIB, sizes={"n": options.batch})
    # A small call compiles, so that the compiler's own memory is part of the baseline.
    program(*flat, x[:2])
    Path("/proc/self/clear_refs").write_text("5")
    baseline, times = resident("VmRSS"), []
    for _ in range(1 + options.repeats):
        gradients = None
        start = time.perf_counter()
        gradients = program(*flat, x)
        times.append(time.perf_counter() - start)
    memory = resident("VmHWM") - baseline
    return memory, min(times[1:]), gradients


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 24, "width": 512, "batch": 8192, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--budgets", type=float, nargs="+", default=[164, 132, 116], help="in MiB")
    options = parser.parse_args()

    print("| budget | working memory | less by | time | slower by | largest gradient difference |")
    print("|---|---|---|---|---|---|")
    plain = None
    for budget in [None, *options.budgets]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            memory, seconds, gradients = row = process.submit(measure, options, budget).result()
        plain = plain or row
        difference = max(np.abs(a - b).max() for a, b in zip(gradients, plain[2]))
        print(
            f"| {f'{budget:g} MiB' if budget else 'off'} | {memory / MIB:.0f} MiB | {plain[0] / memory:.2f}× "
            f"| {seconds * 1000:.0f} ms | {seconds / plain[1]:.2f}× | {difference:.1g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
