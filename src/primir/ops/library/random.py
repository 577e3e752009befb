"""Counter-based random numbers: each is a pure function of a key and of its element's row-major index.

The generator is integer arithmetic, so it fuses into the kernel that uses the numbers.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError
from primir.ir import is_float, is_integer, to_dtype, user_line
from primir.ir.types import FLOAT32, FLOAT64, INT64
from primir.ops.core.elementwise import bitcast, cos, log, sqrt, truncate_divide, where
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, moveaxis, numel, reshape, stack
from primir.ops.dim import to_shape, to_size
from primir.ops.library.indexing import take, take_along_axis
from primir.ops.library.sorting import sort_values
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, is_weak
from primir.shape import Shape

threefry = declare(__file__, "random").threefry

_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA

Words = tuple[Tensor, Tensor]


@threefry.decomposition
def _(key0: Tensor, key1: Tensor, x0: Tensor, x1: Tensor) -> Words:
    if x0.dtype != _UINT32:
        raise ArgumentTypeError("its words are uint32")
    keys = (key0, key1, key0 ^ key1 ^ _KEY_PARITY)
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = x0 ^ (x1 << distance | x1 >> (32 - distance))
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0, x1


def _halves(x: Tensor) -> Words:
    return cast(x >> 32, _UINT32), cast(x, _UINT32)


def _encrypt(key: Any, counter: Tensor) -> Words:
    key = as_tensor(key)
    if key.dtype != _UINT32 or key.ndim != 1 or key.shape[0] != 2:
        raise ArgumentTypeError(
            f"{user_line()}: a key is a uint32[2] from pr.random.key or split, not {key.type}; "
            "use vmap for several keys"
        )
    return threefry(key[0], key[1], *_halves(counter))


def _words(key: Any, shape: Shape) -> Words:
    return _encrypt(key, reshape(iota(numel(shape)), shape))


def _integer(x: Any, name: str, scalar: bool = False) -> Tensor:
    x = as_tensor(x)
    if not is_integer(x.dtype) or (scalar and x.ndim):
        raise ArgumentTypeError(
            f"{user_line()}: {name} must be {'one' if scalar else 'an'} integer, not {x.type}"
        )
    return cast(x, INT64)


def _dtype(dtype: Any, kinds: str, what: str) -> np.dtype:
    dtype = to_dtype(dtype)
    if ("f" if is_float(dtype) else dtype.kind) not in kinds:
        raise ArgumentTypeError(f"{user_line()}: dtype must be {what}, not {dtype}")
    return dtype


@public("random")
def key(seed: Any) -> Tensor:
    """The key, a `uint32[2]`, for an integer seed."""
    return stack(_halves(_integer(seed, "a seed", scalar=True)))


@public("random")
def split(key: Any, num: Any = 2) -> Tensor:
    """`num` independent keys, stacked. `num` may be a shape."""
    return stack(_words(key, to_shape(num)), -1)


@public("random")
def fold_in(key: Any, data: Any) -> Tensor:
    """A new key for each value of the integer `data`, such as a step number."""
    return stack(_encrypt(key, _integer(data, "data", scalar=True)))


@public("random")
def bits(key: Any, shape: Any = (), dtype: Any = "uint32") -> Tensor:
    """Unsigned integers whose bits are all random."""
    dtype = _dtype(dtype, "u", "an unsigned integer")
    high, low = _words(key, to_shape(shape))
    return cast(high, dtype) << 32 | cast(low, dtype) if dtype == _UINT64 else cast(high ^ low, dtype)


def _fraction(word: Tensor, dtype: np.dtype) -> Tensor:
    """The word's leading bits as the mantissa of a float in [1, 2), less 1."""
    spare = 8 * word.dtype.itemsize - ml_dtypes.finfo(dtype).nmant
    one = np.ones((), dtype).view(word.dtype).item()
    return bitcast(word >> spare | one, dtype) - 1


