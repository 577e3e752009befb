"""A model as plain data: what the reader gives and the importer takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Declared(NamedTuple):
    """What a file says of an input or an output. An unknown size is its name, or None."""

    name: str
    kind: str
    """`tensor`, `sequence`, `optional` and so on."""
    element_type: int
    shape: tuple[int | str | None, ...] | None


class Attribute(NamedTuple):
    value: Any
    proto: Any
    refers_to: str = ""
    """In a function's body: the caller's attribute that gives the value."""


class Node(NamedTuple):
    domain: str
    op_type: str
    overload: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Attribute]
    source_line: str
    """Where the exporter saw the op, if it said."""

    @property
    def qualified_type(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def label(self) -> str:
        return self.name or f"{self.op_type}:{next(filter(None, self.outputs), '')}"


@dataclass(eq=False)
class Body:
    """A model's graph, a branch, a loop's step or a function."""

    inputs: list[Declared]
    outputs: list[Declared]
    nodes: list[Node]
    initializers: dict[str, np.ndarray] = field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, with those inside branches and loops."""
        for node in self.nodes:
            yield node
            for attribute in node.attributes.values():
                if isinstance(attribute.value, Body):
                    yield from attribute.value.walk()


class Function(NamedTuple):
    body: Body
    opsets: Mapping[str, int]
    defaults: Mapping[str, Attribute]


@dataclass(eq=False)
class Model:
    name: str
    """What messages call it."""
    body: Body
    opsets: dict[str, int]
    functions: dict[tuple[str, str, str], Function]
    """By domain, name and overload."""
    metadata: dict[str, Any]
    is_self_contained: bool = False

    @property
    def inputs(self) -> list[Declared]:
        """Old exporters list the weights among the inputs too."""
        return [declared for declared in self.body.inputs if declared.name not in self.body.initializers]
