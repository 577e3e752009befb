"""Python's branches, loops and lists, as Paddle saves them."""

import paddle

from paddle_fixtures.case import Input, case

SIZES = [{"n": 4}, {"n": 1}, {"n": 7}, {"n": 2}]


def branches(x):
    if x.sum() > 0:
        y = x * x
        if x.shape[0] > 2:
            y = y[1:]
    else:
        y = paddle.concat([x, x.exp()])
    return y.tanh()


def loops(x):
    total = paddle.zeros([3])
    for i in range(x.shape[0]):
        total = total * 0.5 + x[i].sin()
    steps = paddle.zeros([1], "int64")
    while (total * total).sum() < 30:
        total = total * 1.5
        steps += 1
        if steps > 5:
            break
    return total, steps


def lists(x):
    rows, positive = [], [x[0]]
    for i in range(x.shape[0]):
        rows.append(x[i] * x[0])
    for i in range(x.shape[0]):
        if x[i, 0] > 0:
            positive.append(x[i])
    return paddle.stack(rows, 1), paddle.concat(positive)


def nested(x):
    pairs, total = [], paddle.zeros([1])
    for i in range(x.shape[0]):
        total = total + x[i]
        for j in range(i):
            pairs.append(x[i] * x[j])
    return paddle.stack(pairs), total


def ragged(x, counts):
    """Loads only at a fixed `n`, as its items differ in shape."""
    parts = []
    for i in range(x.shape[0]):
        parts.append(paddle.tile(x[i : i + 1], [counts[i] + 1, 1]))
    return paddle.concat(parts)


CASES = [
    case(branches, SIZES, ["x"], x="n 3"),
    case(loops, SIZES, ["x"], x="n 3"),
    case(lists, SIZES, ["x"], x="n 3"),
    case(nested, [{"n": 4}, {"n": 2}], ["x"], x="n 3"),
    case(ragged, [{"n": 3}, {"n": 1}], x="n 3", counts=Input("n", "int64", 0, 4)),
]
