"""What can be known of a tensor while a model is imported: its elements, or sizes that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from primir.backends.reference import run_reference
from primir.errors import UnsupportedError
from primir.frontend.importing.limits import MAX_EVALUATED_ELEMENTS, MAX_PIECES
from primir.ir import Builder, Graph, Op, Value, current_builder, is_float
from primir.ir.types import INT32, INT64
from primir.ops import Tensor
from primir.ops.contents import MAX_ELEMENTS, contents
from primir.ops.core.elementwise import maximum, minimum
from primir.ops.core.sources import size_of
from primir.ops.core.views import reshape, slice_axis
from primir.ops.promotion import cast
from primir.ops.registry import operators
from primir.ops.tensor import constant, scalar
from primir.shape import Expr, Size, evaluate, fresh_symbol, symbols_in


class NotStatic(UnsupportedError):
    """The program's very form depends on the `values` or the `shapes` of some inputs."""

    def __init__(self, message: str, values: frozenset[str] = frozenset(), shapes: bool = False) -> None:
        super().__init__(message)
        self.values, self.shapes = values, shapes


def known(x: Tensor) -> np.ndarray | None:
    """The elements of `x`, if they follow from the file alone."""
    return _evaluate(x.value)


def static(x: Any, what: str) -> Any:
    """The elements of `x` as Python numbers. Older opsets give them as an attribute, which passes through."""
    if not isinstance(x, Tensor):
        return x
    if (array := known(x)) is None:
        raise not_static(f"{what} must be known when the model is loaded", x)
    return array.tolist()


def static_scalar(x: Any, what: str) -> Any:
    return static(reshape(x, ()) if isinstance(x, Tensor) else x, what)


def not_static(problem: str, *tensors: Tensor) -> NotStatic:
    """The error for `tensors` that are needed too early. It names the inputs that they depend on."""
    inputs, symbols = _sources([x.value for x in tensors])
    if inputs:
        remedy = f"it depends on the contents of {', '.join(map(repr, sorted(inputs)))}; make that a constant"
    elif symbols:
        remedy = f"it depends on {', '.join(sorted(symbols))}; fix the inputs' shapes"
    else:
        return NotStatic(problem)
    return NotStatic(f"{problem}, but {remedy}", frozenset(inputs), bool(symbols))


def elements(x: Any) -> list[Any]:
    """Each element of a tensor or a list: as a number or a size where that is known, else as a scalar."""
    if not isinstance(x, Tensor):
        return list(x)
    count = x.type.numel
    if not isinstance(count, int):
        raise NotStatic("the length of a list of sizes must be known when the model is loaded", shapes=True)
    if count > MAX_PIECES:
        raise UnsupportedError(f"a list of sizes has {count} elements; the limit is {MAX_PIECES}")
    return [_element(x, position) if size is None else size for position, size in enumerate(_partly(x.value))]


def sizes_of(x: Any) -> list[Size]:
    """The elements of `x` as sizes. Those that depend on data get new symbols, and cannot be negative."""
    return [size_of(item) if isinstance(item, Tensor) else item for item in elements(x)]


def signed_sizes_of(x: Any) -> list[Size]:
    """Like `sizes_of`, for numbers of either sign."""
    return [_signed_size(item) if isinstance(item, Tensor) else item for item in elements(x)]


def _signed_size(x: Tensor) -> Size:
    # Size arithmetic must not overflow on the extremes that stand for "to the end".
    x = minimum(maximum(x, -(1 << 48)), 1 << 48)
    return size_of(maximum(x, 0)) - size_of(maximum(-x, 0))


def divided(op: Callable[..., Tensor], on_sizes: Callable[..., Any], a: Tensor, b: Tensor) -> Tensor:
    """`op(a, b)`, a quotient or a remainder. Those composites do not fold, and often decide a shape."""
    sizes, divisors = contents(a.value), contents(b.value)
    if a.dtype != INT64 or sizes is None or divisors is None:
        return op(a, b)
    if divisors.dtype == object or not divisors.all():
        return op(a, b)
    return constant(np.array(on_sizes(sizes.astype(object), divisors.astype(object)), object), INT64)


