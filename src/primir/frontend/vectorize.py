"""`vmap`, and the Jacobians, Hessians and Laplacians."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError
from primir.frontend.derivatives import Argnums, jvp, partial_application, require_floats, vjp
from primir.frontend.nests import flatten, spread_prefix
from primir.frontend.tracing import tensor_leaves, trace_inner, transformed
from primir.ir import user_line
from primir.ops import Tensor, Zero
from primir.ops.core.control import conform
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import expand_dims, moveaxis, numel, reshape
from primir.ops.dim import to_size
from primir.ops.promotion import cast
from primir.ops.tensor import constant
from primir.shape import Size
from primir.transforms.batching import batch, with_batch_axis
from primir.transforms.forward import or_zeros
from primir.transforms.laplacian import forward_laplacian

__all__ = ["hessian", "jacfwd", "jacrev", "laplacian", "vmap"]


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: Any = None
) -> Callable[..., Any]:
    """Maps `function` over an axis of its arguments. An axis of None leaves an argument whole."""

    @transformed(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = flatten((args, kwargs))
        axes = spread_prefix(tuple(in_axes) if isinstance(in_axes, list) else in_axes, args, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        inputs = [moveaxis(leaf, axis, 0) for leaf, axis in zip(leaves, axes) if axis is not None]
        size = _common_size(inputs, axis_size)
        inputs = [conform(x, x.type.with_size(0, size)) for x in inputs]

        def of_examples(*examples: Tensor) -> Any:
            remaining = iter(examples)
            own = [x if axis is None else next(remaining) for x, axis in zip(leaves, axes)]
            args, kwargs = tree.unflatten(own)
            return function(*args, **kwargs)

        examples = tuple(Zero(x.type.with_shape(x.sizes[1:])) for x in inputs)
        traced = trace_inner(of_examples, flatten(examples)[1], examples)
        flags = [True] * len(inputs) + [False] * len(traced.captured)
        results, batched = batch(traced.graph, inputs + traced.captured, flags, size)
        targets = spread_prefix(out_axes, traced.tree.unflatten(results), "out_axes")
        if any(flag and axis is None for flag, axis in zip(batched, targets)):
            raise ArgumentError(f"{user_line()}: out_axes is None for a result that differs between examples")
        whole = with_batch_axis(results, [flag or axis is None for flag, axis in zip(batched, targets)], size)
        placed = [y if axis is None else moveaxis(y, 0, axis) for y, axis in zip(whole, targets)]
        return traced.tree.unflatten(placed)

    return mapped


def _common_size(inputs: Sequence[Tensor], axis_size: Any) -> Size:
    sizes = [x.sizes[0] for x in inputs] + ([] if axis_size is None else [to_size(axis_size)])
    if not sizes:
        raise ArgumentError(f"{user_line()}: vmap needs an argument with a mapped axis, or axis_size")
    for size in sizes[1:]:
        require_size(sizes[0], "==", size, f"{user_line()}: vmap's mapped axes must have one size")
    return min(sizes, key=lambda size: not isinstance(size, int))


def _basis(x: Tensor, coordinates: Sequence[int] | None = None) -> Tensor:
    """One unit tensor per element of `x`, stacked. `coordinates` chooses places along the last axis."""
    index = chosen = iota(x.type.numel)
    if coordinates is not None:
        *leading, width = x.sizes or (1,)
        for place in coordinates:
            message = f"{user_line()}: axes names coordinate {place}, which {x.type} lacks"
            require_size(place + 1 if place >= 0 else -place, "<=", width, message)
        places = [place if place >= 0 else width + place for place in coordinates]
        for a, b in itertools.combinations(places, 2):
            require_size(a, "!=", b, f"{user_line()}: axes names a coordinate twice")
        starts = expand_dims(iota(numel(leading)) * width, 1)
        offsets = constant(np.array(places, object), index.dtype)
        chosen = reshape(starts + offsets, numel(leading) * len(places))
    return reshape(cast(expand_dims(chosen, 1) == index, x.dtype), (*chosen.sizes, *x.sizes))


def _along_each(function: Callable[[Any], Any], nest: Any) -> list[list[Tensor]]:
    """For each leaf of `nest`, the leaves of the linear `function` at that leaf's stacked unit tensors."""
    leaves, tree = tensor_leaves(nest)

    def at_unit(position: int) -> Callable[[Tensor], Any]:
        return lambda unit: function(
            tree.unflatten([unit if i == position else Zero(x.type) for i, x in enumerate(leaves)])
        )

    return [flatten(vmap(at_unit(position))(_basis(x)))[0] for position, x in enumerate(leaves)]


