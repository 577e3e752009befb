"""An expression for each op, over operands that its names stand for. The records supply the regular ones."""

from dataclasses import dataclass

import numpy as np

from primir.ops.registry import operators

SIDES = {"small": 8, "large": 1024}
_NAMESPACES = ("pr", "nn", "linalg", "random")


@dataclass(frozen=True)
class Expression:
    text: str
    torch: str | None = None
    """PyTorch's spelling, where it differs."""
    numpy: str | None = None
    domain: tuple = (-2, 2)
    is_random: bool = False


def operand(name, side, domain):
    """The large `x` is 1024 x 1024, and the others take about as much memory or time."""
    rng, channels, edge = np.random.default_rng(list(name.encode())), max(side // 32, 2), max(side // 16, 6)

    def floats(*shape, domain=domain):
        return rng.uniform(*domain, shape).astype(np.float32)

    def definite(*batch, size):
        root = floats(*batch, size, size) / (2 * size**0.5)
        return root @ root.mT / 4 + np.eye(size, dtype=np.float32)

    makers = {
        "x y z": lambda: floats(side, side),
        "flat": lambda: floats(side * side),
        "points others": lambda: floats(side * side // 4, 3),
        "row gain": lambda: floats(side),
        "taps": lambda: floats(9),
        "ascending": lambda: np.sort(floats(side)),
        "i j": lambda: rng.integers(1, 20, (side, side), np.int32),
        "mask other_mask": lambda: rng.random((side, side)) < 0.5,
        "labels": lambda: rng.integers(0, side, side),
        "places": lambda: rng.integers(0, side, (side, side)),
        "line": lambda: floats(8, channels, edge * edge),
        "image": lambda: floats(8, channels, edge, edge),
        "volume": lambda: floats(8, channels, 4, edge // 2, edge // 2),
        "grid": lambda: floats(8, edge, edge, 2, domain=(-1, 1)),
        "channel": lambda: floats(channels, domain=(0.5, 2)),
        **{f"filter{n}": lambda n=n: floats(channels, channels, *[3] * n) for n in (1, 2, 3)},
        "depthwise": lambda: floats(channels, 1, 3, 3),
        "q k v": lambda: floats(2, 4, side // 4, edge),
        "matrix": lambda: definite(size=side // 2),
        "right": lambda: floats(side // 2, edge),
        "matrices": lambda: definite(side * 8, size=3),
        "blocks": lambda: definite(side // 4, size=16),
        "key": lambda: np.array([0, 1], np.uint32),
    }
    return next((make() for names, make in makers.items() if name in names.split()), None)


def _spelt_alike(*texts):
    return [Expression(text) for text in texts]


def _from_record(name, record):
    definition = record.definition
    required = [spec for spec in definition.operands if not spec.optional]
    traits, path = definition.traits, name if record.namespace == "pr" else f"{record.namespace}.{name}"
    if "reduction" in traits or name in ("argmax", "argmin", "vector_norm"):
        calls = ["(x, axis=1)", "(x, axis=0)", "(points, axis=1)", "(points, axis=0)", "(flat, axis=0)"]
    elif "pool" in name:
        space = ["line", "image", "volume"][int(name[-2]) - 1]
        calls = [f"({space}, 2)"] if "adaptive" in name else [f"({space}, 2)", f"({space}, 3, 2, 1)"]
    elif name.startswith("conv"):
        calls = [f"({['line', 'image', 'volume'][int(name[-2]) - 1]}, filter{name[-2]}, padding=1)"]
    elif name.endswith("softmax"):
        calls = ["(x, 1)", "(x, 0)", "(points, 1)"]
    elif "reduction" in definition.attrs and name not in ("cross_entropy", "nll_loss"):
        calls = ["(x, y, reduction='sum')"]
    elif "elementwise" in traits and name not in ("astype", "where", "clip"):
        names = "ij" if name.startswith("bitwise") else "xy"
        calls = [f"({', '.join(names[: len(required)])})"]
    elif definition.dialect == "matrices" and len(required) == 1:
        calls = ["(matrix)", "(matrices)", "(blocks)"]
    else:
        calls = []
    return [Expression(path + call, domain=record.domain) for call in calls]


_IRREGULAR = [
    *_spelt_alike(
        *("where(mask, x, y)", "clip(x, -1, 1)", "pow(x, 3)", "floor_divide(i, j)", "remainder(i, j)"),
        *("logical_and(mask, other_mask)", "logical_not(mask)", "isnan(x)", "isfinite(x)", "nan_to_num(x)"),
        *("isclose(x, y)", "heaviside(x, y)", "signbit(x)", "reciprocal(x)", "square(x)", "exp2(x)"),
        *("any(x > 2, axis=1)", "all(x < 2, axis=0)", "count_nonzero(mask)", "nansum(x, axis=1)", "sum(i)"),
        *("nanmean(x, axis=0)", "cumsum(x, axis=1)", "cumsum(x, axis=0)", "cumsum(flat, axis=0)"),
        *("diff(x, axis=1)", "cov(x)", "trapezoid(x)", "isin(i, labels[:5])", "searchsorted(ascending, x)"),
        *("argsort(x, stable=True)", "argsort(flat, stable=True)", "argsort(points, stable=True)"),
        *("argwhere(mask)", "x[mask]", "x[labels]", "x[:, labels]", "row[places]", "x[::2, 1::3] * 2"),
        *("reshape(x, (-1, 4)) * 2", "broadcast_to(row, x.shape) * 2", "x.T", "x.T + y", "x + row[:, None]"),
        *("moveaxis(image, 1, 3)", "points.T", "concat([x, y], axis=0)", "concat([x, y], axis=1)"),
        *("stack([x, y], axis=-1)", "flip(x, (1,))", "roll(x, 3, 1)", "tile(row, (len(row), 1))", "rot90(x)"),
        *("tril(x)", "diag(row)", "diagonal(x)", "zeros_like(x)", "outer(row, gain)", "kron(row, gain)"),
        *("matmul(x, y)", "matmul(x, row)", "linalg.vecdot(x, y)", "linalg.cross(points, others)"),
        *("einsum('bij,bjk->bik', blocks, blocks)", "einsum('ij,ij->j', x, y)", "tensordot(x, y, 2)"),
        *("linalg.solve(matrix, right)", "linalg.solve(matrices, matrices)", "linalg.solve(blocks, blocks)"),
        *("linalg.matrix_power(matrix, 5)", "linalg.matrix_norm(x)", "polyval(taps, x)"),
        *("convolve(flat, taps)", "interp(x, ascending, row)", "ptp(x, axis=1)", "gradient(x, axis=1)"),
        *("nn.linear(x, y, row)", "nn.embedding(labels, x)", "nn.glu(x)", "nn.prelu(image, channel)"),
        *("nn.gelu(x, approximate='tanh')", "nn.one_hot(labels, len(x))", "nn.normalize(x)"),
        *("nn.layer_norm(x, row.shape, gain, row)", "nn.rms_norm(x, row.shape, gain)"),
        *("nn.group_norm(image, 2, channel)", "nn.instance_norm(image)", "nn.cosine_similarity(x, y)"),
        *("nn.batch_norm(image, channel, channel)", "nn.batch_norm(image, None, None, training=True)"),
        *("nn.cross_entropy(x, labels)", "nn.nll_loss(x, labels)", "nn.pad(x, (1, 2, 3, 4))"),
        *("nn.pad(image, (1, 1, 1, 1), 'reflect')", "nn.grid_sample(image, grid, align_corners=False)"),
        *(
            "nn.conv2d(image, depthwise, padding=1, groups=len(depthwise))",
            "nn.adaptive_avg_pool2d(image, 3)",
        ),
        *(f"nn.interpolate(image, None, 2, {mode!r})" for mode in ("nearest", "bilinear", "bicubic")),
        *(
            "nn.scaled_dot_product_attention(q, k, v)",
            "nn.scaled_dot_product_attention(q, k, v, is_causal=True)",
        ),
    ),
    Expression("cumprod(x, axis=1)", domain=(0.9, 1.1)),
    Expression("astype(x, int32)", "x.to(int32)"),
    Expression("astype(x, float16)", "x.to(float16)"),
    Expression("permute_dims(image, (0, 2, 1, 3))", "permute(image, (0, 2, 1, 3))"),
    Expression("repeat(x, 2, axis=1)", "repeat_interleave(x, 2, 1)"),
    Expression("take_along_axis(x, places, axis=1)", "gather(x, 1, places)"),
    Expression("segment_sum(x, labels, len(x))", "zeros_like(x).index_add_(0, labels, x)"),
    Expression(
        "segment_sum(flat, places.ravel(), len(x))", "zeros_like(x[0]).scatter_add_(0, places.ravel(), flat)"
    ),
    Expression("at(x)[:, 1].set(row)", "select_scatter(x, row, 1, 1)"),
    *(Expression(f"sort({name})", f"sort({name})[0]") for name in ("x", "flat", "points")),
    *(Expression(f"top_k({name}, 5)[0]", f"topk({name}, 5)[0]") for name in ("x", "flat")),
    Expression("median(x, axis=1)", "quantile(x, 0.5, 1)"),
    Expression("unique_values(i)", "unique(i)", "unique(i)"),
    Expression("nonzero(mask)", "nonzero(mask, as_tuple=True)"),
    Expression(
        "linalg.solve_triangular(matrix, right)", "linalg.solve_triangular(matrix, right, upper=True)"
    ),
    Expression("nn.dropout(key, x)", "nn.dropout(x)", is_random=True),
    Expression(
        "random.uniform(key, x.shape)", "rand_like(x)", "rng.random(x.shape, float32)", is_random=True
    ),
    Expression(
        "random.normal(key, x.shape)",
        "randn_like(x)",
        "rng.standard_normal(x.shape, float32)",
        is_random=True,
    ),
    Expression(
        "random.randint(key, x.shape, 0, 9)",
        "randint(9, x.shape)",
        "rng.integers(0, 9, x.shape)",
        is_random=True,
    ),
    Expression(
        "random.permutation(key, flat)", "flat[randperm(len(flat))]", "rng.permutation(flat)", is_random=True
    ),
]


def public_records():
    records = {name: op.record for name, op in sorted(operators.items())}
    return {name: record for name, record in records.items() if record.namespace in _NAMESPACES}


def expressions():
    return [e for name, record in public_records().items() for e in _from_record(name, record)] + _IRREGULAR
