"""The box ops of object detectors."""

import math
from typing import Any

from primir.errors import UnsupportedError
from primir.frontend.importing.library import choose, internal, pr
from primir.ir.types import FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.library import boxes
from primir.ops.library.detection import roi_align
from primir.ops.promotion import cast
from primir.paddle.registry import converts


@converts("roi_align")
def _(
    x: Tensor,
    regions: Tensor,
    counts: Any,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    rows = pr.expand_dims(internal.iota(regions.sizes[0]), 1)
    images = pr.sum(rows >= pr.cumulative_sum(cast(counts, INT64)), axis=1)
    bins = (pooled_height, pooled_width)
    return roi_align(x, regions * spatial_scale, images, bins, max(sampling_ratio, 0), aligned, largest=False)


@converts("yolo_box")
def _(
    x: Tensor,
    image_sizes: Tensor,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Tensor, Tensor]:
    shapes = [(width / downsample_ratio, height / downsample_ratio) for width, height in _pairs(anchors)]
    overlap_weight = iou_aware_factor if iou_aware else None
    return boxes.yolo_boxes(
        x, image_sizes, shapes, class_num, conf_thresh, clip_bbox, scale_x_y, overlap_weight
    )


def _pairs(numbers: list[int]) -> Any:
    return zip(numbers[::2], numbers[1::2], strict=True)


@converts("prior_box")
def _(
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Tensor, Tensor]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    shapes = []
    for i, size in enumerate(min_sizes):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        larger = [(math.sqrt(size * largest),) * 2 for largest in max_sizes[i : i + 1]]
        shapes += [own[0], *larger, *own[1:]] if min_max_aspect_ratios_order else [*own, *larger]
    steps = (step_w, step_h) if step_w and step_h else None
    priors = cast(boxes.prior_boxes(x.sizes[2:], image.sizes[2:], shapes, steps, offset), x.dtype)
    return pr.clip(priors, 0, 1) if clip else priors, pr.broadcast_to(pr.asarray(variances), priors.sizes)


@converts("box_coder")
def _(
    priors: Tensor,
    variances: Any,
    targets: Tensor,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: list[float],
) -> Tensor:
    decodes = choose({"decode_center_size": True, "encode_center_size": False}, code_type, "its type")
    if variances is None:
        variances = pr.asarray([variance or [1.0] * 4], dtype=priors.dtype)
    if not decodes:
        return boxes.encode_boxes(pr.expand_dims(targets, 1), priors, not box_normalized) / variances
    priors, variances = (pr.expand_dims(x, axis) for x in (priors, variances))
    return boxes.decode_boxes(targets * variances, priors, not box_normalized)


@converts("nms")
def _(corners: Tensor, *, threshold: float) -> Tensor:
    # The boxes come best first.
    scores = -cast(internal.iota(corners.sizes[0]), FLOAT64)[None, None]
    everything = pr.ones_like(scores, dtype=bool)
    return boxes.suppress(corners[None], scores, everything, None, threshold, False)[:, 2]


def _foreground(scores: Tensor, threshold: float, background: int) -> Tensor:
    if scores.ndim != 3:
        raise UnsupportedError("only scores of shape (images, classes, boxes) are supported")
    return (scores > threshold) & pr.expand_dims(internal.iota(scores.sizes[1]) != background, 1)


def _detections(corners: Tensor, found: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of (class, score, box), each box's place among those of all images, and each image's count."""
    (image, kind, box), (images, count, _) = pr.unstack(found, axis=1), corners.sizes
    rows = pr.column_stack([cast(kind, scores.dtype), scores, corners[image, box]])
    return rows, pr.expand_dims(image * count + box, 1), pr.segment_sum(pr.ones_like(image), image, images)


def _limit(count: int) -> int | None:
    return None if count < 0 else count


@converts("multiclass_nms3")
def _(
    corners: Tensor,
    scores: Tensor,
    counts: Any = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Tensor, Tensor, Tensor]:
    if nms_eta < 1 or corners.sizes[-1] in (8, 16, 24, 32):
        raise UnsupportedError("polygons and an adaptive threshold (nms_eta < 1) are not supported")
    alive = _foreground(scores, score_threshold, background_label)
    found = boxes.suppress(
        corners, scores, alive, _limit(keep_top_k), nms_threshold, not normalized, _limit(nms_top_k)
    )
    found_scores = scores[tuple(pr.unstack(found, axis=1))]
    kept = pr.sort(boxes.best_of_each(found[:, 0], found_scores, _limit(keep_top_k)))
    return _detections(corners, found[kept], found_scores[kept])


@converts("matrix_nms")
def _(
    corners: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    alive = _foreground(scores, score_threshold, background_label)
    sigma = gaussian_sigma if use_gaussian else None
    found, decayed = boxes.decay(
        corners, scores, alive, post_threshold, sigma, not normalized, _limit(nms_top_k)
    )
    kept = boxes.best_of_each(found[:, 0], decayed, _limit(keep_top_k))
    return _detections(corners, found[kept], decayed[kept])
