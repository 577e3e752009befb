"""Ops that make values from nothing, and ops that bind and check sizes."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError, VerifyError, requirement_error
from primir.ir import Op, TensorType, Value, current_builder
from primir.ir.types import BOOL, INT64, is_float
from primir.ops.contents import contents
from primir.ops.expansion import relation_of
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor
from primir.shape import Expr, Relation, Size, fresh_symbol, symbols_in
from primir.shape.relation import RelationKind

ops = declare(__file__, "internal")
iota = ops.iota

_RELATIONS = get_args(RelationKind)


@ops.constant.shape
def _(*, values: tuple[Any, ...], type: TensorType) -> TensorType:
    if len(values) != type.numel:
        raise ShapeError(f"{len(values)} values do not fill {type}")
    return type


@ops.constant.reference
def _(*, values: tuple[Any, ...], type: Any) -> np.ndarray:
    # A product of sizes wraps like any other integer.
    exact = (
        np.array([int(n) % 2**64 for n in values], np.uint64) if type.dtype.kind in "iu" else np.array(values)
    )
    return exact.astype(type.dtype).reshape(type.shape)


def _verify_constant(op: Op) -> None:
    values, dtype = op.attrs["values"], op.result.dtype
    numbers = [value for value in values if not isinstance(value, Expr)]
    if not all(isinstance(number, int | float) for number in numbers):
        raise VerifyError("its values must be numbers or sizes")
    if not is_float(dtype):
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(low <= number <= high and number == int(number) for number in numbers):
            raise VerifyError(f"its values do not fit in {dtype}")


def _wrapped_constant(op: Op) -> Sequence[Value] | None:
    """A size that has become a number may not fit a narrow dtype."""
    values, dtype = op.attrs["values"], op.result.dtype
    if dtype == INT64 or is_float(dtype):
        return None
    low, span = (0, 0) if dtype == BOOL else (np.iinfo(dtype).min, 1 << 8 * dtype.itemsize)
    wrapped = tuple(n if type(n) is not int else (n - low) % span + low if span else n != 0 for n in values)
    return None if wrapped == values else [ops.constant.bind(values=wrapped, type=op.result.type).value]


ops.constant.definition.attach("verify", _verify_constant)
ops.constant.definition.attach("fold", _wrapped_constant)


@ops.weight.shape
def _(*, name: str, type: TensorType) -> TensorType:
    if symbols_in(type.shape):
        raise ShapeError("a weight's sizes are numbers")
    return type


iota.shape(lambda *, size: TensorType((size,), INT64))
iota.reference(lambda *, size: np.arange(size, dtype=INT64))


@ops.require.shape
@ops.require.reference
def _(*, left: Size, kind: Any, right: Size, message: str) -> tuple[()]:
    if kind not in _RELATIONS:
        raise ArgumentError(f"a relation is one of {', '.join(_RELATIONS)}, not {kind!r}")
    if (relation := Relation(left, kind, right)).decide() is False:
        raise requirement_error(f"{message} (needs {relation})")
    return ()


def _drop_proved(op: Op) -> Sequence[Value] | None:
    return () if relation_of(op.attrs).decide() else None


ops.require.definition.attach("fold", _drop_proved)


@ops.bind_size.shape
def _(x: TensorType, *, binds: Size, at_least: bool) -> tuple[()]:
    if x is not TensorType((), INT64):
        raise ArgumentTypeError("a size comes from an int64 scalar")
    return ()


def size_of(x: Tensor, at_least: bool = False) -> Size:
    """An integer scalar as a size. Unless its contents are known, that is a new symbol.

    The symbol is new to the graph, so this belongs in plain functions, never in a decomposition.
    """
    builder = current_builder()
    value = builder.localize(cast(x, INT64).value)
    if (known := contents(value)) is not None:
        return known.item()
    if value not in builder.bound_sizes:
        builder.bound_sizes[value] = fresh_symbol()
        ops.bind_size.bind(Tensor(value), binds=builder.bound_sizes[value], at_least=at_least)
    return builder.bound_sizes[value]


def require_size(left: Size, kind: Any, right: Size, message: str) -> None:
    """In a decomposition or a plain function: fails now, or when the program runs, unless this holds."""
    current_builder().require(Relation(left, kind, right), message)
