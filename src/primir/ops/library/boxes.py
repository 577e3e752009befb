"""Boxes as (x1, y1, x2, y2): making them from a detector's outputs, and choosing among those that overlap.

`inclusive` boxes count in pixels, so that both ends lie inside and each side is longer by 1.
"""

import math
from collections.abc import Sequence

import numpy as np

from primir.ir.types import FLOAT64, INT64
from primir.ops.core.elementwise import abs, exp, log, maximum, minimum, where
from primir.ops.core.gather import scatter
from primir.ops.core.reduction import max, min, prod, running_sum, sort_order, sum
from primir.ops.core.sources import iota, size_of
from primir.ops.core.views import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    reshape,
    slice_axis,
    stack,
)
from primir.ops.library.creation import meshgrid
from primir.ops.library.detection import select_greedily
from primir.ops.library.indexing import nonzero, take_along_axis
from primir.ops.library.nn.activations import ops as nn
from primir.ops.library.padding import pad
from primir.ops.library.sorting import argsort, searchsorted
from primir.ops.library.statistics import all
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, constant
from primir.shape import Shape, min_size

Pairs = Sequence[tuple[float, float]]


def _corners(centre: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    return centre - extent / 2, centre + extent / 2


def _cells(grid: Shape, dtype: np.dtype) -> Tensor:
    """(height, width, 2): the column and the row of each cell."""
    return cast(stack(meshgrid(iota(grid[1]), iota(grid[0])), -1), dtype)


def _width_and_height(sizes: Shape, dtype: np.dtype) -> Tensor:
    return cast(constant(np.array(sizes[::-1], object), INT64), dtype)


def prior_boxes(
    grid: Shape, image: Shape, shapes: Pairs, steps: tuple[float, float] | None, offset: float
) -> Tensor:
    """(height, width, shapes, 4): a box of each shape on each cell, in fractions of the image."""
    whole = _width_and_height(image, FLOAT64)
    step = whole / _width_and_height(grid, FLOAT64) if steps is None else constant(np.array(steps, FLOAT64))
    centre = expand_dims((_cells(grid, FLOAT64) + offset) * step, 2)
    return concat(_corners(centre / whole, constant(np.array(shapes, FLOAT64)) / whole), -1)


def encode_boxes(boxes: Tensor, priors: Tensor, inclusive: bool) -> Tensor:
    """The shift of the centre and the logarithm of the stretch that take each prior to its box."""
    own, extent = (x[..., 2:] - x[..., :2] + int(inclusive) for x in (boxes, priors))
    shift = (boxes[..., :2] + boxes[..., 2:]) / 2 - (priors[..., :2] + extent / 2)
    return concat([shift / extent, log(abs(own / extent))], -1)


def decode_boxes(codes: Tensor, priors: Tensor, inclusive: bool) -> Tensor:
    extent = priors[..., 2:] - priors[..., :2] + int(inclusive)
    low, high = _corners(
        codes[..., :2] * extent + (priors[..., :2] + extent / 2), exp(codes[..., 2:]) * extent
    )
    return concat([low, high - int(inclusive)], -1)


def yolo_boxes(
    x: Tensor,
    image_sizes: Tensor,
    anchors: Pairs,
    classes: int,
    threshold: float,
    clip: bool,
    reach: float,
    overlap_weight: float | None,
) -> tuple[Tensor, Tensor]:
    """Boxes in pixels and their classes' scores, from a YOLO head. Both are 0 below the `threshold`.

    `anchors` count in cells, and a centre moves over `reach` cells. With an `overlap_weight`, the first
    channels of `x` predict each anchor's overlap with its object, which then tempers the confidence.
    """
    (images, _, *grid), count = x.sizes, len(anchors)
    first = 0 if overlap_weight is None else count
    fields = moveaxis(reshape(x[:, first:], (images, count, 5 + classes, *grid)), 2, -1)
    confidence = nn.sigmoid(fields[..., 4:5])
    if overlap_weight is not None:
        confidence = (
            confidence ** (1 - overlap_weight) * nn.sigmoid(x[:, :count, :, :, None]) ** overlap_weight
        )
    whole = expand_dims(cast(flip(image_sizes, 1), x.dtype), (1, 2, 3))
    cell = whole / _width_and_height(tuple(grid), x.dtype)
    centre = _cells(tuple(grid), x.dtype) + nn.sigmoid(fields[..., :2]) * reach - (reach - 1) / 2
    extent = exp(fields[..., 2:4]) * expand_dims(constant(np.array(anchors, x.dtype)), (1, 2))
    low, high = _corners(centre * cell, extent * cell)
    corners = concat([maximum(low, 0), minimum(high, whole - 1)] if clip else [low, high], -1)
    corners, scores = (
        reshape(where(confidence < threshold, 0, y), (images, count * grid[0] * grid[1], y.sizes[-1]))
        for y in (corners, confidence * nn.sigmoid(fields[..., 5:]))
    )
    return corners, scores


def overlap(a: Tensor, b: Tensor, inclusive: bool) -> Tensor:
    """Intersection over union. A box that ends before it starts has no area."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        return where(all(high >= low, -1), prod(high - low + int(inclusive), -1), 0)

    common = area(maximum(a[..., :2], b[..., :2]), minimum(a[..., 2:], b[..., 2:]))
    return where(
        common > 0, common / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - common), 0
    )


def _packed(alive: Tensor) -> tuple[Tensor, Tensor]:
    """The places of each row's live boxes, as wide as the fullest row, and which of those are real."""
    ones = cast(alive, INT64)
    counts = sum(ones, 2, keepdims=True)
    width = size_of(max(pad(reshape(counts, -1), (0, 1))))
    # The dead boxes all land on one spare place at the end.
    places = where(alive, running_sum(ones, 2) - 1, width)
    blank = broadcast_to(cast(0, INT64), (*alive.sizes[:2], width + 1))
    packed = scatter(blank, broadcast_to(iota(alive.sizes[2]), alive.sizes), [places], "set", 2)
    return slice_axis(packed, 2, 0, 1, width), iota(width) < counts


def _candidates(boxes: Tensor, scores: Tensor, alive: Tensor, limit: int | None) -> list[Tensor]:
    """The places of the best `limit` boxes of each image and class, and the three operands at them."""
    # Few boxes pass a score threshold, so only those are sorted.
    places, alive = _packed(alive)
    scores = take_along_axis(scores, places)
    order = argsort(where(alive, scores, -math.inf), descending=True)[..., :limit]
    places, scores, alive = (take_along_axis(x, order) for x in (places, scores, alive))
    return [places, boxes[expand_dims(iota(boxes.sizes[0]), (1, 2)), places], scores, alive]


def suppress(
    boxes: Tensor,
    scores: Tensor,
    alive: Tensor,
    limit: int | None,
    threshold: float,
    inclusive: bool,
    candidates: int | None = None,
) -> Tensor:
    """Rows of (image, class, box) for the boxes that overlap no better one by more than `threshold`.

    `scores` and `alive` are (images, classes, boxes). A class gives up to `limit` of its best `candidates`.
    """
    order, boxes, scores, alive = _candidates(boxes, scores, alive, candidates)
    rounds = scores.sizes[2] if limit is None else min_size(limit, scores.sizes[2])
    found = select_greedily(
        boxes, scores, alive, cast(rounds, INT64), lambda a, b: overlap(a, b, inclusive) > threshold
    )
    image, kind, rank = (found[:, column] for column in range(3))
    return stack([image, kind, order[image, kind, rank]], 1)


def decay(
    boxes: Tensor,
    scores: Tensor,
    alive: Tensor,
    threshold: float,
    sigma: float | None,
    inclusive: bool,
    candidates: int | None,
) -> tuple[Tensor, Tensor]:
    """Matrix NMS: each score decays by its box's overlap with better ones, linearly or as a Gaussian.

    Gives rows of (image, class, box) for the scores that stay above `threshold`, and those scores.
    """
    order, boxes, scores, alive = _candidates(boxes, scores, alive, candidates)
    rank = iota(scores.sizes[2])
    better = rank < expand_dims(rank, 1)
    overlaps = where(better, overlap(expand_dims(boxes, 3), expand_dims(boxes, 2), inclusive), 0)
    spare = [(0, 0)] * 3 + [(0, 1)]
    worst = expand_dims(max(pad(overlaps, spare), -1), 2)
    factors = (1 - overlaps) / (1 - worst) if sigma is None else exp((worst**2 - overlaps**2) * sigma)
    scores = scores * min(pad(where(better & (factors < 1), factors, 1), spare, constant_values=1), -1)
    image, kind, rank = nonzero(alive & (scores > threshold))
    return stack([image, kind, order[image, kind, rank]], 1), scores[image, kind, rank]


def best_of_each(images: Tensor, scores: Tensor, limit: int | None) -> Tensor:
    """The places of the best `limit` scores of each image, best first. `images` ascends."""
    by_score = argsort(scores, descending=True)
    order = by_score[sort_order(images[by_score])]
    return order if limit is None else order[iota(images.sizes[0]) - searchsorted(images, images) < limit]
