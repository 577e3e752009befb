"""Tensors made from nothing, random ones included."""

import math
from typing import Any

import numpy as np

from primir.frontend.importing.library import internal, nn, pr, random
from primir.ir import is_float
from primir.ir.types import FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.core.elementwise import stop_gradient
from primir.ops.promotion import cast
from primir.torch.converters.registry import Call, converts


def _filled(call: Call, value: Any) -> Tensor:
    return pr.broadcast_to(cast(value, call.dtype), call.shape)


_EMPTY = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
converts(*_EMPTY, "prims::empty_strided", "prims::empty_permuted")(lambda call, *how: _filled(call, 0))
converts("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")(
    lambda call, *how: _filled(call, 0)
)
converts("ones", "ones_like", "new_ones")(lambda call, *how: _filled(call, 1))


@converts("full", "full_like", "new_full", "fill", "scalar_tensor", "prims::fill", "prims::scalar_tensor")
def _(call: Call, *arguments: Any) -> Tensor:
    return _filled(call, arguments[-1])


@converts("arange")
def _(call: Call, *bounds: Any) -> Tensor:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return _steps(call, start, step)


converts("prims::iota")(lambda call, length, start, step: _steps(call, start, step))


def _steps(call: Call, start: Any, step: Any) -> Tensor:
    dtype = FLOAT64 if is_float(call.dtype) else INT64
    return cast(internal.iota(call.shape[0]), dtype) * cast(step, dtype) + cast(start, dtype)


converts("eye")(lambda call, *sizes: pr.eye(*call.shape, dtype=call.dtype))


@converts("linspace")
def _(call: Call, start: Any, stop: Any, count: Any) -> Any:
    return (
        pr.linspace(cast(start, FLOAT64), cast(stop, FLOAT64), count)
        if is_float(call.dtype)
        else NotImplemented
    )


def _uniform(call: Call) -> Tensor:
    return random.uniform(call.new_key(), call.shape, call.wide_dtype)


def _normal(call: Call) -> Tensor:
    return random.normal(call.new_key(), call.shape, call.wide_dtype)


converts("rand", "rand_like")(lambda call, like: random.uniform(call.new_key(), call.shape, call.dtype))
converts("randn", "randn_like")(lambda call, like: _normal(call))
converts("uniform", "uniform_")(lambda call, x, low, high: low + (high - low) * _uniform(call))
converts("normal_", "normal_functional")(lambda call, x, mean, std: mean + std * _normal(call))
converts("log_normal", "log_normal_")(lambda call, x, mean, std: pr.exp(mean + std * _normal(call)))
converts("exponential", "exponential_")(lambda call, x, rate: -pr.log1p(-_uniform(call)) / rate)
converts("cauchy", "cauchy_")(
    lambda call, x, median, scale: median + scale * pr.tan(math.pi * (_uniform(call) - 0.5))
)
converts("randperm")(lambda call, count: random.permutation(call.new_key(), count))


@converts("normal")
def _(call: Call, mean: Any, std: Any, *size: Any) -> Tensor:
    # Unlike `mean + std * randn`, this op has no gradient.
    return stop_gradient(mean + std * _normal(call))


@converts("bernoulli", "bernoulli_")
def _(call: Call, x: Tensor, p: Any = None) -> Tensor:
    return random.bernoulli(call.new_key(), x if p is None else p, call.shape)


@converts("randint")
def _(call: Call, *arguments: Any) -> Tensor:
    return _integers(call, *arguments[:-1])


converts("randint_like")(lambda call, x, *bounds: _integers(call, *bounds))


def _integers(call: Call, *bounds: Any) -> Tensor:
    return random.randint(call.new_key(), call.shape, *(0, *bounds)[-2:], np.int64)


@converts("native_dropout")
def _(call: Call, x: Tensor, p: float, training: bool | None) -> tuple[Tensor, Tensor]:
    key, p = call.new_key(), 0.0 if training is False else p
    return nn.dropout(key, x, p), random.bernoulli(key, 1 - p, x.sizes)
