"""Softmax, normalisation, attention, recurrent layers and quantisation, each as its own node."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primir.frontend.importing.library import nn, pr
from primir.ir import Op, Value, guard, is_float
from primir.ir.types import BOOL, FLOAT64, INT32
from primir.onnx.export.folding import known
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import compact, need, node, number, opset, result_type
from primir.onnx.export.registry import by_decomposition, form
from primir.ops import Tensor
from primir.ops.core.gather import as_index
from primir.ops.promotion import cast
from primir.ops.registry import operators
from primir.rewrite import Rebuild
from primir.shape import Shape
from primir.transforms.decompose import expand
from primir.transforms.raising import ATTENTION


def _rows(op_type: str) -> Callable[..., Tensor]:
    def write(x: Tensor, *, axis: int) -> Tensor:
        if opset() >= 13 or axis == x.ndim - 1:
            return node(op_type, x, axis=axis)
        # Before opset 13, a row is all the axes from `axis` on.
        rows = pr.swapaxes(x, axis, -1)
        return pr.swapaxes(node(op_type, rows, axis=x.ndim - 1, out=rows.type), axis, -1)

    return write


form("softmax")(_rows("Softmax"))
form("log_softmax")(_rows("LogSoftmax"))


@form("masked_softmax")
def _(x: Tensor, *, axis: int) -> Tensor:
    need("Softmax")
    with guard(origin=active().op.origin.through("masked_softmax")):
        return pr.where(operators["max"].build(x, axis, True) == -math.inf, 0, nn.softmax(x, axis))


by_decomposition("log_partition")


@form("log_partition")
def _(x: Tensor, *, axis: int) -> Tensor:
    return pr.log(pr.sum(pr.exp(x), axis, keepdims=True))


@form("embedding")
def _(index: Tensor, weight: Tensor, *, padding_idx: int | None) -> Tensor:
    return node("Gather", weight, index if index.dtype == INT32 else as_index(index))


def _or_filled(parameter: Tensor | None, shape: Shape, fill: int, x: Tensor) -> Tensor:
    return pr.full(shape, fill, dtype=x.dtype) if parameter is None else parameter


def _holds(x: Tensor, attribute: float) -> bool:
    """Attributes are float32, which would cost float64 data its precision."""
    return x.dtype != FLOAT64 or float(np.float32(attribute)) == attribute


@form("layer_norm")
def _(x: Tensor, weight: Any, bias: Any, *, normalized_shape: Shape, eps: float) -> Tensor | None:
    if x.dtype == FLOAT64:
        return None
    weight = _or_filled(weight, normalized_shape, 1, x)
    return node("LayerNormalization", x, weight, bias, axis=-len(normalized_shape), epsilon=eps)


@form("rms_norm")
def _(x: Tensor, weight: Any, *, normalized_shape: Shape, eps: float | None) -> Tensor | None:
    if x.dtype == FLOAT64:
        return None
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    weight = _or_filled(weight, normalized_shape, 1, x)
    return node("RMSNormalization", x, weight, axis=-len(normalized_shape), epsilon=eps)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    return [_or_filled(weight, x.sizes[1:2], 1, x), _or_filled(bias, x.sizes[1:2], 0, x)]


@form("group_norm")
def _(x: Tensor, weight: Any, bias: Any, *, num_groups: int, eps: float) -> Tensor:
    # Before opset 21, its parameters were one for each group.
    need("GroupNormalization", since=21)
    return node("GroupNormalization", x, *_affine(x, weight, bias), num_groups=num_groups, epsilon=eps)


@form("batch_norm")
def _(x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, *, training: bool, eps: float, **_: Any) -> Any:
    if training or not _holds(x, eps):
        return None
    return node("BatchNormalization", x, *_affine(x, weight, bias), mean, var, epsilon=eps)


@form("instance_norm")
def _(x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, *, eps: float, **attrs: Any) -> Tensor:
    if attrs["use_input_stats"]:
        return node("InstanceNormalization", x, *_affine(x, weight, bias), epsilon=eps)
    return nn.batch_norm(x, mean, var, weight, bias, eps=eps)


@form("response_norm")
def _(x: Tensor, *, size: int, **attrs: Any) -> Tensor | None:
    usual = x.ndim == 4 and size % 2 and min(attrs["alpha"], attrs["beta"]) > 0
    return node("LRN", x, size=size, **attrs) if usual else None


@form(ATTENTION)
def _(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, key: Any, *, is_causal: bool, scale: Any, **attrs: Any
) -> Tensor | None:
    need("Attention")
    shape = result_type().shape
    if attrs["dropout_p"] or len(shape) > 4 or (scale is not None and scale <= 0):
        return None
    *batch, queries, width = (1,) * (4 - len(shape)) + shape
    heads = [batch[0], k.sizes[-3]] if attrs["enable_gqa"] else batch
    q, k, v = (pr.broadcast_to(x, (*lead, *x.sizes[-2:])) for x, lead in [(q, batch), (k, heads), (v, heads)])
    if mask is not None:
        # The standard pads a mask that is shorter than the keys, instead of repeating it.
        mask = compact(mask if mask.dtype == BOOL else cast(mask, q.dtype))
        mask = pr.broadcast_to(mask, (*mask.sizes[:-2], queries, k.sizes[-2]))
    out = q.type.with_size(3, width)
    return pr.reshape(node("Attention", q, k, v, mask, is_causal=int(is_causal), scale=scale, out=out), shape)


class _PlainSoftmax(Rebuild):
    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.name == "masked_softmax":
            return [nn.softmax(Tensor(operands[0]), **op.attrs).value]
        return super().visit(op, operands)


def _with_plain_softmax(*operands: Any, **attrs: Any) -> Tensor:
    op = active().op
    return Tensor(_PlainSoftmax().inline(expand(op), op.operands)[0])


by_decomposition(ATTENTION)


@form(ATTENTION)
def _(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, key: Any, *, is_causal: bool, **attrs: Any
) -> Tensor | None:
    """Where every query is sure to see a key, this is right for all finite scores."""
    if mask is not None:
        if is_causal or (array := known(compact(mask).value)) is None:
            return None
        if not np.atleast_1d(array if array.dtype == BOOL else array > -math.inf).any(-1).all():
            return None
    return _with_plain_softmax()


form(ATTENTION, approximation="attention that gives NaN for a query that sees no key")(_with_plain_softmax)


def _recurrent(op_type: str, states: int) -> Callable[..., Any]:
    def write(
        x: Tensor, *operands: Any, activations: Any, clip: float | None, reverse: bool, **flags: Any
    ) -> list[Tensor] | None:
        if flags.get("input_forget"):
            return None
        parameters, initial = operands[:3], operands[3 : 3 + states]
        lengths, *peepholes = operands[3 + states :]
        steps, batch, width = result_type().shape
        initial = tuple(pr.broadcast_to(state, (batch, width)) for state in initial)
        if lengths is not None:
            lengths = pr.broadcast_to(cast(pr.clip(as_index(lengths), 0, steps), INT32), (batch,))
        outputs, *final = node(
            op_type,
            x,
            *map(_one_direction, parameters),
            lengths,
            *map(_one_direction, (*initial, *peepholes)),
            hidden_size=width,
            direction="reverse" if reverse else "forward",
            activations=[name.title().replace("_", "") for name, *_ in activations],
            activation_alpha=[float(spec[1]) for spec in activations if len(spec) > 1] or None,
            activation_beta=[float(spec[2]) for spec in activations if len(spec) > 2] or None,
            clip=clip,
            linear_before_reset=1 if flags.get("linear_before_reset") else None,
            out=[x.type.with_shape(s) for s in [(steps, 1, batch, width), *[(1, batch, width)] * states]],
        )
        final = [pr.squeeze(state, 0) for state in final]
        if lengths is not None:
            final = [pr.where(pr.expand_dims(lengths == 0, 1), old, new) for old, new in zip(initial, final)]
        return [pr.squeeze(outputs, 1), *final]

    return write


def _one_direction(x: Tensor | None) -> Tensor | None:
    return None if x is None else pr.expand_dims(x, 0)


form("rnn")(_recurrent("RNN", 1))
form("gru")(_recurrent("GRU", 1))
form("lstm")(_recurrent("LSTM", 2))


def _quantised(op_type: str) -> Callable[..., Tensor | None]:
    def write(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor | None:
        scale, zero_point = compact(scale), compact(zero_point)
        integers = zero_point if op_type == "QuantizeLinear" else x
        axes = {i for p in (scale, zero_point) for i in range(-p.ndim, 0) if p.sizes[i] != 1}
        if len(axes) > 1 or is_float(integers.dtype) or zero_point.dtype != integers.dtype:
            return None
        if integers.dtype == INT32 and number(zero_point) != 0:
            return None
        shape = [x.sizes[axis] for axis in axes]
        scale, zero_point = (
            pr.broadcast_to(pr.reshape(p, [p.type.numel] * len(axes)), shape) for p in (scale, zero_point)
        )
        return node(op_type, x, scale, zero_point, axis=next((axis + x.ndim for axis in axes), None))

    return write


form("quantize")(_quantised("QuantizeLinear"))
form("dequantize")(_quantised("DequantizeLinear"))
