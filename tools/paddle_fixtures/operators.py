"""Single ops, a family to a model."""

import paddle
import paddle.nn.functional as F
from paddle.vision import ops

from paddle_fixtures.case import Input, case

MATRICES = [{"n": 4, "m": 6}, {"n": 3, "m": 9}]
IMAGES = [{"n": 1, "h": 6, "w": 7}, {"n": 2, "h": 5, "w": 4}]


def arithmetic(x, y, i):
    j = i.abs() + 1
    return [
        *(x / y, x % y, x // y, i // -j, i % j, i / j, 2 - x * 3, i * 2 + 1, x**2, 2**x, x.abs().rsqrt()),
        *(x.maximum(y), x.clip(-1, 0.5), x.clip(min=0), (x * 2).round(), x.sign(), x.erf(), x.floor()),
        *((x > y) & ~(i == 0), paddle.where(x <= 0, y, x), x.masked_fill(i > 0, float("-inf"))),
        *(
            x.astype("int64"),
            i.astype("bool"),
            paddle.add_n([x, x]),
            paddle.scale(x, 2, 1, False),
            x.lerp(y, 0.3),
        ),
    ]


def activations(x):
    plain = "relu relu6 sigmoid silu swish mish gelu elu selu celu softplus softsign log_sigmoid hardswish"
    plain += " hardsigmoid hardtanh hardshrink softshrink tanhshrink leaky_relu thresholded_relu log_softmax"
    return [
        *(getattr(F, name)(x) for name in plain.split()),
        *(F.gelu(x, True), F.hardsigmoid(x, 0.2), F.softplus(x, 2, 5), F.glu(x), F.normalize(x), x.stanh()),
        F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
    ]


def reductions(x):
    return [
        *(x.sum(), (x > 0).sum(0), x.mean(-1, keepdim=True), x.max(0), x.amin(), x.prod(1), x.logsumexp(1)),
        *((x > 0).all(0), (x > 1).any(), x.argmax(1), x.argmin(), x.cumsum(1), x.cumsum(), x.cumprod(0)),
        *(x.topk(2, axis=0, largest=False), x.sort(descending=True), x.argsort(0), x.norm(), x.norm(1, 1)),
        *(x.floor().unique(return_inverse=True, return_counts=True), paddle.einsum("ij,kj->ik", x, x)),
        paddle.matmul(x, x, transpose_x=True),
    ]


def shapes(x):
    n, m = x.shape
    half = paddle.shape(x).astype("int32")[1] // 3
    return [
        *(x.reshape([0, -1, 3]), x.reshape([-1, half]), x.unsqueeze([0, -1]).squeeze(0), x.T.flatten()),
        *(x.tile([2, 1]), x[:1].expand([2, n, -1]), x.split([1, -1, 2], 1), x.chunk(3, 1), x.flip(0)),
        *(x.roll(-2, 1), x.tril(-1), paddle.stack([x, x], -1).unbind(2), x.repeat_interleave(2, 0)),
        *(F.pad(x, [1, 0, 0, 2], value=3.0), paddle.meshgrid(paddle.arange(n), paddle.arange(1, m, 2))),
        *(paddle.linspace(0, 1, m), paddle.eye(n), paddle.to_tensor([[1.5, float("inf")]]), x.numel()),
    ]


def indexing(x, i):
    written, masked = x.clone(), x.clone()
    written[1:, ::2] = 7.0
    written[-1] = x[0]
    masked[x > 0] = 0.0
    distinct = paddle.to_tensor([2, 0])
    return [
        *(x[-1], x[:, 1:-2], x[:, : x.shape[0]], x[::-1, 1::2], x[None, ..., i[0]], x[i[0] : i[1] + 2], x[i]),
        *(x[i, i], x[x > 0], (x > 1).nonzero(), x.gather(i, 1), x.gather_nd(paddle.stack([i, i], 1))),
        *(x.take_along_axis(x.argsort(1), 1), x.index_select(i), F.one_hot(i, 4), written, masked),
        *(x.scatter(distinct, x[:2]), x.scatter(i, x[i], overwrite=False), x.index_add(i, 0, x[i])),
        x.put_along_axis(x.argmax(1, keepdim=True), 1.0, 1, "add"),
    ]


def windows(x, kernel):
    last = x.transpose([0, 2, 3, 1])
    return [
        F.conv2d(x, kernel, padding=[1, 0, 2, 1], dilation=[2, 1]),
        F.conv2d(last, kernel, stride=2, padding="SAME", data_format="NHWC"),
        F.conv1d(x[:, :, 0], kernel[:, :, 0], padding=1),
        F.conv2d_transpose(x, kernel, stride=2, padding=1, output_padding=[1, 0], groups=2),
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, exclusive=False),
        F.avg_pool2d(last, 3, 2, "SAME", data_format="NHWC"),
        F.adaptive_avg_pool2d(x, [2, 3]),
        F.adaptive_max_pool2d(x, 3),
        F.pad(x, [1, 2, 0, 1], "reflect"),
        F.unfold(x, [2, 3], 2, 1),
        F.pixel_shuffle(x.tile([1, 2, 1, 1]), 2),
        F.instance_norm(x),
    ]


