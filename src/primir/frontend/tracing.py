"""Runs Python functions on traced tensors to get graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from primir.errors import ArgumentTypeError, Error, TraceError
from primir.frontend import size_numbers  # noqa: F401  (sets its hook)
from primir.frontend.at_once import run_at_once
from primir.frontend.nests import Tree, flatten, leaf_names, unique_names
from primir.ir import Builder, Graph, TensorType, active_builder, current_builder
from primir.ir.collector import collector_paused
from primir.ir.provenance import name_user_line
from primir.ops import Tensor, as_tensor
from primir.ops.tensor import hooks, is_weak, to_array
from primir.rewrite import inline

F = TypeVar("F", bound=Callable[..., Any])


class Traced(NamedTuple):
    """A function traced inside another. Its graph takes the arguments' leaves, then what it `captured`."""

    graph: Graph
    captured: list[Tensor]
    tree: Tree
    weak: list[bool]

    def __call__(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        values = inline(self.graph, [x.value for x in (*leaves, *self.captured)])
        return list(map(Tensor, values, self.weak))


def tensor_leaves(nest: Any) -> tuple[list[Tensor], Tree]:
    leaves, tree = flatten(nest)
    return list(map(as_tensor, leaves)), tree


def _results(nest: Any) -> tuple[list[Tensor], Tree]:
    leaves, tree = flatten(nest)
    for leaf in leaves:
        if isinstance(leaf, str | bytes) or callable(leaf):
            raise ArgumentTypeError(f"a traced function must return arrays or nests of them, not {leaf!r}")
    return list(map(as_tensor, leaves)), tree


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        # NumPy hides our error behind "setting an array element with a sequence".
        if isinstance(error, Error) or not isinstance(error.__cause__, TraceError):
            raise
        refusal = TraceError(
            "a traced value cannot be stored in a NumPy array; "
            "use pr.stack, or array = pr.at(array)[index].set(value)"
        )
        name_user_line(refusal.with_traceback(error.__traceback__))
        raise refusal from None


def trace_inner(
    function: Callable[..., Any], tree: Tree, like: Sequence[Tensor], builder: Builder | None = None
) -> Traced:
    """Traces `function(*arguments)`, where `tree` nests the arguments from leaves typed `like` these."""
    with builder or Builder(current_builder()) as builder:
        arguments = tree.unflatten([Tensor(builder.input(x.type), x.weak) for x in like])
        results, result_tree = _results(_called(function, *arguments))
        graph = builder.finish([y.value for y in results])
    return Traced(graph, list(map(Tensor, builder.captures)), result_tree, [y.weak for y in results])


def trace_outermost(
    function: Callable[[list[Tensor]], Any],
    types: Sequence[TensorType],
    names: Sequence[str],
    weak: Sequence[bool],
) -> tuple[Graph, Tree]:
    with Builder() as builder, collector_paused():
        builder.captured = _Snapshots()
        inputs = list(map(Tensor, map(builder.input, types, unique_names(names)), weak))
        try:
            results, tree = _results(_called(function, inputs))
        except Error as error:
            name_user_line(error)
            raise
        paths = leaf_names("", tree)
        names = [
            path if path and not path[0].isdigit() else f"output{'_' if path else ''}{path}" for path in paths
        ]
        return builder.finish([y.value for y in results], unique_names(names)), tree


def frozen_call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Callable[..., Any], Any]:
    """`function` as it computes now, for use in later traces, and a copy of its arguments."""
    leaves, tree = flatten(arguments)
    weak, arrays = list(map(is_weak, leaves)), [frozen_copy(to_array(leaf)) for leaf in leaves]
    types = [TensorType(array.shape, array.dtype) for array in arrays]
    graph, result_tree = trace_outermost(
        lambda xs: function(*tree.unflatten(xs)), types, leaf_names("", tree), weak
    )

    def replay(*arguments: Any) -> Any:
        return result_tree.unflatten(
            map(Tensor, inline(graph, [x.value for x in tensor_leaves(arguments)[0]]))
        )

    return replay, tree.unflatten(arrays)


def frozen_copy(array: np.ndarray) -> np.ndarray:
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


class _Snapshots:
    """Copies each captured array as it is when used: the function may change it and use it again."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __call__(self, array: np.ndarray) -> np.ndarray:
        _, copy = self._seen.get(id(array), (None, None))
        if copy is None or not _same_bits(copy, array):
            copy = frozen_copy(array)
            self._seen[id(array)] = (array, copy)
        return copy


def eager(function: F, calls_user_code: bool = False) -> F:
    """Outside a trace, the result is computed at once."""

    @functools.wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if active_builder() is not None:
            return function(*args, **kwargs)
        with Builder() as builder:
            builder.captured = _Snapshots() if calls_user_code else lambda array: array
            leaves, tree = flatten(function(*args, **kwargs))
            graph = builder.finish([leaf.value for leaf in leaves if isinstance(leaf, Tensor)])
        arrays = iter(run_at_once(graph))
        return tree.unflatten([next(arrays) if isinstance(leaf, Tensor) else leaf for leaf in leaves])

    return wrapper  # type: ignore[return-value]


hooks["eager"] = eager


def transformed(original: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates what a transform makes of `original`: it keeps the signature, and works outside `jit`."""

    def finish(function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(original, updated=())(eager(function, calls_user_code=True))

    return finish
