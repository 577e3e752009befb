"""Convolution, pooling and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primir.frontend.importing.library import internal, pr
from primir.ir import current_builder, definition
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import need, node, opset, result_type
from primir.onnx.export.registry import by_decomposition, form
from primir.ops import Tensor
from primir.ops.core.views import numel
from primir.ops.library.nn.arguments import per_axis
from primir.ops.library.nn.sliding import Window
from primir.ops.tensor import constant
from primir.shape import Shape, exact_quotient
from primir.transforms.decompose import expand


def _sliding(op_type: str, slides: Sequence[Window], x: Tensor, *inputs: Any, **keywords: Any) -> Tensor:
    """A node over windows. It gets a batch axis if `x` has none."""
    out, rank = keywords.pop("out", None) or result_type(), len(slides) + 1
    sizes, steps, dilations, before, after = zip(*slides)
    y = node(
        op_type,
        pr.reshape(x, (numel(x.sizes[:-rank]), *x.sizes[-rank:])),
        *inputs,
        kernel_shape=sizes,
        strides=steps,
        dilations=None if set(dilations) == {1} else dilations,
        pads=before + after,
        out=out.with_shape((numel(out.shape[:-rank]), *out.shape[-rank:])),
        **keywords,
    )
    return pr.reshape(y, out.shape)


def _windows(rank: int, sizes: Any, steps: Any, dilations: Any, padding: Any) -> list[Window]:
    parts = (per_axis("a window", part, rank) for part in (sizes, steps, dilations, padding, padding))
    return list(map(Window, *parts))


@form("conv1d", "conv2d", "conv3d")
def _(x: Tensor, weight: Tensor, bias: Any, *, groups: int, **window: Any) -> Tensor:
    (windows,) = (op.attrs["windows"] for op in expand(active().op).ops if op.name == "correlate")
    return _sliding("Conv", [Window(*window) for window in windows], x, weight, bias, group=groups)


def _transposed(slides: Sequence[Window], *inputs: Any, **keywords: Any) -> Tensor:
    """A negative padding after an axis is ONNX's output padding."""
    extra = [max(-window.after, 0) for window in slides]
    slides = [window._replace(after=max(window.after, 0)) for window in slides]
    output_padding = extra if any(extra) else None
    return _sliding("ConvTranspose", slides, *inputs, output_padding=output_padding, **keywords)


def _transposed_convolution(rank: int) -> Callable[..., Tensor | None]:
    def write(x: Tensor, weight: Tensor, bias: Any, *, groups: int, **window: Any) -> Tensor | None:
        slides = _windows(rank, weight.sizes[2:], window["stride"], window["dilation"], window["padding"])
        extra = per_axis("output_padding", window["output_padding"], rank)
        slides = [w._replace(after=w.after - more) for w, more in zip(slides, extra)]
        fits = all(-window.after < window.step for window in slides)
        return _transposed(slides, x, weight, bias, group=groups) if fits else None

    return write


@form("correlate")
def _(x: Tensor, weight: Tensor, *, windows: Any, groups: int) -> Tensor:
    return _sliding("Conv", [Window(*window) for window in windows], x, weight, group=groups)


@form("correlate_grad")
def _(operands: list[Tensor], *, windows: Any, groups: int, wanted: Any, **_: Any) -> Any:
    (x, weight, _y, ct), slides = operands, [Window(*window) for window in windows]
    if all(wanted):
        op = active().op
        parts = (op.attrs.updated(wanted=one) for one in [(True, False), (False, True)])
        return [Tensor(current_builder().emit(definition(op.name), op.operands, part)[0]) for part in parts]
    if wanted[0]:
        return _input_gradient(ct, weight, x, slides, groups)
    return _weight_gradient(ct, x, slides, groups)


def _input_gradient(ct: Tensor, weight: Tensor, x: Tensor, slides: list[Window], groups: int) -> Tensor:
    fitted, lengths = [], []
    for w, count, length in zip(slides, ct.sizes[2:], x.sizes[2:]):
        covered = (count - 1) * w.step + w.span - w.before
        after = covered - length if isinstance(covered - length, int) else 1 - w.step
        fitted.append(w._replace(after=after))  # type: ignore[arg-type]
        lengths.append(covered - after)
    y = _transposed(fitted, ct, weight, group=groups, out=x.type.with_shape((*x.sizes[:2], *lengths)))
    return _cropped(y, x.sizes[2:])


