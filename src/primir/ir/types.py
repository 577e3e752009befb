"""dtypes and tensor types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from primir.errors import ArgumentTypeError, ShapeError
from primir.shape import Expr, Shape, Size, parse_shape, parse_size, substitute
from primir.shape.interning import Interner

BOOL = np.dtype(np.bool_)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

HALF_DTYPES = (FLOAT16, BFLOAT16)
FLOAT_DTYPES = (*HALF_DTYPES, FLOAT32, FLOAT64)
INTEGER_DTYPES = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES: dict[str, np.dtype] = {dtype.name: dtype for dtype in (BOOL, *INTEGER_DTYPES, *FLOAT_DTYPES)}

_canonical = {variant: dtype for dtype in DTYPES.values() for variant in (dtype.newbyteorder(), dtype)}
_floats = frozenset(FLOAT_DTYPES)
_types: Interner[TensorType] = Interner()


def to_dtype(dtype: Any) -> np.dtype:
    """The canonical object for one of primir's dtypes, in native byte order."""
    try:
        return _canonical[np.dtype(dtype)]
    except (KeyError, TypeError):
        raise ArgumentTypeError(f"dtype {dtype} is not supported; use one of {', '.join(DTYPES)}") from None


def is_float(dtype: np.dtype) -> bool:
    return dtype in _floats


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


class TensorType:
    """A shape and a dtype, as in `TensorType("n, 16", "float32")`. Equal types are the same object."""

    __slots__ = ("__weakref__", "dtype", "numel", "shape")
    shape: Shape
    dtype: np.dtype
    numel: Size

    def __new__(cls, shape: str | Iterable[Size | str], dtype: Any = "float32") -> TensorType:
        if type(shape) is tuple and (known := _types.get((shape, dtype))):
            return known
        self = super().__new__(cls)
        self.shape = parse_shape(shape) if isinstance(shape, str) else tuple(map(_to_size, shape))
        if any(isinstance(size, int) and size < 0 for size in self.shape):
            raise ShapeError(f"a size cannot be negative, as in {self.shape}")
        self.dtype = to_dtype(dtype)
        self.numel = math.prod(self.shape)  # type: ignore[arg-type]
        return _types.add((self.shape, self.dtype), self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.numel * self.dtype.itemsize

    def with_shape(self, shape: Iterable[Size]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    def with_dtype(self, dtype: Any) -> TensorType:
        return TensorType(self.shape, dtype)

    def with_size(self, axis: int, size: Size) -> TensorType:
        return self.with_shape((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def substitute(self, values: Mapping[str, Size]) -> TensorType:
        return self.with_shape(substitute(size, values) for size in self.shape)

    def __reduce__(self) -> Any:
        return TensorType, (self.shape, self.dtype)

    def __deepcopy__(self, memo: Any) -> TensorType:
        return self

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


def _to_size(size: Any) -> Size:
    if isinstance(size, str):
        return parse_size(size)
    if size is None:
        raise ShapeError("a size cannot be None; name an unknown one, as in 'batch, 16'")
    return size if isinstance(size, Expr) else operator.index(size)
