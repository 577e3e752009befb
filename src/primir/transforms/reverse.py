"""Reverse mode: replays a graph, then emits one `<op>_grad` per op, last to first."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from primir.errors import UnsupportedError
from primir.ir import Attrs, Graph, Op, OpDef, Tags, Value, current_builder, definition, is_float, tagged
from primir.ir.definition import GRAD_SUFFIX, keywords
from primir.ops.core.control import conform
from primir.ops.expansion import as_list, expansion, graph_of
from primir.ops.tensor import Tensor, Zero
from primir.rewrite import Rebuild
from primir.transforms.decompose import Decompose, is_composite, retagged
from primir.transforms.forward import Tangents, apply_jvp, is_differentiable, or_zeros
from primir.transforms.grad_ops import grad_attrs, provide_grad_ops
from primir.transforms.simplify import simplify

Backward = Callable[[Tangents], Tangents]


class _Step(NamedTuple):
    op: Op
    backward: Backward


class _Replay(Rebuild):
    """Emits the forward ops, and notes how to go back through each that depends on an active value."""

    def __init__(self, active: set[Value], known: dict[Value, Value]) -> None:
        super().__init__()
        self.active, self.known = active, known
        self.tape: list[_Step] = []

    def region(self, region: Graph) -> Graph:
        return region

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        wanted = [value in self.active for value in op.operands]
        if not any(wanted) or not is_differentiable(op):
            return self._forward(op, operands)
        if "pullback" in op.definition.rules:
            tensors, backward = op.definition.rules["pullback"](op, list(map(Tensor, operands)), wanted)
            results: Sequence[Value] = [y.value for y in tensors]
        elif op.regions:
            raise UnsupportedError(f"{op.name} has no derivative; take gradients before lowering")
        else:
            results = self._forward(op, operands)
            backward = partial(_emit_grad_op, op, operands, results, wanted)
        self.active.update(value for value in op.results if is_float(value.dtype))
        self.tape.append(_Step(op, backward))
        return results

    def _forward(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return [self.known.get(old, new) for old, new in zip(op.results, super().visit(op, operands))]


def _emit_grad_op(
    op: Op, operands: Sequence[Value], results: Sequence[Value], wanted: list[bool], cotangents: Tangents
) -> Tangents:
    attrs = grad_attrs(op.attrs, [ct is not None for ct in cotangents], wanted)
    given = [ct.value for ct in cotangents if ct is not None]
    grad_op = definition(op.name + GRAD_SUFFIX)
    gradients = iter(current_builder().emit(grad_op, [*operands, *results, *given], attrs))
    return [Tensor(next(gradients)) if is_wanted else None for is_wanted in wanted]


def _backward_tags(tags: Tags) -> Tags:
    return tags._replace(op_role="backward", comp_op_name=None, derived=True)


def _as_forward(tags: Tags) -> Tags:
    return tags._replace(op_role="forward") if tags.op_role == "backward" else tags


def pullback(
    graph: Graph, inputs: Sequence[Tensor], active: Sequence[bool], outputs: Sequence[Tensor] = ()
) -> tuple[list[Tensor], Backward]:
    """Emits the graph into the current builder, and gives its outputs and a function that emits its VJP.

    That function takes a cotangent per output and gives one per input; None stands for zero.
    Passing `outputs` that are already known saves computing them again.
    """
    if any(op.definition.forward for op in graph.ops):
        # An earlier gradient is part of this one's forward pass. Unsimplified, each order would double it.
        open_gradients = Decompose(lambda op: op.forward is not None, tag=False)
        graph = simplify(open_gradients(retagged(graph, _as_forward)))
    sources = {
        value for value, flag in zip(graph.inputs, active, strict=True) if flag and is_float(value.dtype)
    }
    replay = _Replay(set(sources), {old: new.value for old, new in zip(graph.outputs, outputs)})
    results = replay.inline(graph, [x.value for x in inputs])
    return list(map(Tensor, results)), partial(_run_tape, graph, replay.tape, replay.active)


def _run_tape(graph: Graph, tape: list[_Step], active: Collection[Value], seeds: Tangents) -> Tangents:
    cotangents: dict[Value, Tensor] = {}

    def accumulate(values: Sequence[Value], contributions: Tangents) -> None:
        for value, ct in zip(values, contributions, strict=True):
            if ct is not None and not isinstance(ct, Zero) and value in active:
                ct = conform(ct, value.type)
                cotangents[value] = cotangents[value] + ct if value in cotangents else ct

    accumulate(graph.outputs, seeds)
    for op, backward in reversed(tape):
        incoming = [cotangents.pop(value, None) for value in op.results]
        if any(ct is not None for ct in incoming):
            with tagged(_backward_tags(op.tags)):
                accumulate(op.operands, backward(incoming))
    return [cotangents.get(value) for value in graph.inputs]


def _gradients(
    op: OpDef,
    attrs: Attrs,
    operands: list[Tensor],
    results: list[Tensor],
    cotangents: Tangents,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """The decomposition of `<op>_grad`."""
    with tagged(Tags(derived=True)):
        derive = _transposed_jvp if "jvp" in op.rules else _through_decomposition
        arguments = (op, attrs, operands, results, cotangents, wanted)
        gradients = _by_rule(*arguments) or derive(*arguments)
        filled = or_zeros(gradients, operands)
        return [conform(ct, x.type) for ct, x, is_wanted in zip(filled, operands, wanted) if is_wanted]


def _by_rule(
    op: OpDef,
    attrs: Attrs,
    operands: list[Tensor],
    results: list[Tensor],
    cotangents: Tangents,
    wanted: Sequence[bool],
) -> Tangents | None:
    arguments = [*or_zeros(cotangents, results), *op.arrange(operands, attrs)]
    if "vjp" in op.rules:
        gradients = as_list(op.rules["vjp"](*arguments, *results, **keywords(attrs)))
        absent = [spec.name in attrs.get("absent", ()) for spec in op.operands]
        return [ct for ct, is_absent in zip(gradients, absent + [False] * len(gradients)) if not is_absent]
    if "transpose" in op.rules:
        gradients = as_list(op.rules["transpose"](*arguments, **keywords(attrs)))
        if not any(is_wanted and ct is None for ct, is_wanted in zip(gradients, wanted, strict=True)):
            return gradients
    return None


def _through_decomposition(
    op: OpDef,
    attrs: Attrs,
    operands: list[Tensor],
    results: list[Tensor],
    cotangents: Tangents,
    wanted: Sequence[bool],
) -> Tangents:
    if not is_composite(op):
        raise UnsupportedError(f"{op.name} has no derivative")
    graph = expansion(op, tuple(x.type for x in operands), attrs)
    return pullback(graph, operands, wanted, results)[1](cotangents)


def _transposed_jvp(
    op: OpDef,
    attrs: Attrs,
    operands: list[Tensor],
    results: list[Tensor],
    cotangents: Tangents,
    wanted: Sequence[bool],
) -> Tangents:
    """A JVP is linear in its tangents, so its transpose is its own pullback at zero."""
    known = [*operands, *results]
    zeros = [Zero(x.type) for x, is_wanted in zip(operands, wanted) if is_wanted]

    def jvp(*tensors: Tensor) -> list[Tensor]:
        given = iter(tensors[len(known) :])
        tangents: Tangents = [next(given) if is_wanted else None for is_wanted in wanted]
        primals, outputs = tensors[: len(operands)], tensors[len(operands) : len(known)]
        return or_zeros(apply_jvp(op, attrs, tangents, primals, outputs), outputs)

    graph = graph_of(jvp, [x.type for x in known + zeros], Tags(derived=True))
    _, backward = pullback(graph, known + zeros, [False] * len(known) + [True] * len(zeros))
    gradients = iter(backward(cotangents)[len(known) :])
    return [next(gradients) if is_wanted else None for is_wanted in wanted]


def weights_as_inputs(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph with the named weights as further inputs, for a pass to read."""
    values = {op.attrs["name"]: op.result for op in graph.ops if op.name == "weight"}
    inputs = [values[name] for name in names]
    lifted = set(inputs)
    ops = [op for op in graph.ops if op.name != "weight" or op.result not in lifted]
    return replace(graph, inputs=[*graph.inputs, *inputs], ops=ops)


provide_grad_ops(_gradients)
