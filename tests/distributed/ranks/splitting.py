"""Many kinds of step, each against the same function in one process, and what must be refused."""

import numpy as np
from cases import RANK, SIZE, assert_same, interpreted, normal, raises, run

import primir as pr
import primir.distributed as dist

W, V, X = normal(0, 4, 6), normal(1, 6, 3), normal(2, 7, 4)
LABELS = np.array([0, 2, 1, 1, 0, 2, 2])
KEY = pr.random.key(3)


def hidden(w, x):
    with pr.guard(chunk_id=0):
        return pr.tanh(x @ w[0])


def logits(w, h):
    with pr.guard(chunk_id=1):
        return h @ w[1]


def network(w, x):
    return logits(w, hidden(w, x))


def check(function, *args, batch, pipelined=True, tolerance=1e-11):
    expected = interpreted(function)(*args)
    steps = [dist.data_parallel(interpreted(function), batch=batch, micro_batches=m) for m in (1, 3)]
    steps += [dist.pipeline(interpreted(function), batch=batch, micro_batches=3)] if pipelined else []
    for step in steps:
        assert_same(step(*args), expected, tolerance)
    return steps[0]


def check_loss(loss, x=X, y=LABELS, w=(W, V), **options):
    return check(pr.value_and_grad(loss), w, x, y, batch=(1, 2), **options)


def collectives(step, *args):
    return [op.result.type.numel for op in step.program(*args).ops if op.has("ordered")]


def case_a_weighted_mean_needs_only_its_count_first():
    labels = np.array([-100, -100, -100, -100, 0, 2, 1])
    step = check_loss(lambda w, x, y: pr.nn.cross_entropy(network(w, x), y), y=labels)
    assert collectives(step, (W, V), X, labels) == [1, W.size + V.size + 2]


def case_the_loss_and_its_gradient_stay_one_tile_group():
    step = dist.data_parallel(
        interpreted(pr.value_and_grad(lambda w, x: pr.mean(network(w, x) ** 2))), batch=1
    )
    lowered = pr.lower(step.program((normal(0, 4, 32), normal(1, 32, 8)), X))
    names = [op.attrs.get("op_name", op.name) for op in lowered.ops]
    assert [name for name in names if name in ("tile", "matmul", "all_reduce")] == ["tile", "all_reduce"]


def case_losses_that_are_not_means():
    check_loss(lambda w, x, y: pr.sqrt(pr.sum(network(w, x) ** 2)) + pr.sum(w[0] ** 2) / len(x))
    check_loss(lambda w, x, y: pr.max(network(w, x)) + pr.logsumexp(network(w, x)[:, 0]))


def case_batch_norm_sees_the_whole_batch():
    check_loss(
        lambda w, x, y: pr.mean(logits(w, pr.nn.batch_norm(hidden(w, x), None, None, training=True)) ** 4)
    )


def case_random_numbers_are_those_of_one_process():
    def loss(w, x, y):
        noise = pr.random.normal(KEY, (3, x.shape[0]), "float64").T
        return pr.mean(logits(w, pr.nn.dropout(KEY, hidden(w, x), 0.5)) * noise)

    check_loss(loss)


def case_indexing():
    check_loss(lambda w, x, y: -pr.mean(pr.nn.log_softmax(network(w, x))[pr.arange(x.shape[0]), y]))
    check_loss(lambda w, x, y: pr.mean(pr.sort(network(w, x + w[0].T[y, :]))[:, np.array([2, 0])] ** 2))
    check_loss(lambda w, x, y: pr.sum(pr.tanh(w[1][:3].at[y].add(network(w, x)))))


def case_derivatives_in_the_loss_and_two_batches():
    def loss(w, inside, border):
        def u(x):
            return network(w, x)[..., 0]

        slope = pr.grad(lambda x: u(x).sum())(inside)
        return pr.mean((pr.vmap(pr.laplacian(u))(inside) + slope[:, 0]) ** 2) + pr.mean(u(border) ** 2)

    check_loss(loss, y=normal(5, 2, 4))
    check_loss(lambda w, x, y: pr.mean(pr.vmap(pr.jacfwd(lambda x: network(w, x)))(x) ** 2))


