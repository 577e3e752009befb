"""Derivatives of ops with regions.

Going backward, a loop keeps only its carried values, and a branch or a checkpoint only its operands.
The rest is computed again inside the backward region, where it stays in cache or in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from primir.ir import Graph, Op, current_builder, current_tags, is_float, tagged
from primir.ir.types import INT64
from primir.ops.core import control
from primir.ops.core.control import cond_tensors, scan_tensors, while_tensors
from primir.ops.core.sources import iota, size_of
from primir.ops.tensor import Tensor, Zero, emit, scalar
from primir.transforms.decompose import retagged
from primir.transforms.forward import Tangents, is_differentiable, or_zeros, pushforward
from primir.transforms.regions import loop_flags, run, select, split, spread
from primir.transforms.reverse import Backward, pullback


class DerivativeRule(Protocol):
    """What a `call` op is differentiated by. Both methods emit into the current builder."""

    def pushforward(self, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]: ...

    def pullback(self, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]: ...


def _present(tangents: Tangents) -> list[bool]:
    return [dx is not None for dx in tangents]


def _chosen(tangents: Tangents, like: Sequence[Any], flags: Sequence[bool]) -> list[Tensor]:
    return select(or_zeros(tangents, like), flags)


def _depends(graph: Graph, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs have a derivative by the flagged inputs."""
    active = set(select(graph.inputs, inputs))
    for op in graph.ops:
        if is_differentiable(op) and not active.isdisjoint(op.operands):
            active.update(value for value in op.results if is_float(value.dtype))
    return [value in active for value in graph.outputs]


def _vjp(
    graph: Graph, inputs: Sequence[Tensor], wanted: Sequence[bool], cotangents: Tangents
) -> list[Tensor]:
    """Computes `graph` again, in the backward role, and gives the wanted gradients."""
    again = retagged(graph, lambda tags: tags._replace(op_role="backward"))
    return _chosen(pullback(again, inputs, wanted)[1](cotangents), inputs, wanted)


