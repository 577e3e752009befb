"""Trains the physics-informed network of pinn.py with Adam alone. It needs nothing but primir."""

import time

from common import Outcome, progress, relative_error
from pinn import GRID, adam_training, exact, solution


def main(steps=3000):
    print("Solving -Δu = f on the unit square, with a 2-32-32-1 network and 256 fresh points a step.")
    step, run = adam_training(steps)
    started = time.perf_counter()
    value, run = step(*run)
    compiled, losses = time.perf_counter(), [value]
    for _ in progress(range(1, steps), losses):
        value, run = step(*run)
        losses.append(value)
    per_step = (time.perf_counter() - compiled) / (steps - 1)

    error = relative_error(solution(run[0], GRID), exact(GRID))
    print(f"first step, with compilation: {compiled - started:.2f} s")
    print(f"time per step: {per_step * 1e3:.3f} ms")
    print(f"relative error against the known solution: {error:.1e}")
    return Outcome(error, step.compilations)


if __name__ == "__main__":
    main()