def case_loops_branches_and_checkpoints():
    def recurrent(w, x, y):
        def advance(h, t):
            h = pr.tanh(h @ w[0][:, :4] + t)
            return h, pr.mean(h**2)

        return pr.scan(advance, x, pr.arange(3.0))[1].sum()

    check_loss(recurrent, pipelined=False)
    check_loss(
        lambda w, x, y: pr.cond(w[0].sum() < 9, lambda: pr.mean(network(w, x)), lambda: pr.sum(x @ w[0])),
        pipelined=False,
    )
    check_loss(lambda w, x, y: pr.mean(pr.checkpoint(network)(w, x) ** 2))


def case_convolution_and_attention():
    def loss(w, x, y):
        with pr.guard(chunk_id=0):
            h = pr.nn.max_pool2d(pr.nn.conv2d(x, w[0], padding=1), 2).reshape(x.shape[0], 1, 2, 4)
        with pr.guard(chunk_id=1):
            h = pr.nn.layer_norm(pr.nn.scaled_dot_product_attention(h, h @ w[1], h, is_causal=True), (4,))
        return pr.mean(h[..., 0] ** 3)

    check_loss(loss, normal(6, 7, 1, 4, 4), w=(normal(7, 2, 1, 3, 3), normal(8, 4, 4)))


def case_results_of_every_kind():
    def evaluate(w, x, y, scale):
        out = network(w, x) * scale
        right = pr.argmax(out, axis=1) == y
        return out.T, out - out.mean(0), right.sum(), right.any(), x, w[0], w[0], scale + x.shape[0], None

    step = check(evaluate, (W, V), X, LABELS, 2.0, batch=("x", "y"))
    *_, first, second, _, _ = step(w=(W, V), y=LABELS, x=X, scale=3.0)
    assert not np.shares_memory(first, second) and not np.shares_memory(first, W)
    own = dist.data_parallel(interpreted(lambda x: x - x.mean(0)), batch="x", sharded=True, micro_batches=2)
    assert_same(own(X if RANK else X[:0]), (X if RANK else X[:0]) - X.mean(0))
    assert_same(
        dist.data_parallel(interpreted(lambda x: (x.sum(0), x)), batch="x")(X[:0]), (np.zeros(4), X[:0])
    )
    ones = np.ones(200_000, np.float16)
    assert dist.data_parallel(interpreted(lambda x: x.mean()), batch="x")(ones) == 1
    assert dist.data_parallel(interpreted(lambda x: x.sum()), batch="x")(np.r_[ones, -ones]) == 0


def case_tied_weights_clipping_and_adam():
    optimizer = pr.optim.adamw(0.1)

    def loss(w, x):
        return pr.mean((logits((None, w[0].T), hidden(w, x)) - x) ** 2) + pr.mean(network(w, x) ** 2)

    def step(w, state, x):
        return optimizer.update(w, pr.optim.clip_by_global_norm(pr.grad(loss)(w, x), 0.1), state)

    steps = [
        interpreted(step),
        dist.pipeline(interpreted(step), batch="x", gather=False, schedule="interleaved", micro_batches=3),
        dist.data_parallel(interpreted(step), batch="x", bucket_bytes=W.nbytes),
    ]
    start = (W, V), optimizer.init((W, V))
    expected, *others = (dist.gather(step(*step(*start, X), X)) for step in steps)
    assert_same(others, [expected] * 2)
    assert max(collectives(steps[2], *start, X)) <= W.size


def case_programs_keep_their_chunks_through_passes():
    program = pr.trace(
        lambda w0, w1, x: pr.mean(pr.nn.gelu(network((w0, w1), x))), W, V, pr.TensorType("n, 4", "f8")
    )
    program = pr.recompute(pr.gradients(program, wrt=["w0", "w1"]), budget=1 << 30, sizes={"n": 7})
    check(program, W, V, X, batch="x")


