"""Branches, loops and checkpoints over nested values, with JAX's arguments and meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.frontend.nests import Tree, flatten, flatten_like
from primir.frontend.tracing import Traced, eager, tensor_leaves, trace_inner, transformed
from primir.ir import user_line
from primir.ir.types import BOOL
from primir.ops import Tensor, Zero, as_tensor
from primir.ops.core.control import call, cond_tensors, conform, scan_tensors, while_tensors
from primir.ops.core.views import reshape
from primir.ops.dim import to_size
from primir.ops.promotion import cast, common_dtype
from primir.shape import Relation

__all__ = ["checkpoint", "cond", "scan", "while_loop"]

_control = partial(eager, calls_user_code=True)


def _predicate(value: Any) -> Tensor:
    x = as_tensor(value)
    if x.type.numel != 1:
        raise ShapeError(
            f"{user_line()}: a condition must be one value, not {x.type}; use pr.where, any or all"
        )
    return reshape(cast(x, BOOL), ())


def _results(traced: Traced) -> list[Tensor]:
    """Stand-ins that have the results' types and weakness."""
    return list(map(Tensor, traced.graph.outputs, traced.weak))


def _fitted(tensors: Sequence[Tensor], like: Sequence[Tensor], what: str) -> list[Tensor]:
    """Weak tensors take the dtype that is wanted. Any other difference is an error."""
    fitted = [cast(x, common_dtype([x, Zero(y.type)])) if x.weak else x for x, y in zip(tensors, like)]
    for x, target in zip(fitted, like):
        if x.ndim != target.ndim or any(Relation(a, "!=", b).decide() for a, b in zip(x.sizes, target.sizes)):
            raise ShapeError(f"{user_line()}: {what} must have one shape, but are {target.type} and {x.type}")
        if x.dtype != target.dtype:
            raise ArgumentTypeError(
                f"{user_line()}: {what} must have one dtype, but are {target.type} and {x.type}"
            )
    return [conform(x, target.type) for x, target in zip(fitted, like)]


@_control
def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` or `false_fun(*operands)`. Only the chosen branch runs."""
    if not (callable(true_fun) and callable(false_fun)):
        raise ArgumentTypeError(
            f"{user_line()}: cond's branches are functions; pr.where chooses between values"
        )
    inputs, tree = tensor_leaves(operands)
    first, second = (trace_inner(branch, tree, inputs) for branch in (true_fun, false_fun))
    flatten_like(first.tree, second.tree.unflatten(_results(second)), "the second branch's result")
    pairs = list(zip(_results(first), _results(second)))
    like = [Zero(a.type.with_dtype(common_dtype([a, b]) if a.weak or b.weak else a.dtype)) for a, b in pairs]
    results = cond_tensors(
        _predicate(pred),
        lambda: _fitted(first(inputs), like, "the branches' results"),
        lambda: _fitted(second(inputs), like, "the branches' results"),
    )
    return first.tree.unflatten(Tensor(y.value, a.weak and b.weak) for y, (a, b) in zip(results, pairs))


def _trace_step(
    step: Callable[..., Any], tree: Tree, carry: list[Tensor], rest: Sequence[Tensor] = ()
) -> tuple[Traced, list[Tensor]]:
    """Traces a loop's step. A carried Python number takes the dtype that the step gives it."""
    while True:
        traced = trace_inner(step, tree, [*carry, *rest])
        settled = [
            Tensor(cast(x, common_dtype([x, y])).value, y.weak) if x.weak else x
            for x, y in zip(carry, _results(traced))
        ]
        if all((a.dtype, a.weak) == (b.dtype, b.weak) for a, b in zip(carry, settled)):
            return traced, carry
        carry = settled


def _like(results: Sequence[Tensor], carry: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(y.value, x.weak) for y, x in zip(results, carry)]


@_control
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Applies `body_fun` to `init_val` for as long as `cond_fun` holds of it."""
    carry, tree = tensor_leaves((init_val,))

    def checked(state: Any) -> Any:
        return flatten_like(tree.child(0), body_fun(state), "the step's result")

    traced, carry = _trace_step(checked, tree, carry)
    results = while_tensors(
        lambda *state: _predicate(cond_fun(*tree.unflatten(_like(state, carry)))),
        lambda *state: _fitted(traced(state), carry, "the carried values before and after a step"),
        carry,
    )
    return tree.unflatten(_like(results, carry))[0]


@_control
def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[Any, Any]:
    """Folds `f(carry, x) -> (carry, y)` over the first axis of `xs`. Gives the last carry and all `y`.

    `unroll` tunes JAX, and has no effect here.
    """
    (carry, carry_tree), (scanned, _) = tensor_leaves(init), tensor_leaves(xs)
    if not all(x.ndim for x in scanned):
        raise ShapeError(f"{user_line()}: scan cannot run over a scalar")
    if length is None and not scanned:
        raise ArgumentError(f"{user_line()}: scan needs xs or a length")

    def checked(state: Any, x: Any) -> Any:
        result = f(state, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentTypeError(f"{user_line()}: scan's step must return a pair (carry, y)")
        return flatten_like(carry_tree, result[0], "the step's carry"), result[1]

    slices = [Zero(x.type.with_shape(x.sizes[1:])) for x in scanned]
    traced, carry = _trace_step(checked, flatten((init, xs))[1], carry, slices)

    def body(*state: Tensor) -> list[Tensor]:
        results = traced(state)
        return _fitted(results, carry, "the carried values before and after a step") + results[len(carry) :]

    steps = scanned[0].sizes[0] if length is None else to_size(length)
    results = scan_tensors(body, carry, scanned, steps, bool(reverse))
    return carry_tree.unflatten(_like(results, carry)), traced.tree.child(1).unflatten(results[len(carry) :])


def checkpoint(
    function: Callable[..., Any], *, static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """`function`, whose intermediate values the backward pass computes again instead of keeping them.

    Arguments reach it as they are, so none needs to be listed in `static_argnums`.
    """

    @transformed(function)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        traced = trace_inner(lambda: function(*args, **kwargs), flatten(())[1], [])
        results = call.bind(*traced.captured, regions=(traced.graph,), rule=None)
        return traced.tree.unflatten(Tensor(y.value, weak) for y, weak in zip(results, traced.weak))

    return checkpointed
