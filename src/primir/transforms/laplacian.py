"""The forward Laplacian: carries beside each value its Jacobian and the trace of its Hessian.

For `y = f(x)` and directions `k`, `J_k(y) = Df[J_k(x)]` and `L(y) = Df[L(x)] + Σ_k D²f[J_k(x), J_k(x)]`.
Only the sum passes through a linear layer, so `d` directions cost about `d + 2` forward passes.
Both `Df` and `D²f` come from the ops' JVP rules.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from primir.ir import Graph, Op, Value, current_tags, tagged
from primir.ops.core import reduction
from primir.ops.core.control import trace_regions
from primir.ops.core.views import pad_axis, slice_axis, squeeze
from primir.ops.tensor import Tensor, filled
from primir.rewrite import Rebuild
from primir.rewrite.patterns import fill_value
from primir.shape import Size
from primir.transforms.batching import batch, with_batch_axis
from primir.transforms.decompose import expand, is_composite
from primir.transforms.forward import Tangents, has_jvp, is_differentiable, or_zeros, pushforward
from primir.transforms.regions import select, spread

# Up to here each direction is a tensor of its own, which fuses with the values that it belongs to.
_MAX_SEPARATE_DIRECTIONS = 32

Map = Callable[[Tangents], Tangents]


class _Jet(NamedTuple):
    """A value's derivatives. None stands for zero."""

    jacobian: Tangents
    laplacian: Tensor | None


def _total(terms: Iterable[Tensor | None]) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return reduce(operator.add, present) if present else None


