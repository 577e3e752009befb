"""Convolution and pooling under any padding. A window's attributes go by ONNX's names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from primir.errors import ArgumentError, FormatError
from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.limits import MAX_WINDOW
from primir.frontend.importing.static import NotStatic
from primir.ops import Tensor
from primir.ops.core.views import numel
from primir.ops.library.nn.sliding import Window, fold
from primir.shape import Size, ceil_div, max_size

_PADDING_RULES = dict.fromkeys(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])


class Geometry(NamedTuple):
    """How a window moves, with one entry per spatial axis."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[Any]
    after: Sequence[Any]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilation)]

    @property
    def symmetric(self) -> bool:
        return all(isinstance(a, int) and a == b and a >= 0 for a, b in zip(self.before, self.after))

    def sharing(self, totals: Sequence[Size], auto_pad: str) -> "Geometry":
        """With each total of padding split between the two ends."""
        halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = halves if auto_pad == "SAME_UPPER" else halves[::-1]
        return self._replace(before=before, after=after)


def geometry(
    x: Tensor,
    kernel: Sequence[Any],
    *,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
) -> Geometry:
    choose(_PADDING_RULES, auto_pad or "NOTSET", "auto_pad")
    kernel, rank = kernel_shape or kernel, len(kernel_shape or kernel)
    if not all(isinstance(size, int) for size in kernel):
        raise NotStatic("the size of its kernel must be known when the model is loaded", shapes=True)
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    given = Geometry(kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    if any(len(part) != rank for part in given):
        raise ArgumentError(f"its strides, dilations and pads must be for {rank} spatial axes")
    if any(isinstance(n, int) and abs(n) > MAX_WINDOW for part in given for n in part):
        raise FormatError(f"its kernel, strides, dilations and pads must be at most {MAX_WINDOW:,}")
    if not auto_pad.startswith("SAME"):
        return given
    totals = [
        max_size((ceil_div(length, step) - 1) * step + span - length, 0)
        for length, step, span in zip(x.sizes[2:], given.stride, given.spans)
    ]
    return given.sharing(totals, auto_pad)


def of_rank(name: str, x: Tensor) -> Any:
    return choose({rank: getattr(nn, f"{name}{rank}d") for rank in (1, 2, 3)}, x.ndim - 2, "its spatial rank")


def plus_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + pr.expand_dims(bias, range(1, y.ndim - 1))


def convolve(x: Tensor, weight: Tensor, bias: Any = None, *, group: int = 1, **window: Any) -> Tensor:
    g = geometry(x, weight.sizes[2:], **window)
    padding: Any = g.before if g.symmetric else list(zip(g.before, g.after))
    if not all(isinstance(size, int) for size in (*g.before, *g.after)):
        x, padding = pr.pad(x, [(0, 0), (0, 0), *padding]), 0
    return of_rank("conv", x)(x, weight, bias, g.stride, padding, g.dilation, group)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Any = None,
    output_shape: Any = None,
    **window: Any,
) -> Tensor:
    choose(_PADDING_RULES, auto_pad or "NOTSET", "auto_pad")
    g, space = geometry(x, weight.sizes[2:], **window), x.sizes[2:]
    extra = output_padding or [0] * len(space)
    whole = [
        (length - 1) * step + span + more for length, step, span, more in zip(space, g.stride, g.spans, extra)
    ]
    if output_shape or auto_pad.startswith("SAME"):
        scaled = [length * step for length, step in zip(space, g.stride)]
        wanted = output_shape[-len(space) :] if output_shape else scaled
        g = g.sharing([max_size(size - length, 0) for size, length in zip(whole, wanted)], auto_pad)
    else:
        wanted = [size - before - after for size, before, after in zip(whole, g.before, g.after)]
    transposed = of_rank("conv_transpose", x)
    if g.symmetric and wanted == [size - 2 * cut for size, cut in zip(whole, g.before)]:
        return transposed(x, weight, bias, g.stride, g.before, extra, group, g.dilation)
    y = transposed(x, weight, None, g.stride, 0, 0, group, g.dilation)
    return plus_bias(_cropped(y, g.before, wanted), bias)


def _cropped(x: Tensor, starts: Sequence[Size], sizes: Sequence[Size]) -> Tensor:
    """A block of the spatial axes, with zeros where it reaches past their ends."""
    excess = [
        (max_size(-start, 0), max_size(start + size - length, 0))
        for start, size, length in zip(starts, sizes, x.sizes[2:])
    ]
    x = pr.pad(x, [(0, 0), (0, 0), *excess])
    for axis, (start, size) in enumerate(zip(starts, sizes), 2):
        x = internal.slice_axis(x, axis, max_size(start, 0), 1, size)
    return x


def _is_common(g: Geometry) -> bool:
    """Whether the pools of `pr.nn` take this padding."""
    if not g.symmetric or len(g.kernel) > 3:
        return False
    return all(2 * pad <= size for pad, size in zip(g.before, g.kernel))


def max_pool(x: Tensor, g: Geometry, ceil_mode: bool) -> Tensor:
    if _is_common(g):
        return of_rank("max_pool", x)(x, g.kernel, g.stride, g.before, g.dilation, ceil_mode)
    return internal.window_pool(x, "max", *g, ceil_mode)


def average_pool(x: Tensor, g: Geometry, ceil_mode: bool, count_include_pad: bool) -> Tensor:
    if _is_common(g) and set(g.dilation) == {1}:
        return of_rank("avg_pool", x)(x, g.kernel, g.stride, g.before, ceil_mode, count_include_pad)
    return internal.window_pool(x, "padded_mean" if count_include_pad else "mean", *g, ceil_mode)


def sum_patches(x: Tensor, g: Geometry, space: Sequence[int]) -> Tensor:
    """Adds (batch, channels * kernel, windows) up to an image whose spatial sizes are `space`."""
    slides, counts = [], []
    for length, window_along in zip(space, map(Window, *g), strict=True):
        before, step, span = window_along.before, window_along.step, window_along.span
        counts.append((length + before + window_along.after - span) // step + 1)
        slides.append(window_along._replace(after=(counts[-1] - 1) * step + span - before - length))
    patches = pr.reshape(x, (x.sizes[0], x.sizes[1] // numel(g.kernel), *g.kernel, *counts))
    return fold(pr.moveaxis(patches, range(2, 2 + len(space)), range(3, patches.ndim, 2)), slides)
