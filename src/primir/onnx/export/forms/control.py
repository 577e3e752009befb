"""Branches and loops."""

from collections.abc import Callable, Sequence
from typing import Any

from primir.frontend.importing.library import internal, pr
from primir.ir import Graph, TensorType
from primir.ir.types import BOOL, INT64
from primir.onnx.export.folding import known
from primir.onnx.export.forms.views import reshaped
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import need, node
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.core.control import trace_regions
from primir.ops.promotion import cast
from primir.shape import Relation, Size, symbols_in

_MAX_UNROLLED_STEPS = 4096
_LOOP_INPUTS = [TensorType((), INT64), TensorType((), BOOL)]


def _run(region: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    return list(map(Tensor, active().inline(region, [x.value for x in inputs])))


def _subgraphs(types: Sequence[TensorType], **bodies: Callable[..., Sequence[Tensor]]) -> dict[str, Any]:
    """The keywords that give a node these regions."""

    def finished(body: Callable[..., Sequence[Tensor]]) -> Callable[..., list[Tensor]]:
        return lambda *xs: list(map(Tensor, active().outputs([y.value for y in body(*xs)])))

    regions, captured = trace_regions(list(map(finished, bodies.values())), types)
    return {"regions": dict(zip(bodies, regions)), "captured": captured}


form("call")(lambda body, operands, *, rule: _run(body, operands))


@form("cond")
def _(if_true: Graph, if_false: Graph, operands: list[Tensor]) -> list[Tensor]:
    predicate, *rest = operands
    if (taken := known(predicate.value)) is not None:
        return _run(if_true if taken else if_false, rest)
    need("If")
    branches = _subgraphs(
        [], then_branch=lambda: _run(if_true, rest), else_branch=lambda: _run(if_false, rest)
    )
    return node("If", predicate, **branches)


@form("cond")
def _(if_true: Graph, if_false: Graph, operands: list[Tensor]) -> list[Tensor] | None:
    """Both branches run, so neither may hold anything that can fail or never end."""
    predicate, *rest = operands
    if any(op.has("may_fail") or op.name == "while_loop" for r in (if_true, if_false) for op in r.walk()):
        return None
    return [pr.where(predicate, a, b) for a, b in zip(_run(if_true, rest), _run(if_false, rest))]


@form("while_loop")
def _(test: Graph, body: Graph, operands: list[Tensor], *, carried: int) -> list[Tensor]:
    need("Loop")
    start, fixed = operands[:carried], operands[carried:]

    def step(count: Tensor, running: Tensor, *state: Tensor) -> list[Tensor]:
        after = _run(body, [*state, *fixed])
        return _run(test, after + fixed) + after

    loop = _subgraphs(_LOOP_INPUTS + [x.type for x in start], body=step)
    return node("Loop", None, *_run(test, operands), *start, **loop)


def _step(
    body: Graph, state: Sequence[Tensor], rest: Sequence[Tensor], scanned: int, at: Any
) -> list[Tensor]:
    slices = [x[at] if isinstance(at, int) else internal.gather(x, [at]) for x in rest[:scanned]]
    return _run(body, [*state, *slices, *rest[scanned:]])


@form("scan")
def _(body: Graph, operands: list[Tensor], *, carried: int, scanned: int, length: Size, reverse: bool) -> Any:
    if length == 0:
        return None
    need("Loop")
    start, rest, steps = operands[:carried], operands[carried:], cast(length, INT64)
    last = steps - 1 if reverse else None

    def step(count: Tensor, running: Tensor, *state: Tensor) -> list[Tensor]:
        return [running, *_step(body, state, rest, scanned, count if last is None else last - count)]

    loop = _subgraphs(_LOOP_INPUTS + [x.type for x in start], body=step)
    results = node("Loop", steps, cast(True, BOOL), *start, **loop)
    stacks = results[carried:]
    if not Relation(1, "<=", length).decide():
        # With no step to look at, a runtime cannot know the symbolic sizes of one.
        stacks = [
            y if not symbols_in(y.sizes[1:]) else reshaped(y, shape=y.sizes, stale=True) for y in stacks
        ]
    return results[:carried] + [pr.flip(y, 0) if reverse else y for y in stacks]


@form("scan")
def _(body: Graph, operands: list[Tensor], *, carried: int, scanned: int, length: Size, reverse: bool) -> Any:
    if not isinstance(length, int) or length > _MAX_UNROLLED_STEPS:
        return None
    state, order = operands[:carried], -1 if reverse else 1
    if not length:
        return state + [pr.zeros(y.shape, dtype=y.dtype) for y in active().op.results[carried:]]
    rows = []
    for at in range(length)[::order]:
        results = _step(body, state, operands[carried:], scanned, at)
        state = results[:carried]
        rows.append(results[carried:])
    return state + [pr.stack(column) for column in zip(*rows[::order])]
