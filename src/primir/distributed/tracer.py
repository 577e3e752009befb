"""Traces a step as `jit` does, with a symbol for the length of each of the batch's arrays, and splits it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from primir.distributed.plan import Plan, Scheme
from primir.distributed.split import in_primitives, split
from primir.errors import ArgumentError, UnsupportedError, suggestion
from primir.frontend.captures import Captures
from primir.frontend.jit import Call, Family, Jitted
from primir.frontend.nests import Tree
from primir.ir import Graph
from primir.ops.dim import Example
from primir.ops.expansion import relation_of
from primir.runtime.binding import bind_sizes, check_requirements
from primir.runtime.runner import Runner
from primir.shape import Expr, Relation, symbol, symbols_in
from primir.transforms.broadcasts import Assumptions

Spread = Callable[[Graph, frozenset[str]], Scheme]
"""Takes the program of one piece of the batch, and the symbols for the batch's lengths."""


class Planned(NamedTuple):
    plan: Plan
    sizes: Mapping[str, int]
    """Of the whole batch."""
    results: Tree
    captures: Captures
    symbols: Mapping[int, str]
    """For each of the batch's arrays, the symbol for its length."""
    conditions: Sequence[Relation]
    """What the plan takes for granted of those."""

    def resized(self, lengths: Mapping[int, int]) -> Planned | None:
        """The same for a batch of other lengths, if the plan serves that too."""
        sizes = {**self.sizes, **{name: lengths[position] for position, name in self.symbols.items()}}
        fits = (
            all(sizes[name] == lengths[position] for position, name in self.symbols.items())
            and all(condition.substitute(sizes).decide() for condition in self.conditions)
            and self.captures.unchanged()
        )
        return self._replace(sizes=sizes) if fits else None


class _Plans(Runner):
    """Stands where `jit` keeps a trace's code."""

    @cached_property
    def variants(self) -> dict[tuple[Relation, ...], tuple[Graph, Plan]]:
        """For each way in which the sizes broadcast, the whole batch's program in primitives and its plan."""
        return {}


class Tracer(Jitted):
    def __init__(self, jitted: Jitted, batch: Any, spread: Spread) -> None:
        super().__init__(jitted.function, jitted.shapes, tuple(jitted.static_argnames), jitted.backend)
        self.batch = list(map(self._parameter, batch if isinstance(batch, list | tuple) else [batch]))
        self.spread, self.splits, self._runner_type = spread, 0, _Plans

    def _parameter(self, item: Any) -> str:
        names = list(self.signature.parameters)
        name = names[item] if item in range(-len(names), len(names)) else item
        if name not in names or name in self.static_argnames:
            hint = suggestion(str(item), names)
            raise ArgumentError(f"batch names {item!r}, which is no data parameter of {self.__name__}{hint}")
        return name

    def positions(self, parameters: Sequence[str], tree: Tree) -> list[int]:
        """Which of a call's leaves are the batch."""
        ends = pairwise(accumulate([child.num_leaves for child in tree.children()], initial=0))
        return [leaf for name, span in zip(parameters, ends) if name in self.batch for leaf in range(*span)]

    def planned(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Planned:
        """For arguments that have the sizes of the whole batch."""
        call = Call(self, args, kwargs)
        trace, batch = self._trace_for(call)[0], self.positions(call.parameters, call.tree)
        assert isinstance(trace.runner, _Plans)
        graph, variants = trace.runner.graph, trace.runner.variants
        sizes = bind_sizes(graph.inputs, call.arrays)
        check_requirements(graph, sizes)
        assumptions = Assumptions(graph, sizes)
        if assumptions.guards not in variants:
            whole = in_primitives(graph, assumptions)
            symbols = _batch_symbols(graph, whole, batch)
            scheme = self.spread(split(whole, symbols), symbols)
            variants[assumptions.guards] = whole, Plan(scheme, batch, self.backend)
            self.splits += 1
        whole, plan = variants[assumptions.guards]
        check_requirements(whole, sizes)
        required = (relation_of(op.attrs) for op in graph.ops + whole.ops if op.name == "require")
        conditions = list({*trace.runner.guards, *assumptions.guards, *required})
        names = {position: str(graph.inputs[position].shape[0]) for position in batch}
        return Planned(plan, sizes, trace.results, trace.captures, names, conditions)

    def _new_family(self, call: Call) -> Family:
        family = super()._new_family(call)
        for position in self.positions(call.parameters, call.tree):
            length, *rest = family.declared[position]
            length = length if isinstance(length, Expr) and length.is_symbol else symbol(f"_n{position}")
            family.declared[position] = (length, *rest)
            family.shapes[position] = (length, *family.shapes[position][1:])
        return family

    def _fix_sizes(
        self, graph: Graph, example: Example, family: Family
    ) -> tuple[Graph, tuple[Relation, ...]]:
        """A length that Python code has read stays a symbol, since a piece has another."""
        return graph, tuple(example.guards)


def _batch_symbols(traced: Graph, whole: Graph, batch: Sequence[int]) -> frozenset[str]:
    for position in batch:
        value, declared = whole.inputs[position], symbols_in(traced.inputs[position].shape[:1])
        if not (isinstance(length := value.shape[0], Expr) and length.is_symbol):
            requirements = (op for op in traced.ops if op.name == "require")
            ties = (op for op in requirements if relation_of(op.attrs).symbols & declared)
            where = next((f" at {op.origin}" for op in ties), "")
            raise UnsupportedError(
                f"cannot split the batch: the length of {value.name} is fixed at {length}{where}. "
                "If an array with as many rows meets it, pass that as an argument and name it in batch"
            )
    symbols = symbols_in(whole.inputs[position].shape[0] for position in batch)
    for position, value in enumerate(whole.inputs):
        if symbols_in(value.shape[position in batch :]) & symbols:
            raise UnsupportedError(
                f"cannot split the batch: {value.name} has the batch's length, "
                "which only the first axis of an argument named in batch may have"
            )
    return symbols
