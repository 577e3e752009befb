"""Runs the graph of a call outside `jit`: on NumPy, or as native code if its arrays are large."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from primir.backends.reference import run_reference
from primir.ir import Graph, Op, is_float
from primir.ops.opaque import is_opaque
from primir.runtime import runner_for

MIN_COMPILED_ELEMENTS = 1 << 17

# Code stays loaded for as long as a runner holds it, and an equal graph finds it there.
_recent: deque[object] = deque(maxlen=64)


def is_worth_compiling(graph: Graph) -> bool:
    given = [value.type.numel for value in graph.inputs] + [array.size for array in graph.weights.values()]
    return (
        sum(given) >= MIN_COMPILED_ELEMENTS  # type: ignore[operator]
        and not all(map(_is_quick_on_numpy, graph.ops))
        and not any(op.has("ordered") or is_opaque(op.definition) for op in graph.walk())
    )


def _is_quick_on_numpy(op: Op) -> bool:
    return (
        not op.operands or op.has("view") or op.has("sizing") or (op.has("exact") and not op.has("reduction"))
    )


def run_at_once(graph: Graph) -> list[np.ndarray]:
    """Uses up a graph that has no inputs."""
    if not is_worth_compiling(graph):
        return run_reference(graph, [], {})
    data = {op: array for op in graph.ops if (array := _data_of(op, graph)) is not None}
    inputs = [op.result for op in data]
    for position, value in enumerate(inputs):
        value.op, value.name = None, f"x{position}"
    ops = [op for op in graph.ops if op not in data]
    runner = runner_for("cpu")(replace(graph, inputs=inputs, ops=ops, weights={}))
    _recent.append(runner)
    return runner(list(data.values()))


def _data_of(op: Op, graph: Graph) -> np.ndarray | None:
    """What the next call may change without new code: arrays, and floats but for those that simplify."""
    if op.name == "weight":
        return graph.weights[op.attrs["name"]]
    if op.has("literal") and is_float(op.result.dtype) and not op.result.shape:
        (number,) = op.attrs["values"]
        if isinstance(number, float) and number not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
            return np.array(number, op.result.dtype)
    return None
