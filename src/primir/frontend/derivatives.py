"""`grad`, `jvp`, `vjp` and their kin, with JAX's arguments and meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.frontend.nests import Tree, flatten, flatten_like, leaf_names
from primir.frontend.tracing import Traced, eager, frozen_call, tensor_leaves, trace_inner, transformed
from primir.ir import TensorType, active_builder, guard, is_float, user_line
from primir.ops import Tensor, Zero, as_tensor
from primir.ops.core import elementwise
from primir.ops.core.control import conform
from primir.ops.promotion import cast
from primir.ops.tensor import filled, is_weak
from primir.shape import Relation
from primir.transforms import pullback, pushforward
from primir.transforms.forward import or_zeros

__all__ = ["grad", "jvp", "stop_gradient", "value_and_grad", "vjp"]

Argnums = int | Sequence[int]


def partial_application(
    function: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`function` of the arguments at `argnums` alone, and those arguments."""
    positions = list(argnums) if isinstance(argnums, Iterable) else [argnums]
    if not all(position in range(-len(args), len(args)) for position in positions):
        raise ArgumentTypeError(
            f"{user_line()}: argnums is {argnums!r}, but {len(args)} arguments came by position"
        )
    positions = [position % len(args) for position in positions]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"{user_line()}: argnums {argnums} names an argument twice")

    def of_chosen(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen))
        return function(*(replaced.get(position, arg) for position, arg in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[position] for position in positions)


def matching(given: Any, tree: Tree, types: Sequence[TensorType], what: str) -> list[Tensor]:
    tensors = []
    for leaf, type in zip(flatten_like(tree, given, what), types):
        x = cast(leaf, type.dtype) if is_weak(leaf) else as_tensor(leaf)
        if x.dtype != type.dtype and is_float(type.dtype):
            raise ArgumentTypeError(f"{user_line()}: {what} should be {type}, not {x.type}")
        if x.ndim != type.ndim or any(Relation(a, "!=", b).decide() for a, b in zip(x.sizes, type.shape)):
            raise ShapeError(f"{user_line()}: {what} should be {type}, not {x.type}")
        tensors.append(conform(x, type))
    return tensors


def _without_aux(traced: Traced, has_aux: bool) -> Tree:
    """How the results nest that are to be differentiated. Auxiliary ones follow them."""
    if has_aux and (traced.tree.num_children != 2 or not issubclass(traced.tree.type or int, tuple | list)):
        raise ArgumentTypeError(f"{user_line()}: with has_aux, the function must return a pair (result, aux)")
    return traced.tree.child(0) if has_aux else traced.tree


def _materialized(tensors: Sequence[Tensor | None], like: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(x.value, primal.weak) for x, primal in zip(or_zeros(tensors, like), like)]


def _jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`function(*primals)`, its derivative along `tangents`, and with `has_aux` its auxiliary result."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentTypeError(f"{user_line()}: jvp takes its primals and tangents as tuples")
    inputs, tree = tensor_leaves(tuple(primals))
    given = matching(tuple(tangents), tree, [x.type for x in inputs], "the tangents")
    traced = trace_inner(function, tree, inputs)
    result_tree = _without_aux(traced, has_aux)
    directions = [
        dx if is_float(x.dtype) and not isinstance(dx, Zero) else None for dx, x in zip(given, inputs)
    ]
    directions += [None] * len(traced.captured)
    results, slopes = pushforward(traced.graph, inputs + traced.captured, directions)
    results = [Tensor(y.value, weak) for y, weak in zip(results, traced.weak)]
    derivative = result_tree.unflatten(_materialized(slopes, results)[: result_tree.num_leaves])
    output = traced.tree.unflatten(results)
    return (output[0], derivative, output[1]) if has_aux else (output, derivative)


jvp = eager(_jvp, calls_user_code=True)


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`function(*primals)`, and a function from its cotangent to a tuple of the primals' cotangents."""
    if active_builder() is None:
        return _vjp_outside_trace(function, primals, has_aux)
    inputs, tree = tensor_leaves(primals)
    traced = trace_inner(function, tree, inputs)
    result_tree = _without_aux(traced, has_aux)
    active = [True] * len(inputs) + [False] * len(traced.captured)
    results, backward = pullback(traced.graph, inputs + traced.captured, active)
    results = [Tensor(y.value, weak) for y, weak in zip(results, traced.weak)]

    def pull(cotangent: Any) -> Any:
        with guard(op_role="backward"):
            seeds = matching(cotangent, result_tree, [y.type for y in results], "the cotangent")
            gradients = backward([*seeds, *[None] * (len(results) - len(seeds))])
            return tree.unflatten(_materialized(gradients[: len(inputs)], inputs))

    output = traced.tree.unflatten(results)
    return (output[0], pull, output[1]) if has_aux else (output, pull)


def _vjp_outside_trace(function: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool) -> Any:
    # Traced now, so that later changes to the arguments or to captured arrays do not reach `pull`.
    program, arguments = frozen_call(function, primals)

    def pull(cotangent: Any) -> Any:
        return vjp(program, *arguments, has_aux=has_aux)[1](cotangent)

    output = eager(program)(*arguments)
    return (output[0], eager(pull), output[1]) if has_aux else (output, eager(pull))


def require_floats(arguments: tuple[Any, ...], transform: str) -> None:
    leaves, tree = flatten(arguments)
    for position, x in enumerate(map(as_tensor, leaves)):
        if not is_float(x.dtype):
            name = leaf_names("argument", tree)[position]
            raise ArgumentTypeError(f"{user_line()}: {transform} needs floats, but {name} is {x.type}")


def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `function`'s scalar result and its gradient by the arguments at `argnums`."""

    @transformed(function)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        of_chosen, chosen = partial_application(function, argnums, args, kwargs)
        require_floats(chosen, "grad")
        value, pull, *aux = vjp(of_chosen, *chosen, has_aux=has_aux)
        if not isinstance(value, Tensor) or value.ndim or not is_float(value.dtype):
            raise ArgumentTypeError(
                f"{user_line()}: grad needs a float scalar, but the function gives {value}; "
                "sum it, or use vjp, jacrev or has_aux"
            )
        with guard(op_role="backward"):
            gradients = pull(filled(value.type, 1))
        result = (value, *aux) if has_aux else value
        return result, gradients if isinstance(argnums, Iterable) else gradients[0]

    return both


def grad(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of `function`'s scalar result by the arguments at `argnums`."""
    both = value_and_grad(function, argnums, has_aux)

    @transformed(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


@eager
def stop_gradient(x: Any) -> Any:
    """`x`, an array or a nest of them, with a derivative of zero."""
    leaves, tree = flatten(x)
    return tree.unflatten(map(elementwise.stop_gradient, leaves))
