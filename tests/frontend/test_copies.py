"""Compiled functions, and objects that have them as methods, can be copied and pickled."""

import copy
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import primir as pr

DUPLICATES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pr.jit
def double(x):
    return 2 * x


class Scale:
    factor = 2.0

    @pr.jit
    def apply(self, x):
        return self.factor * x


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_functions(duplicate):
    assert duplicate(double) is double
    twice = pr.jit(double, shapes={"x": "n"})
    twice(np.ones(2))
    assert duplicate(twice)(np.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_has_its_own_methods(duplicate):
    first = Scale()
    assert first.apply(1.0) == 2
    second = duplicate(first)
    second.factor = 3.0
    assert (first.apply(1.0), second.apply(1.0), first.apply.compilations) == (2, 3, 1)


def test_methods_that_share_a_name():
    class Shifted(Scale):
        up, down = pr.jit(lambda self, x: x + 1), pr.jit(lambda self, x: x - 1)

        @pr.jit
        def apply(self, x):
            return super().apply(x) + 1

    shifted = Shifted()
    assert (shifted.apply(1.0), shifted.up(1.0), shifted.down(1.0)) == (3, 2, 0)


def test_a_named_tuple_is_an_argument_of_its_methods():
    class Layer(NamedTuple):
        weight: np.ndarray

        @pr.jit
        def apply(self, x):
            return self.weight * x

    assert [Layer(np.array(w)).apply(2.0) for w in (3.0, 4.0)] == [6, 8]


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_types_and_library_functions_keep_their_identity(duplicate):
    type = pr.TensorType("n, 2*n + 1", "int8")
    for thing in (type, type.shape[1], pr.sum, pr.nn.gelu, pr.linalg.solve, pr.random.normal):
        assert duplicate(thing) is thing
