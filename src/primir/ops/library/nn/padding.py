"""PyTorch's form of `pad`: a flat list of widths that starts at the last axis."""

from collections.abc import Sequence
from typing import Any

from primir.errors import ArgumentError
from primir.ir import user_line
from primir.ops.core.sources import require_size
from primir.ops.core.views import slice_axis
from primir.ops.dim import to_shape
from primir.ops.library import padding
from primir.ops.library.nn.arguments import check_choice
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import max_size

_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@public("nn")
def pad(input: Any, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Tensor:
    """Pads by (left, right, top, bottom, ...), from the last axis backwards. A negative width crops."""
    x, widths = as_tensor(input), to_shape(pad)
    check_choice("mode", mode, _NUMPY_MODES)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ArgumentError(f"{user_line()}: pad takes two widths for each of up to {x.ndim} axes, not {pad}")
    widths += (0,) * (2 * x.ndim - len(widths))
    pairs = list(zip(widths[::2], widths[1::2]))[::-1]

    def cropped(x: Tensor) -> Tensor:
        for axis, pair in enumerate(pairs):
            before, after = (max_size(-width, 0) for width in pair)
            require_size(before + after, "<=", x.sizes[axis], "pad cannot crop more than the whole axis")
            x = slice_axis(x, axis, before, 1, x.sizes[axis] - before - after)
        return x

    def extended(x: Tensor) -> Tensor:
        growth = [[max_size(width, 0) for width in pair] for pair in pairs]
        return padding.pad(x, growth, _NUMPY_MODES[mode], constant_values=value)

    # As in PyTorch, a circle closes over what is left, while a mirror also shows what was cropped.
    return extended(cropped(x)) if mode == "circular" else cropped(extended(x))
