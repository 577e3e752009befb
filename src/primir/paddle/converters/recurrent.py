"""SimpleRNN, GRU and LSTM: one composite for each layer and direction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from primir.errors import ArgumentError, UnsupportedError
from primir.frontend.importing.library import choose, internal, pr
from primir.ops import Tensor
from primir.paddle.registry import converts

# Each mode's composite, and where Paddle keeps each of the gates that it takes.
_MODES: dict[str, tuple[Callable[..., Any], Sequence[int]]] = {
    "RNN_TANH": (internal.rnn, [0]),
    "RNN_RELU": (partial(internal.rnn, activations=[["relu"]]), [0]),
    "GRU": (partial(internal.gru, linear_before_reset=True), [1, 0, 2]),
    "LSTM": (internal.lstm, [0, 3, 1, 2]),
}


@converts("rnn")
def _(
    x: Tensor,
    initial: list[Tensor],
    parameters: list[Tensor],
    lengths: Any = None,
    dropout_state: Any = None,
    *,
    mode: str,
    num_layers: int,
    is_bidirec: bool,
    dropout_prob: float,
    is_test: bool,
    input_size: int,
    hidden_size: int,
    seed: int,
) -> tuple[Any, ...]:
    (layer, order), directions = choose(_MODES, mode, "its mode"), [False, True][: 1 + is_bidirec]
    if dropout_prob and num_layers > 1 and not is_test:
        raise UnsupportedError("dropout between its layers is not supported; call eval() before saving")
    count = num_layers * len(directions)
    if len(parameters) != 4 * count:
        raise ArgumentError(f"it has {len(parameters)} weights and biases in place of {4 * count}")
    # Two weights for each pass come first, and then two biases for each.
    ordered = [pr.concat([pr.split(p, len(order))[gate] for gate in order]) for p in parameters]
    weights, biases = ordered[: 2 * count], ordered[2 * count :]
    finals = []
    for first in range(0, count, len(directions)):
        passes = [
            layer(
                x,
                *weights[2 * i : 2 * i + 2],
                pr.concat(biases[2 * i : 2 * i + 2]),
                *(state[i] for state in initial),
                lengths=lengths,
                reverse=reverse,
            )
            for i, reverse in enumerate(directions, first)
        ]
        x = pr.concat([outputs for outputs, *_ in passes], -1)
        finals += [states for _, *states in passes]
    return x, None, list(map(pr.stack, zip(*finals)))
