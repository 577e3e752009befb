"""Folding, common subexpressions, dead code and algebraic rewrites, in one rebuild.

No rewrite here changes a bit of the user's own arithmetic. Ops that a derivative rule made are freer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from primir.ir import Graph, Op, Value, current_builder, current_tags, is_float
from primir.ops.core.reduction import Axes, reduced_shape, sum
from primir.ops.core.views import broadcast_to, permute_dims, reshape, slice_axis
from primir.ops.promotion import broadcast_shape
from primir.ops.tensor import Tensor, filled
from primir.rewrite import PatternSet, Rebuild
from primir.rewrite.patterns import fill_value
from primir.shape import Relation, Shape, Size

rules = PatternSet(Tensor, lambda tensor: tensor.value)


def _derived(**names: Any) -> bool:
    return current_tags().derived


def _keeps_signed_zero(sign: float) -> Any:
    """`x + -0.0` and `x - 0.0` are `x` to the bit. With the other zero, they turn `-0.0` into `0.0`."""
    return lambda x, zero: (
        not is_float(x.dtype) or math.copysign(1, fill_value(zero.value)) == sign or _derived()
    )


@rules.pattern("multiply(x, 1)", "divide(x, 1)", "negative(negative(x))", "where(_, x, x)")
@rules.pattern("where(True, x, _)", "where(False, _, x)", "bitwise_invert(bitwise_invert(x))")
def _(x: Tensor) -> Tensor:
    return x


@rules.pattern("add(x, zero := 0)", when=_keeps_signed_zero(-1))
@rules.pattern("subtract(x, zero := 0)", when=_keeps_signed_zero(1))
def _(x: Tensor, zero: Tensor) -> Tensor:
    return x


rules.pattern("multiply(x, -1)")(lambda x: -x)
rules.pattern("add(x, negative(y))")(lambda x, y: x - y)
rules.pattern("subtract(x, negative(y))")(lambda x, y: x + y)
rules.pattern("multiply(negative(x), y)", when=_derived)(lambda x, y: -(x * y))
rules.pattern("reshape(reshape(x), shape=shape)")(lambda x, shape: reshape.bind(x, shape=shape))
rules.pattern("broadcast_to(broadcast_to(x), shape=shape)")(lambda x, shape: broadcast_to(x, shape))


@rules.pattern("divide(x, y)")
def _(x: Tensor, y: Tensor) -> Tensor | None:
    divisor = fill_value(y.value)
    if isinstance(divisor, float) and 1e-4 < abs(divisor) < 1e4 and abs(math.frexp(divisor)[0]) == 0.5:
        return x * (1 / divisor)
    return None


@rules.pattern("permute_dims(permute_dims(x, axes=inner), axes=outer)")
def _(x: Tensor, inner: Axes, outer: Axes) -> Tensor:
    return permute_dims(x, [inner[axis] for axis in outer])


@rules.pattern("(y := permute_dims(x, axes=axes))")
def _(y: Tensor, x: Tensor, axes: Axes) -> Tensor | None:
    moved = [axis for axis in axes if x.sizes[axis] != 1]
    return reshape(x, y.sizes) if moved == sorted(moved) else None


@rules.pattern("(y := reshape(x))", "(y := permute_dims(x))", "(y := slice_axis(x))")
def _(y: Tensor, x: Tensor) -> Tensor | None:
    spread = x.value.made_by("broadcast_to")
    if spread and spread.operands[0].type.numel == 1:
        return broadcast_to(reshape(Tensor(spread.operands[0]), ()), y.sizes)
    return None


@rules.pattern("broadcast_to(y := reshape(x), shape=shape)")
def _(y: Tensor, x: Tensor, shape: Shape) -> Tensor | None:
    return broadcast_to(x, shape) if y.sizes == (1,) * (y.ndim - x.ndim) + x.sizes else None


@rules.pattern("(y := broadcast_to(x))")
def _(y: Tensor, x: Tensor) -> Tensor | None:
    return reshape(x, y.sizes) if y.sizes == (1,) * (y.ndim - x.ndim) + x.sizes else None


@rules.pattern("slice_axis(x, axis=axis, start=start, step=1, size=size)")
def _(x: Tensor, axis: int, start: Size, size: Size) -> Tensor | None:
    joined = x.value.made_by("concat")
    for piece in joined.operands if joined and joined.attrs["axis"] == axis else ():
        if Relation(0, "<=", start).decide() and Relation(start + size, "<=", piece.shape[axis]).decide():
            return slice_axis(Tensor(piece), axis, start, 1, size)
        start = start - piece.shape[axis]
    return None


@rules.pattern("(y := sum(x, axis=axis))")
def _(y: Tensor, x: Tensor, axis: Axes) -> Tensor | None:
    return reshape(x, y.sizes) if all(x.sizes[i] == 1 for i in axis) and _derived() else None


@rules.pattern("(y := sum(x, axis=axis, keepdims=False))")
def _(y: Tensor, x: Tensor, axis: Axes) -> Tensor:
    return reshape(sum(x, axis, x.dtype, keepdims=True), reduced_shape(x.sizes, axis, False))


@rules.pattern("(y := matmul(0, _))", "(y := matmul(_, 0))", "(y := sum(0))", when=_derived)
def _(y: Tensor) -> Tensor:
    return filled(y.type, 0)


def _before_broadcast(op: Op) -> Sequence[Value] | None:
    """An element-wise op on repeated operands is computed once, and then repeated."""
    if not all(value.made_by("broadcast_to") for value in op.operands) or op.has("may_fail"):
        return None
    sources = [Tensor(value.op.operands[0]) for value in op.operands if value.op]
    shape, full = broadcast_shape(*(x.sizes for x in sources)), op.results[0].shape
    if shape == full or any(size not in (1, whole) for size, whole in zip(shape[::-1], full[::-1])):
        return None
    small = current_builder().emit(op.definition, [broadcast_to(x, shape).value for x in sources], op.attrs)
    return [broadcast_to(Tensor(value), full).value for value in small]


def rewrite(op: Op) -> Sequence[Value] | None:
    return rules(op) or (_before_broadcast(op) if op.has("elementwise") else None)


class Simplify(Rebuild):
    rewriter = staticmethod(rewrite)


def simplify(graph: Graph) -> Graph:
    return Simplify()(graph)
