"""Twenty steps of each scheme in native code, against one process."""

import os
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from cases import RANK, SIZE, assert_same, normal, raises, run

import primir as pr
import primir.distributed as dist
from primir.runtime.pool import thread_count

WIDTHS = [3, *[6] * (2 * SIZE - 1), 1]
LENGTHS = [37, 64, 1, 3, 50] * 4  # Uneven shards, and empty ones.
PARAMETERS = sum(a * b for a, b in pairwise(WIDTHS))
optimizer = pr.optim.sgd(0.05, momentum=0.9)


def loss(params, x, y):
    for chunk, w in enumerate(params):
        with pr.guard(chunk_id=chunk):
            x = pr.tanh(x @ w)
    return pr.mean((x[:, 0] - y) ** 2)


def step(params, state, x, y):
    value, grads = pr.value_and_grad(loss)(params, x, y)
    return value, *optimizer.update(params, grads, state)


def start():
    params = [normal(i, a, b, dtype=np.float32) / a**0.5 for i, (a, b) in enumerate(pairwise(WIDTHS))]
    return params, optimizer.init(params)


def batch(number):
    x = normal(number, LENGTHS[number], 3, dtype=np.float32)
    return x, np.sin(x.sum(1))


def train(step, nest, steps=range(20), batch=batch):
    for number in steps:
        value, *nest = step(*nest, *batch(number))
    return value, *nest


@cache
def alone():
    return train(pr.jit(step, backend="reference", shapes={"x": "n, 3", "y": "n"}), start())


def check(spread, **options):
    result = dist.gather(train(spread, start(), **options))
    assert_same(result, alone(), 1e-5)
    assert max(abs(new - old).max() for new, old in zip(result[1], start()[0])) > 0.01
    assert spread.compilations == 1
    return result


def bytes_of_a_step(spread):
    nest = train(spread, start(), range(1))[1:]
    before = dist.bytes_sent()
    spread(*nest, *batch(1))
    return dist.bytes_sent() - before


def case_data_parallel():
    spread = dist.data_parallel(step, batch=("x", "y"))
    result = check(spread)
    assert_same(dist.broadcast(result), result, 0)
    assert bytes_of_a_step(spread) == 4 * (PARAMETERS + 1)
    ops = spread.program(*start(), *batch(0)).ops
    (position,) = [i for i, op in enumerate(ops) if op.has("ordered")]
    assert all(op.op_role != "optimize" for op in ops[:position])
    assert all(op.op_role != "backward" or op.has("view") for op in ops[position + 1 :])


def case_own_rows_and_accumulation():
    def own_rows(number):
        ends = [0, *sorted(np.random.default_rng(number).integers(0, LENGTHS[number] + 1, SIZE - 1)), None]
        return [array[ends[RANK] : ends[RANK + 1]] for array in batch(number)]

    check(dist.data_parallel(step, batch=(2, 3), sharded=True, micro_batches=3), batch=own_rows)


def case_forward_then_backward():
    spread = dist.pipeline(step, batch=("x", "y"), micro_batches=3, schedule="forward_then_backward")
    check(spread)
    for line in spread.timeline(*start(), *batch(0)):
        assert " ".join(role[0] + str(m) for role, _, m in line) == "f0 f1 f2 b0 b1 b2 o0"


def case_one_forward_one_backward():
    spread = dist.pipeline(step, batch=("x", "y"), micro_batches=4, gather=False)
    check(spread)
    lines = spread.timeline(*start(), *batch(0))
    expected = ["ffffbbbbo", "fffbfbbbo", "ffbfbfbbo", "fbfbfbfbo"][-SIZE:]
    assert ["".join(role[0] for role, *_ in line) for line in lines] == expected
    assert [line[0][1] for line in lines] == [(2 * rank, 2 * rank + 1) for rank in range(SIZE)]
    # An activation forwards and its gradient backwards at each border, and the loss to the other ranks.
    assert dist.all_reduce(bytes_of_a_step(spread)) == (SIZE - 1) * (2 * 64 * 6 * 4 + 4)


def case_interleaved():
    spread = dist.pipeline(step, batch=("x", "y"), micro_batches=2 * SIZE, schedule="interleaved")
    check(spread)
    line = spread.timeline(*start(), *batch(0))[RANK]
    assert line[: SIZE + 1] == [
        *(("forward", (RANK,), m) for m in range(SIZE)),
        ("forward", (RANK + SIZE,), 0),
    ]


def case_save_and_resume():
    spread = dist.pipeline(step, batch=("x", "y"), micro_batches=4, gather=False)
    _, *half = train(spread, start(), range(10))
    assert [w.rank for w in half[0]] == [chunk // 2 for chunk in range(2 * SIZE)]
    with raises(TypeError, "gather"):
        np.asarray(half[0][0])
    dist.save("run.safetensors", half)
    resumed, unbroken = (
        train(spread, nest, range(10, 20)) for nest in (pr.tree.load("run.safetensors"), half)
    )
    assert_same(dist.gather(resumed), dist.gather(unbroken), 0)
    # The file does not depend on the scheme, and another scheme also takes what stayed on the stages.
    for nest in (pr.tree.load("run.safetensors"), half):
        assert_same(train(dist.data_parallel(step, batch=("x", "y")), nest, range(10, 20)), alone(), 1e-5)


def case_ranks_share_cores_and_code():
    cores = len(os.sched_getaffinity(0))
    assert thread_count() <= max(cores // SIZE, 1)

    def entries():
        dist.barrier()
        found = set(Path(os.environ["PRIMIR_CACHE_DIR"]).rglob("*.code"))
        dist.barrier()
        return found

    before = entries()
    dist.data_parallel(lambda x: pr.mean(pr.cos(x * SIZE)) + SIZE, batch="x")(normal(0, 5))
    assert len(entries() - before) == 2  # One before the all-reduce and one after, for all ranks.


run(globals())
