"""Keeps images in the layout that a convolution gives them: with the channels last.

An op on such an image is applied to the stored array, and its result is permuted back. The permutations
between two such ops then cancel, and only the program's own inputs and outputs keep their channels first.
"""

from __future__ import annotations

from collections.abc import Sequence

from primir.ir import Graph, Op, Value, current_builder
from primir.kernels.dialect import copy
from primir.kernels.indices import view_of
from primir.ops.core.views import broadcast_to, moveaxis, numel, reshape
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild
from primir.shape import Shape

_ALONG_AN_AXIS = ("concat", "slice_axis", "running_sum", "running_product", "windows")


def channels_last(graph: Graph) -> Graph:
    return _ChannelsLast()(graph) if any(map(_is_convolved, graph.walk())) else graph


def _is_convolved(op: Op) -> bool:
    """Whether it presents a product that has a row for each pixel as (batch, channels, *space)."""
    if op.name != "permute_dims" or (rank := op.result.type.ndim) < 3:
        return False
    view, channels_first = view_of(op.operands[0]), (0, rank - 1, *range(1, rank - 1))
    return op.attrs["axes"] == channels_first and bool(view.ops and view.source.made_by("matmul"))


def _moved(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :], shape[axis])


class _ChannelsLast(Rebuild):
    def __init__(self) -> None:
        super().__init__()
        self.channels: dict[Value, int] = {}
        """For each image, the axis that is stored last."""

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        axis = next((self.channels[value] for value in op.operands if value in self.channels), None)
        result_axis = 1 if _is_convolved(op) else None if axis is None else _result_axis(op, axis)
        if result_axis is not None and op.result.shape[result_axis] != 1:
            self.channels[op.result] = result_axis
        if axis is None or result_axis is None or op.name == "permute_dims":
            return super().visit(op, operands)
        attrs = dict(op.attrs)
        if "axis" in attrs:
            place = {old: new for new, old in enumerate(_moved(tuple(range(op.operands[0].type.ndim)), axis))}
            if op.has("reduction"):
                attrs["axis"] = tuple(sorted(place[old] for old in attrs["axis"]))
            else:
                attrs["axis"] = place[attrs["axis"]]
        if "shape" in attrs:
            attrs["shape"] = _moved(op.result.shape, result_axis)
        stored = [_stored(Tensor(value), axis).value for value in operands]
        (result,) = current_builder().emit(op.definition, stored, op.attrs.updated(**attrs))
        return [moveaxis(Tensor(result), -1, result_axis).value]


def _result_axis(op: Op, axis: int) -> int | None:
    """Where the operands' channel `axis` goes. None for an op that is better left as it is."""
    if not op.has("primitive") or len(op.results) != 1:
        return None
    source, shape = op.operands[0].shape, op.result.shape
    if op.name == "reshape":
        equal = (i for i, size in enumerate(shape) if size == source[axis])
        return next((i for i in equal if numel(shape[:i]) == numel(source[:axis])), None)
    if op.name == "permute_dims":
        return op.attrs["axes"].index(axis)
    if op.name == "windows":
        return None if op.attrs["axis"] == axis else axis + (op.attrs["axis"] < axis)
    if op.has("reduction") and not op.attrs["keepdims"]:
        return None if axis in op.attrs["axis"] else axis - sum(i < axis for i in op.attrs["axis"])
    follows = op.has("elementwise") or op.has("reduction") or op.name in _ALONG_AN_AXIS
    return axis if follows or (op.name == "broadcast_to" and len(source) == len(shape)) else None


def _stored(x: Tensor, axis: int) -> Tensor:
    """`x` with `axis` last. What each pixel reads again, such as a depthwise filter, is laid out so once."""
    if not (spread := x.value.made_by("broadcast_to")):
        return moveaxis(x, axis, -1)
    small = Tensor(spread.operands[0])
    small = reshape(small, (1,) * (x.ndim - small.ndim) + small.sizes)
    is_strided = small.sizes[axis] != 1 and numel(small.sizes[axis + 1 :]) != 1
    moved = moveaxis(small, axis, -1)
    if is_strided and isinstance(small.type.numel, int):
        moved = copy.bind(moved)
    return broadcast_to(moved, _moved(x.sizes, axis))
