"""Values, ops and graphs. They are inert data: passes build new ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from primir.ir.attrs import Attrs
from primir.ir.definition import OpDef
from primir.ir.provenance import Origin, Tags
from primir.ir.types import TensorType
from primir.shape import Shape, symbols_in


class Value:
    """A result of `op`, or a graph's input. `scope` identifies the builder that made it."""

    __slots__ = ("name", "op", "scope", "serial", "type")

    def __init__(self, type: TensorType, op: Op | None, scope: object, serial: int, name: str = "") -> None:
        self.type, self.op, self.scope, self.serial, self.name = type, op, scope, serial, name

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    def made_by(self, name: str) -> Op | None:
        return self.op if self.op and self.op.definition.name == name else None

    def __repr__(self) -> str:
        return f"%{self.name or self.serial}: {self.type}"


class Op:
    """One operation. Its regions are closed graphs: what they read from outside is an operand."""

    __slots__ = ("attrs", "definition", "operands", "regions", "results", "tags")
    results: tuple[Value, ...]

    def __init__(
        self,
        definition: OpDef,
        operands: tuple[Value, ...],
        attrs: Attrs,
        regions: tuple[Graph, ...],
        tags: Tags,
    ) -> None:
        self.definition, self.operands, self.attrs = definition, operands, attrs
        self.regions, self.tags = regions, tags

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def dialect(self) -> str:
        return self.definition.dialect

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def op_role(self) -> str:
        return self.tags.op_role

    @property
    def chunk_id(self) -> int | None:
        return self.tags.chunk_id

    @property
    def comp_op_name(self) -> str | None:
        return self.tags.comp_op_name

    @property
    def origin(self) -> Origin:
        return self.tags.origin

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols that the op or anything in its regions mentions."""
        sizes = [size for value in self.operands + self.results for size in value.shape]
        return symbols_in([*sizes, *self.attrs.sizes()]).union(*(region.symbols for region in self.regions))

    def has(self, trait: str) -> bool:
        return trait in self.definition.traits

    def describe(self) -> str:
        """The op as an error message names it."""
        return f"{self.name} (from {self.origin})" if self.origin else self.name

    def __repr__(self) -> str:
        return f"<{self.describe()} -> {', '.join(str(result.type) for result in self.results)}>"


@dataclass(eq=False, repr=False, slots=True)
class Graph:
    """Ops in an order in which they can run. `weight` ops read the arrays in `weights` by name."""

    inputs: list[Value]
    ops: list[Op]
    outputs: list[Value]
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    output_names: Sequence[str] = ()

    @property
    def input_types(self) -> list[TensorType]:
        return [value.type for value in self.inputs]

    @property
    def output_types(self) -> list[TensorType]:
        return [value.type for value in self.outputs]

    @property
    def symbols(self) -> frozenset[str]:
        declared = symbols_in(size for value in self.inputs for size in value.shape)
        return declared.union(*(op.symbols for op in self.ops))

    def walk(self) -> Iterator[Op]:
        """Every op, with those inside regions after their owner."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def uses(self) -> dict[Value, list[Op]]:
        """For each value, the ops that read it, once per operand."""
        uses: dict[Value, list[Op]] = {value: [] for value in self.inputs}
        for op in self.ops:
            for operand in op.operands:
                uses[operand].append(op)
            for result in op.results:
                uses[result] = []
        return uses

    def pruned(self) -> Graph:
        """The graph without the ops and weights that no output needs."""
        live = set(self.outputs)
        kept = []
        for op in reversed(self.ops):
            if not live.isdisjoint(op.results) or _must_stay(op):
                live.update(op.operands)
                kept.append(op)
        kept.reverse()
        names = [op.attrs["name"] for op in kept if op.name == "weight"] if self.weights else []
        return replace(self, ops=kept, weights={name: self.weights[name] for name in names})

    def __str__(self) -> str:
        from primir.ir.printer import format_graph

        return format_graph(self)


def _must_stay(op: Op) -> bool:
    if op.has("ordered") or op.has("sizing"):
        return True
    return any(inner.has("ordered") for region in op.regions for inner in region.walk())
