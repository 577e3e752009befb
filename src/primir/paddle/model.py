"""A model as plain data: what the reader gives and the importer takes. Values go by their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

ABSENT = 0
"""The number of an optional operand that is not given."""


class Declared(NamedTuple):
    """What the file says of a tensor, or of the tensors in a list. An unknown size is None."""

    dtype: np.dtype
    shape: tuple[int | None, ...]


class Node(NamedTuple):
    name: str
    operands: list[int]
    results: list[int]
    """The result of an in-place op has the number of the operand that it overwrites."""
    attributes: Mapping[str, Any]
    regions: list[Block]
    layer: str
    """The path of the layer that made the op, if any did."""

    @property
    def label(self) -> str:
        return self.layer or ":".join([self.name, *map(str, self.results[:1])])


class Block(NamedTuple):
    arguments: list[int]
    nodes: list[Node]
    yields: list[int]

    def walk(self) -> Iterator[Node]:
        """Every node, with those inside branches and loops."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


class Parameter(NamedTuple):
    name: str
    array: np.ndarray | None
    """None for scratch space, which is not saved."""


class Model(NamedTuple):
    name: str
    """What messages call it."""
    block: Block
    types: Mapping[int, Declared]
    inputs: Mapping[int, str]
    parameters: Mapping[int, Parameter]
    output_names: list[str]
