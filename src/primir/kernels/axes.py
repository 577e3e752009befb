"""How each primitive maps an axis of its result, or one that it sums over, to the axes of its operands."""

from __future__ import annotations

from collections.abc import Callable

from primir.ir import Op, definition
from primir.ops.core.views import numel
from primir.shape import exact_quotient

OperandAxes = tuple[int | None, ...]
"""Per operand, the axis that goes along, or None for an operand that is needed whole."""


def operand_axes(op: Op, axis: int) -> OperandAxes | None:
    """A slice of the result along `axis` needs only the same slice of these axes, if there are such."""
    if "axes" in op.definition.rules:
        return op.definition.rules["axes"](op, axis)
    return (axis,) * len(op.operands) if op.has("elementwise") and op.has("primitive") else None


def summed_axes(op: Op) -> OperandAxes | None:
    """Axes along which the op is the sum of its results on slices. For a scatter, its base counts once."""
    if op.name == "matmul":
        return (1, 0) if op.result.type.ndim == 2 else None
    if op.name == "sum":
        axis = leading_axis(op.operands[0].shape)
        return (axis,) if axis in op.attrs["axis"] else None
    if op.name == "scatter" and op.attrs["mode"] == "add" and not op.attrs["batch"]:
        axis = leading_axis(op.operands[-1].shape)
        return None if axis is None else (None, *[axis] * (len(op.operands) - 1))
    return None


def leading_axis(shape: tuple[object, ...]) -> int | None:
    return next((axis for axis, size in enumerate(shape) if size != 1), None)


def _maps(*names: str) -> Callable[[Callable[[Op, int], OperandAxes | None]], None]:
    def attach(rule: Callable[[Op, int], OperandAxes | None]) -> None:
        for name in names:
            definition(name).attach("axes", rule)

    return attach


@_maps("reshape")
def _(op: Op, axis: int) -> OperandAxes | None:
    """An axis may be the outer part of a longer one."""
    source, shape = op.operands[0].shape, op.result.shape
    for position, size in enumerate(source):
        if size != 1 and numel(source[:position]) == numel(shape[:axis]):
            nested = exact_quotient(size, shape[axis]) or exact_quotient(shape[axis], size)
            return None if nested is None else (position,)
    return None


@_maps("permute_dims")
def _(op: Op, axis: int) -> OperandAxes:
    return (op.attrs["axes"][axis],)


@_maps("broadcast_to")
def _(op: Op, axis: int) -> OperandAxes:
    source = op.operands[0].shape
    position = axis - (op.result.type.ndim - len(source))
    return (position if position >= 0 and source[position] != 1 else None,)


@_maps("slice_axis", "concat", "running_sum", "running_product")
def _(op: Op, axis: int) -> OperandAxes | None:
    return None if axis == op.attrs["axis"] else (axis,) * len(op.operands)


@_maps("windows")
def _(op: Op, axis: int) -> OperandAxes | None:
    return (axis,) if axis < op.attrs["axis"] else (axis - 1,) if axis > op.attrs["axis"] + 1 else None


@_maps("sum", "prod", "max", "min")
def _(op: Op, axis: int) -> OperandAxes:
    kept = [i for i in range(op.operands[0].type.ndim) if i not in op.attrs["axis"]]
    return (axis if op.attrs["keepdims"] else kept[axis],)


@_maps("matmul")
def _(op: Op, axis: int) -> OperandAxes:
    rank = op.result.type.ndim
    return None if axis == rank - 1 else axis, None if axis == rank - 2 else axis


@_maps("gather")
def _(op: Op, axis: int) -> OperandAxes | None:
    if axis >= op.operands[-1].type.ndim:
        return None
    return (axis if axis < op.attrs["batch"] else None, *[axis] * (len(op.operands) - 1))


@_maps("scatter")
def _(op: Op, axis: int) -> OperandAxes | None:
    return (axis,) * len(op.operands) if axis < op.attrs["batch"] else None
