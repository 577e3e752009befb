"""A rebuild that knows which values have several readers, so that merging ops repeats no work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from primir.ir import Graph, Op, Value
from primir.rewrite.rebuild import Rebuild


class TrackSharing(Rebuild):
    def __init__(self) -> None:
        super().__init__()
        self.shared: set[Value] = set()
        """The new values that stand for an old one with more than one reader. An output is a reader."""
        self._readers: Counter[Value] = Counter()
        self._weights: dict[str, Value] = {}

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if not any(map(self._readers.__contains__, graph.outputs)):
            self._readers.update([*graph.outputs, *(value for op in graph.ops for value in set(op.operands))])
            self._weights.update({op.attrs["name"]: op.result for op in graph.ops if op.name == "weight"})
        return super().inline(graph, inputs)

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        results = super().visit(op, operands)
        self.shared.update(new for old, new in zip(op.results, results) if self._readers[old] > 1)
        return results

    def weight(self, graph: Graph, name: str) -> Value:
        value = super().weight(graph, name)
        if self._readers[self._weights[name]] > 1:
            self.shared.add(value)
        return value
