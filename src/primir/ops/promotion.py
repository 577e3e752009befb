"""NumPy 2's promotion and broadcasting, made explicit as casts and broadcasts."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from primir.errors import ArgumentTypeError, ShapeError
from primir.ir import is_float, is_integer, user_line
from primir.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64
from primir.ops.registry import operators
from primir.ops.tensor import Tensor, as_tensor, is_traced, is_weak, scalar, weak_dtype
from primir.shape import Shape, broadcast_size

DTYPE_CLASSES: dict[str, Callable[[np.dtype], bool]] = {
    "any": lambda dtype: True,
    "numeric": lambda dtype: dtype != BOOL,
    "float": is_float,
    "integer": is_integer,
    "bits": lambda dtype: not is_float(dtype),
    "bool": lambda dtype: dtype == BOOL,
}


def common_dtype(operands: Sequence[Any]) -> np.dtype:
    """The dtype of arithmetic on tensors and Python numbers. Weak operands set only its kind."""
    strong = [x.dtype for x in operands if not is_weak(x)]
    weak = [x.dtype if isinstance(x, Tensor) else weak_dtype(x) for x in operands if is_weak(x)]
    if not strong or not weak:
        return reduce(_promote_pair, strong or weak)
    dtype, number = reduce(_promote_pair, strong), reduce(_promote_pair, weak)
    return number if _kind(number) > _kind(dtype) else dtype


def promote(operands: Sequence[Any], dtypes: str = "any", name: str = "this op") -> list[Tensor]:
    """Casts operands to one dtype of the class `dtypes`."""
    operands = [x if is_weak(x) else as_tensor(x) for x in operands]
    dtype = common_dtype(operands)
    if dtypes == "float" and not is_float(dtype):
        dtype = FLOAT64 if all(map(is_weak, operands)) else np.promote_types(dtype, FLOAT16)
    elif dtypes == "bool":
        dtype = BOOL
    elif not DTYPE_CLASSES[dtypes](dtype):
        raise ArgumentTypeError(f"{user_line()}: {name} does not take {dtype}")
    return [cast(x, dtype) for x in operands]


def cast(x: Any, dtype: np.dtype) -> Tensor:
    if not isinstance(x, Tensor):
        return scalar(x, dtype) if is_weak(x) else cast(as_tensor(x), dtype)
    return x if x.dtype == dtype else operators["astype"].bind(x, dtype=dtype)


def without_wrapping(function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """A size, or a Python integer that came as an argument, may not fit the dtype of the integers it meets.

    Then only the result wraps, as it would in a sum.
    """
    if not any(is_weak(x) and is_traced(x) for x in operands):
        return function(*operands)
    operands = tuple(x if x is None or is_weak(x) else as_tensor(x) for x in operands)
    dtype = common_dtype([x for x in operands if x is not None])
    if not is_integer(dtype) or dtype.itemsize == INT64.itemsize:
        return function(*operands)
    return cast(function(*(x if x is None else cast(x, INT64) for x in operands)), dtype)


def inexact(x: Any) -> Tensor:
    """`x` as floats: NumPy averages integers and booleans in float64."""
    x = as_tensor(x)
    return x if is_float(x.dtype) else Tensor(cast(x, FLOAT64).value, x.weak)


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    if any(len({size for size in column if isinstance(size, int)} - {1}) > 1 for column in columns):
        raise ShapeError(f"{user_line()}: shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(broadcast_size(*column) for column in columns)


def broadcast_together(tensors: Sequence[Tensor]) -> list[Tensor]:
    shapes = dict.fromkeys(x.sizes for x in tensors)
    if len(shapes) < 2:
        return list(tensors)
    shape = broadcast_shape(*shapes)
    return [x if x.sizes == shape else operators["broadcast_to"].bind(x, shape=shape) for x in tensors]


def _kind(dtype: np.dtype) -> int:
    return 2 if is_float(dtype) else 1 if is_integer(dtype) else 0


@cache
def _promote_pair(a: np.dtype, b: np.dtype) -> np.dtype:
    if a == b or BFLOAT16 not in (a, b):
        return np.promote_types(a, b)
    other = a if b == BFLOAT16 else b
    return BFLOAT16 if other.itemsize == 1 else np.promote_types(FLOAT32, other)
