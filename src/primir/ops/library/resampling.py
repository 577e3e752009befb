"""Reading a tensor between its elements: resizing, warping by a grid, and deformable convolution."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from primir.errors import ShapeError
from primir.ir.types import FLOAT64, INT64
from primir.ops.core.elementwise import abs, ceil, floor, minimum, round, where
from primir.ops.core.gather import gather
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota
from primir.ops.core.views import expand_dims, moveaxis, numel, permute_dims, reshape
from primir.ops.library.arithmetic import clip
from primir.ops.library.indexing import take
from primir.ops.library.nn.arguments import check_choice, per_group
from primir.ops.library.padding import SOURCES
from primir.ops.operator import declare
from primir.ops.promotion import broadcast_together, cast
from primir.ops.tensor import Tensor, filled
from primir.shape import Size, estimate

ops = declare(__file__, "internal")

_MIN_CHANNELS_TO_TURN = 8
FILTER_RADII = {"linear": 1, "cubic": 2}
ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda position: ceil(position - 0.5),
    "round_prefer_ceil": lambda position: floor(position + 0.5),
}


def _response(filter: str, distance: Tensor, a: float = -0.75) -> Tensor:
    d = abs(distance)
    if filter == "linear":
        return where(d < 1, 1 - d, 0)
    return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (d - 1) * (d - 2) ** 2, 0))


def source_positions(
    rule: str, length: Size, size: Size, scale: Any, region: Sequence[Any] = (0, 1)
) -> Tensor:
    """Where each of `size` outputs lies on an axis of `length`. Without `scale`, their ratio is the scale."""
    i, old, new = (cast(x, FLOAT64) for x in (iota(size), length, size))

    def unscaled(x: Any) -> Tensor:
        # Dividing last keeps whole positions exact.
        return x * old / new if scale is None else x / scale

    def spread(start: Any, end: Any) -> Tensor:
        return start * (old - 1) + i * (end - start) * (old - 1) / where(new > 1, new - 1, 1)

    rules: dict[str, Callable[[], Tensor]] = {
        "asymmetric": lambda: unscaled(i),
        "tf_half_pixel_for_nn": lambda: unscaled(i + 0.5),
        "half_pixel": lambda: unscaled(i + 0.5) - 0.5,
        "half_pixel_symmetric": lambda: unscaled(i + 0.5) - 0.5 + (old - unscaled(new)) / 2,
        "pytorch_half_pixel": lambda: where(new > 1, unscaled(i + 0.5) - 0.5, 0),
        "align_corners": lambda: spread(0, 1),
        "tf_crop_and_resize": lambda: where(
            new > 1, spread(*region), (region[0] + region[1]) * (old - 1) / 2
        ),
    }
    check_choice("the coordinate transformation", rule, rules)
    return rules[rule]()


def read_nearest(x: Tensor, positions: Tensor, axis: int, rounding: str) -> Tensor:
    check_choice("the rounding", rounding, ROUNDINGS)
    return take(x, clip(cast(ROUNDINGS[rounding](positions), INT64), 0, x.sizes[axis] - 1), axis)


@ops.resample.decomposition
def _(
    x: Tensor,
    positions: Tensor,
    scale: Tensor | None,
    *,
    axis: int,
    filter: str,
    radius: Size,
    sharpness: float,
    exclude_outside: bool,
) -> Tensor:
    check_choice("filter", filter, FILTER_RADII)
    positions = expand_dims(cast(positions, FLOAT64), 1)
    taps = cast(floor(positions), INT64) + (iota(2 * radius) - (radius - 1))
    weights = _response(filter, (taps - positions) * (1 if scale is None else minimum(scale, 1)), sharpness)
    inside = clip(taps, 0, x.sizes[axis] - 1)
    if exclude_outside:
        weights = where(taps == inside, weights, 0)
    if exclude_outside or scale is not None:
        weights = weights / sum(weights, 1, keepdims=True)
    weights = expand_dims(cast(weights, x.dtype), range(2, 1 + x.ndim - axis))
    return sum(take(x, inside, axis) * weights, axis + 1)


def _taps(position: Tensor, filter: str) -> tuple[Tensor, Tensor]:
    """The indices around each position, along a new first axis, and their weights."""
    position = expand_dims(position, 0)
    if filter == "nearest":
        return cast(round(position), INT64), filled(position.type, 1)
    index, t, radius = cast(floor(position), INT64), position - floor(position), FILTER_RADII[filter]
    taps = expand_dims(iota(2 * radius) - (radius - 1), range(1, position.ndim))
    weights = where(taps == 0, 1 - t, t) if filter == "linear" else _response(filter, t - cast(taps, t.dtype))
    return index + taps, weights


def _pixels(x: Tensor, image: Tensor, place: Tensor, is_reread: bool) -> Tensor:
    """The channels at a flat `place`, which is in range, of each `image`."""
    (images, channels, *space), pixels = x.sizes, moveaxis(x, 1, -1)
    if estimate(channels) < _MIN_CHANNELS_TO_TURN or not is_reread:
        return gather(reshape(pixels, (images, numel(space), channels)), broadcast_together([image, place]))
    # No strides describe this reshape, so it is stored, with each pixel's channels side by side.
    rows = reshape(pixels, (images * numel(space), channels))
    # An image that is far out of range must not wrap round into it.
    return gather(rows, [clip(image, -images - 1, images) * numel(space) + place])


def weighted_neighbours(
    x: Tensor, image: Tensor, point: Sequence[Tensor], filter: str, boundary: str
) -> Tensor:
    """What adds up to `x`, an (images, channels, *space), at each point: a (terms, *points, channels).

    `boundary` is `zeros`, or a mode of `pad`.
    """
    rank, source = len(point), SOURCES["edge" if boundary == "zeros" else boundary]
    place, weights, inside = cast(0, INT64), [], []
    for axis, (position, length) in enumerate(zip(point, x.sizes[2:], strict=True)):
        wanted, weight = (expand_dims(t, range(1, rank - axis)) for t in _taps(position, filter))
        index = source(wanted, length)
        place = place * length + index
        weights.append(weight)
        inside.append(index == wanted)
    terms = _pixels(x, image, place, filter != "nearest")
    if boundary == "zeros":
        terms = where(expand_dims(reduce(Tensor.__and__, inside), -1), terms, 0)
    terms = terms * expand_dims(cast(reduce(Tensor.__mul__, weights), x.dtype), -1)
    return reshape(terms, (numel(terms.sizes[:rank]), *terms.sizes[rank:]))


def _sample(x: Tensor, point: Sequence[Tensor], filter: str, boundary: str) -> Tensor:
    """Each image at its own points."""
    image = expand_dims(iota(x.sizes[0]), range(1, point[0].ndim))
    terms = weighted_neighbours(x, image, point, filter, boundary)
    return terms[0] if filter == "nearest" else sum(terms, 0)


@ops.grid_sample.decomposition
def _(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    filters = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}
    boundaries = {
        "zeros": "zeros",
        "border": "edge",
        "reflection": "reflect" if align_corners else "symmetric",
    }
    check_choice("mode", mode, filters)
    check_choice("padding_mode", padding_mode, boundaries)
    if x.ndim < 3 or grid.sizes[-1] != x.ndim - 2:
        raise ShapeError("the grid's last axis must have a coordinate for each spatial axis of the input")
    point = [
        (grid[..., -axis] + 1) / 2 * (length - 1)
        if align_corners
        else ((grid[..., -axis] + 1) * length - 1) / 2
        for axis, length in enumerate(x.sizes[2:], 1)
    ]
    return moveaxis(_sample(x, point, filters[mode], boundaries[padding_mode]), -1, 1)


@ops.deformable_convolution.decomposition
def _(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    *,
    stride: Any,
    before: Any,
    dilation: Any,
    groups: int,
    offset_groups: int,
) -> Tensor:
    (batch, channels, *space), (outputs, _, *kernel), places = x.sizes, weight.sizes, offset.sizes[2:]
    rank, images, shared = len(space), batch * offset_groups, per_group(channels, offset_groups, "channels")
    moves = moveaxis(reshape(offset, (images, *kernel, rank, *places)), 1 + rank, 0)

    def line(axis: int, size: Size, step: int) -> Tensor:
        return cast(expand_dims(iota(size) * step, range(1, 2 * rank - axis)), x.dtype)

    point = [
        moves[i] + (line(i, kernel[i], dilation[i]) + line(rank + i, places[i], stride[i]) - before[i])
        for i in range(rank)
    ]
    patches = _sample(reshape(x, (images, shared, *space)), point, "linear", "zeros")
    if mask is not None:
        patches = patches * reshape(mask, (images, *kernel, *places, 1))
    inner = per_group(channels, groups, "channels") * numel(kernel)
    columns = reshape(
        permute_dims(patches, (0, -1, *range(1, 1 + 2 * rank))), (batch, groups, inner, numel(places))
    )
    matrices = reshape(weight, (groups, per_group(outputs, groups, "outputs"), inner))
    return reshape(matrices @ columns, (batch, outputs, *places))


def affine_grid(theta: Tensor, space: Sequence[Size], align_corners: bool) -> Tensor:
    """The grid for `grid_sample` that applies the matrices `theta`, of shape (batch, rank, rank + 1)."""
    rank = len(space)
    grid = expand_dims(theta[:, :, rank], range(1, rank + 1))
    for axis, size in enumerate(space):
        i, count = cast(iota(size), theta.dtype), cast(size, theta.dtype)
        line = 2 * i / where(count > 1, count - 1, 1) - 1 if align_corners else (2 * i + 1) / count - 1
        column = expand_dims(theta[:, :, rank - 1 - axis], range(1, rank + 1))
        grid = grid + expand_dims(line, range(1, rank + 1 - axis)) * column
    return grid