def _jacobian(
    blocks: Callable[[int, int], Tensor], result: Any, chosen: tuple[Any, ...], argnums: Argnums
) -> Any:
    """Nests one block per result and argument, as JAX does: like the result, then like the arguments."""
    ys, result_tree = tensor_leaves(result)
    xs, tree = tensor_leaves(chosen if isinstance(argnums, Iterable) else chosen[0])
    return result_tree.unflatten(
        tree.unflatten(reshape(blocks(i, j), y.sizes + x.sizes) for j, x in enumerate(xs))
        for i, y in enumerate(ys)
    )


def jacfwd(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The Jacobian, column by column. It suits functions with few inputs."""

    @transformed(function)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = partial_application(function, argnums, args, kwargs)
        require_floats(chosen, "jacfwd")
        inputs, tree = tensor_leaves(chosen)
        traced = trace_inner(of_chosen, tree, inputs)

        def replay(*arguments: Any) -> Any:
            return traced.tree.unflatten(traced(flatten(arguments)[0]))

        primals: Any = tree.unflatten(inputs)
        columns = _along_each(lambda tangents: jvp(replay, primals, tangents, has_aux)[1], primals)
        result, *aux = replay(*primals) if has_aux else [replay(*primals)]
        matrix = _jacobian(lambda i, j: moveaxis(columns[j][i], 0, -1), result, primals, argnums)
        return (matrix, *aux) if has_aux else matrix

    return jacobian


def jacrev(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The Jacobian, row by row. It suits functions with few outputs."""

    @transformed(function)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = partial_application(function, argnums, args, kwargs)
        require_floats(chosen, "jacrev")
        result, pull, *aux = vjp(of_chosen, *chosen, has_aux=has_aux)
        rows = _along_each(pull, result)
        matrix = _jacobian(lambda i, j: rows[i][j], result, chosen, argnums)
        return (matrix, *aux) if has_aux else matrix

    return jacobian


def hessian(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The second derivatives, by forward mode over reverse mode."""
    return jacfwd(jacrev(function, argnums, has_aux), argnums, has_aux)


def laplacian(
    function: Callable[..., Any], argnums: Argnums = 0, axes: int | Sequence[int] | None = None
) -> Callable[..., Any]:
    """The trace of the Hessian of each result element, over all elements of the arguments at `argnums`.

    `axes` keeps only some coordinates: those places along each argument's last axis.
    """
    coordinates = None if axes is None else np.ravel(axes).tolist()
    if not all(type(place) is int for place in coordinates or ()):
        raise ArgumentTypeError(f"{user_line()}: axes must be integers, not {axes!r}")

    @transformed(function)
    def trace_of_hessian(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = partial_application(function, argnums, args, kwargs)
        require_floats(chosen, "laplacian")
        inputs, tree = tensor_leaves(chosen)
        traced = trace_inner(of_chosen, tree, inputs)
        bases = [*(_basis(x, coordinates) for x in inputs), *[None] * len(traced.captured)]
        results, traces = forward_laplacian(traced.graph, inputs + traced.captured, bases)
        return traced.tree.unflatten(Tensor(y.value) for y in or_zeros(traces, results))

    return trace_of_hessian
