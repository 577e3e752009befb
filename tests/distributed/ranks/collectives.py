"""The collectives, their derivatives and their order, against NumPy."""

import ml_dtypes
import numpy as np
from cases import RANK, SIZE, assert_same, interpreted, normal, raises, run

import primir as pr
import primir.distributed as dist

ALL = normal(0, SIZE, 2 * SIZE, 3)
MINE = ALL[RANK]
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def ring(x):
    sent = dist.send(x, NEXT)
    return dist.recv(x, PREVIOUS) + sent


# Each with what it gives on all ranks together, as one function of all their arrays.
FORMS = [
    (dist.all_reduce, lambda xs: [xs.sum(0)] * SIZE),
    (lambda x: dist.all_reduce(x, "mean"), lambda xs: [xs.mean(0)] * SIZE),
    (lambda x: dist.all_reduce(x, "max"), lambda xs: [xs.max(0)] * SIZE),
    (lambda x: dist.all_gather(x, -1), lambda xs: [np.concatenate(list(xs), 1)] * SIZE),
    (dist.reduce_scatter, lambda xs: list(xs.sum(0).reshape(SIZE, 2, 3))),
    (lambda x: dist.broadcast(x, SIZE - 1), lambda xs: [xs[-1]] * SIZE),
    (ring, lambda xs: [xs[rank - 1] for rank in range(SIZE)]),
]


def case_values_and_derivatives():
    for collective, together in FORMS:
        assert_same(collective(MINE), together(ALL)[RANK])

        def loss(x, collective=collective):
            return pr.sum(pr.sin(collective(x * x) * (RANK + 1)))

        def total(xs, together=together):
            return sum(pr.sum(pr.sin(y * (rank + 1))) for rank, y in enumerate(together(xs * xs)))

        def curvature(f):
            return pr.grad(lambda x: pr.sum(pr.grad(f)(x) ** 2))

        assert_same(pr.grad(loss)(MINE), pr.grad(total)(ALL)[RANK])
        assert_same(curvature(loss)(MINE), curvature(total)(ALL)[RANK])
        tangents = normal(1, *ALL.shape)
        slope = pr.jvp(collective, (MINE,), (tangents[RANK],))[1]
        assert_same(slope, pr.jvp(together, (ALL,), (tangents,))[1][RANK])
        assert_same(pr.vmap(collective)(np.stack([MINE, 2 * MINE]))[1], together(2 * ALL)[RANK])


def case_native_code_with_symbolic_sizes():
    every = pr.jit(lambda x: [collective(x) for collective, _ in FORMS[:4] + FORMS[5:]], shapes={"x": "n, 3"})
    for rows in (3, 0, 1):
        expected = [together(ALL[:, :rows])[RANK] for _, together in FORMS[:4] + FORMS[5:]]
        assert_same(every(MINE[:rows]), expected)
    assert every.compilations == 1


def case_a_model_across_two_ranks():
    x, w = normal(2, 5, 3), normal(3, 2, 3, 3)

    def first(w):
        return dist.send(pr.tanh(x @ w), 1)

    def second(w):
        return pr.sum((dist.recv(x, 0, after=w) @ w) ** 2)

    if RANK < 2 <= SIZE:
        expected = pr.grad(lambda w: pr.sum((pr.tanh(x @ w[0]) @ w[1]) ** 2))(w)
        assert_same(pr.jit(pr.grad([first, second][RANK]))(w[RANK]), expected[RANK])


def case_dtypes_and_uneven_lengths():
    for dtype in (np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, bool):
        x = np.arange(SIZE * 4).reshape(SIZE, 4).astype(dtype)
        assert_same(dist.all_reduce({"x": x[RANK]}), {"x": x.sum(0, dtype)})
        assert_same(dist.all_reduce(x[RANK], "min"), x.min(0))
        assert_same(dist.all_gather(x[RANK]), x.ravel())
    assert_same(dist.all_reduce(RANK + 1.0, "prod"), np.prod(np.arange(1.0, SIZE + 1)))
    assert np.isnan(dist.all_reduce(np.where(np.arange(SIZE) == RANK, np.nan, 1), "max")).all()
    total = sum(range(SIZE))
    assert_same(dist.all_gather(np.full(RANK, RANK), size=total), np.repeat(range(SIZE), range(SIZE)))
    part = dist.reduce_scatter(np.arange(total), size=RANK)
    assert_same(part, SIZE * np.arange(total)[sum(range(RANK)) :][:RANK])
    large = normal(RANK, 1 << 18)
    assert_same(ring(large), normal(PREVIOUS, 1 << 18))


def case_order_survives_every_pass():
    def loss(w, x):
        dist.broadcast(w)  # Unused.
        first, second = dist.all_reduce(w), dist.all_reduce(w)
        hidden = dist.all_reduce(pr.tanh(x @ first), "sum")
        dist.all_gather(w[0])
        return pr.mean(pr.tanh(hidden @ second) ** 2)

    def order(program):
        return [(op.name, op.results[0].type.ndim) for op in program.graph.walk() if op.has("ordered")]

    w, x = normal(4, 8, 8) / 8, normal(5, 300, 8)
    program = pr.decompose(pr.trace(pr.grad(loss), w, pr.TensorType("n, 8", "float64")))
    expected = [("broadcast", 2), *[("all_reduce", 2)] * 3, ("all_gather", 1), *[("all_reduce", 2)] * 3]
    assert order(program) == expected
    oracle = pr.grad(lambda w: pr.mean(pr.tanh(SIZE * pr.tanh(x @ w * SIZE) @ w * SIZE) ** 2))(w)
    for change in (pr.simplify, pr.recompute, pr.lower, lambda program: pr.parse(str(program))):
        assert order(change(program)) == expected
    assert_same(program(w, x), oracle)


def case_mistakes():
    with raises(ValueError, "op is mean or one of"):
        dist.all_reduce(MINE, "avg")
    with raises(ValueError, f"no rank {SIZE}"):
        dist.broadcast(MINE, SIZE)
    if SIZE == 1:
        return
    with raises(dist.RankError, "all_reduce(float64["):
        dist.all_reduce(np.ones(RANK))
    with raises(dist.RankError, "something else"):
        interpreted(dist.broadcast if RANK else dist.all_reduce)(MINE)
    with raises(ValueError, "needs size="):
        dist.all_gather(np.ones(RANK**2 + 1), size=1)
    with raises(ValueError, "evenly"):
        dist.reduce_scatter(np.ones(SIZE + 1))
    dist.send(MINE, NEXT)
    with raises(dist.RankError, "another type"):
        dist.recv(MINE.T, PREVIOUS)
    assert_same(ring(MINE), ALL[PREVIOUS])


run(globals())
