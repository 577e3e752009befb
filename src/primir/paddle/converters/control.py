"""Branches, loops, and the lists that pass through them."""

from functools import partial
from typing import Any

from primir.errors import UnsupportedError
from primir.frontend.importing.branches import RanksDiffer, branch
from primir.frontend.importing.library import pr
from primir.frontend.importing.static import known, not_static
from primir.ir.types import BOOL, INT64
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.paddle.lists import Items, Rows, TensorList
from primir.paddle.loops import State, loop
from primir.paddle.model import Block
from primir.paddle.operands import joined
from primir.paddle.registry import converts
from primir.paddle.scope import Call

converts("builtin.combine")(lambda *items: list(items))
converts("builtin.split")(lambda items: tuple(items))
converts("builtin.slice")(lambda items, *, index: items[index])
converts("print", "memcpy", "memcpy_d2h", "memcpy_h2d")(lambda x, **options: x)


def _predicate(x: Tensor) -> Tensor:
    return pr.reshape(cast(x, BOOL), ())


def _index(x: Any) -> Tensor:
    return pr.reshape(cast(joined(x), INT64), ())


@converts("if")
def _(call: Call, condition: Tensor) -> tuple[Any, ...]:
    scope, (if_true, if_false), predicate = call.scope, call.node.regions, _predicate(condition)
    if (taken := known(predicate)) is not None:
        return tuple(scope.run(if_true if taken else if_false))
    changed = scope.overwritten_in(if_true, if_false)

    def side(block: Block) -> list[Any]:
        inner = scope.nested({})
        results = [*inner.run(block), *inner.exact(changed)]
        return [Rows(y.stacked(), y.length) if isinstance(y, Items) else y for y in results]

    try:
        results = branch(predicate, partial(side, if_true), partial(side, if_false))
    except RanksDiffer:
        raise not_static(
            "its branches differ in rank, so the choice must be known at load", predicate
        ) from None
    count = len(call.node.results)
    scope.values.update(zip(changed, results[count:], strict=True))
    return tuple(results[:count])


@converts("while")
def _(call: Call, condition: Tensor, *carried: Any) -> tuple[Any, ...]:
    scope, (body,), count = call.scope, call.node.regions, len(carried)
    changed = scope.overwritten_in(body)

    def step(state: State) -> tuple[Tensor, State]:
        inner = scope.nested(dict(zip(changed, state[count:], strict=True)))
        going, *results = inner.run(body, state[:count])
        return _predicate(going), [*results, *inner.exact(changed)]

    last = loop(step, _predicate(condition), scope.exact([*call.node.operands[1:], *changed]))
    scope.values.update(zip(changed, last[count:], strict=True))
    return tuple(last[:count])


@converts("pylayer")
def _(call: Call, *operands: Any, backward_function_id: int = -1) -> tuple[Any, ...]:
    (forward,) = call.node.regions
    return tuple(call.scope.run(forward, operands[: len(forward.arguments)]))


@converts("create_array")
def _(call: Call) -> Items:
    dtype, shape = call.scope.model.types[call.node.results[0]]
    return Items((), pr.zeros((0, *(size or 0 for size in shape)), dtype=dtype))


converts("array_length")(lambda items: pr.reshape(items.length, 1))
converts("array_read", "slice_array_dense")(lambda items, index: items.read(_index(index)))
converts("array_write")(lambda items, x, index: items.write(_index(index), x))


@converts("array_pop")
def _(items: TensorList, *, index: int) -> tuple[TensorList, Tensor]:
    if isinstance(items, Items):
        rest = list(items.items)
        popped = rest.pop(index)
        return items._replace(items=tuple(rest)), popped
    if index != -1:
        raise UnsupportedError("a list of unknown length can only lose its last item")
    return items._replace(length=items.length - 1), items.read(items.length - 1)


@converts("array_to_tensor")
def _(items: TensorList, *, axis: int, use_stack: bool) -> Tensor:
    if isinstance(items, Items) and items.items:
        return (pr.stack if use_stack else pr.concat)(items.items, axis)
    rows = items.stacked()
    if use_stack:
        return pr.moveaxis(rows, 0, axis)
    axis = range(rows.ndim - 1)[axis]
    count, *sizes = rows.sizes
    return pr.reshape(pr.moveaxis(rows, 0, axis), (*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]))
