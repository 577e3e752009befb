"""Ops: `Tensor`, promotion, and the records with their rules beside them.

`core` holds the primitives. `library` holds everything that decomposes into them.
"""

from primir.ops import library, opaque
from primir.ops.core import control, elementwise, gather, matmul, reduction, sources, views
from primir.ops.tensor import Tensor, Zero, as_tensor

__all__ = [
    "Tensor",
    "Zero",
    "as_tensor",
    "control",
    "elementwise",
    "gather",
    "library",
    "matmul",
    "opaque",
    "reduction",
    "sources",
    "views",
]
