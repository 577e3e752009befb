"""Optimisers as pure functions, with the arguments and the steps of `torch.optim`.

The state is a nest of arrays, so it passes through `jit` and `pr.tree.save` as the parameters do.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

from primir.errors import ArgumentError, ArgumentTypeError
from primir.frontend.nests import flatten_like, leaf_names
from primir.frontend.tracing import eager, tensor_leaves
from primir.ir import guard, is_float, user_line
from primir.ir.types import FLOAT32, FLOAT64, HALF_DTYPES, INT64
from primir.ops import Tensor, as_tensor
from primir.ops.core.elementwise import maximum, minimum, sqrt, where
from primir.ops.core.reduction import sum
from primir.ops.library.nn.arguments import require_shape
from primir.ops.promotion import cast
from primir.ops.tensor import filled

__all__ = ["Optimizer", "adam", "adamw", "clip_by_global_norm", "global_norm", "sgd"]

LearningRate: TypeAlias = float | Callable[[Any], Any]
"""A number, or a function of how many updates came before."""


def _wide(x: Any) -> Tensor:
    """16-bit floats are too coarse for a moment or an `eps`."""
    x = as_tensor(x)
    return cast(x, FLOAT32) if x.dtype in HALF_DTYPES else x


def _as_number(x: Any) -> Tensor:
    """A float64 scalar that, like a Python number, takes the dtype of the tensor that it meets."""
    return Tensor(cast(x, FLOAT64).value, weak=True)


@dataclass(frozen=True)
class Optimizer:
    """What `sgd`, `adam` and `adamw` return."""

    lr: LearningRate
    maximize: bool
    slots: tuple[str, ...]
    """The arrays that the state holds for each parameter. They start at zero."""
    rule: Callable[..., tuple[Tensor, ...]]
    """`(step, lr, parameter, gradient, *slots) -> (parameter, *slots)`. Steps count from 1."""

    @eager
    def init(self, params: Any) -> dict[str, Any]:
        """The state before the first update."""
        leaves, tree = tensor_leaves(params)
        for name, x in zip(leaf_names("params", tree), leaves):
            if not is_float(x.dtype):
                raise ArgumentTypeError(f"{user_line()}: an optimiser needs floats, but {name} is {x.type}")
        zeros = [filled(_wide(x).type, 0) for x in leaves]
        return {"step": cast(0, INT64), **{slot: tree.unflatten(zeros) for slot in self.slots}}

    @partial(eager, calls_user_code=True)
    def update(self, params: Any, grads: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The parameters and the state after one step."""
        if not isinstance(state, dict) or state.keys() != {"step", *self.slots}:
            raise ArgumentTypeError(
                f"{user_line()}: the state must come from this optimiser's init or update"
            )
        with guard(op_role="optimize"):
            leaves, tree = tensor_leaves(params)
            inputs = {"the gradient": grads, **{f"the {slot}": state[slot] for slot in self.slots}}
            columns = [flatten_like(tree, nest, what) for what, nest in inputs.items()]
            done = cast(state["step"], INT64)
            step, lr = _as_number(done + 1), _as_number(self.lr(done) if callable(self.lr) else self.lr)
            rows = []
            for name, x, *others in zip(leaf_names("params", tree), leaves, *columns):
                gradient, *slots = others = [cast(other, _wide(x).dtype) for other in others]
                for what, other in zip(inputs, others):
                    require_shape(f"{what} of {name}", other.sizes, x.sizes)
                new, *slots = self.rule(step, lr, _wide(x), -gradient if self.maximize else gradient, *slots)
                rows.append([cast(new, x.dtype), *slots])
            params, *nests = (tree.unflatten(row[i] for row in rows) for i in range(len(inputs)))
            return params, {"step": done + 1, **dict(zip(self.slots, nests))}


def _check_nonnegative(**values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, int | float) and not value >= 0:
            raise ArgumentError(f"{user_line()}: {name} must be at least 0, not {value}")


def sgd(
    lr: LearningRate = 1e-3,
    momentum: float = 0,
    dampening: float = 0,
    weight_decay: float = 0,
    nesterov: bool = False,
    *,
    maximize: bool = False,
) -> Optimizer:
    """Gradient descent, with optional momentum."""
    _check_nonnegative(lr=lr, momentum=momentum, weight_decay=weight_decay)
    if nesterov and (not momentum or dampening):
        raise ArgumentError(f"{user_line()}: nesterov needs a momentum and no dampening")

    def rule(step: Tensor, lr: Tensor, x: Tensor, gradient: Tensor, *slots: Tensor) -> tuple[Tensor, ...]:
        if weight_decay:
            gradient = gradient + weight_decay * x
        if not momentum:
            return (x - lr * gradient,)
        # The first step is not damped.
        velocity = momentum * slots[0] + gradient * (where(step == 1, 1, 1 - dampening) if dampening else 1)
        return x - lr * (gradient + momentum * velocity if nesterov else velocity), velocity

    return Optimizer(lr, maximize, ("momentum_buffer",) if momentum else (), rule)


def adam(
    lr: LearningRate = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0,
    amsgrad: bool = False,
    *,
    maximize: bool = False,
    decoupled_weight_decay: bool = False,
) -> Optimizer:
    """Steps along the gradient's running mean, divided by its running root mean square."""
    beta1, beta2 = map(float, betas)
    _check_nonnegative(lr=lr, eps=eps, weight_decay=weight_decay)
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ArgumentError(f"{user_line()}: betas must be at least 0 and below 1, not {betas}")

    def rule(
        step: Tensor, lr: Tensor, x: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, *peak: Tensor
    ) -> tuple[Tensor, ...]:
        if weight_decay and decoupled_weight_decay:
            x = x * (1 - lr * weight_decay)
        elif weight_decay:
            gradient = gradient + weight_decay * x
        mean = mean + (1 - beta1) * (gradient - mean)
        square = beta2 * square + (1 - beta2) * gradient * gradient
        squares = (square, maximum(*peak, square)) if amsgrad else (square,)
        spread = sqrt(squares[-1]) * (1 / sqrt(1 - beta2**step)) + eps
        return x - lr / (1 - beta1**step) * mean / spread, mean, *squares

    return Optimizer(lr, maximize, ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * amsgrad), rule)


def adamw(
    lr: LearningRate = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
    amsgrad: bool = False,
    *,
    maximize: bool = False,
) -> Optimizer:
    """`adam` whose weight decay shrinks the parameters, and stays out of the running means."""
    return adam(lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)


@eager
def global_norm(grads: Any) -> Tensor:
    """The Euclidean norm of all the arrays in a nest together."""
    squares = [sum(_wide(x) ** 2) for x in tensor_leaves(grads)[0]]
    return sqrt(reduce(Tensor.__add__, squares or [cast(0, FLOAT32)]))


@eager
def clip_by_global_norm(grads: Any, max_norm: Any) -> Any:
    """The gradients, scaled down together if their `global_norm` is above `max_norm`."""
    _check_nonnegative(max_norm=max_norm)
    with guard(op_role="optimize"):
        leaves, tree = tensor_leaves(grads)
        scale = _as_number(minimum(max_norm / (global_norm(leaves) + 1e-6), 1))
        return tree.unflatten(cast(_wide(x) * scale, x.dtype) for x in leaves)
