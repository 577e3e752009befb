"""Recurrent layers. The inputs of all steps are projected by one product, and a scan does the rest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from primir.ops.core.control import conform, scan_tensors
from primir.ops.core.elementwise import tanh, where
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, expand_dims
from primir.ops.library.manipulation import split
from primir.ops.library.nn.activations import clamp
from primir.ops.library.nn.activations import ops as nn
from primir.ops.library.nn.arguments import check_choice
from primir.ops.operator import declare
from primir.ops.tensor import Tensor

ops = declare(__file__, "internal")

_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "tanh": tanh,
    "sigmoid": nn.sigmoid,
    "relu": nn.relu,
    "elu": nn.elu,
    "leaky_relu": nn.leaky_relu,
    "softsign": nn.softsign,
    "softplus": lambda x: nn.softplus(x, threshold=math.inf),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "scaled_tanh": lambda x, alpha, beta: alpha * tanh(beta * x),
    "hard_sigmoid": lambda x, alpha, beta: clamp(alpha * x + beta, 0, 1),
    "thresholded_relu": lambda x, alpha: where(x > alpha, x, 0),
}


def _activation(spec: Sequence[Any], clip: float | None = None) -> Callable[[Tensor], Tensor]:
    name, *parameters = spec
    check_choice("an activation", name, _ACTIVATIONS)
    return lambda x: _ACTIVATIONS[name](x if clip is None else clamp(x, -clip, clip), *parameters)


def _unroll(
    advance: Callable[..., list[Tensor]],
    projected: Tensor,
    state: list[Tensor],
    lengths: Tensor | None,
    reverse: bool,
) -> list[Tensor]:
    """`advance(inputs, *state)` gives the next state, whose first part is the step's output."""
    steps, batch, _ = projected.sizes
    state = [broadcast_to(part, (batch, part.sizes[-1])) for part in state]

    def step(*arguments: Tensor) -> list[Tensor]:
        *old, inputs, time = arguments
        new = [conform(after, before.type) for after, before in zip(advance(inputs, *old), old)]
        if lengths is None:
            return [*new, new[0]]
        running = expand_dims(time < broadcast_to(lengths, (batch,)), 1)
        return [
            *(where(running, after, before) for after, before in zip(new, old)),
            where(running, new[0], 0),
        ]

    *state, outputs = scan_tensors(step, state, [projected, iota(steps)], steps, reverse)
    return [outputs, *state]


def _project(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    of_inputs, of_state = split(bias, 2)
    return x @ weight.mT + (of_inputs + of_state)


@ops.rnn.decomposition
def _(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor,
    hidden: Tensor,
    lengths: Tensor | None,
    *,
    activations: Any,
    clip: float | None,
    reverse: bool,
) -> list[Tensor]:
    (f,) = (_activation(spec, clip) for spec in activations)
    projected = _project(x, weight, bias)
    return _unroll(lambda inputs, h: [f(inputs + h @ recurrence.mT)], projected, [hidden], lengths, reverse)


@ops.gru.decomposition
def _(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor,
    hidden: Tensor,
    lengths: Tensor | None,
    *,
    activations: Any,
    clip: float | None,
    reverse: bool,
    linear_before_reset: bool,
) -> list[Tensor]:
    f, g = (_activation(spec, clip) for spec in activations)
    (input_bias, state_bias), gates = split(bias, 2), 2 * recurrence.sizes[1]

    def advance(inputs: Tensor, h: Tensor) -> list[Tensor]:
        def recurrent(state: Tensor, rows: slice) -> Tensor:
            return state @ recurrence[rows].mT + state_bias[rows]

        from_state = recurrent(h, slice(None if linear_before_reset else gates))
        update, reset = split(f(inputs[:, :gates] + from_state[:, :gates]), 2, axis=1)
        past = (
            reset * from_state[:, gates:] if linear_before_reset else recurrent(reset * h, slice(gates, None))
        )
        return [(1 - update) * g(inputs[:, gates:] + past) + update * h]

    return _unroll(advance, x @ weight.mT + input_bias, [hidden], lengths, reverse)


@ops.lstm.decomposition
def _(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor,
    hidden: Tensor,
    cell: Tensor,
    lengths: Tensor | None,
    peepholes: Tensor | None,
    *,
    activations: Any,
    clip: float | None,
    reverse: bool,
    input_forget: bool,
) -> list[Tensor]:
    f, g, squash = map(_activation, activations, [clip, clip, None])

    def advance(inputs: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        parts = split(inputs + h @ recurrence.mT, 4, axis=1)

        def gate(which: int, c: Tensor) -> Tensor:
            return f(parts[which] if peepholes is None else parts[which] + split(peepholes, 3)[which] * c)

        c = (1 - gate(0, c) if input_forget else gate(2, c)) * c + gate(0, c) * g(parts[3])
        return [gate(1, c) * squash(c), c]

    return _unroll(advance, _project(x, weight, bias), [hidden, cell], lengths, reverse)
