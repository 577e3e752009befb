"""The converters and decompositions, by ATen op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from primir.ir.types import FLOAT32, HALF_DTYPES
from primir.ops import Tensor
from primir.shape import Shape
from primir.torch.symbols import Symbols
from primir.torch.tensors import numpy_dtype, tensors_in

F = TypeVar("F", bound=Callable[..., Any])

# What these arguments decide is known from the result, or has no bearing on its values.
_IMPLIED = frozenset(
    ["dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad", "generator"]
)


@dataclass
class Call:
    """One call of an op, as PyTorch sees it."""

    arguments: Sequence[Any]
    results: Any
    symbols: Symbols
    new_key: Callable[[], Tensor]
    """Gives a key for random numbers that no other op shares."""

    @property
    def shape(self) -> Shape:
        """That of the first result."""
        return self.symbols.shape(tensors_in(self.results)[0].shape)

    @property
    def dtype(self) -> np.dtype:
        """That of the first result."""
        return numpy_dtype(tensors_in(self.results)[0].dtype)

    @property
    def wide_dtype(self) -> np.dtype:
        """The dtype to compute the first result in."""
        return FLOAT32 if self.dtype in HALF_DTYPES else self.dtype

    @property
    def common_dtype(self) -> np.dtype:
        """The dtype that PyTorch promotes the first two arguments to."""
        return numpy_dtype(torch.result_type(*self.arguments[:2]))


class Converter(NamedTuple):
    function: Callable[..., Any]
    takes_call: bool

    def __call__(self, call: Call, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        positional, named = [call] if self.takes_call else [], {}
        for position, (name, is_keyword, default) in enumerate(_parameters(op)):
            value = args[position] if position < len(args) else kwargs.get(name, default)
            if not is_keyword:
                positional.append(value)
            elif name not in _IMPLIED:
                named[name] = value
        return self.function(*positional, **named)


@cache
def _parameters(op: OpOverload) -> list[tuple[str, bool, Any]]:
    return [(argument.name, argument.kwarg_only, argument.default_value) for argument in op._schema.arguments]


_converters: dict[str, Converter] = {}
_decompositions: dict[str, Callable[..., Any]] = {}
inverses: dict[str, Callable[..., Tensor]] = {}
"""For a view op, `(parent, view, *arguments) -> parent` with the view's elements replaced."""


def converts(*names: str) -> Callable[[F], F]:
    """Registers `function(*arguments) -> result(s)` for ops such as `add`, `max.dim` or `prims::cat`.

    It gets every argument of the op's schema, on primir's tensors and sizes, after the `Call` if its first
    parameter is named `call`. Its results are cast to the dtypes that PyTorch gives. `NotImplemented` or an
    error of primir's leaves the call to a decomposition, and None leaves one result to PyTorch, should
    anything read it.
    """

    def register(function: F) -> F:
        takes_call = inspect.isfunction(function) and function.__code__.co_varnames[:1] == ("call",)
        _converters.update(dict.fromkeys(names, Converter(function, takes_call)))
        return function

    return register


def decomposes(*names: str) -> Callable[[F], F]:
    """Registers a function that computes these ops with other ones of PyTorch's."""

    def register(function: F) -> F:
        _decompositions.update(dict.fromkeys(names, function))
        return function

    return register


def name_of(op: OpOverload) -> str:
    return op._schema.name.removeprefix("aten::")


def _find(table: dict[str, Any], op: OpOverload) -> Any:
    return table.get(f"{name_of(op)}.{op._overloadname}") or table.get(name_of(op))


def converter_for(op: OpOverload) -> Converter | None:
    return _find(_converters, op)


def decomposition_for(op: OpOverload) -> Callable[..., Any] | None:
    own = op.decompose if op._can_decompose() else None
    return _find(_decompositions, op) or decomposition_table.get(op) or own


@cache
def pure_form(op: OpOverload) -> OpOverload | None:
    """The op that returns what `op` writes to its first argument, or to those named `out`."""

    def inputs(overload: OpOverload) -> list[tuple[str, str]]:
        arguments = (a for a in overload._schema.arguments if not a.is_out)
        return [(a.name, str(a.type)) for a in arguments if not (a.kwarg_only and a.name in _IMPLIED)]

    packet = getattr(getattr(torch.ops, op.namespace), op.overloadpacket.__name__.removesuffix("_"), None)
    overloads = (getattr(packet, name) for name in (packet.overloads() if packet else ()))
    return next(
        (form for form in overloads if not form._schema.is_mutable and inputs(form) == inputs(op)), None
    )
