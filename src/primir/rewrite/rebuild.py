"""The one driver of graph-to-graph passes: walk once, map old values to new, emit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from primir.ir import Builder, Graph, Op, Tags, TensorType, Value, current_builder, tagged
from primir.ir.builder import Rewriter
from primir.shape import Size


class Rebuild:
    """Copies a graph, with `sizes` replacing symbols. A pass overrides `visit` or `tags`."""

    rewriter: Rewriter | None = None
    merges_roles = False

    def __init__(self, sizes: Mapping[str, Size] | None = None) -> None:
        self.sizes = dict(sizes or {})

    def __call__(self, graph: Graph) -> Graph:
        with Builder(rewriter=self.rewriter) as builder:
            builder.merges_roles = self.merges_roles
            inputs = [builder.input(self.type(value.type), value.name) for value in graph.inputs]
            return builder.finish(self.inline(graph, inputs), graph.output_names)

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Emits the graph's ops into the current builder, and gives its outputs there."""
        values = dict(zip(graph.inputs, inputs, strict=True))
        for op in graph.ops:
            with tagged(self.tags(op)):
                if op.definition.name == "weight":
                    values[op.result] = self.weight(graph, op.attrs["name"])
                else:
                    values.update(zip(op.results, self.visit(op, [values[v] for v in op.operands])))
        return [values[value] for value in graph.outputs]

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """Emits what `op` becomes, given what its operands became."""
        attrs = op.attrs.substitute(self.sizes) if self.sizes else op.attrs
        regions = tuple(map(self.region, op.regions)) if op.regions else ()
        return current_builder().emit(op.definition, operands, attrs, regions)

    def weight(self, graph: Graph, name: str) -> Value:
        return current_builder().weight(graph.weights[name], name)

    def region(self, region: Graph) -> Graph:
        return self(region)

    def tags(self, op: Op) -> Tags:
        return op.tags

    def type(self, type: TensorType) -> TensorType:
        return type.substitute(self.sizes) if self.sizes else type


class _Inline(Rebuild):
    def region(self, region: Graph) -> Graph:
        return region


def inline(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Emits a graph's ops, unchanged, into the current builder."""
    return _Inline().inline(graph, inputs)
