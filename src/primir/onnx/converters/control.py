"""If, Loop and Scan."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from primir.errors import UnsupportedError
from primir.frontend.importing.branches import branch
from primir.frontend.importing.library import internal, pr
from primir.frontend.importing.limits import MAX_PIECES
from primir.frontend.importing.static import NotStatic, known, sizes_of, static_scalar
from primir.frontend.nests import flatten
from primir.frontend.tracing import Traced, trace_inner
from primir.ir import TensorType
from primir.ir.types import BOOL, INT64
from primir.onnx.model import Body
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor, Zero
from primir.ops.contents import contents
from primir.ops.core.control import cond_tensors, conform, scan_tensors, while_tensors
from primir.ops.core.sources import size_of
from primir.ops.tensor import scalar
from primir.shape import Relation, Size, symbols_in


@converts("If")
def _(call: Call, condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    taken = known(condition) if call.decided is None else call.decided
    if taken is not None:
        return tuple(call.run(then_branch if taken else else_branch))
    predicate = pr.reshape(condition, ())
    return tuple(branch(predicate, lambda: call.run(then_branch), lambda: call.run(else_branch)))


def _trace(step: Callable[..., list[Any]], inputs: Sequence[Any]) -> Traced:
    leaves, tree = flatten(tuple(inputs))
    return trace_inner(step, tree, leaves)


def _stacking_scan(
    step: Traced, carry: list[Tensor], xs: list[Tensor], length: Size
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carry and the stacked rest. `step` takes the slices of `xs` after the carry."""
    types = step.graph.output_types[len(carry) :]
    local = symbols_in(op.attrs.get("binds") for op in step.graph.ops)
    open_axes = [
        (i, k) for i, t in enumerate(types) for k, n in enumerate(t.shape) if symbols_in([n]) & local
    ]

    def measure() -> list[Tensor]:
        first = step([*carry, *(internal.gather(x, [0 * scalar(length, INT64)]) for x in xs)])[len(carry) :]
        return [scalar(first[i].sizes[k], INT64) for i, k in open_axes]

    # A size that a step computes must be the same in all of them, so the first one tells.
    if open_axes:
        sizes = cond_tensors(scalar(length, INT64) > 0, measure, lambda: [0] * len(open_axes))
        for (i, k), size in zip(open_axes, sizes):
            types[i] = types[i].with_size(k, size_of(size))
    types = [x.type for x in carry] + types
    results = scan_tensors(lambda *state: list(map(conform, step(state), types)), carry, xs, length)
    return results[: len(carry)], results[len(carry) :]


@converts("Loop")
def _(call: Call, limit: Any = None, condition: Any = None, *carry: Any, body: Body) -> tuple[Any, ...]:
    if limit is None and condition is None:
        raise UnsupportedError("it has neither a trip count nor a condition, so it would never end")
    limit, condition = (None if x is None else pr.reshape(x, ()) for x in (limit, condition))
    going = scalar(True, BOOL)

    def step(index: Tensor, *state: Any) -> list[Any]:
        """Whether to go on, the next state, and what is stacked. A plain count ignores the first."""
        proceed, *results = call.run(body, index, going, *state)
        return [going if condition is None else pr.reshape(proceed, ()), *results]

    try:
        traced = _trace(step, [Zero(TensorType((), INT64)), *carry])
    except NotStatic:
        return _unrolled(step, limit, condition, list(carry), body)
    if not _keeps_types(traced, carry):
        return _unrolled(step, limit, condition, list(carry), body)
    leaves, tree = flatten(carry)
    last, stacks = _rolled(traced, limit, going if condition is None else condition, leaves)
    return *tree.unflatten(last), *stacks


def _keeps_types(step: Traced, carry: Sequence[Any]) -> bool:
    """False if a step surely changes what it carries. Sizes that only may differ are checked when it runs."""
    leaves, tree = flatten(list(carry))
    if step.tree.children()[1 : 1 + len(carry)] != tree.children():
        return False
    return all(
        x.ndim == type.ndim and not any(Relation(a, "!=", b).decide() for a, b in zip(x.sizes, type.shape))
        for x, type in zip(leaves, step.graph.output_types[1:])
    )


def _rolled(
    step: Traced, limit: Tensor | None, condition: Tensor, carry: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    def advance(index: Tensor, _: Tensor, *state: Tensor) -> list[Tensor]:
        proceed, *results = step([index, *state])
        return [index + 1, proceed, *(conform(y, x.type) for y, x in zip(results, carry))]

    def unfinished(index: Tensor, proceed: Tensor, *state: Tensor) -> Tensor:
        return proceed if limit is None else proceed & (index < limit)

    always = contents(step.graph.outputs[0])
    if limit is not None and always is not None and always:
        (length,) = sizes_of(pr.where(condition, pr.maximum(limit, 0), 0))
    else:
        count, _, *last = while_tensors(unfinished, advance, [scalar(0, INT64), condition, *carry])
        if len(step.graph.outputs) == 1 + len(carry):
            return last, []
        # Stacking needs the length beforehand, so that first run only counts.
        length = size_of(count)
    indices = internal.iota(length)
    counted = _trace(lambda *state: step([state[-1], *state[:-1]])[1:], [*carry, Zero(TensorType((), INT64))])
    return _stacking_scan(counted, carry, [indices], length)


def _unrolled(
    step: Callable[..., list[Any]], limit: Any, condition: Any, carry: list[Any], body: Body
) -> tuple[Any, ...]:
    """For a loop whose steps differ in type, such as one that grows a tensor or a sequence."""
    what = "its steps differ in type, so their number"
    steps = itertools.count() if limit is None else range(static_scalar(limit, what))
    rows: list[list[Tensor]] = []
    for index in steps:
        if condition is not None and not static_scalar(condition, what):
            break
        if index == MAX_PIECES:
            raise UnsupportedError(f"{what} must be at most {MAX_PIECES}")
        condition, *results = step(scalar(index, INT64), *carry)
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    if rows:
        return *carry, *map(pr.stack, zip(*rows))
    return *carry, *(pr.zeros(0, dtype=dtype_of(y.element_type)) for y in body.outputs[1 + len(carry) :])


@converts("Scan", since=9)
def scan(
    call: Call,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    def oriented(x: Tensor, backwards: int) -> Tensor:
        return pr.flip(x, 0) if backwards else x

    def each(tensors: Sequence[Tensor], axes: Sequence[int], directions: Sequence[int]) -> Any:
        return zip(tensors, axes or [0] * len(tensors), directions or [0] * len(tensors), strict=True)

    carry, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    xs = [
        oriented(pr.moveaxis(x, axis, 0), back)
        for x, axis, back in each(scanned, scan_input_axes, scan_input_directions)
    ]
    slices = [Zero(x.type.with_shape(x.sizes[1:])) for x in xs]
    step = _trace(lambda *state: call.run(body, *state), [*carry, *slices])
    last, stacks = _stacking_scan(step, carry, xs, xs[0].sizes[0])
    ys = (
        pr.moveaxis(oriented(y, back), 0, axis)
        for y, axis, back in each(stacks, scan_output_axes, scan_output_directions)
    )
    return *last, *ys


@converts("Scan")
def _(call: Call, lengths: Any, *inputs: Tensor, directions: Sequence[int] = (), **attributes: Any) -> Any:
    # In opset 8, everything has a leading batch axis.
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported; use opset 9 or later")

    def one_item(*item: Tensor) -> tuple[Tensor, ...]:
        return scan(call, *item, scan_input_directions=directions, **attributes)

    return tuple(scan_tensors(one_item, [], inputs, inputs[0].sizes[0]))