def _product(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return None if a is None or b is None else a * b


def _unless_zero(x: Tensor | None) -> Tensor | None:
    return None if x is None or fill_value(x.value) == 0 else x


class _Separate:
    """A Jacobian is one tensor per direction."""

    def __init__(self, count: int) -> None:
        self.zero: Tangents = [None] * count

    def seed(self, basis: Tensor, before: Size) -> Tangents:
        return [
            squeeze(slice_axis(basis, 0, row, 1, 1), 0) if row in range(basis.shape[0]) else None
            for row in (direction - before for direction in range(len(self.zero)))
        ]

    def map(self, function: Map, jacobians: Sequence[Tangents]) -> list[Tangents]:
        """Applies `function` along each direction, and gives a Jacobian for each of its results."""
        results = [map(_unless_zero, function(list(tangents))) for tangents in zip(*jacobians)]
        return list(map(list, zip(*results)))

    def sum(self, jacobian: Tangents) -> Tensor | None:
        return _total(jacobian)


class _Stacked:
    """A Jacobian is a single tensor, with the directions along its first axis."""

    def __init__(self, count: Size) -> None:
        self.count = count
        self.zero: Tangents = [None]

    def seed(self, basis: Tensor, before: Size) -> Tangents:
        return [pad_axis(basis, 0, before, self.count - before - basis.sizes[0])]

    def map(self, function: Map, jacobians: Sequence[Tangents]) -> list[Tangents]:
        given = [stack is not None for (stack,) in jacobians]
        stacks = [stack for (stack,) in jacobians if stack is not None]
        found: Tangents = []

        def along_one(*tangents: Tensor) -> list[Tensor]:
            found.extend(function(spread(tangents, given)))
            return [dy for dy in found if dy is not None]

        (graph,), captured = trace_regions([along_one], [x.type.with_shape(x.sizes[1:]) for x in stacks])
        flags = [True] * len(stacks) + [False] * len(captured)
        results = with_batch_axis(*batch(graph, stacks + captured, flags, self.count), self.count)
        return [[stack] for stack in spread(results, [dy is not None for dy in found])]

    def sum(self, jacobian: Tangents) -> Tensor | None:
        return None if jacobian[0] is None else reduction.sum(jacobian[0], 0)


def _first(graph: Graph, inputs: list[Tensor], u: Tangents) -> Tangents:
    """`Df[u]`."""
    if all(dx is None for dx in u):
        return [None] * len(graph.outputs)
    return pushforward(graph, inputs, u)[1]


def _second(graph: Graph, inputs: list[Tensor], u: Tangents, v: Tangents) -> Tangents:
    """`D²f[u, v]`."""

    def along_u(*xs: Tensor) -> list[Tensor]:
        return or_zeros(_first(graph, list(xs), u), graph.outputs)

    (slope,), captured = trace_regions([along_u], [x.type for x in inputs])
    return _first(slope, inputs + captured, v + [None] * len(captured))


class _Laplacian(Rebuild):
    def __init__(self, directions: _Separate | _Stacked) -> None:
        super().__init__()
        self.directions = directions
        self.zero = _Jet(directions.zero, None)
        self.jets: dict[Value, _Jet] = {}

    def run(
        self, graph: Graph, inputs: Sequence[Value], jets: Sequence[_Jet]
    ) -> tuple[list[Value], list[_Jet]]:
        outer, self.jets = self.jets, {}
        self._record(graph.inputs, jets)
        outputs = self.inline(graph, inputs)
        known, self.jets = self.jets, outer
        return outputs, [known.get(value, self.zero) for value in graph.outputs]

    def region(self, region: Graph) -> Graph:
        return region

    def _record(self, values: Sequence[Value], jets: Sequence[_Jet]) -> None:
        for value, jet in zip(values, jets, strict=True):
            if any(part is not None for part in (*jet.jacobian, jet.laplacian)):
                self.jets[value] = jet

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if self.jets.keys().isdisjoint(op.operands) or not is_differentiable(op):
            return super().visit(op, operands)
        if is_composite(op.definition) and not (has_jvp(op.definition) or op.has("elementwise")):
            given = [self.jets.get(value, self.zero) for value in op.operands]
            results, jets = self.run(expand(op, operands), operands, given)
        else:
            results = list(super().visit(op, operands))
            inputs = dict(zip(op.operands, map(Tensor, operands)))
            with tagged(op.tags._replace(origin=op.origin.through(f"{op.name}_jvp"), derived=True)):
                jets = self._through(op, inputs)
        self._record(op.results, jets)
        return results

    def _through(self, op: Op, operands: dict[Value, Tensor]) -> list[_Jet]:
        graph, inputs = Graph(list(operands), [op], list(op.results)), list(operands.values())
        jacobians, laplacians = zip(*(self.jets.get(value, self.zero) for value in operands))
        first: Map = partial(_first, graph, inputs)
        bends: Tangents = [None] * len(op.results)
        if op.has("elementwise") and len(op.results) == 1 and not op.has("linear"):
            first, bends = self._elementwise(graph, inputs, jacobians)
        elif not op.has("linear"):
            each = self.directions.map(lambda u: _second(graph, inputs, u, u), jacobians)
            bends = list(map(self.directions.sum, each))
        traces = map(_total, zip(first(list(laplacians)), bends))
        return list(map(_Jet, self.directions.map(first, jacobians), traces))

    def _elementwise(
        self, graph: Graph, inputs: list[Tensor], jacobians: Sequence[Tangents]
    ) -> tuple[Map, Tangents]:
        """`Df`, and the sum of second-order terms, with each partial derivative computed just once."""
        active = [value in self.jets for value in graph.inputs]
        units: dict[int, Tangents] = {
            i: [filled(x.type, 1) if i == j else None for j, x in enumerate(inputs)]
            for i in select(range(len(inputs)), active)
        }
        terms = []
        for i, j in itertools.combinations_with_replacement(units, 2):
            if (curvature := _second(graph, inputs, units[i], units[j])[0]) is not None:
                (products,) = self.directions.map(lambda u: [_product(*u)], [jacobians[i], jacobians[j]])
                terms.append(_product(curvature if i == j else curvature * 2, self.directions.sum(products)))
        if not terms:
            # A piecewise linear op selects tangents, where a product with 0 could make NaN.
            return partial(_first, graph, inputs), [None]
        slopes = {i: _first(graph, inputs, unit)[0] for i, unit in units.items()}
        return lambda u: [_total(_product(u[i], slope) for i, slope in slopes.items())], [_total(terms)]


def forward_laplacian(
    graph: Graph, inputs: Sequence[Tensor], bases: Tangents
) -> tuple[list[Tensor], Tangents]:
    """Emits the graph, and for each output the sum of its second derivatives along some directions.

    `bases` stacks, for each input, the directions in which that input alone moves. None stands for zero.
    """
    counts = [0 if basis is None else basis.sizes[0] for basis in bases]
    *offsets, count = itertools.accumulate(counts, initial=0)
    directions: _Separate | _Stacked = _Stacked(count)
    if isinstance(count, int) and 0 < count <= _MAX_SEPARATE_DIRECTIONS:
        directions = _Separate(count)
    with tagged(current_tags()._replace(derived=True)):
        seeds = [
            _Jet(directions.zero if basis is None else directions.seed(basis, offset), None)
            for basis, offset in zip(bases, offsets)
        ]
    outputs, jets = _Laplacian(directions).run(graph, [x.value for x in inputs], seeds)
    return list(map(Tensor, outputs)), [jet.laplacian for jet in jets]
