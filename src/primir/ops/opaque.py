"""Opaque ops, which have a shape rule and a kernel instead of a decomposition.

Where the shape rule gives fresh symbols, a `measure` op comes first and its results are bound as sizes. The
op itself then names those sizes in its attribute `fresh`, so passes see nothing but ordinary symbols.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primir.errors import Error, ShapeError
from primir.ir import Attrs, Op, OpDef, TensorType, current_builder, definition
from primir.ir.inference import infer, new_symbols
from primir.ir.types import INT64
from primir.ops.core.sources import size_of
from primir.ops.operator import declare
from primir.ops.tensor import Tensor, hooks
from primir.shape import symbol

measure = declare(__file__, "internal").measure


def is_opaque(op: OpDef) -> bool:
    return "primitive" not in op.traits and "decomposition" not in op.rules and not op.regions


def wrap(op: OpDef, attrs: Attrs) -> Attrs:
    """An op and its attributes, as attributes of another op."""
    return Attrs(op=op.name, attrs=tuple(sorted(attrs.items())))


def unwrap(op: str, attrs: Any, **others: Any) -> tuple[OpDef, Attrs]:
    return definition(op), Attrs(dict(attrs))


def subject(op: Op) -> tuple[OpDef, Attrs]:
    """The op whose kernel carries out `op`, and its attributes."""
    return unwrap(**op.attrs) if op.definition is measure.definition else (op.definition, op.attrs)


def fresh_axes(op: OpDef, types: Sequence[TensorType], attrs: Attrs) -> list[tuple[int, int]]:
    """For each fresh symbol in the op's results, a result and an axis that have it as their size."""
    results, _ = infer(op, tuple(types), attrs, ())
    axes = {size: (i, axis) for i, type in enumerate(results) for axis, size in enumerate(type.shape)}
    symbols = list(map(symbol, new_symbols(results, types, attrs)))
    if not axes.keys() >= set(symbols):
        raise ShapeError(f"{op.name}: a fresh symbol must be the whole size of an axis, unlike in {results}")
    return [axes[size] for size in symbols]


@measure.shape
def _(operands: list[TensorType], **attrs: Any) -> list[TensorType]:
    op, inner = unwrap(**attrs)
    return [TensorType((), INT64)] * len(fresh_axes(op, operands, inner))


def _with_fresh_sizes(op: OpDef, operands: Sequence[Tensor], attrs: Attrs) -> Attrs:
    types = tuple(x.type for x in operands)
    try:
        results, _ = infer(op, types, attrs, ())
    except Error:
        return attrs  # The builder raises it again, and names the user's line.
    if "fresh" in attrs or not new_symbols(results, types, attrs):
        return attrs
    sizes = current_builder().emit(measure.definition, [x.value for x in operands], wrap(op, attrs))
    return attrs.updated(fresh=tuple(size_of(Tensor(size)) for size in sizes))


hooks["fresh_sizes"] = _with_fresh_sizes
