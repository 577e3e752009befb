"""Generates each distinct kernel of a program once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from primir.ir import Op
from primir.kernels.dialect import layouts_of
from primir.kernels.frame import KernelSpec, Stage
from primir.kernels.loop_ir import Module
from primir.kernels.loops import concat_kernel, loop_kernel
from primir.kernels.matmul import matmul_kernel
from primir.kernels.scatter import scatter_kernel
from primir.kernels.sequential import running_kernel
from primir.kernels.sorting import sort_order_kernel, sort_values_kernel
from primir.kernels.target import Target
from primir.shape import symbols_in

GENERATORS: dict[str, Callable[[KernelSpec], list[Stage]]] = {
    "loop": loop_kernel,
    "matmul": matmul_kernel,
    "concat": concat_kernel,
    "scatter": scatter_kernel,
    "running_sum": partial(running_kernel, "sum"),
    "running_product": partial(running_kernel, "prod"),
    "sort_values": sort_values_kernel,
    "sort_order": sort_order_kernel,
}


class Generator:
    def __init__(self, module: Module, target: Target) -> None:
        self.module, self.target = module, target
        self._known: dict[Hashable, tuple[list[Stage], list[str]]] = {}

    def generate(self, op: Op) -> tuple[list[Stage], list[str]]:
        """A kernel op's launches, and the symbols that its arguments end with."""
        key = _structure(op)
        if key not in self._known:
            (body,), symbols = op.regions, symbols_of(op)
            packed = op.attrs["packed"]
            shared = {len(op.operands) + i for i, _ in op.attrs.get("inplace", ())}
            spec = KernelSpec(self.module, self.target, body, layouts_of(op), symbols, packed, shared)
            self._known[key] = GENERATORS[op.attrs["kernel_name"]](spec), symbols
        return self._known[key]


def symbols_of(op: Op) -> list[str]:
    return sorted(op.symbols | symbols_in(stride for strides in op.attrs["strides"] for stride in strides))


def _structure(op: Op) -> Hashable:
    (body,) = op.regions
    numbers = {value: i for i, value in enumerate([*body.inputs, *(inner.results[0] for inner in body.ops)])}
    ops = tuple((inner.definition, inner.attrs, *map(numbers.get, inner.operands)) for inner in body.ops)
    return op.attrs.without("op_name"), tuple(body.input_types), ops, tuple(map(numbers.get, body.outputs))
