"""Fourier transforms."""

from typing import Any

from primir.frontend.importing.library import internal, pr
from primir.frontend.importing.static import sizes_of, static_scalar
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.ops import Tensor
from primir.ops.library.fourier import real_signal
from primir.shape import max_size, normalize_axis


@converts("DFT")
def _(
    call: Call, x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    default = 1 if call.opset < 20 else -2
    axis = normalize_axis(default if axis is None else static_scalar(axis, "axis"), x.ndim)
    x, given = pr.moveaxis(x, axis, -2), x.sizes[axis]
    if inverse and onesided:
        y = real_signal(x, 2 * (given - 1) if length is None else sizes_of(length)[0])
    else:
        points = given if length is None else sizes_of(length)[0]
        y = internal.fourier_transform(x, points, points // 2 + 1 if onesided else points, inverse)
    return pr.moveaxis(y, -2, axis)


@converts("STFT")
def _(signal: Tensor, step: Tensor, window: Any = None, length: Any = None, *, onesided: int = 1) -> Tensor:
    signal = pr.expand_dims(signal, 2) if signal.ndim == 2 else signal
    (hop,), total = sizes_of(step), signal.sizes[1]
    points = window.sizes[0] if window is not None else total if length is None else sizes_of(length)[0]
    starts = internal.iota(max_size((total - points) // hop + 1, 0)) * hop
    frames = pr.take(signal, pr.expand_dims(starts, 1) + internal.iota(points), axis=1)
    frames = frames if window is None else frames * pr.expand_dims(window, 1)
    return internal.fourier_transform(frames, points, points // 2 + 1 if onesided else points)
