"""The sizes that a resizing gives, and the cases that `pr.nn.interpolate` covers."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from primir.errors import ArgumentError
from primir.frontend.importing.library import nn, pr
from primir.ir import is_float
from primir.ir.types import FLOAT64
from primir.ops import Tensor
from primir.ops.core.sources import size_of
from primir.ops.promotion import cast
from primir.shape import Size

_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


class Target(NamedTuple):
    """An axis's new size, and its scale if that is not just the ratio of the sizes."""

    size: Size
    scale: Any = None


def scaled(length: Size, scale: Any) -> Target:
    if isinstance(scale, Tensor):
        return Target(size_of(pr.floor(scale * length)), cast(scale, FLOAT64))
    if not 0 < scale < math.inf:
        raise ArgumentError(f"a scale must be positive, not {scale}")
    # The float in the file stands for a simple ratio, with which a symbolic size stays an expression.
    ratio = Fraction(scale).limit_denominator(10**5)
    return Target(length * ratio.numerator // ratio.denominator, None if ratio.denominator == 1 else scale)


def interpolated(x: Tensor, changed: dict[int, Target], mode: str, rule: str, rounding: str) -> Tensor | None:
    """The result, if `pr.nn.interpolate` computes just this. That is how PyTorch's resizing comes back."""
    if not changed or min(changed) < 2 or any(target.scale is not None for target in changed.values()):
        return None
    size = [changed[axis].size if axis in changed else x.sizes[axis] for axis in range(2, x.ndim)]
    if (mode, rule, rounding) == ("nearest", "asymmetric", "floor"):
        return nn.interpolate(x, size)
    if mode == "linear" and rule in ("half_pixel", "align_corners") and is_float(x.dtype) and x.ndim <= 5:
        return nn.interpolate(x, size, mode=_LINEAR_MODES[x.ndim], align_corners=rule == "align_corners")
    return None
