"""The discrete Fourier transform, as a product with its matrix."""

import math

from primir.ir.types import FLOAT64
from primir.ops.core.elementwise import cos, sin, where
from primir.ops.core.sources import iota
from primir.ops.core.views import expand_dims, slice_axis, stack
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor
from primir.shape import Size, max_size, min_size

fourier_transform = declare(__file__, "internal").fourier_transform


@fourier_transform.decomposition
def _(x: Tensor, *, length: Size, bins: Size, inverse: bool) -> Tensor:
    # Padding with zeros would add nothing to the sums.
    x = slice_axis(x, -2, 0, 1, min_size(x.sizes[-2], length))
    # Whole turns go while the phase is still an integer, so that long transforms stay accurate.
    phase = expand_dims(iota(x.sizes[-2]), 1) * iota(bins) % max_size(length, 1)
    angle = cast(phase, FLOAT64) * (2 * math.pi if inverse else -2 * math.pi) / length
    cosine, sine = (cast(f(angle), x.dtype) for f in (cos, sin))
    real, imaginary = x[..., 0] @ cosine, x[..., 0] @ sine
    if x.sizes[-1] != 1:
        real, imaginary = real - x[..., 1] @ sine, imaginary + x[..., 1] @ cosine
    y = stack([real, imaginary], -1)
    return y / length if inverse else y


def real_signal(spectrum: Tensor, length: Size) -> Tensor:
    """The inverse transform of a spectrum of which only the non-negative frequencies are given."""
    spectrum = slice_axis(spectrum, -2, 0, 1, min_size(spectrum.sizes[-2], length // 2 + 1))
    bin = expand_dims(iota(spectrum.sizes[-2]), 1)
    with_mirror = where((bin == 0) | (2 * bin == length), spectrum, 2 * spectrum)
    return fourier_transform(with_mirror, length, length, inverse=True)[..., :1]
