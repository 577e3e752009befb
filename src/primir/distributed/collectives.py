"""Collectives as ops. A derivative is that of the sum of all ranks' results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from primir.backends.registry import register_kernel
from primir.distributed import world
from primir.errors import ArgumentError, ShapeError, UnsupportedError
from primir.frontend.tracing import eager, tensor_leaves
from primir.ir import TensorType, user_line
from primir.ir.types import INT64
from primir.ops import Tensor, as_tensor
from primir.ops.core.elementwise import where
from primir.ops.core.sources import require_size
from primir.ops.core.views import broadcast_to
from primir.ops.operator import declare
from primir.ops.promotion import cast, inexact
from primir.shape import Size, normalize_axis

ops = declare(__file__, "distributed")


def _each(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    leaves, tree = tensor_leaves(nest)
    return tree.unflatten([function(x) for x in leaves])


def _checked_rank(rank: int) -> int:
    if rank not in range(world.SIZE):
        raise ArgumentError(f"{user_line()}: there is no rank {rank!r} in a job of {world.SIZE}")
    return rank


def _type(x: np.ndarray, axis: int | None = None) -> str:
    return f"{x.dtype.name}[{', '.join('_' if i == axis else str(n) for i, n in enumerate(x.shape))}]"


@eager
def all_reduce(x: Any, op: str = "sum") -> Any:
    """The sum, mean, prod, max or min over all ranks, of an array or of each array in a nest."""
    if op == "mean":
        return _each(lambda x: ops.all_reduce(inexact(x)) / world.SIZE, x)
    return _each(lambda x: ops.all_reduce(x, op), x)


@ops.all_reduce.shape
def _(x: TensorType, *, op: str) -> TensorType:
    if op not in world.REDUCTIONS:
        raise ArgumentError(f"op is mean or one of {', '.join(world.REDUCTIONS)}, not {op!r}")
    return x


@register_kernel(ops.all_reduce)
def _(x: np.ndarray, *, op: str) -> np.ndarray:
    world.agree(f"all_reduce({_type(x)}, {op!r})")
    return world.all_reduce(np.array(x, order="C"), op)


def _share(x: Tensor, y: Tensor, op: str) -> Tensor:
    """How much of the result's derivative is this rank's. Ties share evenly."""
    if op == "prod":
        raise UnsupportedError("all_reduce has no derivative for 'prod'; use all_gather and pr.prod")
    wins = cast((x == y) | (x != x), x.dtype)
    return wins / ops.all_reduce(wins)


@ops.all_reduce.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    return ops.all_reduce(dx if op == "sum" else where((share := _share(x, y, op)) > 0, dx * share, 0))


@ops.all_reduce.transpose
def _(ct: Tensor, x: Tensor, *, op: str) -> Tensor:
    return ops.all_reduce(ct) * (1 if op == "sum" else _share(x, ops.all_reduce(x, op), op))


@eager
def all_gather(x: Any, axis: int = 0, size: Any = None) -> Any:
    """The ranks' arrays joined along `axis`. Where their lengths differ, `size` gives the total."""

    def joined(x: Tensor) -> Tensor:
        even = x.sizes[normalize_axis(axis, x.ndim)] * world.SIZE
        return ops.all_gather(x, axis, even if size is None else size)

    return _each(joined, x)


