"""What a kernel does, counted from the primitives in its body."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from primir.ir import Op, Value, is_float
from primir.kernels.elements import cost_of
from primir.kernels.indices import view_of
from primir.shape import Size, evaluate, min_size, symbols_in

_NO_ARITHMETIC = frozenset({"copy", "astype", "bitcast", "where"})
# A matmul keeps its operands in registers, and so does several flops in the time of another op's one.
_MATMUL_SPEEDUP = 4
# Stands for a size that only the running program knows. It cancels out within a kernel.
_TYPICAL_SIZE = 64


def flops(op: Op) -> Size:
    """Floating-point operations. A function such as `exp` counts as one."""
    if op.name in _NO_ARITHMETIC or not op.operands or not is_float(op.operands[0].dtype):
        return 0
    if op.name == "matmul":
        return 2 * op.result.type.numel * op.operands[0].shape[-1]
    if op.name == "scatter":
        return 0 if op.attrs["mode"] == "set" else op.operands[1].type.numel
    if op.has("elementwise") or op.has("reduction") or op.name in ("running_sum", "running_product"):
        return op.operands[0].type.numel * (2 if op.name == "fma" else 1)
    return 0


def bytes_moved(kernel: Op) -> Size:
    """The results, and as much of each operand as the kernel reads, once."""
    (body,) = kernel.regions
    read: dict[Value, Size] = defaultdict(int)
    for op in members(kernel):
        for position, value in enumerate(op.operands):
            picked = op.result if op.name == "gather" and position == 0 else value
            read[view_of(value).source] += picked.type.nbytes
    inputs = (min_size(read[value], value.type.nbytes) for value in body.inputs)
    return sum(inputs) + sum(value.type.nbytes for value in body.outputs)


def members(kernel: Op) -> list[Op]:
    """The ops in a kernel that take time: all but the views and the literals."""
    ops = kernel.regions[0].ops
    return [op for op in ops if op.operands and not op.has("view")] or ops[-1:]


def shares(kernel: Op, sizes: Mapping[str, int]) -> dict[Op, float]:
    """An estimate of each member's part of a kernel's time. No clock can tell fused ops apart."""

    def weight(op: Op) -> float:
        work = flops(op) or sum(value.type.numel for value in op.results)
        count = evaluate(work, {name: sizes.get(name, _TYPICAL_SIZE) for name in symbols_in([work])})
        return max(count, 1) * (1 / _MATMUL_SPEEDUP if op.name == "matmul" else cost_of(op))

    weights = {op: weight(op) for op in members(kernel)}
    total = sum(weights.values())
    return {op: value / total for op, value in weights.items()}
