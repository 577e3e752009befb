"""Matches a call's arrays against a graph's inputs, before any kernel runs."""

from collections.abc import Sequence

import numpy as np

from primir.errors import ArgumentTypeError, ShapeError, requirement_error
from primir.ir import Graph, Value
from primir.ops.expansion import relation_of
from primir.shape import Expr, evaluate, symbols_in


def bind_sizes(inputs: Sequence[Value], arrays: Sequence[np.ndarray]) -> dict[str, int]:
    """The value of each symbol in the inputs' shapes."""
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}
    for value, array in zip(inputs, arrays, strict=True):
        if array.dtype != value.dtype:
            raise ArgumentTypeError(_mismatch(value, array))
        if array.ndim != value.type.ndim:
            raise ShapeError(_mismatch(value, array))
        for size, actual in zip(value.shape, array.shape):
            if isinstance(size, Expr) and size.is_symbol:
                sizes.setdefault(str(size), actual)
                sources.setdefault(str(size), value.name)
    for value, array in zip(inputs, arrays):
        for size, actual in zip(value.shape, array.shape):
            symbols = sorted(size.symbols) if isinstance(size, Expr) else []
            if unbound := [name for name in symbols if name not in sizes]:
                raise ShapeError(
                    f"input {value.name!r} is {value.type}, but no axis of any input is {unbound[0]} alone"
                )
            if evaluate(size, sizes) != actual:
                known = "".join(f"; {name} is {sizes[name]} in {sources[name]!r}" for name in symbols)
                raise ShapeError(_mismatch(value, array) + known)
    return sizes


def check_requirements(graph: Graph, sizes: dict[str, int]) -> None:
    """Raises if the sizes break anything that the graph requires on entry."""
    for op in graph.ops:
        if op.name == "require" and (relation := relation_of(op.attrs)).substitute(sizes).decide() is False:
            values = ", ".join(f"{name} is {sizes[name]}" for name in sorted(relation.symbols & sizes.keys()))
            inputs = (value for value in graph.inputs if symbols_in(value.shape) & relation.symbols)
            given = ", ".join(f"{value.name!r} is {value.type.substitute(sizes)}" for value in inputs)
            message = op.attrs["message"] + (f" at {op.origin}" if op.origin else "")
            raise requirement_error(f"{message}: it needs {relation}, but {values} ({given})")


def _mismatch(value: Value, array: np.ndarray) -> str:
    return f"input {value.name!r} should be {value.type}, but is {array.dtype.name}{list(array.shape)}"
