"""The passes between a program and its kernels, in order."""

from primir.ir import Graph
from primir.kernels.legalize import Contract, Legalize
from primir.kernels.lowering import lower
from primir.kernels.target import Target
from primir.transforms.broadcasts import Assumptions, Settle
from primir.transforms.decompose import decompose


def to_kernels(graph: Graph, assumptions: Assumptions, target: Target) -> Graph:
    if any(op.name == "kernel" for op in graph.walk()):
        return graph
    graph = decompose(graph)
    if assumptions.guards or any(op.name == "require" for op in graph.walk()):
        graph = Settle(assumptions)(graph)
    graph = Contract()(Legalize()(graph))
    return lower(graph, target)
