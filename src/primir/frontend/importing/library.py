"""The functions that converters are written in, and how a file's arrays enter a program."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from primir.errors import UnsupportedError
from primir.ir import current_builder, is_float
from primir.ir.types import FLOAT32, HALF_DTYPES
from primir.ops import Tensor
from primir.ops.contents import MAX_ELEMENTS
from primir.ops.promotion import cast
from primir.ops.registry import exports
from primir.ops.tensor import constant

T = TypeVar("T")

pr: Any = SimpleNamespace(**exports["pr"])
nn: Any = SimpleNamespace(**exports["nn"])
linalg: Any = SimpleNamespace(**exports["linalg"])
random: Any = SimpleNamespace(**exports["random"])
internal: Any = SimpleNamespace(**exports["internal"])


def choose(options: dict[Any, T], key: Any, what: str) -> T:
    if key not in options:
        raise UnsupportedError(f"{what} is {key!r}, but only {', '.join(map(str, options))} are supported")
    return options[key]


def rounding_once(convert: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a node that takes several ops, which 16-bit floats go through as float32."""

    @functools.wraps(convert)
    def wide(*inputs: Any, **attributes: Any) -> Tensor:
        if (dtype := inputs[0].dtype) not in HALF_DTYPES:
            return convert(*inputs, **attributes)
        return cast(convert(*(x if x is None else cast(x, FLOAT32) for x in inputs), **attributes), dtype)

    return wide


def literal_or_weight(array: np.ndarray, name: str) -> Tensor:
    """Scalars and short integer lists are literals, so that sizes fold. The rest are named weights."""
    if array.ndim == 0 or array.size <= (0 if is_float(array.dtype) else MAX_ELEMENTS):
        return constant(array)
    return Tensor(current_builder().weight(array, name))
