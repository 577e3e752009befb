"""The benchmark's rows. Each is written once, over a `Kit` of array functions and transforms."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np


@dataclass
class Workload:
    family: str
    forms: dict[str, Callable]
    """Ways to write it: each takes a kit and gives the function to time. A peer gets its fastest."""
    arguments: Callable[[], tuple]
    shapes: dict[str, str] = field(default_factory=dict)
    flops: float = 0
    """Of the matmuls in a derivation by hand."""
    inductor_forms: tuple[str, ...] | None = None
    """The forms that are worth Inductor's compile time, if not all."""


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def layers(widths, dtype=np.float32):
    return [
        (normal(i, a, b, dtype=dtype) * a**-0.5, normal(i + 50, b, dtype=dtype) * 0.1)
        for i, (a, b) in enumerate(pairwise(widths))
    ]


def mlp(activation, params, x):
    for w, b in params[:-1]:
        x = activation(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


def matmul_flops(widths, rows):
    return 2 * rows * sum(a * b for a, b in pairwise(widths))


# Derivative training. `d(f, i)` is the derivative of a batched scalar field by coordinate i.


def by_jvp(kit):
    def d(f, i):
        return lambda x: kit.jvp(f, (x,), (kit.unit_like(x, i),))[1]

    return d


def by_grad(kit):
    def d(f, i):
        return lambda x: kit.grad(lambda x: f(x).sum())(x)[:, i]

    return d


def burgers(d, u, x):
    return d(u, 0)(x) + u(x) * d(u, 1)(x) - 0.01 * d(d(u, 1), 1)(x)


def biharmonic(d, u, x):
    def laplace(f):
        return lambda x: d(d(f, 0), 0)(x) + d(d(f, 1), 1)(x)

    return laplace(laplace(u))(x) - x[:, 0]


def poisson(d, u, x):
    return sum(d(d(u, i), i)(x) for i in range(x.shape[1])) - x[:, 0]


def allen_cahn(d, u, x):
    return d(u, 0)(x) - 1e-4 * d(d(u, 1), 1)(x) + 5 * u(x) ** 3 - 5 * u(x)


def korteweg_de_vries(d, u, x):
    return d(u, 0)(x) + 6 * u(x) * d(u, 1)(x) + d(d(d(u, 1), 1), 1)(x)


def wave(d, u, x):
    return d(d(u, 0), 0)(x) - d(d(u, 1), 1)(x) - d(d(u, 2), 2)(x)


def biharmonic_by_laplacian(kit, u, x):
    return kit.vmap(kit.laplacian(kit.laplacian(u)))(x) - x[:, 0]


def poisson_by_laplacian(kit, u, x):
    return kit.vmap(kit.laplacian(u))(x) - x[:, 0]


def pinn(residual, widths, points, passes, activation="tanh", dtype=np.float32, by_laplacian=None):
    """`passes` counts the derivatives of the network that the residual needs, with the value itself."""

    def form(residual_of, kit):
        def loss(params, x):
            def u(x):
                return mlp(getattr(kit, activation), params, x)[..., 0]

            return (residual_of(kit, u, x) ** 2).mean()

        return kit.grad(loss)

    forms = {
        "jvp": partial(form, lambda kit, u, x: residual(by_jvp(kit), u, x)),
        "grad": partial(form, lambda kit, u, x: residual(by_grad(kit), u, x)),
    }
    if by_laplacian:
        forms["laplacian"] = partial(form, by_laplacian)
    return Workload(
        "derivative training",
        forms,
        lambda: (layers(widths, dtype), normal(99, points, widths[0], dtype=dtype)),
        {"x": "n, _"},
        3 * passes * matmul_flops(widths, points),
        ("laplacian",) if by_laplacian else ("jvp",),
    )


def force_matching(atoms, edges, width, activation="silu"):
    widths = [16, width, width, 1]

    def form(kit):
        def loss(params, positions, senders, receivers, centres, target):
            def energy(positions):
                offset = positions[senders] - positions[receivers]
                distance = kit.sqrt((offset * offset).sum(-1))[:, None]
                pair = mlp(getattr(kit, activation), params, kit.exp(-((distance - centres) ** 2)))[:, 0]
                return kit.tanh(kit.segment_sum(pair, receivers, positions.shape[0]) * 0.1).sum()

            return ((-kit.grad(energy)(positions) - target) ** 2).mean()

        return kit.grad(loss)

    def arguments():
        rng = np.random.default_rng(0)
        receivers = np.sort(rng.integers(0, atoms, edges))
        senders = (receivers + rng.integers(1, atoms, edges)) % atoms
        centres = np.linspace(0, 4, widths[0], dtype=np.float32)
        return layers(widths), normal(1, atoms, 3), senders, receivers, centres, normal(2, atoms, 3)

    shapes = {"positions": "n, 3", "senders": "e", "receivers": "e", "target": "n, 3"}
    return Workload("derivative training", {"grad": form}, arguments, shapes, 6 * matmul_flops(widths, edges))


# Fused chains.


def chain(form, arguments, **shapes):
    return Workload("fused chains", {"plain": form}, arguments, shapes)


def rms_norm(rows, width):
    def form(kit):
        return lambda x, gain: x / kit.sqrt((x * x).mean(-1)[:, None] + 1e-6) * gain

    return chain(form, lambda: (normal(0, rows, width), normal(1, width)), x="n, _")


def layer_norm_gradient(rows, width):
    def form(kit):
        return kit.grad(lambda x, gain, bias, dy: (kit.layer_norm(x, gain, bias) * dy).sum(), (0, 1, 2))

    def arguments():
        return normal(0, rows, width), normal(1, width), normal(2, width), normal(3, rows, width)

    return chain(form, arguments, x="n, _", dy="n, _")


def gelu_gradient(rows, width):
    def form(kit):
        return kit.grad(lambda x, bias, dy: (kit.gelu(x + bias) * dy).sum(), (0, 1))

    return chain(
        form, lambda: (normal(0, rows, width), normal(1, width), normal(2, rows, width)), x="n, _", dy="n, _"
    )


def cross_entropy_gradient(rows, classes):
    def form(kit):
        return kit.grad(lambda logits, labels: kit.cross_entropy(logits, labels))

    def arguments():
        return normal(0, rows, classes), np.random.default_rng(1).integers(0, classes, rows)

    return chain(form, arguments, logits="n, _", labels="n")


# Small calls and loops.


def sgd_step(widths, batch):
    def form(kit):
        def step(params, x, y):
            grads = kit.grad(lambda params: ((mlp(kit.tanh, params, x) - y) ** 2).mean())(params)
            return [(w - 0.01 * dw, b - 0.01 * db) for (w, b), (dw, db) in zip(params, grads)]

        return step

    def arguments():
        return layers(widths), normal(0, batch, widths[0]), normal(1, batch, widths[-1])

    shapes = {"x": "n, _", "y": "n, _"}
    return Workload(
        "small calls and loops", {"plain": form}, arguments, shapes, 3 * matmul_flops(widths, batch)
    )


def lotka_volterra(kit, k, y):
    return kit.stack([k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]])


