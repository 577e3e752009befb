"""The passes between a program and its kernels, in order."""

from primir.ir import Graph
from primir.kernels.external import open_externals, select_kernels
from primir.kernels.legalize import Contract, Legalize
from primir.kernels.lowering import lower
from primir.kernels.target import Target
from primir.kernels.tiling import tile_everywhere
from primir.transforms.bounds import with_range_checks
from primir.transforms.broadcasts import Assumptions, Settle


def to_kernels(graph: Graph, assumptions: Assumptions, target: Target, backend: str = "cpu") -> Graph:
    graph = select_kernels(graph, backend)
    if assumptions.guards or any(op.name in ("require", "sum_to") for op in graph.walk()):
        graph = Settle(assumptions)(graph)
    graph = with_range_checks(Contract()(Legalize()(graph)))
    return open_externals(lower(tile_everywhere(graph, target), target))
