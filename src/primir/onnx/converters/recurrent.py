"""RNN, GRU and LSTM: one composite for each direction."""

from collections.abc import Sequence
from typing import Any

from primir.frontend.importing.library import choose, internal, pr
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.ops import Tensor

# Each activation's name here, and the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "tanh": ("tanh",),
    "sigmoid": ("sigmoid",),
    "relu": ("relu",),
    "softsign": ("softsign",),
    "softplus": ("softplus",),
    "elu": ("elu", 1.0),
    "leakyrelu": ("leaky_relu", 0.01),
    "thresholdedrelu": ("thresholded_relu", 1.0),
    "affine": ("affine", 1.0, 0.0),
    "scaledtanh": ("scaled_tanh", 1.0, 1.0),
    "hardsigmoid": ("hard_sigmoid", 0.2, 0.5),
}
_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Any]:
    supplies = iter(alphas), iter(betas)
    specs = (choose(_ACTIVATIONS, name.lower(), "an activation") for name in names)
    return [(name, *map(next, supplies, defaults)) for name, *defaults in specs]


@converts("RNN", "GRU", "LSTM")
def _(
    call: Call,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Any = None,
    lengths: Any = None,
    hidden: Any = None,
    cell: Any = None,
    peepholes: Any = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    kind, directions = call.node.op_type, choose(_REVERSED, direction, "direction")
    defaults = _DEFAULT_ACTIVATIONS[kind]
    functions = _activations(activations or defaults * len(directions), activation_alpha, activation_beta)
    x = pr.swapaxes(x, 0, layout)
    blank = pr.zeros((len(directions), x.sizes[1], hidden_size or recurrence.sizes[2]), dtype=x.dtype)
    given = {"hidden": hidden, "cell": cell} if kind == "LSTM" else {"hidden": hidden}
    operands = {name: blank if part is None else pr.swapaxes(part, 0, layout) for name, part in given.items()}
    if bias is None:
        bias = pr.zeros((len(directions), 2 * weight.sizes[1]), dtype=x.dtype)
    operands |= {"bias": bias, "weight": weight, "recurrence": recurrence}
    if peepholes is not None:
        operands["peepholes"] = peepholes
    passes = [
        getattr(internal, kind.lower())(
            x,
            lengths=lengths,
            activations=functions[side * len(defaults) :][: len(defaults)],
            reverse=reverse,
            **{name: operand[side] for name, operand in operands.items()},
            **options,
        )
        for side, reverse in enumerate(directions)
    ]
    outputs, *states = zip(*passes)
    y = pr.stack(outputs, 1)
    return pr.moveaxis(y, 2, 0) if layout else y, *(pr.stack(parts, layout) for parts in states)