@public("random")
def uniform(
    key: Any, shape: Any = (), dtype: Any = "float32", minval: Any = 0.0, maxval: Any = 1.0
) -> Tensor:
    """Floats spread evenly from `minval` up to `maxval`."""
    dtype, shape = _dtype(dtype, "f", "a float"), to_shape(shape)
    low, high = cast(minval, dtype), cast(maxval, dtype)
    fraction = _fraction(bits(key, shape, f"u{dtype.itemsize}"), dtype)
    return broadcast_to(fraction * where(high < low, 0, high - low) + low, shape)


@public("random")
def normal(key: Any, shape: Any = (), dtype: Any = "float32") -> Tensor:
    """Floats with mean 0 and variance 1, by the Box-Muller transform."""
    dtype, shape = _dtype(dtype, "f", "a float"), to_shape(shape)
    if dtype == FLOAT64:
        tail, turn = (uniform(fold_in(key, part), shape, dtype) for part in range(2))
        tail = 1 - tail
    else:
        first, second = _words(key, shape)
        # Small values keep more bits than `_fraction` has, which takes the tail from 5.6 to 6.6 deviations.
        tail = (cast(cast(first >> 1, np.dtype(np.int32)), FLOAT32) + 0.5) * 2.0**-31
        turn = _fraction(second, FLOAT32)
    return cast(sqrt(-2 * log(tail)) * cos(2 * math.pi * turn), dtype)


@public("random")
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Tensor:
    """Booleans that are true with probability `p`. `shape` defaults to that of `p`."""
    p = cast(p, FLOAT32) if is_weak(p) else as_tensor(p)
    shape = p.sizes if shape is None else to_shape(shape)
    return uniform(key, shape, FLOAT64 if p.dtype == FLOAT64 else FLOAT32) < broadcast_to(p, shape)


@public("random")
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = "int32") -> Tensor:
    """Integers from `minval` up to, and without, `maxval`. An empty range gives `minval`."""
    dtype, shape = _dtype(dtype, "iu", "an integer"), to_shape(shape)
    limits = np.iinfo(dtype)
    if (type(minval) is int and minval < limits.min) or (type(maxval) is int and maxval > limits.max + 1):
        raise ArgumentError(f"{user_line()}: the range from {minval} to {maxval} does not fit in {dtype}")
    low, high = _integer(minval, "minval"), _integer(maxval, "maxval")
    span = broadcast_to(cast(where(low < high, high - low, 1), _UINT64), shape)
    # The remainder of 64 bits favours some values by a share of span / 2⁶⁴.
    draw = bits(key, shape, _UINT64)
    return cast(low + cast(draw - truncate_divide(draw, span) * span, INT64), dtype)


def _shuffled(key: Any, shape: Shape) -> Tensor:
    """Sorts random words whose low bits hold their own positions, which is quicker than `sort_order`."""
    width = cast(sum((1 << iota(62)) < shape[-1]), _UINT64)
    high = bits(key, shape, _UINT64) >> width

    def mixed(low: Tensor, high: Tensor) -> Tensor:
        """Its own inverse. Two words that tie in their high bits then come in either order equally often."""
        return (low ^ high) & ((1 << width) - 1)

    words = sort_values((high << width) | mixed(cast(iota(shape[-1]), _UINT64), high))
    return cast(mixed(words, words >> width), INT64)


@public("random")
def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Tensor:
    """`x` shuffled along `axis`, or `arange(x)` for an integer. With `independent`, each line differs."""
    if not getattr(x, "ndim", isinstance(x, list | tuple | range)):
        return _shuffled(key, (to_size(x),))
    x = as_tensor(x)
    lines = moveaxis(x, axis, -1).sizes
    if independent:
        return take_along_axis(x, moveaxis(_shuffled(key, lines), -1, axis), axis)
    return take(x, permutation(key, lines[-1]), axis)
