"""The memory plan: values whose lifetimes do not overlap share a slot of one block."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from primir.ir import Op, Value
from primir.kernels.dialect import layouts_of
from primir.shape import Size, is_nonnegative, max_size

# Looking further back among the free slots gains little, and would make planning quadratic.
_CANDIDATES = 32


@dataclass
class Plan:
    slots: list[Size] = field(default_factory=list)
    """Each slot's bytes."""
    places: dict[Value, int] = field(default_factory=dict)


def plan_memory(ops: Sequence[Op], placed: Collection[Value], outlive: Collection[Value]) -> Plan:
    """Slots for the results of `ops`, except those `placed` elsewhere. Those that `outlive` keep theirs."""
    plan = Plan()
    last_use = {value: op for op in ops for value in (*op.results, *op.operands)}
    free: list[int] = []
    for op in ops:
        touched = dict.fromkeys((*op.results, *op.operands))
        ending = [value for value in touched if last_use[value] is op and value not in outlive]
        donors = {op.results[i]: op.operands[j] for i, j in op.attrs.get("inplace", ())}
        for value, size in zip(op.results, _result_bytes(op)):
            if value in placed:
                continue
            if (donor := donors.get(value)) in ending and donor in plan.places:
                plan.places[value] = plan.places[donor]
                ending.remove(donor)
            else:
                plan.places[value] = _take(plan, free, size)
        free += [plan.places[value] for value in ending if value in plan.places]
    return plan


def _result_bytes(op: Op) -> list[Size]:
    if op.name in ("weight", "constant"):
        return []
    if "strides" not in op.attrs:
        return [value.type.nbytes for value in op.results]
    layouts = layouts_of(op)[len(op.operands) :]
    return [layout.span() * value.dtype.itemsize for value, layout in zip(op.results, layouts)]


def _take(plan: Plan, free: list[int], size: Size) -> int:
    """The slot that was freed last is the likeliest to be in cache. It may grow, but is not wasted."""
    recent = free[: -_CANDIDATES - 1 : -1]
    fitting = (slot for slot in recent if plan.slots[slot] == size)
    large = (slot for slot in recent if is_nonnegative(plan.slots[slot] - size))
    roomy = (slot for slot in large if is_nonnegative(8 * size - plan.slots[slot]))
    growing = (slot for slot in recent if is_nonnegative(size - plan.slots[slot]))
    slot = next((slot for candidates in (fitting, roomy, growing) for slot in candidates), None)
    if slot is None:
        plan.slots.append(size)
        return len(plan.slots) - 1
    del free[-1 - recent.index(slot)]
    plan.slots[slot] = max_size(plan.slots[slot], size)
    return slot
