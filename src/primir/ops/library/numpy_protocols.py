"""Lets plain NumPy code trace: each NumPy function goes to ours, with NumPy's arguments and meaning.

Targets are looked up by name on each call, so any exported function serves its NumPy namesake.
"""

import inspect
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NoReturn

import numpy as np

from primir.errors import TraceError, UnsupportedError
from primir.ir import to_dtype, user_line
from primir.ir.types import BOOL
from primir.ops.core.views import expand_dims
from primir.ops.dim import Dim, to_dim, to_size
from primir.ops.promotion import cast
from primir.ops.registry import exports
from primir.ops.tensor import Tensor, as_tensor, hooks
from primir.shape import Size, max_size, min_size

Parameter = inspect.Parameter

# Where a module's functions are looked for. "numpy" holds those whose NumPy form is not the public one.
_NAMESPACES = {"numpy": ("numpy", "pr"), "numpy.linalg": ("linalg",)}

_FUNCTION_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"absolute": "abs", "power": "pow", "conjugate": "conj", "invert": "bitwise_invert"},
    **{"left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"},
    **{"amax": "max", "amin": "min", "around": "round", "fix": "trunc", "copy": "positive"},
    **{"radians": "deg2rad", "degrees": "rad2deg"},
}
_PARAMETER_NAMES = {"a_min": "min", "a_max": "max", "ddof": "correction", "newshape": "shape"}

# Values that ask for nothing. A traced tensor never changes and has no layout, so copies do not matter.
_NEUTRAL = {
    "out": (None,),
    "where": (True,),
    "copy": (True, False, None),
    "subok": (True, False),
    "order": ("C",),
    "device": ("cpu", None),
}

_REDUCTIONS = {
    **{"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"},
    **{"logical_and": "all", "logical_or": "any", "logaddexp": "logsumexp"},
}
_ACCUMULATIONS = {"add": "cumulative_sum", "multiply": "cumulative_prod"}


def _on_sizes(combine: Callable[[Size, Size], Size]) -> Callable[[Any, Any], Any]:
    return lambda a, b: to_dim(combine(to_size(a), to_size(b)))


_SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    "negative": operator.neg,
    **{"floor_divide": operator.floordiv, "remainder": operator.mod},
    **{"maximum": _on_sizes(max_size), "minimum": _on_sizes(min_size)},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
    **{"greater": operator.gt, "greater_equal": operator.ge},
}


def _lacking(what: str) -> NoReturn:
    raise UnsupportedError(
        f"{user_line()}: {what} is not supported on traced tensors; "
        "write it with other functions, or compute it outside the traced function"
    )


def _find(label: str, name: str | None, module: str = "numpy") -> Callable[..., Any]:
    for namespace in _NAMESPACES.get(module, ()):
        for spelling in (name, _FUNCTION_NAMES.get(name or "")):
            if spelling in exports[namespace]:
                return exports[namespace][spelling]
    _lacking(label)


@cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        # Before NumPy 2.4, functions that are written in C have no signature.
        return {}


def _among(value: Any, choices: tuple[Any, ...]) -> bool:
    return any(value is choice or (isinstance(value, str) and value == choice) for choice in choices)


def _call(label: str, target: Callable[..., Any], args: Any, options: Mapping[str, Any]) -> Any:
    """Calls `target` with NumPy's keywords. One that it lacks is an error, unless it asks for nothing."""
    accepted, keywords = _parameters(target), {}
    open_ended = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in accepted.values())
    for name, value in options.items():
        ours = name if name in accepted else _PARAMETER_NAMES.get(name, name)
        if ours not in accepted and _among(value, _NEUTRAL.get(name, ())):
            continue
        if name == "out":
            raise TraceError(
                f"{user_line()}: {label} cannot write a traced result into an existing array, as `out=` and "
                "`array += traced` ask; use the result instead, as in `a = a + b`"
            )
        if ours not in accepted and not open_ended:
            _lacking(f"the argument `{name}` of {label}")
        keywords[ours] = value
    return _strong(target(*args, **keywords))


def _strong(result: Any) -> Any:
    """NumPy turns Python numbers into its own, which take part in promotion."""
    return Tensor(result.value) if isinstance(result, Tensor) and result.weak else result


def call_function(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Required arguments go over by position, since their names differ, and the others by name."""
    label = f"{function.__module__}.{function.__name__}"
    target, theirs = _find(label, function.__name__, function.__module__), _parameters(function)
    if not theirs or any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in theirs.values()):
        return _call(label, target, args, kwargs)
    given = dict(zip(theirs, args)) | kwargs
    operands = [given.pop(name) for name in theirs if name in given and _is_operand(theirs[name])]
    options = {k: v for k, v in given.items() if k not in theirs or not _among(v, (theirs[k].default,))}
    return _call(label, target, operands, options)


def _is_operand(parameter: Parameter) -> bool:
    required = parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_KEYWORD
    return required or parameter.kind is Parameter.POSITIONAL_ONLY


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    label = f"numpy.{name}" if getattr(np, name, None) is ufunc else f"the ufunc {name}"
    if method in ("reduce", "accumulate"):
        label, known = f"{label}.{method}", _REDUCTIONS if method == "reduce" else _ACCUMULATIONS
        options = {key: value for key, value in options.items() if key != "dtype" or value is not None}
        return _call(label, _find(label, known.get(name)), inputs, {"axis": 0} | options)
    if method == "outer":
        first, second = map(_strong, map(as_tensor, inputs))
        inputs = (expand_dims(first, range(-second.ndim, 0)), second)
    elif method != "__call__":
        _lacking(f"{label}.{method}")
    if name in _SIZE_ARITHMETIC and not options and all(map(_is_size, inputs)):
        return _SIZE_ARITHMETIC[name](*(x if isinstance(x, Dim) else int(x) for x in inputs))
    dtype = options.pop("dtype", None)
    if dtype is not None and to_dtype(dtype) != BOOL:
        inputs = tuple(cast(x, to_dtype(dtype)) for x in inputs)
    return _call(label, _find(label, name), inputs, options)


def _is_size(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.ndim == 0 and x.dtype.kind in "iu"
    return isinstance(x, Dim | int)


hooks.update(ufunc=call_ufunc, function=call_function)
