"""The converters by op type and opset, and the library functions that they are written in."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from primir.errors import UnsupportedError
from primir.ir import current_builder, is_float
from primir.ir.types import DTYPES
from primir.ops import Tensor
from primir.ops.contents import MAX_ELEMENTS
from primir.ops.registry import exports
from primir.ops.tensor import constant

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

pr: Any = SimpleNamespace(**exports["pr"])
nn: Any = SimpleNamespace(**exports["nn"])
linalg: Any = SimpleNamespace(**exports["linalg"])
random: Any = SimpleNamespace(**exports["random"])
internal: Any = SimpleNamespace(**exports["internal"])


class Converter(NamedTuple):
    since: int
    function: Callable[..., Any]
    takes_call: bool


_converters: dict[str, list[Converter]] = defaultdict(list)


def converts(*op_types: str, since: int = 1) -> Callable[[F], F]:
    """Registers `function(*inputs, **attributes) -> output(s)` for the opsets from `since` on.

    An absent input is None, a sequence is a list, and several outputs are a tuple. A first parameter named
    `call` gets the `Call`. `NotImplemented` leaves the node to the standard's own function body.
    """

    def register(function: F) -> F:
        takes_call = next(iter(inspect.signature(function).parameters), None) == "call"
        for op_type in op_types:
            _converters[op_type].append(Converter(since, function, takes_call))
            _converters[op_type].sort(key=lambda converter: -converter.since)
        return function

    return register


def converter_for(op_type: str, opset: int) -> Converter | None:
    return next((converter for converter in _converters.get(op_type, ()) if converter.since <= opset), None)


def choose(options: dict[Any, T], key: Any, what: str) -> T:
    if key not in options:
        raise UnsupportedError(f"{what} is {key!r}, but only {', '.join(map(str, options))} are supported")
    return options[key]


def stored(array: np.ndarray, name: str) -> Tensor:
    """Scalars and short integer lists are literals, so that sizes fold. The rest are named weights."""
    if array.dtype not in DTYPES.values():
        raise UnsupportedError(f"tensor {name!r} has the element type {array.dtype}, which is not supported")
    if array.ndim == 0 or array.size <= (0 if is_float(array.dtype) else MAX_ELEMENTS):
        return constant(array)
    return Tensor(current_builder().weight(array, name))
