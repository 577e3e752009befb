"""Finds the values of which each piece of the batch has only a part, such as a weight's gradient."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from primir.distributed.rows import Rows, refuse
from primir.ir import Graph, Op, Value, is_float
from primir.rewrite.patterns import fill_value

_REPEATING = ("broadcast_to", "windows", "gather")


def find_partials(graph: Graph, rows: Rows) -> dict[Value, str]:
    """Each partial value, with how its parts combine: by sum, prod, max or min.

    Sums that are only rearranged and added stay partial, so a weight's gradient is sent once.
    """
    kinds: dict[Value, str] = {}
    uses, outputs = graph.uses(), set(graph.outputs)

    def feeds_only(value: Value, op: Op) -> bool:
        is_near = value.op is not None and value.op.chunk_id == op.chunk_id
        return is_near and len(uses[value]) == 1 and value not in outputs

    for op in graph.ops:
        if op in rows.reductions:
            kinds[op.result] = rows.reductions[op]
        elif op.regions:
            kinds |= _through_regions(op, rows, {}, checks=True)
        elif (
            op.name not in _REPEATING
            and _keeps_sums(op, rows, kinds)
            and all(feeds_only(value, op) for value in op.operands if value in kinds)
        ):
            kinds[op.result] = "sum"
    return kinds


def _keeps_sums(op: Op, rows: Rows, kinds: Mapping[Value, str], scales: bool = False) -> bool:
    """Whether the op, applied to each piece's partial sums, gives partial sums of its result."""
    parts = [value for value in op.operands if value in kinds]
    if not parts or len(op.results) != 1 or rows.axis(op.result) is not None:
        return False
    dtype = op.result.dtype
    if any(kinds[value] != "sum" or value.dtype != dtype for value in parts):
        return False
    if scales and len(parts) == 1 and op.name in ("multiply", "divide", "matmul"):
        return op.name != "divide" or op.operands[0] in kinds
    is_linear = op.name in ("add", "subtract") or (op.has("linear") and (is_float(dtype) or op.has("view")))
    return is_linear and all(v in kinds or fill_value(v) == 0 for v in op.operands if v.dtype == dtype)


def _through_regions(op: Op, rows: Rows, outer: Mapping[Value, str], checks: bool) -> dict[Value, str]:
    """A loop or a branch runs on each piece by itself, so a sum in it must stay partial to its end.

    Which carried values are partial is found first, with no checks.
    """
    operands, carried = op.operands[op.name == "cond" :], set(range(op.attrs.get("carried", 0)))
    bodies = op.regions[op.name == "while_loop" :]
    partial = {position for position, value in enumerate(operands) if value in outer}
    while carried and (more := _partial_outputs(bodies[0], rows, partial, False) & carried - partial):
        partial |= more
    if checks and op.name == "while_loop" and _partial_outputs(op.regions[0], rows, partial, False):
        refuse(op, "its test depends on all of the batch's rows")
    found = [_partial_outputs(body, rows, partial, checks) for body in bodies]
    results = (partial & carried).union(*found)
    others = [body.outputs[position] for body, own in zip(bodies, found) for position in results - own]
    others += [operands[position] for position in results & carried if operands[position] not in outer]
    if checks and any(fill_value(value) != 0 for value in others):
        refuse(op, "it mixes a sum over the batch with another value; start that sum from zero")
    return {op.results[position]: "sum" for position in results}


def _partial_outputs(region: Graph, rows: Rows, partial_inputs: Collection[int], checks: bool) -> set[int]:
    kinds = {region.inputs[position]: "sum" for position in partial_inputs}
    for op in region.ops:
        reads = [value in kinds for value in op.operands]
        if op.regions and not (op.name == "cond" and reads[0]):
            kinds |= _through_regions(op, rows, kinds, checks)
        elif op in rows.reductions or any(reads):
            starts_sum = rows.reductions.get(op) == "sum" and not any(reads)
            if checks and not (starts_sum or _keeps_sums(op, rows, kinds, scales=True)):
                refuse(
                    op, "inside a loop or a branch, only sums over the batch can be taken, scaled and added"
                )
            kinds |= dict.fromkeys(op.results, "sum")
    return {position for position, value in enumerate(region.outputs) if value in kinds}
