"""Graph-to-graph transforms: decomposition, derivatives, batching and simplification."""

from primir.transforms import batching_regions, derivative_regions
from primir.transforms.batching import batch
from primir.transforms.decompose import decompose
from primir.transforms.forward import pushforward
from primir.transforms.reverse import pullback
from primir.transforms.simplify import simplify

__all__ = [
    "batch",
    "batching_regions",
    "decompose",
    "derivative_regions",
    "pullback",
    "pushforward",
    "simplify",
]
