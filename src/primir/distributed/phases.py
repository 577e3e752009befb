"""Orders a piece's program into phases, each of which ends in the collectives that the next one needs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primir.distributed.collectives import ops as collectives
from primir.ir import Builder, Graph, Op, Value, tagged
from primir.ops.core.views import concat, reshape, slice_axis
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild
from primir.shape import Size


class Phase(NamedTuple):
    ops: list[Op]
    collectives: list[Op]


def phases_of(graph: Graph) -> list[Phase]:
    """The last phase has no collectives.

    Each op runs as late as it can. So the loss is summed along with the gradients, and the forward and the
    backward pass stay in one phase, where they are tiled together.
    """
    needed: dict[Value, int] = {}
    remaining: dict[Op, int] = {}
    for op in reversed(graph.ops):
        remaining[op] = max((needed.get(value, 0) for value in op.results), default=0) + op.has("ordered")
        for value in op.operands:
            needed[value] = max(needed.get(value, 0), remaining[op])
    phases = [Phase([], []) for _ in range(max(remaining.values(), default=0) + 1)]
    for op in graph.ops:
        phases[-1 - remaining[op]][op.has("ordered")].append(op)
    return phases


def bucketed(graph: Graph, bucket_bytes: int) -> Graph:
    """The graph in phase order, with each phase's all-reduces joined into few."""
    with Builder() as builder:
        values = {value: builder.input(value.type, value.name) for value in graph.inputs}
        for phase in phases_of(graph):
            joinable = [op for op in phase.collectives if op.name == "all_reduce"]
            ops = phase.ops + [op for op in phase.collectives if op.name != "all_reduce"]
            made = [value for op in ops for value in op.results]
            part = Graph(list(values), ops, made, graph.weights)
            values.update(zip(made, Rebuild().inline(part, list(values.values()))))
            for bucket in _buckets(joinable, bucket_bytes):
                with tagged(max(bucket, key=lambda op: op.op_role != "forward").tags):
                    totals = _reduce([Tensor(values[op.operands[0]]) for op in bucket], bucket[0].attrs["op"])
                    values.update((op.result, total.value) for op, total in zip(bucket, totals))
        return builder.finish([values[value] for value in graph.outputs], graph.output_names)


def _buckets(ops: Sequence[Op], limit: int) -> list[list[Op]]:
    by_kind: dict[object, list[list[Op]]] = defaultdict(list)
    room: dict[object, float] = {}
    for op in ops:
        kind, size = (op.result.dtype, op.attrs["op"]), op.result.type.nbytes
        cost = size if isinstance(size, int) else math.inf
        if cost > room.get(kind, -1):
            by_kind[kind].append([])
            room[kind] = limit
        by_kind[kind][-1].append(op)
        room[kind] -= cost
    return [bucket for buckets in by_kind.values() for bucket in buckets]


def _reduce(parts: Sequence[Tensor], op: str) -> Iterator[Tensor]:
    total = collectives.all_reduce(concat([reshape(x, x.type.numel) for x in parts]), op)
    start: Size = 0
    for x in parts:
        yield reshape(slice_axis(total, 0, start, 1, x.type.numel), x.sizes)
        start += x.type.numel
