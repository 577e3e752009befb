"""Operands and attributes that many ops share: lists of sizes, axes and layouts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from primir.frontend.importing.library import choose, pr
from primir.frontend.importing.static import static, static_scalar
from primir.ir import is_float, is_integer
from primir.ir.types import INT64
from primir.ops import Tensor
from primir.ops.promotion import cast

_CHANNELS_LAST = dict.fromkeys(["NCL", "NCW", "NCHW", "NCDHW", "NC", "AnyLayout", "ANYLAYOUT"], False)
_CHANNELS_LAST |= dict.fromkeys(["NLC", "NWC", "NHWC", "NDHWC"], True)


def joined(x: Any) -> Any:
    """A list of integers comes as an attribute, as a tensor, or as a tensor for each."""
    if isinstance(x, list) and any(isinstance(item, Tensor) for item in x):
        return pr.concat([pr.ravel(cast(item, INT64)) for item in x])
    return pr.ravel(x) if isinstance(x, Tensor) else x


def axes_of(x: Any) -> list[int]:
    return static(joined(x), "its axes")


def axis_of(x: Any) -> int:
    return int(static_scalar(x, "its axis"))


def single(x: Any, like: Tensor) -> Tensor:
    """A number, or a tensor of one element, as a scalar with the dtype of `like`."""
    return cast(pr.reshape(x, ()) if isinstance(x, Tensor) else x, like.dtype)


def channels_last(layout: str) -> bool:
    return choose(_CHANNELS_LAST, layout, "its data format")


def in_layout(layout: str, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `function`, which takes and gives channels on axis 1, to `x` in `layout`."""
    if not channels_last(layout):
        return function(x)
    return pr.moveaxis(function(pr.moveaxis(x, -1, 1)), 1, -1)


def same_kind(a: np.dtype, b: np.dtype) -> bool:
    return (is_float(a), is_integer(a)) == (is_float(b), is_integer(b))
