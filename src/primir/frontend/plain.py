"""Calls of the library's functions outside `jit`. Each kind of call is traced once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from primir.backends.reference import run_reference
from primir.errors import Error
from primir.frontend.at_once import is_worth_compiling
from primir.frontend.jit import jit
from primir.frontend.nests import Tree, flatten
from primir.frontend.tracing import F, eager
from primir.ir import Builder, TensorType, active_builder
from primir.ir.attrs import exact_key
from primir.ir.types import DTYPES
from primir.ops import Tensor

_MAX_LEAVES = 32
_DTYPES = frozenset(DTYPES.values())
_IMMUTABLE = (bool, int, float, str, type, np.dtype)


class _Setting(NamedTuple):
    """An argument that is not an array."""

    key: Hashable
    value: Any


class _Form(NamedTuple):
    """A call without its arrays, whose places among the `settings` hold None."""

    function: Callable[..., Any]
    tree: Tree
    settings: tuple[_Setting | None, ...]

    def __call__(self, *arrays: Any) -> Any:
        rest = iter(arrays)
        args, kwargs = self.tree.unflatten([s.value if s else next(rest) for s in self.settings])
        return self.function(*args, **kwargs)


def plain(function: F) -> F:
    """As `eager`, for a function whose result depends on its arguments alone."""
    uncached = eager(function)

    @functools.wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if active_builder() is not None:
            return function(*args, **kwargs)
        leaves, tree = flatten((args, kwargs))
        if len(leaves) <= _MAX_LEAVES and all(map(_is_cacheable, leaves)):
            arrays = [x for x in leaves if type(x) is np.ndarray]
            settings = tuple([None if type(x) is np.ndarray else _Setting(exact_key(x), x) for x in leaves])
            if run := _plan(_Form(function, tree, settings), *[(x.shape, x.dtype) for x in arrays]):
                # The uncached call reports a failure, with the line of this call and not of the first.
                with suppress(Error):
                    return run(*arrays)
        return uncached(*args, **kwargs)

    return wrapper  # type: ignore[return-value]


def _is_cacheable(leaf: Any) -> bool:
    if type(leaf) is np.ndarray:
        return leaf.ndim > 0 and leaf.dtype in _DTYPES
    return isinstance(leaf, _IMMUTABLE)


@functools.lru_cache(maxsize=512)
def _plan(form: _Form, *types: tuple[Sequence[int], np.dtype]) -> Callable[..., Any] | None:
    """None if the function fails, needs the arrays' contents, or returns more than arrays."""
    with Builder() as builder:
        builder.captured = lambda array: array
        try:
            leaves, tree = flatten(form(*[Tensor(builder.input(TensorType(*type))) for type in types]))
        except Exception:
            return None
        if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
            return None
        graph = builder.finish([leaf.value for leaf in leaves])
    if is_worth_compiling(graph):
        return _compiled(form, *[(len(shape), dtype) for shape, dtype in types])
    return lambda *arrays: tree.unflatten(run_reference(graph, arrays, {}))


@functools.lru_cache(maxsize=64)
def _compiled(form: _Form, *kinds: tuple[int, np.dtype]) -> Callable[..., Any]:
    """Shared by all sizes: `jit` makes an axis symbolic once it changes."""
    return jit(lambda *arrays: form(*arrays))
