"""NumPy functions whose arguments or results differ from those of `pr`, and a tensor's methods."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primir.errors import ArgumentError, UnsupportedError
from primir.ir import is_float, to_dtype, user_line
from primir.ir.types import FLOAT64
from primir.ops.core import elementwise, views
from primir.ops.library.arithmetic import floor_divide, imag, remainder
from primir.ops.library.dtypes import DEVICE, to_device
from primir.ops.library.numpy_protocols import call_function
from primir.ops.promotion import cast, inexact, promote
from primir.ops.registry import exports, public
from primir.ops.tensor import Tensor, as_tensor, methods
from primir.shape import normalize_axis

numpy_form = public("numpy")

exports["numpy"].update(
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a, axis=None: a.size if axis is None else a.shape[normalize_axis(axis, a.ndim)],
    iscomplexobj=lambda x: False,
    isrealobj=lambda x: True,
    fabs=lambda x: abs(promote([x], "float")[0]),
    rint=lambda x: elementwise.round(promote([x], "float")[0]),
    float_power=lambda x1, x2: cast(x1, FLOAT64) ** cast(x2, FLOAT64),
    divmod=lambda x1, x2: (floor_divide(x1, x2), remainder(x1, x2)),
    reciprocal=lambda x: 1 / x if is_float(as_tensor(x).dtype) else elementwise.truncate_divide(1, x),
    expit=lambda x: exports["nn"]["sigmoid"](x),
)


@numpy_form
def where(condition: Any, *choices: Any) -> Any:
    if len(choices) == 1:
        raise ArgumentError(f"{user_line()}: where takes both x and y, or neither")
    return elementwise.where(condition, *choices) if choices else exports["pr"]["nonzero"](condition)


@numpy_form
def round(x: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0 or (decimals > 0 and not is_float(x.dtype)):
        return elementwise.round(x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return elementwise.round(x * scale) / scale
    return cast(elementwise.round(inexact(x) / scale) * scale, x.dtype)


@numpy_form
def concatenate(arrays: Sequence[Any], axis: int | None = 0, dtype: Any = None) -> Tensor:
    return views.concat([x if dtype is None else cast(x, to_dtype(dtype)) for x in arrays], axis)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: call_function(function, (self, *args), kwargs)


def _gathering(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that takes its tuple spread out too, as in `x.reshape(2, 3)`."""
    return lambda self, *args, **kwargs: _method(function)(
        self, *(args if len(args) < 2 else [args]), **kwargs
    )


def _view(x: Tensor, dtype: Any) -> Tensor:
    if to_dtype(dtype).itemsize != x.dtype.itemsize:
        raise UnsupportedError(f"{user_line()}: a traced {x.type} can be viewed only as a dtype of its width")
    return elementwise.bitcast(x, dtype)


_PROPERTIES: dict[str, Any] = {
    "real": property(lambda x: x),
    "imag": property(imag),
    "device": property(lambda x: DEVICE),
    "itemsize": property(lambda x: x.dtype.itemsize),
    "nbytes": property(lambda x: x.size * x.dtype.itemsize),
}
for _name in (
    *("all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round"),
    *("searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var"),
):
    methods[_name] = _method(getattr(np, _name))
methods.update(
    _PROPERTIES,
    reshape=_gathering(np.reshape),
    transpose=_gathering(np.transpose),
    flatten=methods["ravel"],
    conj=methods["copy"],
    conjugate=methods["copy"],
    view=_view,
    to_device=to_device,
)
