"""Forward mode: carries a tangent beside each value."""

from collections.abc import Sequence
from typing import Any

from primir.errors import UnsupportedError
from primir.ir import Attrs, Graph, Op, OpDef, Value, is_float, tagged
from primir.ir.definition import keywords
from primir.ops.core.control import conform
from primir.ops.expansion import widened
from primir.ops.tensor import Tensor, Zero, emit
from primir.rewrite import Rebuild
from primir.transforms.decompose import expand, is_composite

Tangents = list[Tensor | None]


def is_differentiable(op: Op) -> bool:
    return not op.has("nondifferentiable") and any(is_float(result.dtype) for result in op.results)


def has_jvp(op: OpDef) -> bool:
    return "jvp" in op.rules or "linear" in op.traits


def or_zeros(tangents: Sequence[Tensor | None], like: Sequence[Any]) -> list[Tensor]:
    return [Zero(x.type) if tangent is None else tangent for tangent, x in zip(tangents, like, strict=True)]


def apply_jvp(
    op: OpDef, attrs: Attrs, tangents: Tangents, operands: Sequence[Tensor], results: Sequence[Tensor]
) -> Tangents:
    """The results' tangents by the op's own rule. None stands for zero."""
    count = len(operands)

    def rule(*tensors: Tensor) -> Any:
        arranged = (*op.arrange(tensors[:count], attrs), *op.arrange(tensors[count : 2 * count], attrs))
        return op.rules["jvp"](*arranged, *tensors[2 * count :], **keywords(attrs))

    filled = or_zeros(tangents, operands)
    if "jvp" in op.rules:
        outputs = widened(op, rule, [*filled, *operands, *results])
    else:
        outputs = emit(op, [dx if is_float(x.dtype) else x for dx, x in zip(filled, operands)], attrs)
    return [
        None if dy is None or isinstance(dy, Zero) or not is_float(y.dtype) else conform(dy, y.type)
        for dy, y in zip(outputs, results, strict=True)
    ]


class Pushforward(Rebuild):
    def __init__(self) -> None:
        super().__init__()
        self.tangents: dict[Value, Tensor] = {}

    def run(
        self, graph: Graph, inputs: Sequence[Tensor], tangents: Tangents
    ) -> tuple[list[Tensor], Tangents]:
        # Keyed by the old values: two of them may become one new value, yet have different tangents.
        known = {value: dx for value, dx in zip(graph.inputs, tangents, strict=True) if dx is not None}
        outer, self.tangents = self.tangents, known
        outputs = self.inline(graph, [x.value for x in inputs])
        self.tangents = outer
        return list(map(Tensor, outputs)), [known.get(value) for value in graph.outputs]

    def region(self, region: Graph) -> Graph:
        return region

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        tangents = [self.tangents.get(value) for value in op.operands]
        if all(dx is None for dx in tangents) or not is_differentiable(op):
            return super().visit(op, operands)
        tensors = list(map(Tensor, operands))
        if "pushforward" in op.definition.rules:
            results, result_tangents = op.definition.rules["pushforward"](op, tensors, tangents)
        elif has_jvp(op.definition):
            results = list(map(Tensor, super().visit(op, operands)))
            with tagged(op.tags._replace(origin=op.origin.through(f"{op.name}_jvp"), derived=True)):
                result_tangents = apply_jvp(op.definition, op.attrs, tangents, tensors, results)
        elif is_composite(op.definition):
            results, result_tangents = self.run(expand(op, operands), tensors, tangents)
        else:
            raise UnsupportedError(f"{op.describe()} has no forward-mode derivative")
        for value, dy in zip(op.results, result_tangents, strict=True):
            if dy is not None and is_float(value.dtype):
                self.tangents[value] = dy
        return [y.value for y in results]


def pushforward(graph: Graph, inputs: Sequence[Tensor], tangents: Tangents) -> tuple[list[Tensor], Tangents]:
    """Emits the graph and its JVP into the current builder. None stands for a zero tangent."""
    return Pushforward().run(graph, inputs, tangents)
