"""ATen ops as primir's composites. What has no converter goes through a decomposition in other ATen ops."""

from primir.torch.converters import (
    creation,
    decompositions,
    elementwise,
    indexing,
    layers,
    linalg,
    reductions,
    views,
)
from primir.torch.converters.registry import (
    Call,
    converter_for,
    decomposition_for,
    inverses,
    name_of,
    pure_form,
)

__all__ = [
    "Call",
    "converter_for",
    "creation",
    "decomposition_for",
    "decompositions",
    "elementwise",
    "indexing",
    "inverses",
    "layers",
    "linalg",
    "name_of",
    "pure_form",
    "reductions",
    "views",
]
