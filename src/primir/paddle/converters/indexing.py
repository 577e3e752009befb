"""Slices, and reading and writing at indices."""

from typing import Any

from primir.frontend.importing.indexing import coordinates, scatter, scatter_rows, with_own_places
from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.shapes import pieces
from primir.frontend.importing.static import elements, known, sizes_of, static
from primir.ir.types import INT64
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.paddle.converters.creation import literal
from primir.paddle.operands import axis_of, joined
from primir.paddle.registry import converts
from primir.paddle.scope import Call
from primir.shape import normalize_axis

# A bound this far out stands for an end of the axis.
_FAR = (1 << 31) - 1
_REDUCTIONS = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _bounds(x: Any) -> list[Any]:
    return [b << 32 if isinstance(b, int) and _FAR <= abs(b) < 1 << 32 else b for b in elements(joined(x))]


def _index(x: Tensor, axes: list[int], starts: Any, ends: Any, steps: list[int], dropped: list[int]) -> Any:
    """As NumPy would have it. Paddle writes `x[i]` as `x[i : i + 1]`, and drops the axis."""
    index: list[Any] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, _bounds(starts), _bounds(ends), steps, strict=True):
        index[axis] = start if axis in dropped else slice(start, end, step)
    return tuple(index)


@converts("slice")
def _(x: Tensor, starts: Any, ends: Any, *, axes: list[int], decrease_axis: list[int]) -> Tensor:
    return x[_index(x, axes, starts, ends, [1] * len(axes), decrease_axis)]


@converts("strided_slice")
def _(x: Tensor, starts: Any, ends: Any, strides: Any, *, axes: list[int]) -> Tensor:
    return x[_index(x, axes, starts, ends, static(joined(strides), "its steps"), [])]


@converts("crop")
def _(x: Tensor, shape: Any, offsets: Any) -> Tensor:
    sizes, starts = sizes_of(joined(shape)), sizes_of(joined(offsets))
    for axis, (size, start) in enumerate(zip(sizes, starts, strict=True)):
        size = x.sizes[axis] - start if size == -1 else size
        _, x, _ = pieces(x, [start, size, x.sizes[axis] - start - size], axis)
    return x


@converts("set_value_with_tensor")
def set_slice(
    x: Tensor,
    value: Tensor,
    starts: Any,
    ends: Any,
    steps: Any,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Tensor:
    index = _index(x, axes, starts, ends, static(joined(steps), "its steps"), decrease_axes)
    target = x[index].sizes
    # The new axes are numbered as if none had been dropped.
    seen = list(target)
    for axis in none_axes:
        seen.insert(axis - sum(dropped < axis - none_axes.index(axis) for dropped in decrease_axes), 1)
    value = pr.reshape(value, value.sizes[max(value.ndim - len(seen), 0) :])
    return x.at[index].set(pr.reshape(pr.broadcast_to(cast(value, x.dtype), seen), target))


@converts("set_value")
def _(x: Tensor, *bounds: Any, shape: list[int], values: list[Any], **axes: list[int]) -> Tensor:
    return set_slice(x, pr.reshape(literal(values, x.dtype), shape), *bounds, **axes)


def _line(index: Tensor) -> Tensor:
    """A column of indices counts as a vector."""
    return pr.squeeze(index, 1) if index.ndim == 2 else index


converts("gather")(lambda x, index, axis=0: pr.take(x, _line(index), axis=axis_of(axis)))
converts("index_select")(lambda x, index, *, axis: pr.take(x, _line(index), axis=axis))
converts("index_sample")(lambda x, index: pr.take_along_axis(x, index, 1))
converts("masked_select")(lambda x, mask: Tensor.__getitem__(*pr.broadcast_arrays(x, mask)))
converts("nonzero")(lambda x: pr.stack(pr.nonzero(x), 1))
converts("scatter_nd_add")(lambda x, index, updates: scatter_rows(x, index, updates, "add"))
converts("one_hot")(lambda call, x, count: cast(nn.one_hot(x, *sizes_of(cast(count, INT64))), call.dtype))


@converts("gather_nd")
def _(x: Tensor, index: Tensor) -> Tensor:
    if index.sizes[-1] == 0:
        return pr.broadcast_to(x, index.sizes[:-1] + x.sizes)
    return internal.gather(x, coordinates(index))


@converts("take_along_axis")
def _(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return internal.gather(x, with_own_places(indices, normalize_axis(axis, x.ndim)))


@converts("put_along_axis")
def _(x: Tensor, indices: Tensor, values: Tensor, *, axis: int, reduce: str, include_self: bool) -> Tensor:
    places = with_own_places(indices, normalize_axis(axis, x.ndim))
    reduction = choose(_REDUCTIONS, reduce, "reduce")
    values = pr.broadcast_to(values[tuple(map(slice, indices.sizes[: values.ndim]))], indices.sizes)
    if not include_self:
        x = scatter(x, places, {"add": 0, "mul": 1}.get(reduction, values), "none")
    return scatter(x, places, values, reduction)


@converts("scatter")
def _(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool) -> Tensor:
    index = _line(index)
    updates = updates[: index.sizes[0]] if index.ndim else updates
    return x.at[index].set(updates) if overwrite else x.at[index].set(0).at[index].add(updates)


@converts("index_put")
def _(x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    place = x.at[tuple(indices)]
    return place.add(value) if accumulate else place.set(value)


@converts("index_add")
def _(x: Tensor, index: Tensor, value: Tensor, *, axis: int) -> Tensor:
    return x.at[(*[slice(None)] * normalize_axis(axis, x.ndim), index)].add(value)


@converts("sequence_mask")
def _(call: Call, lengths: Tensor, width: Tensor) -> Tensor:
    width = pr.reshape(cast(width, INT64), ())
    longest = (fixed := known(width)) is not None and fixed < 0
    places = internal.iota(*sizes_of(pr.max(lengths) if longest else width))
    return cast(places < pr.expand_dims(lengths, -1), call.dtype)


@converts("embedding")
def _(x: Tensor, weight: Tensor, *, padding_idx: int, sparse: bool) -> Tensor:
    rows = nn.embedding(x, weight)
    return rows if padding_idx == -1 else pr.where(pr.expand_dims(x == padding_idx, -1), 0, rows)
