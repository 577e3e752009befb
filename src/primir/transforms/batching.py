"""`vmap`: runs a graph on values that have one more leading axis."""

from collections.abc import Sequence

from primir.errors import UnsupportedError
from primir.ir import Attrs, Graph, Op, Value
from primir.ops.attributes import WITH_LEADING_AXIS
from primir.ops.core.control import scan_tensors
from primir.ops.core.reduction import max
from primir.ops.core.views import broadcast_to, pad_axis
from primir.ops.expansion import as_list
from primir.ops.tensor import Tensor, emit
from primir.rewrite import Rebuild
from primir.shape import Size
from primir.transforms.decompose import expand, is_composite

Batched = tuple[list[Tensor], list[bool]]


def with_batch_axis(tensors: Sequence[Tensor], batched: Sequence[bool], size: Size) -> list[Tensor]:
    return [
        x if flag else broadcast_to(x, (size, *x.sizes)) for x, flag in zip(tensors, batched, strict=True)
    ]


class Batch(Rebuild):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size
        self.batched: set[Value] = set()

    def run(self, graph: Graph, inputs: Sequence[Tensor], batched: Sequence[bool]) -> Batched:
        known = {value for value, flag in zip(graph.inputs, batched, strict=True) if flag}
        outer, self.batched = self.batched, known
        outputs = self.inline(graph, [x.value for x in inputs])
        self.batched = outer
        return list(map(Tensor, outputs)), [value in known for value in graph.outputs]

    def region(self, region: Graph) -> Graph:
        return region

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        batched = [value in self.batched for value in op.operands]
        if not any(batched):
            return super().visit(op, operands)
        results, flags = self._batch_op(op, list(map(Tensor, operands)), batched)
        self.batched.update(value for value, flag in zip(op.results, flags) if flag)
        return [y.value for y in results]

    def _batch_op(self, op: Op, operands: list[Tensor], batched: list[bool]) -> Batched:
        rules = op.definition.rules
        if op.regions and "batch_regions" not in rules:
            raise UnsupportedError(f"vmap cannot batch a {op.name}; map before lowering")
        if op.regions:
            return rules["batch_regions"](op, operands, batched, self.size)
        if op.name == "bind_size":
            return _bind_largest(op, operands[0])
        if "batching" in rules:
            results = as_list(op.definition.apply("batching", operands, op.attrs, batched))
        elif op.has("elementwise") or op.has("batched"):
            results = self._with_leading_axis(op, with_batch_axis(operands, batched, self.size))
        elif is_composite(op.definition) and not rules.keys() & {"jvp", "vjp"}:
            return self.run(expand(op), operands, batched)
        else:
            results = one_by_one(op, operands, batched, self.size)
        return results, [True] * len(results)

    def _with_leading_axis(self, op: Op, operands: list[Tensor]) -> list[Tensor]:
        attrs = dict(op.attrs)
        for name, spec in op.definition.attrs.items():
            if spec.kind in WITH_LEADING_AXIS and attrs[name] is not None:
                attrs[name] = WITH_LEADING_AXIS[spec.kind](attrs[name], self.size)
        return emit(op.definition, operands, Attrs(attrs))


def one_by_one(op: Op, operands: list[Tensor], batched: list[bool], size: Size) -> list[Tensor]:
    """Any op can be batched by a loop over the examples."""

    def step(*examples: Tensor) -> list[Tensor]:
        remaining = iter(examples)
        own = [next(remaining) if flag else x for x, flag in zip(operands, batched)]
        return emit(op.definition, own, op.attrs, op.regions)

    return scan_tensors(step, [], [x for x, flag in zip(operands, batched) if flag], size)


def _bind_largest(op: Op, sizes: Tensor) -> Batched:
    if not op.attrs["at_least"]:
        raise UnsupportedError(
            f"{op.origin}: vmap cannot batch a result whose size depends on each example's data"
        )
    emit(op.definition, [max(pad_axis(sizes, 0, 0, 1))], op.attrs)
    return [], []


def batch(graph: Graph, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Batched:
    """Emits the graph for inputs of which the flagged have a leading axis of `size`.

    Gives the outputs, and which of them have that axis.
    """
    return Batch(size).run(graph, inputs, batched)