def _weight_gradient(ct: Tensor, x: Tensor, slides: list[Window], groups: int) -> Tensor | None:
    """The batch becomes the channels, and the cotangent the kernel, with stride and dilation exchanged."""
    batch, channels, *space = x.sizes
    if not all(isinstance(size, int) for size in x.sizes):
        return None
    images = pr.reshape(x, (batch, groups, channels // groups, *space))
    images = pr.reshape(pr.swapaxes(images, 0, 2), (channels // groups, groups * batch, *space))
    swapped = [Window(n, w.dilation, w.step, w.before, w.after) for w, n in zip(slides, ct.sizes[2:])]  # type: ignore[arg-type]
    counts = [(n + w.before + w.after - w.span) // w.step + 1 for w, n in zip(swapped, space)]
    out = x.type.with_shape((channels // groups, ct.sizes[1], *counts))
    y = _sliding("Conv", swapped, images, pr.swapaxes(ct, 0, 1), group=groups, out=out)
    return pr.swapaxes(_cropped(y, [w.size for w in slides]), 0, 1)


def _cropped(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    for axis, size in enumerate(sizes, 2):
        x = internal.slice_axis(x, axis, 0, 1, size)
    return x


def _pool(x: Tensor, reduction: str, slides: Sequence[Window], ceil_mode: bool) -> Tensor | None:
    """Opsets disagree on what `ceil_mode` means, so it becomes padding."""
    is_static = all(isinstance(n, int) for w in slides for n in w)
    if not is_static or reduction not in ("max", "mean", "padded_mean"):
        return None
    padded = [w.overhanging() for w in slides] if ceil_mode else slides
    space = zip(padded, x.sizes[-len(slides) :], result_type().shape[-len(slides) :])
    padded = [
        w._replace(after=min(w.after, max(needed, old.after)))
        if isinstance(needed := (count - 1) * w.step + w.span - w.before - length, int)
        else w
        for old, (w, length, count) in zip(slides, space)
    ]
    if any(max(w.before, w.after) >= w.size for w in padded) or len(slides) > 3:
        return None
    if reduction == "max":
        return _sliding("MaxPool", padded, x)
    counts_padding = reduction == "padded_mean" and any(w.before or w.after for w in slides)
    if counts_padding and any(new.after > old.after for new, old in zip(padded, slides)):
        return None
    return _sliding("AveragePool", padded, x, count_include_pad=int(counts_padding))


@form("window_pool")
def _(x: Tensor, *, reduction: str, ceil_mode: bool, **window: Any) -> Tensor | None:
    parts = (window[name] for name in ("kernel", "stride", "dilation", "before", "after"))
    return _pool(x, reduction, list(map(Window, *parts)), ceil_mode)


def _pool_windows(rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    return _windows(rank, kernel_size, stride or kernel_size, dilation, padding)


def _max_pool(rank: int) -> Callable[..., Tensor | None]:
    return lambda x, *, ceil_mode, **window: _pool(x, "max", _pool_windows(rank, **window), ceil_mode)


def _average_pool(rank: int) -> Callable[..., Tensor | None]:
    def write(
        x: Tensor, *, ceil_mode: bool, count_include_pad: bool, divisor_override: Any, **window: Any
    ) -> Any:
        slides = _pool_windows(rank, dilation=1, **window)
        reduction = "padded_mean" if count_include_pad else "mean"
        return None if divisor_override else _pool(x, reduction, slides, ceil_mode)

    return write


def _adaptive_pool(reduction: str, whole: str) -> Callable[..., Tensor | None]:
    def write(x: Tensor, *, output_size: Shape) -> Tensor | None:
        if set(output_size) == {1} and x.ndim == len(output_size) + 2:
            return node(whole, x)
        widths: Any = [exact_quotient(n, bins) for n, bins in zip(x.sizes[-len(output_size) :], output_size)]
        return _pool(x, reduction, [Window(width, width, 1) for width in widths], False)

    return write


for _rank in (1, 2, 3):
    form(f"conv_transpose{_rank}d")(_transposed_convolution(_rank))
    form(f"max_pool{_rank}d")(_max_pool(_rank))
    form(f"avg_pool{_rank}d")(_average_pool(_rank))
    form(f"adaptive_max_pool{_rank}d")(_adaptive_pool("max", "GlobalMaxPool"))
    form(f"adaptive_avg_pool{_rank}d")(_adaptive_pool("mean", "GlobalAveragePool"))
    form(f"adaptive_avg_pool{_rank}d")(
        lambda x, *, output_size: (
            pr.mean(x, range(-len(output_size), 0), keepdims=True) if set(output_size) == {1} else None
        )
    )


def _resize(x: Tensor, mode: str, align_corners: bool | None, scales: Any) -> Tensor:
    nearest = mode.startswith("nearest")
    rule = "align_corners" if align_corners else "asymmetric" if mode == "nearest" else "half_pixel"
    nothing = constant(np.zeros(0, np.float32)) if opset() < 13 else None
    return node(
        "Resize",
        x,
        nothing,
        nothing if scales is None else constant(np.array([1, 1, *scales], np.float32)),
        sizes=result_type().shape if scales is None else None,
        mode="nearest" if nearest else "cubic" if mode == "bicubic" else "linear",
        coordinate_transformation_mode=rule,
        nearest_mode=("floor" if mode == "nearest" else "round_prefer_ceil") if nearest else None,
    )


def _resizing(any_ratio: bool) -> Callable[..., Tensor | None]:
    def write(x: Tensor, *, mode: str, align_corners: Any, scale_factor: Any, **attrs: Any) -> Tensor | None:
        scales: Any = [exact_quotient(new, old) for new, old in zip(result_type().shape[2:], x.sizes[2:])]
        whole = all(isinstance(scale, int) for scale in scales)
        if scale_factor is not None and not attrs["recompute_scale_factor"] and not align_corners:
            # Then the positions follow the factors, whatever the sizes were rounded to.
            factors = per_axis("scale_factor", scale_factor, x.ndim - 2)
            whole = all(factor == int(factor) for factor in factors)
            scales = list(factors)
            if not whole and any(float(np.float32(factor)) != factor for factor in factors):
                return None
        elif not whole:
            scales = None
        if mode == "area":
            return None
        # At other ratios, a runtime's rounding of a position may pick the neighbouring pixel.
        exact = whole or not mode.startswith("nearest")
        return _resize(x, mode, align_corners, scales) if exact or any_ratio else None

    return write


form("interpolate")(_resizing(any_ratio=False))
by_decomposition("interpolate")
form("interpolate")(_resizing(any_ratio=True))


@form("grid_sample")
def _(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor | None:
    need("GridSample")
    if x.ndim != 4 or mode == "bicubic" or grid.dtype != x.dtype:
        return None
    mode = mode.removeprefix("bi") if opset() >= 20 else mode
    return node("GridSample", x, grid, mode=mode, padding_mode=padding_mode, align_corners=int(align_corners))
