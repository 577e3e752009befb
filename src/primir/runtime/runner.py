"""A graph that can be called on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primir.backends.reference import run_reference
from primir.ir import Graph
from primir.ops.tensor import to_array
from primir.runtime.binding import bind_sizes, check_requirements
from primir.shape import Relation

Outputs = list[np.ndarray]


class Runner:
    """Runs a graph on NumPy, op by op. Other back ends override `run`.

    The flagged inputs are Python `numbers`. A call that breaks one of the `guards` is not for this graph.
    """

    def __init__(self, graph: Graph, numbers: Sequence[bool] = (), guards: Sequence[Relation] = ()) -> None:
        self.graph, self.guards = graph, tuple(guards)
        self.numbers = tuple(numbers) or (False,) * len(graph.inputs)
        self.compilations = 0
        self.shortcut: Callable[[list[Any]], Outputs | None] = lambda arguments: None
        """Runs with no Python in between if the arguments suit the compiled code, else gives None."""
        self.on_first_link: Callable[[Any], None] | None = None
        """Is given the `Linkage` of the first variant that is native throughout."""

    def __call__(self, arguments: list[Any]) -> Outputs:
        arrays = list(map(to_array, arguments))
        sizes = bind_sizes(self.graph.inputs, arrays)
        check_requirements(self.graph, sizes)
        return self.run(arrays, sizes)

    def run(self, arrays: list[np.ndarray], sizes: dict[str, int]) -> Outputs:
        self.compilations = 1
        return run_reference(self.graph, arrays, sizes)

    def with_graph(self, graph: Graph) -> Runner:
        """The same code for a graph that differs in its weights' values, or in how it is differentiated."""
        runner = type(self)(graph, self.numbers, self.guards)
        runner.compilations = self.compilations
        return runner