@eager
def reduce_scatter(x: Any, axis: int = 0, size: Any = None) -> Any:
    """This rank's part of the sum over all ranks: an even one along `axis`, or the next `size` elements."""

    def part(x: Tensor) -> Tensor:
        length = x.sizes[normalize_axis(axis, x.ndim)]
        if size is None:
            message = f"reduce_scatter: {world.SIZE} ranks cannot share the axis evenly; give each its size"
            require_size(length % world.SIZE, "==", 0, message)
        return ops.reduce_scatter(x, axis, length // world.SIZE if size is None else size)

    return _each(part, x)


@ops.all_gather.shape
@ops.reduce_scatter.shape
def _(x: TensorType, *, axis: int, size: Size) -> TensorType:
    return x.with_size(axis, size)


@register_kernel(ops.all_gather)
def _(x: np.ndarray, *, axis: int, size: int) -> np.ndarray:
    lengths = world.agree(f"all_gather({_type(x, axis)})", x.shape[axis])
    if sum(lengths) != size:
        raise ShapeError(f"all_gather: the ranks' lengths are {lengths}, so it needs size={sum(lengths)}")
    return world.all_gather(x, axis, lengths)


@register_kernel(ops.reduce_scatter)
def _(x: np.ndarray, *, axis: int, size: int) -> np.ndarray:
    lengths = world.agree(f"reduce_scatter({_type(x)}, {axis})", size)
    if sum(lengths) != x.shape[axis]:
        raise ShapeError(f"reduce_scatter: the ranks' sizes {lengths} do not add up to {x.shape[axis]}")
    return world.reduce_scatter(x, axis, lengths)


ops.all_gather.transpose(lambda ct, x, *, axis, size: ops.reduce_scatter(ct, axis, x.sizes[axis]))
ops.reduce_scatter.transpose(lambda ct, x, *, axis, size: ops.all_gather(ct, axis, x.sizes[axis]))


@eager
def broadcast(x: Any, root: int = 0) -> Any:
    """The array, or the nest of arrays, of the rank `root`. The others pass any of the same types."""
    return _each(lambda x: ops.broadcast(x, _checked_rank(root)), x)


ops.broadcast.shape(ops.sum_at.shape(lambda x, *, root: x))
# A rule must not look at the rank: every rank needs the same ops, or a further derivative would differ too.
ops.broadcast.transpose(lambda ct, x, *, root: ops.sum_at(ct, root))
ops.sum_at.transpose(lambda ct, x, *, root: ops.broadcast(ct, root))


@register_kernel(ops.broadcast)
def _(x: np.ndarray, *, root: int) -> np.ndarray:
    world.agree(f"broadcast({_type(x)}, {root})")
    return world.broadcast(x, root)


@register_kernel(ops.sum_at)
def _(x: np.ndarray, *, root: int) -> np.ndarray:
    world.agree(f"sum_at({_type(x)}, {root})")
    total = world.all_reduce(np.array(x, order="C"), "sum")
    return total if root == world.RANK else np.zeros_like(total)


@eager
def send(x: Any, destination: int) -> Any:
    """Starts sending an array or a nest. Gives a zero: add it to the loss, and gradients come back."""
    zeros = [ops.send(leaf, _checked_rank(destination)) for leaf in tensor_leaves(x)[0]]
    return reduce(operator.add, zeros) if zeros else as_tensor(0.0)


@eager
def recv(like: Any, source: int, after: Any = None) -> Any:
    """What `source` sends next, typed `like` this array or nest.

    Gradients go back to the sender if `like` or the array `after` depends on what is being differentiated.
    """
    return _each(lambda x: ops.recv(x, _checked_rank(source), after), like)


ops.send.shape(lambda x, *, destination: x.with_shape(()))
ops.recv.shape(lambda like, after, *, source: like)
ops.send.transpose(lambda ct, x, *, destination: ops.recv(x, destination, ct))


@register_kernel(ops.send)
def _(x: np.ndarray, *, destination: int) -> np.ndarray:
    world.send(np.array([world.fingerprint(_type(x)), x.nbytes], INT64), destination, world.SEND_TAG)
    world.send(x.copy(), destination, world.SEND_TAG)
    return np.zeros((), x.dtype)


@register_kernel(ops.recv)
def _(like: np.ndarray, after: np.ndarray | None, *, source: int) -> np.ndarray:
    fingerprint, length = world.recv([2], INT64, source, world.SEND_TAG)
    data = world.recv([length], np.dtype(np.uint8), source, world.SEND_TAG)
    if fingerprint != world.fingerprint(_type(like)):
        raise world.RankError(
            f"rank {world.RANK} expected {_type(like)}, but rank {source} sent another type"
        )
    return data.view(like.dtype).reshape(like.shape)


@ops.recv.transpose
def _(ct: Tensor, like: Tensor, after: Tensor | None, *, source: int) -> list[Tensor]:
    zero = ops.send(ct, source)
    return [broadcast_to(cast(zero, x.dtype), x.sizes) for x in (like, after) if x is not None]