def case_static_arguments_and_captures():
    scale = np.ones(4)
    function = interpreted(lambda x, power: pr.mean((x * scale) ** power), static_argnames="power")
    step = dist.data_parallel(function, batch="x")
    for scale[0], power in [(1, 2), (1, 3), (5, 3)]:
        assert_same(step(X, power), np.mean((X * scale) ** power))


def case_other_lengths_are_checked_again():
    step = dist.data_parallel(interpreted(lambda x, y: (x[:, 0] * y).max() / len(x)), batch=("x", "y"))
    for rows in (7, 3, 7):
        assert_same(step(X[:rows], LABELS[:rows]), (X[:rows, 0] * LABELS[:rows]).max() / rows)
    step = dist.data_parallel(interpreted(lambda x, y: (x[:, 0] * y).max()), batch=("x", "y"))
    step(X, LABELS)
    for x, y, phrase in [(X, LABELS[:3], "broadcast"), (X[:0], LABELS[:0], "empty axis")]:
        with raises(ValueError, phrase):
            step(x, y)
    with raises(NotImplementedError, "length of y is fixed at 1"):
        step(X, LABELS[:1])


def case_refusals():
    def split(function, *args, **options):
        return dist.data_parallel(interpreted(function), batch=0, **options)(*args or [X])

    for mixing in (
        lambda x: x @ x.T,
        lambda x: pr.cumsum(x, axis=0),
        lambda x: pr.sort(x, axis=0),
        lambda x: x[1:] - x[:-1],
        lambda x: x[::-1] * x,
        lambda x: x[0],
        lambda x: x.reshape(4, -1),
        lambda x: x.T.reshape(-1) * x.reshape(-1),
        lambda x: x.reshape(len(x), 2, 2),
        lambda x: x[pr.argmax(x, axis=1)],
        lambda x: x[x[:, 0] > 0],
        lambda x: pr.roll(x, 1, axis=0),
        lambda x: pr.scan(lambda total, row: (total * row, None), pr.ones(4, dtype="f8"), x)[0],
        lambda x: pr.scan(lambda x, _: (x - x.mean(0), None), x, pr.arange(2))[0],
        lambda x: pr.scan(lambda total, _: (total + x.sum(), None), np.float64(1), pr.arange(2))[0],
        lambda x: pr.while_loop(lambda x: pr.sum(x * x) > 1, lambda x: x / 2, x),
        lambda x: dist.all_reduce(x.sum()),
    ):
        with raises(NotImplementedError, "cannot split the batch", "splitting.py:"):
            split(mixing)
    with raises(NotImplementedError, "fixed at 7", "splitting.py:", "name it in batch"):
        split(lambda x, y: pr.mean(x[:, 0] - y), X, LABELS)
    with raises(ValueError, "empty axis"):
        split(lambda x: x.max(), X[:0])
    with raises(ValueError, "at least one axis"):
        split(lambda x: x, 1.0)
    with raises(ValueError, "did you mean 'labels'"):
        dist.data_parallel(lambda labels: labels, batch="label")
    with raises(ValueError, "micro_batches"):
        split(pr.sum, micro_batches=0)
    with raises(ValueError, "did you mean '1f1b'"):
        dist.pipeline(lambda x: x, batch="x", schedule="1F1B")
    with raises(ValueError, "chunk_id"):
        dist.pipeline(lambda x: x.sum(), batch="x")(X)


def case_ranks_that_disagree():
    def step(w, x, y):
        return pr.mean(x @ w * y)

    for args, phrase in [
        ((W[:, 0] + RANK, X, LABELS), "w differs between ranks 0 and 1"),
        ((W[:, 0], X + RANK, LABELS), "sharded=True"),
        ((W[:, 0], X[RANK:], LABELS[RANK:]), "sharded=True"),
        ((W[:, 0].astype("f4" if RANK else "f8"), X, LABELS), "same shapes and dtypes"),
    ]:
        with raises(dist.RankError, phrase):
            dist.data_parallel(interpreted(step), batch=("x", "y"))(*args)
    with raises(ValueError, "rows of x"):
        sharded = dist.data_parallel(interpreted(step), batch=("x", "y"), sharded=True)
        sharded(W[:, 0], X[: 1 + RANK], LABELS[: SIZE - RANK])


run(globals())