def _cond_pushforward(op: Op, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
    flags = [any(both) for both in zip(*(_depends(branch, _present(tangents[1:])) for branch in op.regions))]

    def jvp(branch: Graph) -> list[Tensor]:
        results, result_tangents = pushforward(branch, operands[1:], tangents[1:])
        return results + _chosen(result_tangents, results, flags)

    if_true, if_false = op.regions
    results, rest = split(cond_tensors(operands[0], lambda: jvp(if_true), lambda: jvp(if_false)), len(flags))
    return results, spread(rest, flags)


def _cond_pullback(op: Op, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
    if_true, if_false = op.regions

    def backward(cotangents: Tangents) -> Tangents:
        arguments = (operands[1:], wanted[1:], cotangents)
        cts = cond_tensors(operands[0], lambda: _vjp(if_true, *arguments), lambda: _vjp(if_false, *arguments))
        return spread(cts, wanted)

    return emit(op.definition, operands, op.attrs, op.regions), backward


def _scan_pushforward(op: Op, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
    (body,), carried, scanned = op.regions, op.attrs["carried"], op.attrs["scanned"]
    active = loop_flags(_depends, body, _present(tangents), carried)
    carry_flags, x_flags, _ = split(active, carried, scanned)
    y_flags = _depends(body, active)[carried:]
    carry, xs, fixed = split(operands, carried, scanned)
    dcarry, dxs, dfixed = split(tangents, carried, scanned)

    def step(*state: Tensor) -> list[Tensor]:
        now, dnow, x, dx = split(state, carried, sum(carry_flags), scanned)
        dinputs = spread(dnow, carry_flags) + spread(dx, x_flags) + dfixed
        results, dresults = pushforward(body, now + x + fixed, dinputs)
        (after, y), (dafter, dy) = split(results, carried), split(dresults, carried)
        return after + _chosen(dafter, after, carry_flags) + y + _chosen(dy, y, y_flags)

    start, slices = carry + _chosen(dcarry, carry, carry_flags), xs + _chosen(dxs, xs, x_flags)
    results = scan_tensors(step, start, slices, op.attrs["length"], op.attrs["reverse"])
    final, dfinal, ys, dys = split(results, carried, sum(carry_flags), len(y_flags))
    return final + ys, spread(dfinal, carry_flags) + spread(dys, y_flags)


def _scan_pullback(op: Op, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
    (body,), carried, scanned = op.regions, op.attrs["carried"], op.attrs["scanned"]
    length, reverse = op.attrs["length"], op.attrs["reverse"]
    active = loop_flags(_depends, body, list(wanted), carried)
    carry_flags, x_flags, fixed_flags = split(active, carried, scanned)
    carry, xs, fixed = split(operands, carried, scanned)

    def remembering_step(*state: Tensor) -> list[Tensor]:
        return run(body, [*state, *fixed]) + list(state[:carried])

    results, history = split(scan_tensors(remembering_step, carry, xs, length, reverse), len(op.results))

    def backward(cotangents: Tangents) -> Tangents:
        carry_cts, y_cts = split(cotangents, carried)
        y_flags = _present(y_cts)

        def step(*state: Tensor) -> list[Tensor]:
            cts, totals, inputs, y_ct = split(state, sum(carry_flags), sum(fixed_flags), carried + scanned)
            gradients = _vjp(body, inputs + fixed, active, spread(cts, carry_flags) + spread(y_ct, y_flags))
            cts, x_cts, shares = split(gradients, sum(carry_flags), sum(x_flags))
            return cts + [total + share for total, share in zip(totals, shares)] + x_cts

        start = _chosen(carry_cts, carry, carry_flags) + [Zero(x.type) for x in select(fixed, fixed_flags)]
        slices = history + xs + _chosen(y_cts, results[carried:], y_flags)
        gradients = scan_tensors(step, start, slices, length, not reverse)
        cts, totals, x_cts = split(gradients, sum(carry_flags), sum(fixed_flags))
        return spread(cts + x_cts + totals, active)

    return results, backward


def _while_pushforward(op: Op, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
    (test, body), carried = op.regions, op.attrs["carried"]
    flags = loop_flags(_depends, body, _present(tangents), carried)[:carried]
    (carry, fixed), (dcarry, dfixed) = split(operands, carried), split(tangents, carried)

    def step(*state: Tensor) -> list[Tensor]:
        now, dnow = split(state, carried)
        after, dafter = pushforward(body, now + fixed, spread(dnow, flags) + dfixed)
        return after + _chosen(dafter, after, flags)

    start = carry + _chosen(dcarry, carry, flags)
    results = while_tensors(lambda *state: run(test, [*state[:carried], *fixed])[0], step, start)
    final, dfinal = split(results, carried)
    return final, spread(dfinal, flags)


def _while_pullback(op: Op, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
    """The forward loop counts its steps. That count sizes the stack of a scan, which can be reversed."""
    (test, body), carried = op.regions, op.attrs["carried"]
    carry, fixed = split(operands, carried)
    count, *results = while_tensors(
        lambda count, *state: run(test, [*state, *fixed])[0],
        lambda count, *state: [count + 1, *run(body, [*state, *fixed])],
        [scalar(0, INT64), *carry],
    )

    def backward(cotangents: Tangents) -> Tangents:
        # Under vmap the length is the largest count in the batch, so a step checks that it is due.
        length = size_of(count, at_least=True)

        def as_scan(steps: Tensor, *inputs: Tensor) -> list[Tensor]:
            def step(*state: Tensor) -> list[Tensor]:
                now, is_due = state[:carried], state[-1] < steps
                return cond_tensors(is_due, lambda: run(body, [*now, *inputs[carried:]]), lambda: now)

            return scan_tensors(step, inputs[:carried], [iota(length)], length)

        (graph,), _ = control.trace_regions([as_scan], [x.type for x in (count, *operands)])
        return spread(_vjp(graph, [count, *operands], [False, *wanted], cotangents), wanted)

    return results, backward


def _call_pushforward(op: Op, operands: list[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
    if op.attrs["rule"]:
        return op.attrs["rule"].pushforward(operands, tangents)
    flags = _depends(op.regions[0], _present(tangents))

    def jvp() -> list[Tensor]:
        results, result_tangents = pushforward(op.regions[0], operands, tangents)
        return results + _chosen(result_tangents, results, flags)

    regions, captured = control.trace_regions([jvp], [])
    results, rest = split(control.call.bind(*captured, regions=regions, rule=None), len(flags))
    return results, spread(rest, flags)


def _call_pullback(op: Op, operands: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Backward]:
    if op.attrs["rule"]:
        return op.attrs["rule"].pullback(operands, wanted)

    def backward(cotangents: Tangents) -> Tangents:
        # A new tag keeps the second computation from merging with the first.
        mark = 1 + next(filter(None, (inner.tags.recompute for inner in reversed(current_builder().ops))), 0)
        body = retagged(op.regions[0], lambda tags: tags._replace(recompute=tags.recompute + mark))
        with tagged(current_tags()._replace(recompute=mark)):
            return spread(_vjp(body, operands, wanted, cotangents), wanted)

    return emit(op.definition, operands, op.attrs, op.regions), backward


for _op, _forward, _reverse in (
    (control.cond, _cond_pushforward, _cond_pullback),
    (control.scan, _scan_pushforward, _scan_pullback),
    (control.while_loop, _while_pushforward, _while_pullback),
    (control.call, _call_pushforward, _call_pullback),
):
    _op.definition.attach("pushforward", _forward)
    _op.definition.attach("pullback", _reverse)
