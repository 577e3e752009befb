"""Kernel selection. An op with a registered kernel stays whole, as does one with only a reference kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primir.errors import UnsupportedError
from primir.ir import Attrs, Graph, Op, TensorType, Value, current_builder, require
from primir.ir.inference import infer
from primir.kernels.dialect import KernelKey, layouts_of
from primir.kernels.indices import view_of
from primir.kernels.reopen import reopened
from primir.ops.opaque import is_opaque, subject, unwrap, wrap
from primir.ops.operator import declare
from primir.transforms.decompose import Decompose, is_composite

ops = declare(__file__, "internal")
_EXTERNAL = (ops.external.definition, ops.ordered_external.definition)


@ops.external.shape
@ops.ordered_external.shape
def _(operands: list[TensorType], **attrs: Any) -> Sequence[TensorType]:
    op, inner = unwrap(**attrs)
    types, requirements = infer(op, tuple(operands), inner, ())
    for requirement in requirements:
        require(*requirement)
    return types


def takes_strides(op: Op) -> bool:
    return op.definition in _EXTERNAL and op.attrs["layout"] == "any"


def select_kernels(graph: Graph, backend: str = "cpu") -> Graph:
    """The graph in primitives, for which kernels are generated, and external ops."""
    return _Select(backend)(reopened(graph))


class _Select(Decompose):
    def __init__(self, backend: str) -> None:
        super().__init__(lambda op: True)
        self.backend = backend

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if (key := self._key(op, operands)) is None:
            return super().visit(op, operands)
        attrs = wrap(op.definition, op.attrs).updated(**key._asdict())
        return current_builder().emit(_EXTERNAL[op.has("ordered")], operands, attrs)

    def expansion(self, op: Op, operands: list[Value]) -> Graph:
        rule = op.definition.rules.get("cheaper_form") if self.backend != "reference" else None
        return (rule and rule(op, operands)) or super().expansion(op, operands)

    def _key(self, op: Op, operands: list[Value]) -> KernelKey | None:
        definition = subject(op)[0]
        select = definition.rules.get("select_kernel")
        if select is None and not self._needs_kernel(op):
            return None
        dtype = (op.operands or op.results)[0].dtype.name
        views = {step.name for value in operands for step in view_of(value).ops}
        if select and (layout := select(self.backend, "dense" if views <= {"reshape"} else "any", dtype)):
            return KernelKey(self.backend, layout, dtype)
        if not self._needs_kernel(op):
            return None
        if "reference" not in definition.rules and (self.backend != "reference" or select is None):
            raise UnsupportedError(f"{op.describe()} has no decomposition, and no kernel for {dtype}")
        return KernelKey("reference", "dense", dtype)

    def _needs_kernel(self, op: Op) -> bool:
        if self.backend == "reference":
            return bool(op.operands and op.results) and not (op.regions or is_composite(op.definition))
        return is_opaque(op.definition) and op.definition not in _EXTERNAL


def open_externals(lowered: Graph) -> Graph:
    """Puts back, into kernels that lowering has just made, the ops that external ops stood for."""
    for kernel in lowered.walk():
        if kernel.name == "kernel" and (op := kernel.regions[0].ops[-1]).definition in _EXTERNAL:
            key = KernelKey(*(op.attrs[field] for field in KernelKey._fields))
            op.definition, op.attrs = unwrap(**op.attrs)
            changes = {"inplace": pairs} if (pairs := _inplace_pairs(op, kernel)) else {}
            kernel.attrs = Attrs(kernel.attrs, op_name=subject(op)[0].name, kernel_key=key, **changes)
    return lowered


def _inplace_pairs(op: Op, kernel: Op) -> tuple[tuple[int, int], ...]:
    """The results that may overwrite one of the kernel's operands, each with that operand's position."""
    (body,), layouts = kernel.regions, layouts_of(kernel)
    names = [spec.name for spec in op.definition.operands]
    operands = dict(zip(names, op.definition.arrange(op.operands, op.attrs)))
    sources = [view_of(value).source for value in op.operands]
    return tuple(
        (result, body.inputs.index(value))
        for result, name in op.definition.inplace
        if (value := operands[name]) in body.inputs
        and sources.count(value) == 1
        and layouts[body.inputs.index(value)].is_dense
        and value.type is op.results[result].type
    )
