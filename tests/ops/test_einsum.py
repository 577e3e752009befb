import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import primir as pr

SIZES = dict(zip("abcdeZ", (2, 3, 4, 5, 1, 3)))


def random_case(rng):
    letters = list(SIZES)
    terms = ["".join(rng.choice(letters, rng.integers(4))) for _ in range(rng.choice([1, 2, 2, 3, 4, 7]))]
    dots = rng.choice(["", "..."], len(terms), p=[0.75, 0.25])
    operands = []
    for term, prefix in zip(terms, dots):
        stretched = rng.choice(letters)
        leading = [(), (3,), (2, 1), (2, 3)][rng.integers(4)] if prefix else ()
        operands.append(rng.normal(size=(*leading, *(1 if c == stretched else SIZES[c] for c in term))))
    text = ",".join(map(str.__add__, dots, terms))
    if rng.random() < 0.7:
        used = rng.permutation(sorted(set("".join(terms))))
        text += "->" + "".join(used[: rng.integers(len(used) + 1)]) + ("..." if "..." in dots else "")
    return text, operands


def test_random_subscripts_match_numpy():
    rng = np.random.default_rng(0)
    for _ in range(300):
        text, operands = random_case(rng)
        assert_allclose(
            pr.einsum(text, *operands), np.einsum(text, *operands), 0, 1e-11, err_msg=text, strict=True
        )


def test_symbolic_sizes_and_gradients_match_pytorch(monkeypatch):
    monkeypatch.setattr(torch.backends.opt_einsum, "enabled", False)  # Its planner fails on an empty axis.

    def loss(xp, q, k, w):
        scores = xp.einsum("bid,bjd,de->bij", q, k, w)
        return xp.sum(xp.sin(scores)) + xp.einsum("bii,bid,bid->", scores, q, k) + xp.einsum("ii", w)

    step = pr.jit(
        pr.value_and_grad(lambda q, k, w: loss(np, q, k, w), (0, 1, 2)),
        shapes={"q": "b, n, d", "k": "b, n, d", "w": "d, d"},
    )
    rng = np.random.default_rng(1)
    for b, n, d in [(2, 7, 3), (1, 1, 1), (0, 2, 3), (2, 0, 3), (2, 3, 0)]:
        arrays = rng.normal(size=(b, n, d)), rng.normal(size=(b, n, d)), rng.normal(size=(d, d))
        grads, value = torch.func.grad_and_value(loss, (1, 2, 3))(torch, *map(torch.tensor, arrays))
        actual_value, actual_grads = step(*arrays)
        for actual, expected in zip((actual_value, *actual_grads), (value, *grads)):
            assert_allclose(actual, expected, atol=1e-10)
    assert step.compilations == 1


def test_a_symbolic_size_that_turns_out_one_broadcasts():
    product = pr.jit(lambda a, b: pr.einsum("ij,jk", a, b), shapes={"a": "2, n", "b": "m, 3"})
    for n, m in [(4, 4), (1, 4), (4, 1)]:
        a, b = np.arange(2.0 * n).reshape(2, n), np.arange(3.0 * m).reshape(m, 3)
        assert_array_equal(product(a, b), np.einsum("ij,jk", a, b))


@pytest.mark.parametrize("count", [2, 6])
def test_a_chain_multiplies_the_vector_first(count):
    matrix, vector = pr.TensorType("n, n", "float32"), pr.TensorType("n", "float32")
    text = ",".join("abcdefg"[i : i + 2] for i in range(count)) + "," + "abcdefg"[count]
    program = pr.trace(lambda xs: pr.einsum(text, *xs), [matrix] * count + [vector])
    assert [1 in op.results[0].shape for op in program.ops if op.name == "matmul"] == [True] * count


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float16])
def test_the_dtype_stays(dtype):
    a = (np.arange(12).reshape(3, 4) % 5 * 5).astype(dtype)
    for text in ("ij,kj", "ij,ij->i", "ij,ik->"):
        assert_array_equal(pr.einsum(text, a, a), np.einsum(text, a, a), strict=True)


def test_subscripts_as_lists():
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(12.0).reshape(4, 3)
    for arguments in [(a, [..., 7, 1], b, [1, 0]), (a, [0, 1, 2], b, [2, 1], [1, 0]), (b, [5, 2])]:
        assert_array_equal(pr.einsum(*arguments), np.einsum(*arguments), strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ij", "names 1 operands"),
        ("ij,j1", "letters"),
        ("ij,kl->z", "in an operand"),
        ("ij,kl->ii", "once"),
        ("...j,ij->i", "needs '...'"),
        ("ijk,ij", "rank 2"),
        ("ij,jk", "sizes must agree"),
        ("ii,jk", "repeated subscript"),
    ],
)
def test_bad_subscripts_are_refused(text, message):
    with pytest.raises(pr.Error, match=message):
        pr.einsum(text, np.ones((2, 3)), np.ones((2, 3)))
