"""Sizes and Python numbers act as they do in plain Python, whether they are static or not."""

import dataclasses

import numpy as np
import pytest

import primir as pr

BYTES = np.uint8([0, 100, 255])


@pytest.mark.parametrize(
    "text", ["n >> 1", "n & 1", "1 << n", "n | 1", "+n", "round(n)", "n.bit_length()", "n ** -1", "2 ** -n"]
)
def test_arithmetic_on_a_size_that_changes(text):
    def function(x):
        return x * eval(text, {"n": x.shape[0]})

    compiled = pr.jit(function, backend="reference")
    for x in (np.ones(n, np.float32) for n in (3, 5, 6)):
        np.testing.assert_allclose(compiled(x), function(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "function",
    [np.minimum, np.floor_divide, np.remainder, np.fmod, np.right_shift, lambda x, n: np.clip(x, -n, n)],
)
@pytest.mark.parametrize("n", [3, 257])
def test_a_number_need_not_fit_the_integers_that_it_meets(function, n):
    expected = function(BYTES.astype(int), n).astype(np.uint8)
    by_size = pr.jit(lambda x, y: function(x, y.shape[0]), shapes={"y": "n"})
    for result in (pr.jit(lambda x, n: function(x, n))(BYTES, n), by_size(BYTES, np.ones(n))):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_float_does_not_become_an_integer_carry():
    with pytest.raises(pr.Error, match="int32"):
        pr.scan(lambda carry, _: (0.5, carry), np.int32(1), length=2)


def test_static_arguments_are_keyed_by_type_and_bits():
    config = dataclasses.make_dataclass("Config", ["scale"], frozen=True)
    scaled = pr.jit(lambda x, config: x * config.scale, static_argnames="config")
    assert [scaled(BYTES, config(scale))[1] for scale in (3, 3.0)] == [44, 300]
    signed = pr.jit(lambda x, zero: np.copysign(x, zero), static_argnames="zero")
    assert [signed(1.0, np.float32(zero)) for zero in (0.0, -0.0)] == [1, -1]


def test_argnums_may_be_a_numpy_integer():
    for transform in (pr.grad, pr.jacfwd):
        assert transform(lambda a, b: a * b, np.int64(1))(3.0, 2.0) == 3


@pytest.mark.parametrize("dtype", ["int8", "uint8", "bool"])
def test_a_size_wraps_alike_once_it_is_fixed(dtype):
    program, x = pr.trace(lambda x: pr.full(1, x.shape[0] + 1, dtype), pr.TensorType("n")), np.ones(383, "f4")
    fixed = pr.parse(str(program.specialize({"n": 383})))
    assert fixed(x) == program(x) == np.array(384).astype(dtype)
