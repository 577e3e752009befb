"""Views, with the way to write through each, and other ops that only move elements."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from primir.errors import UnsupportedError
from primir.frontend.importing.library import internal, nn, pr
from primir.ir.types import BOOL
from primir.ops import Tensor
from primir.ops.core.elementwise import bitcast
from primir.ops.core.views import concat, slice_axis, windows
from primir.ops.dim import to_size
from primir.ops.promotion import cast
from primir.shape import Shape, Size
from primir.torch.converters.registry import Call, converts, inverses
from primir.torch.symbols import Symbols


def replaced_by_position(select: Callable[[Tensor], Tensor], parent: Tensor, view: Tensor) -> Tensor:
    """Writes through any view, by applying it to the positions of the parent's elements."""
    positions = select(pr.reshape(internal.iota(parent.type.numel), parent.sizes))
    flat = pr.reshape(parent, (parent.type.numel,))
    return pr.reshape(flat.at[positions].set(pr.reshape(view, positions.sizes)), parent.sizes)


def _at(x: Tensor, axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


_RESHAPES = (
    *("view", "_unsafe_view", "_reshape_alias", "alias", "detach", "lift_fresh", "squeeze", "unsqueeze"),
    *(
        f"prims::{name}"
        for name in ("view_of", "reshape", "squeeze", "split_dim", "collapse", "collapse_view")
    ),
)
converts(*_RESHAPES, "view_copy")(lambda call, x, *how, **more: pr.reshape(x, call.shape))
inverses.update(dict.fromkeys(_RESHAPES, lambda x, view, *how: pr.reshape(_as(view, x.dtype), x.sizes)))


def _as(x: Tensor, dtype: Any) -> Tensor:
    if x.dtype != dtype and (x.dtype.itemsize != dtype.itemsize or BOOL in (x.dtype, dtype)):
        raise UnsupportedError(f"viewing {x.dtype} as {dtype} is not supported")
    return x if x.dtype == dtype else bitcast(x, dtype)


converts("view.dtype", "prims::view_of_dtype")(lambda call, x, dtype: _as(x, call.dtype))
converts("expand")(lambda call, x, sizes, implicit: pr.broadcast_to(x, call.shape))


@converts("prims::broadcast_in_dim")
def _(call: Call, x: Tensor, shape: Any, axes: list[int]) -> Tensor:
    return pr.broadcast_to(pr.expand_dims(x, [i for i in range(len(shape)) if i not in axes]), call.shape)


converts("permute", "prims::transpose")(pr.permute_dims)
inverses["permute"] = lambda x, view, axes: pr.moveaxis(view, range(x.ndim), axes)
converts("t")(lambda x: x.T)
inverses["t"] = lambda x, view: view.T


@converts("transpose")
def _transpose(x: Tensor, a: int, b: int) -> Tensor:
    return pr.swapaxes(x, a, b) if x.ndim else x


inverses["transpose"] = lambda x, view, a, b: _transpose(view, a, b)


converts("select")(lambda x, axis, index: x[_at(x, axis, index)])


@converts("slice")
def _(x: Tensor, axis: int, start: Any, stop: Any, step: Any) -> Tensor:
    return x[_at(x, axis, slice(start, stop, int(step)))]


@converts("select_scatter")
def _select_scatter(x: Tensor, view: Tensor, axis: int, index: Any) -> Tensor:
    return x.at[_at(x, axis, index)].set(view)


@converts("slice_scatter")
def _slice_scatter(
    x: Tensor, view: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Tensor:
    return x.at[_at(x, axis, slice(start, stop, int(step)))].set(view)


inverses.update(select=_select_scatter, slice=_slice_scatter)
converts("select_backward")(lambda call, ct, sizes, *where: _select_scatter(_zeros(call), ct, *where))
converts("slice_backward")(lambda call, ct, sizes, *where: _slice_scatter(_zeros(call), ct, *where))


def _zeros(call: Call) -> Tensor:
    return pr.zeros(call.shape, call.dtype)


@converts("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes", "split_with_sizes_copy")
def _(call: Call, x: Tensor, sizes: Any, axis: int) -> list[Tensor]:
    lengths = call.symbols.shape(part.shape[axis] for part in call.results)
    starts: Sequence[Size] = [0, *accumulate(lengths)]
    return [slice_axis(x, axis, start, 1, stop - start) for start, stop in pairwise(starts)]


converts("unbind")(lambda call, x, axis: [x[_at(x, axis, i)] for i in range(len(call.results))])
converts("diagonal")(pr.diagonal)
converts("diagonal_scatter")(
    lambda x, view, *how: replaced_by_position(lambda x: pr.diagonal(x, *how), x, view)
)


@converts("unfold")
def _(call: Call, x: Tensor, axis: int, size: Any, step: Any) -> Tensor:
    if not x.ndim or not size:
        return pr.broadcast_to(
            pr.expand_dims(x[_at(x, axis, slice(0))].sum() if x.ndim else x, -1), call.shape
        )
    return pr.moveaxis(windows(x, axis, int(size), int(step)), axis % x.ndim + 1, -1)


def strided_view(symbols: Symbols, layout: tuple[Any, ...], view: torch.Tensor) -> Callable[[Tensor], Tensor]:
    """`as_strided`, as a function of the tensor that owns the memory, which has this `layout`."""
    shape, strides, offset = layout
    for size in shape:
        bool(size == 1)  # The order of the axes in memory depends on it.
    if (order := symbols.order(shape, strides)) is None:
        raise UnsupportedError("as_strided is not supported on a tensor whose elements lie apart")
    start = to_size(symbols.number(view.storage_offset() - offset))
    sizes: Shape = symbols.shape(view.shape)
    steps = symbols.shape(view.stride())

    def select(x: Tensor) -> Tensor:
        positions = pr.full(sizes, start, "int64")
        for axis, (size, step) in enumerate(zip(sizes, steps)):
            positions = positions + pr.expand_dims(internal.iota(size) * step, range(1, len(sizes) - axis))
        return pr.take(pr.permute_dims(x, order), positions)

    return select


converts("as_strided", "prims::as_strided")(lambda *arguments: NotImplemented)


@converts("cat", "prims::cat")
def _(call: Call, tensors: list[Tensor], axis: int) -> Tensor:
    # An empty vector may be joined to tensors of any rank.
    parts = [cast(x, call.dtype) for x in tensors if x.sizes != (0,)]
    return concat(parts, axis) if parts else tensors[0]


converts("stack")(lambda call, tensors, axis: pr.stack([cast(x, call.dtype) for x in tensors], axis))
converts("flip", "prims::rev")(lambda x, axes: pr.flip(x, axes) if x.ndim else x)
converts("repeat")(pr.tile)
converts("tril")(pr.tril)
converts("triu")(pr.triu)
converts("constant_pad_nd")(lambda x, widths, value: nn.pad(x, widths, value=cast(value, x.dtype)))


@converts("roll")
def _(x: Tensor, shifts: list[Any], axes: list[int]) -> Tensor:
    return pr.roll(x, shifts, axes) if axes and x.ndim else pr.roll(x, shifts[0])


for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(lambda x, widths: nn.pad(x, widths, "reflect"))
    converts(f"replication_pad{_rank}d")(lambda x, widths: nn.pad(x, widths, "replicate"))
