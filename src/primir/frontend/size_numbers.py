"""Lets Python read a scalar that depends on sizes alone, as in `int(n / 2)` or `np.arange(n)`."""

from typing import Any

from primir.backends.reference import run_reference
from primir.ir import Graph, Op
from primir.ops.dim import Dim
from primir.ops.tensor import Tensor, hooks
from primir.shape import symbol


def number_from_sizes(x: Tensor) -> Any:
    """The Python number for this call, under a guard on each size. None if `x` depends on data."""
    ops: set[Op] = set()
    pending = [x.value]
    while pending:
        value = pending.pop()
        if value.shape or value.op is None or not (value.op.has("literal") or value.op.has("elementwise")):
            return None
        if value.op not in ops:
            ops.add(value.op)
            pending += value.op.operands
    graph = Graph([], sorted(ops, key=lambda op: op.results[0].serial), [x.value])
    sizes = {name: int(Dim(symbol(name))) for name in sorted(graph.symbols)}
    return run_reference(graph, [], sizes)[0].item()


hooks["number"] = number_from_sizes
