"""The call that is to be explained, as a graph and its arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from primir.errors import ArgumentTypeError, TraceError
from primir.frontend.jit import Jitted, jit
from primir.frontend.nests import flatten
from primir.frontend.program import Program
from primir.ir import Graph, Op, active_builder
from primir.ops.tensor import to_array
from primir.runtime.binding import bind_sizes, check_requirements

UNKNOWN_LINE = "(unknown)"


class Call(NamedTuple):
    name: str
    graph: Graph
    arrays: list[np.ndarray]
    sizes: dict[str, int]

    @staticmethod
    def of(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str = "") -> Call:
        if active_builder() is not None:
            raise TraceError("profile, find_nan and report need arrays, so call them outside jit")
        if not callable(function):
            raise ArgumentTypeError(f"expected a function or a Program, not {function!r}")
        if isinstance(function, Program):
            name, graph, arrays = name or "program", function.graph, function.arrays(*args, **kwargs)
        else:
            jitted = function if isinstance(function, Jitted) else jit(function)
            name, graph = name or jitted.__name__, jitted.program(*args, **kwargs).graph
            given = jitted.signature.bind(*args, **kwargs).arguments
            leaves, _ = flatten([value for key, value in given.items() if key not in jitted.static_argnames])
            arrays = list(map(to_array, leaves))
        sizes = bind_sizes(graph.inputs, arrays)
        check_requirements(graph, sizes)
        return Call(name, graph, arrays, sizes)


def line_of(op: Op) -> str:
    """The user's `file:line`, or the model's node."""
    return op.origin[0] if op.origin else UNKNOWN_LINE


def shortened(line: str) -> str:
    return line.removeprefix(os.path.join(os.getcwd(), ""))
