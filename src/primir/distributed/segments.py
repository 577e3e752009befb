"""Cuts a piece's program into segments: graphs without collectives, each compiled and cached by itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from primir.distributed.split import carrier_of
from primir.ir import Graph, Op, Value
from primir.rewrite import Rebuild


@dataclass(eq=False)
class Segment:
    """Ops that run in one native call. An op in no segment is computed by each that needs it."""

    ops: list[Op]
    rank: int | None = None
    """None for every rank."""
    role: str = ""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    needs: set[Op] = field(default_factory=set)
    """Its own ops, and those that it repeats."""

    def graph(self, whole: Graph) -> tuple[Graph, list[str]]:
        """Its graph, and the symbols for which that takes further inputs."""
        part = Graph(self.inputs, [op for op in whole.ops if op in self.needs], self.outputs, whole.weights)
        symbols = sorted(_free_symbols(part))
        carriers = [Value(carrier_of(name), None, None, 0, name) for name in symbols]
        names = [f"output{position}" for position in range(len(self.outputs))]
        return Rebuild()(replace(part, inputs=self.inputs + carriers, output_names=names)), symbols


def _free_symbols(graph: Graph) -> frozenset[str]:
    return graph.symbols - {str(op.attrs["binds"]) for op in graph.walk() if "binds" in op.attrs}


def is_free(op: Op) -> bool:
    """Whether repeating the op costs less than keeping its result."""
    return op.has("view") or not op.operands


def handed_over(graph: Graph) -> set[Value]:
    """The values that some segment has to give, to the caller or to a collective."""
    return {*graph.outputs, *(op.operands[0] for op in graph.ops if op.has("ordered"))}


def connect(graph: Graph, segments: Sequence[Segment]) -> None:
    """Fills in what each segment takes and gives. The segments come in an order in which they can run."""
    homes = {op: segment for segment in segments for op in segment.ops}
    wanted = handed_over(graph)
    for segment in reversed(segments):
        segment.outputs = [value for op in segment.ops for value in op.results if value in wanted]
        _collect(segment, homes)
        wanted.update(segment.inputs)


def _collect(segment: Segment, homes: Mapping[Op, Segment]) -> None:
    pending, seen = list(segment.outputs), set(segment.outputs)
    for value in pending:
        op = value.op
        if op is None or op.has("ordered") or homes.get(op, segment) is not segment:
            segment.inputs.append(value)
        elif op not in segment.needs:
            segment.needs.add(op)
            pending += [operand for operand in dict.fromkeys(op.operands) if operand not in seen]
            seen.update(op.operands)
