"""Replaces composite ops by their decompositions, and records where each new op came from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from primir.ir import Graph, Op, OpDef, Tags, Value, tagged
from primir.ops.core.control import conform
from primir.ops.expansion import expansion
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild


def is_composite(op: OpDef) -> bool:
    return "decomposition" in op.rules


def expand(op: Op, operands: Sequence[Value] | None = None, tag: bool = False) -> Graph:
    """The decomposition of `op`, with its provenance. With `tag`, the ops get it as their `comp_op_name`."""
    types = tuple(value.type for value in (op.operands if operands is None else operands))
    return with_provenance(expansion(op.definition, types, op.attrs), op.tags, op.name, tag)


def with_provenance(graph: Graph, outer: Tags, name: str, tag: bool = False) -> Graph:
    """A rule's graph as it stands in for the op `name`, whose tags are `outer`."""
    base = outer._replace(origin=outer.origin.through(name), comp_op_name=name if tag else outer.comp_op_name)
    return retagged(graph, lambda inner: _nested(base, inner))


def _nested(outer: Tags, inner: Tags) -> Tags:
    if not inner.origin and inner.derived <= outer.derived:
        return outer
    origin = type(outer.origin)((*outer.origin, *inner.origin))
    return outer._replace(origin=origin, derived=outer.derived or inner.derived)


def retagged(graph: Graph, change: Callable[[Tags], Tags]) -> Graph:
    """The graph with other tags, for a pass to read. It shares its values, so it must be rebuilt to be kept."""
    ops = []
    for op in graph.ops:
        regions = tuple(Rebuild()(retagged(region, change)) for region in op.regions)
        ops.append(Op(op.definition, op.operands, op.attrs, regions, change(op.tags)))
        ops[-1].results = op.results
    return replace(graph, ops=ops)


class Decompose(Rebuild):
    """Expands every op that `selected` accepts, and then the ops that it expands to."""

    def __init__(self, selected: Callable[[OpDef], bool], tag: bool = True) -> None:
        super().__init__()
        self.selected, self.tag = selected, tag
        self.depth = 0

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not (is_composite(op.definition) and self.selected(op.definition)):
            return super().visit(op, operands)
        graph = expand(op, operands, tag=self.tag and not self.depth)
        self.depth += 1
        results = self.inline(graph, operands)
        self.depth -= 1
        with tagged(graph.ops[-1].tags if graph.ops else op.tags):
            return [
                conform(Tensor(new), old.type).value for new, old in zip(results, op.results, strict=True)
            ]


def decompose(graph: Graph, selected: Callable[[OpDef], bool] = lambda op: True) -> Graph:
    return Decompose(selected)(graph)