def abbreviated(x: Tensor) -> Tensor:
    """`x` with one new symbol for each size that is an expression in data.

    Nothing can be proved about such sizes anyway, and their products have hundreds of terms.
    """
    from_data = symbols_in(size for builder in _builders() for size in builder.bound_sizes.values())
    sizes = list(x.sizes)
    for axis, size in enumerate(sizes):
        if isinstance(size, Expr) and len(size.terms) > 2 and size.symbols & from_data:
            sizes[axis] = fresh_symbol()
            value = scalar(size, INT64)
            operators["bind_size"].bind(value, binds=sizes[axis], at_least=False)
            current_builder().bound_sizes[value.value] = sizes[axis]
    return reshape.bind(x, shape=tuple(sizes))


def _element(x: Tensor, position: int) -> Tensor:
    item = reshape(slice_axis(reshape(x, x.type.numel), 0, position, 1, 1), ())
    return item if is_float(x.dtype) else cast(item, INT64)


def _partly(value: Value, depth: int = 10) -> list[Any]:
    """The elements that are known, and None for the others: a list of sizes often mixes the two."""
    value = _outermost(value)
    if (array := contents(value)) is not None:
        return [None if isinstance(x, Expr) and is_float(value.dtype) else x for x in array.ravel().tolist()]
    op = value.op
    if op and depth and all(map(_is_short_list, (value, *op.operands))):
        keeps_sizes = op.name == "astype" and all(map(_holds_sizes, (value, *op.operands)))
        if op.name in ("reshape", "concat") or keeps_sizes:
            return [item for operand in op.operands for item in _partly(operand, depth - 1)]
        if op.name == "slice_axis" and isinstance(start := op.attrs["start"], int):
            return _partly(op.operands[0], depth - 1)[start :: op.attrs["step"]][: op.attrs["size"]]
        if op.name == "gather" and (indices := _evaluate(op.operands[1])) is not None:
            source = _partly(op.operands[0], depth - 1)
            return [source[index] if -len(source) <= index < len(source) else None for index in indices.flat]
    array = _evaluate(value)
    return [None] * evaluate(value.type.numel, {}) if array is None else array.ravel().tolist()


def _is_short_list(value: Value) -> bool:
    return value.type.ndim <= 1 and isinstance(value.type.numel, int) and value.type.numel <= MAX_ELEMENTS


def _holds_sizes(value: Value) -> bool:
    """TensorFlow's exporter passes every shape through int32."""
    return value.dtype in (INT32, INT64)


def _builders() -> Iterator[Builder]:
    builder: Builder | None = current_builder()
    while builder:
        yield builder
        builder = builder.parent


def _outermost(value: Value) -> Value:
    """What a region's input stands for, if the region captured it."""
    for builder in _builders() if value.op is None else ():
        value = next((outer for outer, inner in builder.captures.items() if inner is value), value)
    return value


def _is_large(value: Value) -> bool:
    return evaluate(value.type.numel, {}) > MAX_EVALUATED_ELEMENTS


def _evaluate(value: Value) -> np.ndarray | None:
    if (array := contents(value)) is not None:
        return None if array.dtype == object else array
    ops: dict[Op, None] = {}
    captured: dict[Value, np.ndarray] = {}
    pending = [value]
    while pending:
        current = pending.pop()
        if current.op is None:
            outer = _outermost(current)
            if outer is current or (array := _evaluate(outer)) is None:
                return None
            captured[current] = array
        elif current.op not in ops:
            if current.op.symbols or any(map(_is_large, current.op.results)):
                return None
            ops[current.op] = None
            pending += current.op.operands
    ordered = sorted(ops, key=lambda op: op.results[0].serial)
    graph = Graph(list(captured), ordered, [value], current_builder().root.weights)
    return run_reference(graph, list(captured.values()), {})[0]


def _sources(pending: list[Value]) -> tuple[set[str], set[str]]:
    """The inputs, and the symbols of the inputs' shapes, that some values depend on."""
    bound = {str(size): value for builder in _builders() for value, size in builder.bound_sizes.items()}
    inputs: set[str] = set()
    symbols: set[str] = set()
    seen: set[Value] = set()
    while pending:
        if (value := _outermost(pending.pop())) not in seen:
            seen.add(value)
            mentioned = value.op.symbols if value.op else symbols_in(value.shape)
            symbols |= mentioned - bound.keys()
            pending += [bound[name] for name in mentioned & bound.keys()]
            pending += value.op.operands if value.op else ()
            inputs |= {value.name} if value.name else set()
    return inputs, symbols
