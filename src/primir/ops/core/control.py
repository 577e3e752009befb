"""Ops with regions: their types, and how to build them from functions on flat lists of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from primir.errors import ArgumentTypeError, ShapeError
from primir.ir import Builder, Graph, TensorType, Value, current_builder, same_shape, same_size
from primir.ir.types import BOOL
from primir.ops.core.views import reshape
from primir.ops.operator import declare
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Relation, Size, symbols_in

ops = declare(__file__, "internal")
cond, while_loop, scan, call = ops.cond, ops.while_loop, ops.scan, ops.call

Body = Callable[..., Sequence[Any]]
_PREDICATE = TensorType((), BOOL)


def _same_types(a: Sequence[TensorType], b: Sequence[TensorType], what: str) -> list[TensorType]:
    if [(t.dtype, t.ndim) for t in a] != [(t.dtype, t.ndim) for t in b]:
        raise ArgumentTypeError(f"{what} must have the same types, but are {list(a)} and {list(b)}")
    return [s.with_shape(same_shape([s.shape, t.shape], f"{what} must have one shape")) for s, t in zip(a, b)]


def _require_counts(operands: Sequence[TensorType], *counts: int) -> None:
    if min(counts) < 0 or sum(counts) > len(operands):
        raise ArgumentTypeError(f"{len(operands)} operands cannot be split into groups of {list(counts)}")


def _escaping(region: Graph) -> list[TensorType]:
    local = symbols_in(op.attrs.get("binds") for op in region.ops)
    if any(local & symbols_in(type.shape) for type in region.output_types):
        raise ShapeError("a size that depends on data cannot leave the branch or loop that computes it")
    return region.output_types


@cond.shape
def _(if_true: Graph, if_false: Graph, operands: list[TensorType]) -> list[TensorType]:
    _same_types(operands[:1], [_PREDICATE], "the predicate and a boolean scalar")
    for branch in (if_true, if_false):
        _same_types(operands[1:], branch.input_types, "the operands and a branch's inputs")
    return _same_types(_escaping(if_true), _escaping(if_false), "the results of both branches")


@while_loop.shape
def _(test: Graph, body: Graph, operands: list[TensorType], *, carried: int) -> list[TensorType]:
    _require_counts(operands, carried)
    _same_types(test.output_types, [_PREDICATE], "the test's result and a boolean scalar")
    for region in (test, body):
        _same_types(operands, region.input_types, "the operands and a region's inputs")
    _same_types(operands[:carried], _escaping(body), "the carried values before and after a step")
    return operands[:carried]


@scan.shape
def _(
    body: Graph, operands: list[TensorType], *, carried: int, scanned: int, length: Size, reverse: bool
) -> list[TensorType]:
    _require_counts(operands, carried, scanned)
    inputs = list(operands)
    for position in range(carried, carried + scanned):
        if not inputs[position].ndim:
            raise ShapeError("a scalar cannot be scanned over")
        same_size(inputs[position].shape[0], length, "everything scanned must have the same length")
        inputs[position] = inputs[position].with_shape(inputs[position].shape[1:])
    _same_types(inputs, body.input_types, "the operands and the body's inputs")
    outputs = _escaping(body)
    _same_types(operands[:carried], outputs[:carried], "the carried values before and after a step")
    return operands[:carried] + [type.with_shape((length, *type.shape)) for type in outputs[carried:]]


@call.shape
def _(body: Graph, operands: list[TensorType], *, rule: Any) -> list[TensorType]:
    _same_types(operands, body.input_types, "the operands and the body's inputs")
    return _escaping(body)


def conform(x: Tensor, type: TensorType) -> Tensor:
    """`x` under the sizes of `type`, which equal its own but may be written differently."""
    return x if x.sizes == type.shape else reshape.bind(x, shape=type.shape)


def checked_as(x: Tensor, type: TensorType, what: str) -> Tensor:
    """Like `conform`, for a value from a rule that may be wrong. Open sizes are checked at run time."""
    if x.type is type:
        return x
    message = f"{what} gives {x.type} in place of {type}"
    if (x.dtype, x.ndim) != (type.dtype, type.ndim):
        raise (ShapeError if x.dtype == type.dtype else ArgumentTypeError)(message)
    for size, wanted in zip(x.sizes, type.shape):
        current_builder().require(Relation(size, "==", wanted), message)
    return conform(x, type)


def trace_regions(
    bodies: Sequence[Body], types: Sequence[TensorType]
) -> tuple[tuple[Graph, ...], list[Tensor]]:
    """A region for each body, and the outer values that any of them reads.

    Each region takes `types`, and then all of those values.
    """
    parent = current_builder()
    traced = []
    for body in bodies:
        with Builder(parent, parent.rewriter) as builder:
            results = body(*(Tensor(builder.input(type)) for type in types))
            traced.append((builder, [builder.localize(as_tensor(result).value) for result in results]))
    captured: list[Value] = list(dict.fromkeys(outer for builder, _ in traced for outer in builder.captures))
    for builder, _ in traced:
        builder.share_captures(captured)
    return tuple(builder.finish(outputs) for builder, outputs in traced), list(map(Tensor, captured))


def cond_tensors(predicate: Tensor, if_true: Body, if_false: Body) -> list[Tensor]:
    regions, captured = trace_regions([if_true, if_false], [])
    return cond.bind(predicate, *captured, regions=regions)


def while_tensors(test: Callable[..., Tensor], body: Body, carry: Sequence[Tensor]) -> list[Tensor]:
    regions, captured = trace_regions([lambda *state: [test(*state)], body], [x.type for x in carry])
    return while_loop.bind(*carry, *captured, regions=regions, carried=len(carry))


def scan_tensors(
    body: Body, carry: Sequence[Tensor], xs: Sequence[Tensor], length: Size, reverse: bool = False
) -> list[Tensor]:
    """`body(*carry, *slices)` gives the next carry, then values to stack. So does the result."""
    types = [x.type for x in carry] + [x.type.with_shape(x.sizes[1:]) for x in xs]
    regions, captured = trace_regions([body], types)
    attrs = {"carried": len(carry), "scanned": len(xs), "length": length, "reverse": reverse}
    return scan.bind(*carry, *xs, *captured, regions=regions, **attrs)
