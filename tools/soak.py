"""Calls compiled programs with ever-changing sizes, checks each result, and fails if memory keeps growing.

    python tools/soak.py --minutes 60 --load 0.1

It reads the resident size from /proc, so it needs Linux.
"""

import argparse
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import primir as pr

REPORTS = 12
# What the last third of the run may take beyond the most that the middle third took.
SLACK_BYTES = 4 << 20
ROUNDS_PER_COMPILE = 25
WIDTH = 32


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def gradient(x, w):
    return pr.grad(lambda w: pr.mean(pr.tanh(x @ w) ** 2))(w)


def attention(x, w):
    return pr.nn.softmax(x[:256] @ w @ x.T) @ x


def selection(x, w):
    return pr.sort(x[x[:, 0] > 0] @ w, axis=0)


def recurrence(x, w):
    return pr.scan(lambda state, row: (pr.tanh(state @ w / 4 + row), state), w[0], x[:64])[1]


def histogram(x, w):
    return pr.segment_sum(pr.astype(x > 0, "float32"), pr.argmax(x @ w, axis=1), WIDTH)


def compiled(function, backend="cpu"):
    return pr.jit(function, shapes={"x": f"n, {WIDTH}"}, backend=backend)


class Soak:
    def __init__(self):
        functions = (gradient, attention, selection, recurrence, histogram)
        self.pairs = [(compiled(f), compiled(f, "reference")) for f in functions]
        self.update = pr.jit(
            lambda x, i: pr.at(pr.astype(x, "float32"))[i].add(1), shapes={"x": f"n, {WIDTH}"}
        )
        self.rng, self.rounds, self.compiles = np.random.default_rng(0), 0, 0

    def round(self):
        x = self.rng.normal(size=(int(2 ** self.rng.uniform(0, 11)), WIDTH))
        w = self.rng.normal(size=(WIDTH, WIDTH)) / WIDTH
        # Threads that come and go, each with a workspace of its own.
        with ThreadPoolExecutor(2) as threads:
            results = list(threads.map(lambda pair: pair[0](x, w), self.pairs))
        for result, (_, reference) in zip(results, self.pairs):
            np.testing.assert_allclose(result, reference(x, w), atol=1e-10)
        with np.testing.assert_raises(IndexError):
            self.update(x, np.array([len(x)]))
        self.rounds += 1
        if self.rounds % ROUNDS_PER_COMPILE == 0:
            scale = self.compiles = self.compiles + 1
            np.testing.assert_allclose(pr.jit(lambda x: np.sin(x) * scale)(x), np.sin(x) * scale)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--load", type=float, default=1, help="the share of one core to use")
    options = parser.parse_args()
    soak, start, peaks = Soak(), time.monotonic(), []
    for report in range(1, REPORTS + 1):
        peaks.append(0)
        while (elapsed := time.monotonic() - start) < options.minutes * 60 * report / REPORTS:
            time.sleep(max(time.process_time() / options.load - elapsed, 0))
            soak.round()
            peaks[-1] = max(peaks[-1], resident_bytes())
        print(
            f"{elapsed / 60:5.1f} min  {soak.rounds:7} rounds  {soak.compiles:5} programs dropped  "
            f"{peaks[-1] / 2**20:6.1f} MiB at most",
            flush=True,
        )
    assert all(native.compilations == 1 for native, _ in soak.pairs)
    third = REPORTS // 3
    if (growth := max(peaks[-third:]) - max(peaks[third:-third])) > SLACK_BYTES:
        sys.exit(f"memory grew by {growth / 2**20:.1f} MiB in the last third of the run")
    print("memory is level")


if __name__ == "__main__":
    main()
