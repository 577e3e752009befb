"""Takes out of a graph the work on weights that is better done once: reordering, scaling, dequantising."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from primir.ir import Graph, Op, Value, current_builder
from primir.kernels.indices import view_of
from primir.rewrite import Rebuild

# A prepared weight may have this many times the elements of the one that it comes from.
_MAX_GROWTH = 4


def split_preparation(graph: Graph) -> tuple[Graph, Graph]:
    """The graph on prepared weights, and a graph without inputs whose named outputs are those weights."""
    chosen = _worth_preparing(graph) if graph.weights else {}
    if not chosen:
        return graph, Graph([], [], [])
    rebuild = _ReadPrepared(chosen, (name for i in count() if (name := f"prepared:{i}") not in graph.weights))
    rest = rebuild(graph)
    values = [value for value, name in rebuild.names.items() if name in rest.weights]
    constant = [op for op in graph.ops if not op.has("sizing") and not op.has("ordered") and not op.regions]
    return rest, Graph([], constant, values, graph.weights, [rebuild.names[v] for v in values]).pruned()


def _worth_preparing(graph: Graph) -> dict[Value, None]:
    """Values that weights alone decide, and that a matmul would pack or a kernel would read many times."""
    origins: dict[Value, int] = {}  # The size of the largest weight behind each such value.
    chosen: dict[Value, None] = {}
    for op in graph.ops:
        if op.name == "weight":
            origins[op.result] = graph.weights[op.attrs["name"]].size
        elif _is_simple(op) and all(value in origins for value in op.operands):
            largest, size = max((origins[value] for value in op.operands), default=0), op.result.type.numel
            may_grow = op.has("view") or not largest
            if isinstance(size, int) and not op.symbols and (may_grow or size <= _MAX_GROWTH * largest):
                origins[op.result] = largest
        if op.has("view") or (op.results and op.results[0] in origins):
            continue
        for position, value in enumerate(op.operands):
            view = view_of(value)
            if not origins.get(view.source):
                continue
            is_packed = (op.name, position) == ("matmul", 1) and value in origins and not view.repeats
            if is_packed and view.strided() is None:
                chosen[value] = None
            elif (is_packed or view.repeats) and not view.source.made_by("weight"):
                chosen[view.source] = None
    # A kernel would round otherwise than NumPy, so it computes none of the values on the way again.
    for op in reversed(graph.ops):
        if op.results and op.results[0] in chosen:
            sources = (view_of(value).source for value in op.operands)
            chosen |= {value: None for value in sources if origins.get(value) and not value.made_by("weight")}
    return chosen


def _is_simple(op: Op) -> bool:
    moves = op.has("view") or op.name in ("copy", "concat", "constant")
    return moves or (op.has("primitive") and op.has("elementwise") and not op.has("may_fail"))


class _ReadPrepared(Rebuild):
    def __init__(self, chosen: dict[Value, None], unused_names: Iterator[str]) -> None:
        super().__init__()
        self.chosen, self.unused_names = chosen, unused_names
        self.names: dict[Value, str] = {}

    def region(self, region: Graph) -> Graph:
        return region

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if len(op.results) != 1 or op.result not in self.chosen:
            return super().visit(op, operands)
        placeholder = np.broadcast_to(np.zeros((), op.result.dtype), op.result.shape)  # type: ignore[arg-type]
        self.names[op.result] = next(self.unused_names)
        return [current_builder().weight(placeholder, self.names[op.result])]
