"""What object detectors do with boxes. The amount of work depends on data, so these are plain functions."""

import math
from collections.abc import Callable

from primir.ir.types import INT64
from primir.ops.core.control import while_tensors
from primir.ops.core.elementwise import ceil, maximum, minimum, where
from primir.ops.core.reduction import max, prod, sort_order, sum
from primir.ops.core.sources import iota, size_of
from primir.ops.core.views import broadcast_to, concat, expand_dims, moveaxis, reshape, stack
from primir.ops.library.arithmetic import clip
from primir.ops.library.indexing import nonzero, take_along_axis
from primir.ops.library.padding import pad
from primir.ops.library.resampling import weighted_neighbours
from primir.ops.library.searching import argmax
from primir.ops.library.statistics import any
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, filled
from primir.shape import Size


def non_max_suppression(
    boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, threshold: Tensor | None, centred: bool
) -> Tensor:
    """Rows of (image, class, box) for the best boxes that overlap no better one by more than `overlap`.

    `boxes` is (images, boxes, 4), as two corners or as a centre and a size, and `scores` is
    (images, classes, boxes).
    """
    a, b = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    corners = concat([a - b / 2, a + b / 2] if centred else [minimum(a, b), maximum(a, b)], -1)

    def area(low: Tensor, high: Tensor) -> Tensor:
        return prod(maximum(high - low, 0), -1)

    def covers(best: Tensor, others: Tensor) -> Tensor:
        (its_low, its_high), (low, high) = ((x[..., :2], x[..., 2:]) for x in (best, others))
        common = area(maximum(low, its_low), minimum(high, its_high))
        return common / (area(low, high) + area(its_low, its_high) - common) > overlap

    alive = scores == scores if threshold is None else scores > threshold
    return select_greedily(corners, scores, alive, limit, covers)


def select_greedily(
    boxes: Tensor, scores: Tensor, alive: Tensor, limit: Tensor, covers: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Each of `limit` rounds takes the best box of every image and class, and drops those that it `covers`.

    `boxes` is (images, 1 or classes, boxes, 4). Gives rows of (image, class, box).
    """
    # One spare box, which is never alive, lets a round look for the best even among none.
    alive, scores = (pad(x, [(0, 0), (0, 0), (0, 1)]) for x in (alive, scores))
    boxes = pad(boxes, [(0, 0), (0, 0), (0, 1), (0, 0)])
    boxes = reshape(boxes, (scores.sizes[0], boxes.sizes[1], scores.sizes[2], 4))

    def take_best(round: Tensor, alive: Tensor, taken_in: Tensor) -> list[Tensor]:
        top = max(where(alive, scores, -math.inf), -1, keepdims=True)
        best = argmax(alive & (scores == top), axis=-1, keepdims=True)
        covered = covers(take_along_axis(boxes, expand_dims(best, -1), 2), boxes)
        taken = alive & (iota(scores.sizes[2]) == best)
        return [round + 1, alive & ~taken & ~covered, where(taken, round, taken_in)]

    start = [cast(0, INT64), alive, filled(scores.type.with_dtype(INT64), -1)]
    rounds, _, taken_in = while_tensors(
        lambda round, alive, _: (round < limit) & any(alive), take_best, start
    )
    image, kind, box = nonzero(taken_in >= 0)
    order = sort_order((image * scores.sizes[1] + kind) * rounds + taken_in[image, kind, box])
    return stack([image, kind, box], 1)[order]


def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    bins: tuple[int, int],
    samples: int,
    aligned: bool,
    largest: bool,
) -> Tensor:
    """Pools each region, a row of (x1, y1, x2, y2), to `bins`. 0 `samples` means about one per pixel."""
    point, valid, counts = [], [], []
    for axis, (count, length) in enumerate(zip(bins, x.sizes[2:])):
        start, extent = regions[:, 1 - axis], regions[:, 3 - axis] - regions[:, 1 - axis]
        start, width = (start - 0.5, extent / count) if aligned else (start, maximum(extent, 1) / count)
        own = filled(width.type, samples) if samples else maximum(ceil(width), 0)
        most: Size = samples or size_of(max(concat([own, broadcast_to(cast(1, x.dtype), 1)])))
        start, width, own = (expand_dims(t, (1, 2)) for t in (start, width, own))
        bin, sample = expand_dims(cast(iota(count), x.dtype), 1), cast(iota(most), x.dtype)
        position = start + bin * width + (sample + 0.5) * width / maximum(own, 1)
        others = (3, 4) if axis == 0 else (1, 2)
        point.append(expand_dims(clip(position, 0, length - 1), others))
        valid.append(expand_dims((position >= -1) & (position <= length), others))
        counts.append(expand_dims(sample < own, others))
    terms = weighted_neighbours(x, expand_dims(cast(images, INT64), range(1, 5)), point, "linear", "edge")
    inside, counted = (expand_dims(a & b, -1) for a, b in (valid, counts))
    # As the standard has it, the maximum is over the weighted neighbours, not over their sum.
    values = where(inside, (max if largest else sum)(terms, 0), 0)
    total = sum(cast(counted, x.dtype), (2, 4))
    if largest:
        return moveaxis(where(total > 0, max(where(counted, values, -math.inf), (2, 4)), 0), -1, 1)
    return moveaxis(sum(where(counted, values, 0), (2, 4)) / maximum(total, 1), -1, 1)
