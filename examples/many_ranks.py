"""Fits u' = -x u with u(0) = 1, on any number of ranks: `mpiexec -n 2 python examples/many_ranks.py`."""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np

import primir as pr
import primir.distributed as dist

WIDTHS = [1, 32, 32, 32, 1]
optimizer = pr.optim.adam(3e-3)


def solution(layers, x):
    h = x
    for chunk, (w, b) in enumerate(layers):
        with pr.guard(chunk_id=chunk):  # Only a pipeline reads these.
            h = (pr.tanh(h) if chunk else h) @ w + b
    return 1 + x * h


def loss(layers, x):
    u, slope = pr.jvp(lambda x: solution(layers, x), (x,), (pr.ones_like(x),))
    return pr.mean((slope + x * u) ** 2)


def step(layers, state, x):
    value, grads = pr.value_and_grad(loss)(layers, x)
    return value, *optimizer.update(layers, grads, state)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--pipeline", metavar="SCHEDULE", help="share the layers instead of the points")
    parser.add_argument("--checkpoint", type=Path, help="save to this file, and resume from it")
    options = parser.parse_args()

    if options.pipeline:
        train = dist.pipeline(step, batch="x", schedule=options.pipeline, gather=False)
    else:
        train = dist.data_parallel(step, batch="x")
    if options.checkpoint and options.checkpoint.exists():
        layers, state = pr.tree.load(options.checkpoint)
    else:
        rng = np.random.default_rng(0)
        layers = [
            (rng.standard_normal((a, b), np.float32) / a**0.5, np.zeros(b, np.float32))
            for a, b in pairwise(WIDTHS)
        ]
        state = optimizer.init(layers)

    for number in range(int(state["step"]) + 1, options.steps + 1):
        x = 3 * np.random.default_rng(number).random((2048, 1), np.float32)
        value, layers, state = train(layers, state, x)
        if number % 100 == 0 and dist.rank() == 0:
            print(f"step {number}: loss {value:.2e}", flush=True)
        if options.checkpoint and (number % 100 == 0 or number == options.steps):
            dist.save(options.checkpoint, (layers, state))

    x = np.linspace(0, 3, 100, dtype=np.float32)[:, None]
    error = np.abs(solution(dist.gather(layers), x) - np.exp(-(x**2) / 2)).max()
    if dist.rank() == 0:
        print(f"largest error {error:.1e}, with {dist.world_size()} rank(s)")


if __name__ == "__main__":
    main()
