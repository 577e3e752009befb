"""Replaces composite ops by their decompositions, and records where each new op came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from primir.errors import ArgumentTypeError
from primir.ir import Graph, Op, OpDef, Tags, Value, tagged
from primir.ops.core.control import checked_as
from primir.ops.expansion import expansion
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild


def is_composite(op: OpDef) -> bool:
    return "decomposition" in op.rules


def expand(op: Op, operands: Sequence[Value] | None = None) -> Graph:
    """The decomposition of `op`, with its provenance."""
    types = tuple(value.type for value in (op.operands if operands is None else operands))
    return with_provenance(expansion(op.definition, types, op.attrs), op.tags, op.name)


def with_provenance(graph: Graph, outer: Tags, name: str, tag: bool = False) -> Graph:
    """A rule's graph as it stands in for the op `name`, whose tags are `outer`.

    With `tag`, its ops get that name as their `comp_op_name`.
    """
    base = outer._replace(origin=outer.origin.through(name), comp_op_name=name if tag else outer.comp_op_name)
    return retagged(graph, lambda inner: _nested(base, inner))


def _nested(outer: Tags, inner: Tags) -> Tags:
    if not inner.origin and inner.derived <= outer.derived:
        return outer
    origin = type(outer.origin)((*outer.origin, *inner.origin))
    return outer._replace(origin=origin, derived=outer.derived or inner.derived)


def retagged(graph: Graph, change: Callable[[Tags], Tags]) -> Graph:
    """The graph with other tags, for a pass to read. It shares its values, so rebuild it to keep it."""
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
        self.replaced: Counter[str] = Counter()
        """The ops of the input that were expanded, by name."""

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not (is_composite(op.definition) and self.selected(op.definition)):
            return super().visit(op, operands)
        graph = with_provenance(self.expansion(op, operands), op.tags, op.name, self.tag and not self.depth)
        if len(graph.outputs) != len(op.results):
            raise ArgumentTypeError(
                f"{_rule_of(op)} gives {len(graph.outputs)} results, not {len(op.results)}"
            )
        if not self.depth:
            self.replaced[op.name] += 1
        self.depth += 1
        results = self.inline(graph, operands)
        self.depth -= 1
        with tagged(graph.ops[-1].tags if graph.ops else op.tags):
            return [
                new if new.type is old.type else checked_as(Tensor(new), old.type, _rule_of(op)).value
                for new, old in zip(results, op.results)
            ]

    def expansion(self, op: Op, operands: list[Value]) -> Graph:
        return expansion(op.definition, tuple(value.type for value in operands), op.attrs)


def _rule_of(op: Op) -> str:
    return f"the decomposition of {op.describe()}"


def decompose(graph: Graph, selected: Callable[[OpDef], bool] = lambda op: True) -> Graph:
    return Decompose(selected)(graph)
