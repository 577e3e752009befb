"""The converters by op type and opset."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from primir.errors import UnsupportedError
from primir.frontend.importing.library import literal_or_weight
from primir.ir.types import DTYPES
from primir.ops import Tensor

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Narrow:
    """A tensor of 4-bit integers, 8-bit floats or the like, held in a wider dtype until it is dequantised."""

    wide: Tensor
    dtype: np.dtype

    @staticmethod
    def widen(x: "Tensor | Narrow") -> Tensor:
        return x.wide if isinstance(x, Narrow) else x


class Converter(NamedTuple):
    since: int
    function: Callable[..., Any]
    takes_call: bool
    takes_narrow: bool


_converters: dict[str, list[Converter]] = defaultdict(list)


def converts(*op_types: str, since: int = 1, narrow: bool = False) -> Callable[[F], F]:
    """Registers `function(*inputs, **attributes) -> output(s)` for the opsets from `since` on.

    An absent input is None, a sequence is a list, and several outputs are a tuple. A first parameter named
    `call` gets the `Call`. `NotImplemented` leaves the node to the standard's own function body.
    Only with `narrow` may an input be `Narrow`.
    """

    def register(function: F) -> F:
        takes_call = next(iter(inspect.signature(function).parameters), None) == "call"
        for op_type in op_types:
            _converters[op_type].append(Converter(since, function, takes_call, narrow))
            _converters[op_type].sort(key=lambda converter: -converter.since)
        return function

    return register


def converter_for(op_type: str, opset: int) -> Converter | None:
    return next((converter for converter in _converters.get(op_type, ()) if converter.since <= opset), None)


def stored(array: np.ndarray, name: str) -> Any:
    if array.dtype.kind in "OUSc":
        kind = array.dtype if array.dtype.kind == "c" else "string"
        raise UnsupportedError(f"tensor {name!r} has the element type {kind}, which is not supported")
    if array.dtype not in DTYPES.values():
        wide = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
        wide.flags.writeable = False
        return Narrow(stored(wide, name), array.dtype)
    return literal_or_weight(array, name)
