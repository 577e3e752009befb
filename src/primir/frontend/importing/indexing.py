"""Reading and writing at indices, and accumulating along an axis."""

from typing import Any

import numpy as np

from primir.frontend.importing.library import choose, internal, pr
from primir.ir import is_float
from primir.ir.types import FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.promotion import broadcast_together, cast
from primir.shape import normalize_axis


def coordinates(indices: Tensor) -> list[Tensor]:
    """Tuples of indices along the last axis, as one tensor for each axis that they index."""
    return list(pr.unstack(indices, axis=-1))


def with_own_places(indices: Tensor, axis: int) -> list[Tensor]:
    """Indices for all axes: `indices` on `axis`, and each element's own position on the others."""
    lines = [
        indices if i == axis else pr.expand_dims(internal.iota(size), range(1, indices.ndim - i))
        for i, size in enumerate(indices.sizes)
    ]
    return broadcast_together(lines)


def scatter(x: Tensor, places: list[Tensor], updates: Any, reduction: str) -> Tensor:
    if reduction == "mean":
        wide = FLOAT64 if is_float(x.dtype) else np.dtype(f"{x.dtype.kind}8")
        total = scatter(cast(x, wide), places, cast(updates, wide), "add")
        count = scatter(pr.ones_like(total), places, pr.ones_like(updates, dtype=wide), "add")
        return cast(total / count if is_float(wide) else total // count, x.dtype)
    modes = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min"}
    return getattr(x.at[tuple(places)], choose(modes, reduction, "reduction"))(updates)


def scatter_rows(x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Writes at the tuples of indices that lie along the last axis of `indices`."""
    # A tuple of no indices addresses the whole tensor, which is index 0 of a new leading axis.
    if indices.sizes[-1] == 0:
        return scatter(x[None], [pr.zeros(indices.sizes[:-1], dtype=INT64)], updates, reduction)[0]
    return scatter(x, coordinates(indices), updates, reduction)


def running(function: Any, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    flipped = [axis] if reverse else []
    y = function(pr.flip(x, flipped), axis=axis, dtype=x.dtype, include_initial=exclusive)
    return pr.flip(internal.slice_axis(y, axis, 0, 1, x.sizes[axis]), flipped)
