"""What the Array API standard lets one ask about dtypes and about the library itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError
from primir.ir import is_float, is_integer, to_dtype, user_line
from primir.ir.types import BOOL, DTYPES, FLOAT64, INT64
from primir.ops.core.elementwise import astype
from primir.ops.promotion import common_dtype
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, is_weak

DEVICE = "cpu"

_KINDS: dict[str, Callable[[np.dtype], bool]] = {
    "bool": lambda dtype: dtype == BOOL,
    "signed integer": lambda dtype: dtype.kind == "i",
    "unsigned integer": lambda dtype: dtype.kind == "u",
    "integral": is_integer,
    "real floating": is_float,
    "complex floating": lambda dtype: False,
    "numeric": lambda dtype: dtype != BOOL,
}


class FloatInfo(NamedTuple):
    """Python numbers, so that using them widens nothing."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    dtype: np.dtype


def require_device(device: Any) -> None:
    if device not in (None, DEVICE):
        raise ArgumentError(f"{user_line()}: the only device is {DEVICE!r}, not {device!r}")


@astype.builder
def _(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Tensor:
    # Tensors never change, so whether one is a copy cannot be told.
    require_device(device)
    return astype.build(x, dtype)


def _dtype_of(x: Any) -> np.dtype:
    return to_dtype(x if isinstance(x, type | str | np.dtype) else as_tensor(x).dtype)


@public()
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    """The dtype of arithmetic on these arrays, dtypes and Python numbers."""
    if not arrays_and_dtypes:
        raise ArgumentError(f"{user_line()}: result_type needs at least one array or dtype")
    return common_dtype([x if is_weak(x) else np.empty(0, _dtype_of(x)) for x in arrays_and_dtypes])


@public()
def can_cast(from_: Any, to: Any) -> bool:
    """Whether promotion leads from one dtype to the other."""
    return result_type(_dtype_of(from_), to_dtype(to)) == to_dtype(to)


@public()
def finfo(type: Any) -> FloatInfo:
    """The limits of a float dtype, or of an array's."""
    dtype = _dtype_of(type)
    if not is_float(dtype):
        raise ArgumentTypeError(f"{user_line()}: finfo takes a float dtype, not {dtype}")
    info = ml_dtypes.finfo(dtype)
    return FloatInfo._make([info.bits, *(float(getattr(info, n)) for n in FloatInfo._fields[1:-1]), dtype])


@public()
def iinfo(type: Any) -> np.iinfo:
    """The limits of an integer dtype, or of an array's."""
    dtype = _dtype_of(type)
    if not is_integer(dtype):
        raise ArgumentTypeError(f"{user_line()}: iinfo takes an integer dtype, not {dtype}")
    return np.iinfo(dtype)


@public()
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind: a dtype, a name such as "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return to_dtype(dtype) == to_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"{user_line()}: a dtype kind is one of {', '.join(_KINDS)}, not {kind!r}")
    return _KINDS[kind](to_dtype(dtype))


def to_device(x: Tensor, device: Any) -> Tensor:
    require_device(device)
    return x


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> list[str]:
        return [DEVICE]

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype]:
        require_device(device)
        return {"real floating": FLOAT64, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype]:
        require_device(device)
        return {name: dtype for name, dtype in DTYPES.items() if kind is None or isdtype(dtype, kind)}


@public()
def __array_namespace_info__() -> NamespaceInfo:
    """The devices, dtypes and capabilities of this Array API namespace."""
    return NamespaceInfo()
