"""What the examples share: a dense network, a learning-rate schedule, and their command line."""

import argparse
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

import primir as pr


def init_mlp(key, *widths):
    return [
        {"weight": pr.random.normal(key, (after, before)) / before**0.5, "bias": np.zeros(after, np.float32)}
        for key, (before, after) in zip(pr.random.split(key, len(widths) - 1), pairwise(widths))
    ]


def mlp(layers, x, activation=pr.tanh):
    for layer in layers[:-1]:
        x = activation(pr.nn.linear(x, **layer))
    return pr.nn.linear(x, **layers[-1])


def cosine_decay(peak, steps):
    return lambda step: peak * 0.5 * (1 + pr.cos(pr.pi * step / steps))


def relative_error(found, exact):
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


class Outcome(NamedTuple):
    error: float
    compilations: int
    """Of the training step."""


def parser(script, description):
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--quick", action="store_true", help="train briefly, to a looser error")
    options.add_argument("--plot", default=f"{Path(script).stem}.png", help="default: %(default)s")
    return options


def progress(steps, losses):
    """Yields the steps, and now and then prints the newest of the `losses` that the caller appends."""
    for index in steps:
        yield index
        if (index + 1) % max(steps.stop // 5, 1) == 0:
            print(f"step {index + 1:6}  loss {losses[-1]:.2e}", file=sys.stderr)


def loss_figure(losses, panels=1):
    """A figure that starts with the loss curve, and the empty axes beside that."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * (panels + 1), 3.6), layout="constrained")
    curve, *others = figure.subplots(1, panels + 1)
    curve.plot(losses, linewidth=0.7)
    curve.set(xlabel="step", ylabel="loss", yscale="log")
    return figure, *others


def finish(figure, path, measure, error, step):
    figure.savefig(path)
    print(f"{measure}: {error:.1e}\ncompilations of the step: {step.compilations}\nplot: {path}")
    return Outcome(error, step.compilations)
