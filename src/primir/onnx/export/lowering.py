"""Turns a graph into one of ONNX nodes, by trying each op's forms until the target takes one.

Ops stay in the builder beside their nodes, so that patterns see them. Only nodes are read in the end, so
the ops die, and so does whatever a form emitted before it failed. A broadcast gets its node only when
something reads it that cannot broadcast by itself.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from primir.errors import UnsupportedError
from primir.ir import Attrs, Builder, Graph, Op, OpDef, TensorType, Value, current_builder, tagged
from primir.ir.definition import OperandSpec
from primir.onnx.export.folding import fold
from primir.onnx.export.registry import WIDENED, Form, forms_of
from primir.onnx.export.target import Lacking, Target
from primir.ops import Tensor
from primir.ops.expansion import as_list
from primir.rewrite.sharing import TrackSharing
from primir.shape import Expr, Size


def _typed_op(name: str) -> OpDef:
    rules: Any = {"shape": lambda *operands, types, **attrs: types}
    return OpDef(name, "onnx", (OperandSpec("operands", variadic=True),), rules=rules)


NODE = _typed_op("node")
"""An ONNX node. Its operands are the inputs that `slots` marks, then what its regions capture."""
ALIAS = _typed_op("alias")
"""Its operand, under sizes that are equal but written differently."""
UNMET = _typed_op("unmet")
"""Stands for an op that has no form in the target. It is an error only if it lives."""
COPY = OpDef("output", "export", (OperandSpec("x"),), rules={"shape": lambda x, position: x})
"""Its operand under another name, which an output needs unless a node makes it for that output alone."""


class Lowering(TrackSharing):
    merges_roles = True

    def __init__(self, target: Target, approximate: bool) -> None:
        super().__init__()
        self.target, self.approximate = target, approximate
        self.rewriter = self._lower
        self.op: Op
        """The op whose form is being tried."""
        self.axes: dict[str, tuple[Value, int]] = {}
        """For each symbol of the inputs, an input and its axis of that size."""
        self.bound: dict[str, Value] = {}
        """For each symbol that depends on data, the scalar that gives it."""
        self.computed_sizes: dict[tuple[Builder, Size], Tensor] = {}
        self.approximations: dict[Value, str] = {}
        """The results of nodes that end an approximation, and what it is."""
        self._nodes: dict[Value, Value] = {}
        self._trying: set[Hashable] = set()
        self._nested = self._approximating = False

    def lower(self, graph: Graph) -> Graph:
        with Builder(rewriter=self.rewriter) as builder:
            builder.merges_roles = True
            inputs = [builder.input(value.type, value.name) for value in graph.inputs]
            for value in reversed(inputs):
                symbols = ((i, n) for i, n in enumerate(value.shape) if isinstance(n, Expr) and n.is_symbol)
                self.axes |= {str(size): (value, axis) for axis, size in symbols}
            return builder.finish(self.outputs(self.inline(graph, inputs)), graph.output_names)

    def region(self, region: Graph) -> Graph:
        return region

    def outputs(self, values: Sequence[Value]) -> list[Value]:
        results: list[Value] = []
        for position, value in enumerate(values):
            result = self._real_or_unmet(value)
            while result.op and result.op.definition is ALIAS:
                result = result.op.operands[0]
            if not result.op or result.op.definition not in (NODE, UNMET) or result in results:
                result = self.real(current_builder().emit(COPY, [result], Attrs(position=position))[0])
            results.append(result)
        return results

    def real(self, value: Value) -> Value:
        """The node's result, input or stored array that holds `value`."""
        value = current_builder().localize(value)
        if value not in self._nodes and value.op and _is_deferred(value.op):
            with self._within(value.op, set()):
                self._nodes[value] = self.real(self._write(value.op)[0])
        return self._nodes.get(value, value)

    def _real_or_unmet(self, value: Value) -> Value:
        value = current_builder().localize(value)
        if value.op and _is_deferred(value.op) and value not in self._nodes:
            with tagged(value.op.tags):
                return self.real(self._write_or_unmet(value.op)[0])
        return self.real(value)

    def _lower(self, op: Op) -> Sequence[Value] | None:
        if op.dialect == "onnx" or op.name in ("constant", "weight", "broadcast_to"):
            return None
        if op.has("sizing"):
            if op.name == "bind_size":
                self.bound[str(op.attrs["binds"])] = op.operands[0]
            return ()
        if (folded := fold(op, self.shared)) is not None:
            return folded
        results = self._write_or_unmet(op)
        if op.has("ordered") or not all(y.op and y.op.dialect == "onnx" for y in results):
            return results
        self._nodes.update(zip(op.results, results))
        return None

    def _write_or_unmet(self, op: Op) -> Sequence[Value]:
        """Inside a form, a failure goes to the op that the form is for."""
        try:
            return self._write(op)
        except Lacking as lacking:
            if self._nested:
                raise
            needs = lacking.needs
        if self.approximate:
            self._approximating = True
            try:
                return self._write(op)
            except Lacking as lacking:
                needs = lacking.needs
            finally:
                self._approximating = False
        attrs = Attrs(op=op.name, needs=needs, types=tuple(y.type for y in op.results))
        return current_builder().emit(UNMET, [self._made(x) for x in op.operands], attrs)

    def _made(self, value: Value) -> Value:
        """What `value` is made from, so that the unmet ops before an unmet op live too."""
        while value.op and value.op.name == "broadcast_to":
            value = value.op.operands[0]
        return self._nodes.get(value, value)

    def _write(self, op: Op) -> Sequence[Value]:
        needs: list[str] = []
        forms = [form for form in forms_of(op) if self._approximating or not form.approximation]
        for position, form in enumerate(forms):
            try:
                if (results := self._try(form, op)) is not None:
                    return results
            except Lacking as lacking:
                needs += lacking.needs[:1]
                if lacking.dtype and WIDENED not in forms:
                    forms.insert(position + 1, WIDENED)
        if (folded := fold(op, None)) is not None:
            return folded
        raise Lacking(*dict.fromkeys(needs))

    def _try(self, form: Form, op: Op) -> list[Value] | None:
        # Forms may be each other's way out, as Sub and Neg are.
        key = (form, op.definition, op.attrs, op.regions, *(x.type for x in op.operands))
        if key in self._trying:
            return None
        with self._within(op, self._trying | {key}):
            if (results := form.write(op)) is None:
                return None
            values = [self._retyped(new.value, old.type) for new, old in zip(as_list(results), op.results)]
            if form.approximation:
                self.approximations.update(dict.fromkeys(map(self._made, values), form.approximation))
            return values

    @contextmanager
    def _within(self, op: Op, trying: set[Hashable]) -> Iterator[None]:
        saved = getattr(self, "op", op), self._trying, self._nested
        self.op, self._trying, self._nested = op, trying, self._nested or not op.regions
        try:
            yield
        finally:
            self.op, self._trying, self._nested = saved

    def _retyped(self, value: Value, type: TensorType) -> Value:
        value = current_builder().localize(value)
        if value.type is type:
            return value
        if (value.dtype, value.type.ndim) != (type.dtype, type.ndim):
            raise UnsupportedError(f"{self.op.describe()}: its form gives {value.type}, not {type}")
        return current_builder().emit(ALIAS, [self.real(value)], Attrs(types=(type,)))[0]


def _is_deferred(op: Op) -> bool:
    return op.name == "broadcast_to" or (op.name == "constant" and any(op.attrs.sizes()))


def active() -> Lowering:
    return current_builder().rewriter.__self__  # type: ignore[union-attr]
