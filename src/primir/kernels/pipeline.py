"""The passes between a program and its kernels, in order."""

from primir.ir import Graph
from primir.kernels import winograd  # noqa: F401  (attaches its rule)
from primir.kernels.channels_last import channels_last
from primir.kernels.external import open_externals, select_kernels
from primir.kernels.legalize import Contract, Legalize
from primir.kernels.lowering import lower
from primir.kernels.preparation import split_preparation
from primir.kernels.target import Target
from primir.kernels.tiling import tile_everywhere
from primir.transforms.bounds import with_range_checks
from primir.transforms.broadcasts import Assumptions, Settle


def to_kernels(
    graph: Graph, assumptions: Assumptions, target: Target, backend: str = "cpu"
) -> tuple[Graph, Graph]:
    """The kernels, and the graph that prepares the further weights that they read."""
    graph = select_kernels(graph, backend)
    if assumptions.guards or any(op.name in ("require", "sum_to") for op in graph.walk()):
        graph = Settle(assumptions)(graph)
    graph, preparation = split_preparation(Legalize()(channels_last(graph)))
    graph = with_range_checks(Contract()(graph))
    return open_externals(lower(tile_everywhere(graph, target), target)), preparation