def resizing(x, theta):
    return [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=[4, 9]),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, size=[3, 8], mode="bilinear", align_corners=True),
        F.interpolate(x, size=[x.shape[3], x.shape[2]], mode="bilinear", align_mode=1),
        F.interpolate(x, size=[8, 3], mode="bicubic"),
        F.grid_sample(x, F.affine_grid(theta, [x.shape[0], 1, 3, 4])),
    ]


def quirks(x):
    """Where Paddle differs from its peers, or declares a wrong type."""
    return [
        F.interpolate(paddle.arange(14, dtype="float32").reshape([1, 1, 1, 14]), size=[1, 46]),
        F.interpolate(x, size=[1, 3], mode="bilinear"),
        F.interpolate(x, size=[1, 3], mode="bicubic"),
        F.interpolate(x, scale_factor=1.1, mode="bilinear"),
        F.avg_pool2d(x, 3, 2, [0, 1, 1, 0], exclusive=False),
        F.max_pool2d(x, 3, 2, 1, return_mask=True),
        F.conv2d_transpose(x, paddle.ones([1, 1, 3, 3]), stride=2, padding="SAME", dilation=2),
        *(paddle.arange(0, 2.1, 0.7, "float32"), x.astype("int64").exp(), x.equal_all(x)),
    ]


def detector(x, sizes):
    boxes, scores = ops.yolo_box(x, sizes, [10, 13, 16, 30], 3, 0.2, 8, scale_x_y=1.1)
    scores = scores.transpose([0, 2, 1])
    priors, variances = ops.prior_box(x, x.tile([1, 1, 8, 8]), [4.0], [9.0], [2.0], flip=True, clip=True)
    priors, variances = priors.reshape([-1, 4]), variances.reshape([-1, 4])
    regions = boxes[:, :2].reshape([-1, 4])
    return [
        paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.1, 8, 7, 0.3, False, 1.0, -1),
        ops.matrix_nms(boxes, scores, 0.1, 0.1, 8, 7, return_index=True),
        ops.box_coder(priors, variances, priors.sin()[None], "decode_center_size"),
        ops.roi_align(x[:, :2], regions, paddle.full([x.shape[0]], 2, "int32"), 2, 1 / 16),
    ]


CASES = [
    case(arithmetic, MATRICES, x="n m", y="m", i=Input("n m", "int32", -9, 9)),
    case(activations, MATRICES[:1], x=Input("n m", low=-7, high=7)),
    case(reductions, MATRICES, x="n m"),
    case(shapes, MATRICES, x="n m"),
    case(indexing, MATRICES, x="n m", i=Input("5", "int64", 0, 3)),
    case(windows, IMAGES, x="n 2 h w", kernel="2 2 2 3"),
    case(resizing, IMAGES, x="n 1 h w", theta=Input("n 2 3", low=-1, high=1)),
    case(quirks, IMAGES, x="n 1 h w"),
    case(
        detector,
        [{"n": 2, "h": 2, "w": 3}, {"n": 1, "h": 3, "w": 3}],
        x="n 16 h w",
        sizes=Input("n 2", "int32", 30, 60),
    ),
]
