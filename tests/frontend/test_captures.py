"""Each way for a function to reach a value, with a way to change that value."""

import collections
import dataclasses
import operator
import types
import weakref

import numpy as np
import pytest

import primir as pr

ROUTES = []


def route(make):
    ROUTES.append(make)
    return make


class Plain:
    scale = 1.0

    def activation(self, x):
        return x


@route
def attribute_that_hides_a_default():
    model = Plain()
    return lambda x: x * model.scale, lambda: setattr(model, "scale", 2.0)


@route
def attribute_that_is_asked_for():
    model = Plain()
    return lambda x: x + getattr(model, "bias", 0), lambda: setattr(model, "bias", 2.0)


@route
def attribute_of_a_subclass():
    derived = type("Derived", (Plain,), {"__module__": __name__})
    return lambda x: x * derived.scale, lambda: setattr(derived, "scale", 2.0)


@route
def method_of_one_object():
    model = Plain()
    return lambda x: model.activation(x), lambda: setattr(model, "activation", np.tanh)


@route
def operator_method():
    class Linear:
        weight = np.eye(2)

        def __matmul__(self, x):
            return self.weight @ x

    matrix = Linear()
    return lambda x: matrix @ x, lambda: matrix.weight.fill(3)


@route
def attribute_hook_beside_slots():
    class Config:
        __slots__ = ("values",)

        def __getattr__(self, name):
            return self.values[name]

    config = Config()
    config.values = {"rate": 1.0}
    return lambda x: x * config.rate, lambda: config.values.update(rate=2.0)


@route
def constructor():
    weight = np.ones(2)

    @dataclasses.dataclass
    class Scaled:
        x: object

        def __post_init__(self):
            self.x = self.x * weight

    return lambda x: Scaled(x).x, lambda: weight.fill(2)


@route
def attribute_of_a_function():
    def function(x):
        return x * function.scale

    function.scale = 1.0
    return function, lambda: setattr(function, "scale", 2.0)


@route
def default_argument():
    def function(x, scale=1.0):
        return x * scale

    return function, lambda: setattr(function, "__defaults__", (2.0,))


@route
def attribute_of_a_dict():
    table = type("Table", (dict,), {"__module__": __name__})()
    table.scale = 1.0
    return lambda x: x * table.scale, lambda: setattr(table, "scale", 2.0)


@route
def array_of_arrays():
    weights = np.array([np.ones(2), np.ones(1)], object)
    return lambda x: x * weights[0], lambda: weights[0].fill(2)


@route
def attribute_getter():
    model, read = types.SimpleNamespace(w=1.0), operator.attrgetter("w")
    return lambda x: x * read(model), lambda: setattr(model, "w", 2.0)


@route
def weak_reference():
    reference = weakref.ref(model := Plain())
    return lambda x: x * reference().scale, lambda: setattr(model, "scale", 2.0)


@route
def sign_of_zero():
    model = types.SimpleNamespace(w=np.float32(0))
    return lambda x: np.copysign(x, model.w), lambda: setattr(model, "w", -model.w)


def assert_follows(function, change):
    compiled, x = pr.jit(function, backend="reference"), np.ones(2)
    before = compiled(x)
    change()
    np.testing.assert_allclose(compiled(x), function(x))
    assert not np.array_equal(before, function(x))


@pytest.mark.parametrize("make", ROUTES, ids=lambda make: make.__name__)
def test_a_change_is_seen(make):
    assert_follows(*make())


@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (collections.UserDict, lambda view: view["w"]),
        (collections.ChainMap, lambda view: view["w"]),
        (types.MappingProxyType, lambda view: view["w"]),
        (dict.values, sum),
        (operator.attrgetter("get"), lambda get: get("w")),
    ],
)
def test_a_change_is_seen_through_any_view_of_a_dict(wrap, read):
    weight = np.ones(2)
    view = wrap({"w": weight})
    assert_follows(lambda x: x * read(view), lambda: weight.fill(2))