def lorenz(kit, k, y):
    return kit.stack([k[0] * (y[1] - y[0]), y[0] * (k[1] - y[2]) - y[1], y[0] * y[1] - k[2] * k[3] * y[2]])


def rk4_gradient(field, size, steps, h=0.01):
    def form(kit):
        def loss(k, start, observed):
            def step(y, seen):
                a = field(kit, k, y)
                b = field(kit, k, y + h / 2 * a)
                c = field(kit, k, y + h / 2 * b)
                y = y + h / 6 * (a + 2 * b + 2 * c + field(kit, k, y + h * c))
                return y, ((y - seen) ** 2).sum()

            return kit.scan(step, start, observed)[1].mean()

        return kit.grad(loss)

    def arguments():
        return np.array([1.5, 1.0, 1.0, 3.0]), np.ones(size), normal(0, steps, size, dtype=np.float64)

    # Inductor would compile every step of the loop.
    return Workload("small calls and loops", {"plain": form}, arguments, {"observed": "n, _"}, 0, ())


# Transformer training.


def transformer_gradient(blocks, width, heads, batch, tokens):
    def spelt_out(kit, q, k, v):
        return kit.softmax(q @ k.swapaxes(2, 3) * (width // heads) ** -0.5) @ v

    def form(attention, kit):
        def block(p, x):
            def split(name):
                return (
                    (normed @ p[name][0] + p[name][1])
                    .reshape(-1, tokens, heads, width // heads)
                    .swapaxes(1, 2)
                )

            normed = kit.layer_norm(x, *p["norm1"])
            x = (
                x
                + attention(kit, *map(split, "qkv")).swapaxes(1, 2).reshape(-1, tokens, width) @ p["o"][0]
                + p["o"][1]
            )
            return x + mlp(kit.gelu, p["mlp"], kit.layer_norm(x, *p["norm2"]))

        def loss(params, x):
            for p in params:
                x = block(p, x)
            return (x * x).mean()

        return kit.grad(loss)

    def arguments():
        norms = {name: (1 + normal(0, width) * 0.1, normal(1, width) * 0.1) for name in ("norm1", "norm2")}
        one = {**dict(zip("qkvo", layers([width] * 5))), **norms, "mlp": layers([width, 4 * width, width])}
        return [one] * blocks, normal(2, batch, tokens, width)

    flops = 3 * blocks * batch * tokens * (24 * width**2 + 4 * tokens * width)
    forms = {
        "plain": partial(form, spelt_out),
        "attention": partial(form, lambda kit, *qkv: kit.attention(*qkv)),
    }
    return Workload("transformer training", forms, arguments, {"x": "n, _, _"}, flops, ("attention",))


# Matrix products.


def matmul(rows, inner, columns, batch=(), transposed="", dtype=np.float32):
    """`transposed` names the operands, of "a" and "b", that are stored the other way round."""

    def flip(name, x):
        return x.swapaxes(-1, -2) if name in transposed else x

    def arguments():
        a, b = normal(0, *batch, rows, inner, dtype=dtype), normal(1, *batch, inner, columns, dtype=dtype)
        return flip("a", a).copy(), flip("b", b).copy()

    rest = ", _" * (len(batch) + 1)
    shapes = {"a": "n" + rest, "b": "n" + rest} if batch else {"a": "_, n" if "a" in transposed else "n, _"}
    forms = {"plain": lambda kit: lambda a, b: flip("a", a) @ flip("b", b)}
    return Workload("matmul", forms, arguments, shapes, 2 * math.prod(batch) * rows * inner * columns)


ROWS = {
    "Burgers": pinn(burgers, [2, 32, 32, 32, 32, 1], 4096, passes=4),
    "biharmonic": pinn(biharmonic, [2, 32, 32, 32, 1], 2048, passes=9, by_laplacian=biharmonic_by_laplacian),
    "Laplacian, 16-D": pinn(poisson, [16, 64, 64, 64, 1], 1024, passes=18, by_laplacian=poisson_by_laplacian),
    "force matching": force_matching(512, 16384, 64),
    "RMSNorm": rms_norm(2048, 768),
    "layer norm gradient": layer_norm_gradient(2048, 768),
    "GELU gradient": gelu_gradient(1024, 1536),
    "cross-entropy gradient": cross_entropy_gradient(512, 8000),
    "SGD step": sgd_step([16, 64, 64, 1], 32),
    "RK4 gradient": rk4_gradient(lotka_volterra, 2, 1000),
    "transformer gradient": transformer_gradient(2, 128, 4, 8, 128),
}

# The same families at other widths, depths, activations, dtypes and sizes.
VARIATIONS = {
    "Burgers, 8 x 20": pinn(burgers, [2, *[20] * 8, 1], 10_000, passes=4),
    "Burgers, 1 point": pinn(burgers, [2, 50, 50, 1], 1, passes=4),
    "Allen-Cahn, 256 wide": pinn(allen_cahn, [2, 256, 256, 256, 1], 3001, passes=4, activation="gelu"),
    "KdV, sine, float64": pinn(korteweg_de_vries, [2, 40, 40, 40, 1], 777, 5, "sin", np.float64),
    "wave, 100,000 points": pinn(wave, [3, 24, 24, 1], 100_000, passes=7, activation="softplus"),
    "force matching, 100 wide": force_matching(97, 3011, 100, "tanh"),
    "layer norm gradient, 50 wide": layer_norm_gradient(30_001, 50),
    "cross-entropy gradient, 10 classes": cross_entropy_gradient(65_536, 10),
    "RK4 gradient, Lorenz": rk4_gradient(lorenz, 3, 5000, h=0.002),
    "transformer gradient, 96 wide": transformer_gradient(3, 96, 6, 5, 77),
}

# Rows x inner size x columns. Both operands are arguments, so nobody can pack one ahead of time.
MATMULS = {
    "64 x 64 x 64": matmul(64, 64, 64),
    "256 x 256 x 256": matmul(256, 256, 256),
    "1024 x 1024 x 1024": matmul(1024, 1024, 1024),
    "2048 x 2048 x 2048": matmul(2048, 2048, 2048),
    "odd, 127 x 255 x 63": matmul(127, 255, 63),
    "odd, 1001 x 997 x 1003": matmul(1001, 997, 1003),
    "one row, 1 x 768 x 3072": matmul(1, 768, 3072),
    "few rows, 12 x 384 x 1536": matmul(12, 384, 1536),
    "one column, 4096 x 1024 x 1": matmul(4096, 1024, 1),
    "few columns, 4096 x 512 x 10": matmul(4096, 512, 10),
    "tall, 65536 x 32 x 32": matmul(65536, 32, 32),
    "shallow, 1024 x 8 x 1024": matmul(1024, 8, 1024),
    "deep, 64 x 16384 x 64": matmul(64, 16384, 64),
    "A transposed, 512 x 512 x 512": matmul(512, 512, 512, transposed="a"),
    "A transposed, 128 x 8192 x 128": matmul(128, 8192, 128, transposed="a"),
    "B transposed, 512 x 512 x 512": matmul(512, 512, 512, transposed="b"),
    "B transposed, 1 x 768 x 3072": matmul(1, 768, 3072, transposed="b"),
    "both transposed, 512 x 512 x 512": matmul(512, 512, 512, transposed="ab"),
    "96 of 128 x 64 x 128, B transposed": matmul(128, 64, 128, (96,), "b"),
    "96 of 128 x 128 x 64": matmul(128, 128, 64, (96,)),
    "1000 of 16 x 16 x 16": matmul(16, 16, 16, (1000,)),
    "100,000 of 3 x 3 x 3": matmul(3, 3, 3, (100_000,)),
    "float64, 256 x 256 x 256": matmul(256, 256, 256, dtype=np.float64),
    "float64, 1024 x 1024 x 1024": matmul(1024, 1024, 1024, dtype=np.float64),
    "float64, 8191 x 41 x 39": matmul(8191, 41, 39, dtype=np.float64),
}
