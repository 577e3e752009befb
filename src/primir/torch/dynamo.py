"""The back end of `torch.compile`. Dynamo has found a graph; it is captured like any other function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from primir.torch.compiled import Compiled
from primir.torch.graphs import LineInterpreter


def compile_graph(module: GraphModule, backend: str) -> Callable[..., Any]:
    placeholders = module.graph.find_nodes(op="placeholder")
    examples: list[Any] = [node.meta.get("example_value") for node in placeholders]
    axes = {
        size.node.expr: (position, axis)
        for position, x in enumerate(examples)
        for axis, size in enumerate(getattr(x, "shape", ()))
        if _is_symbolic(size)
    }
    # Dynamo passes a size again as an argument, and a float that has changed as a tensor.
    sizes = {i: axes[x.node.expr] for i, x in enumerate(examples) if _is_symbolic(x) and x.node.expr in axes}
    passed = [position for position in range(len(examples)) if position not in sizes]
    floats = {i for i, node in enumerate(placeholders) if _is_wrapped_float(node, examples[i])}
    dynamic = [
        [axis for axis, size in enumerate(getattr(examples[i], "shape", ())) if _is_symbolic(size)]
        for i in passed
    ]

    def graph(*args: Any) -> Any:
        given = dict(zip(passed, args))
        values = [
            given[sizes[i][0]].shape[sizes[i][1]] if i in sizes else given[i] for i in range(len(examples))
        ]
        return _Interpreter(module).run(*values)

    graph.__name__ = "a graph of torch.compile's"
    compiled = Compiled(graph, lambda position, tensor: dynamic[position], watches=False, backend=backend)
    if not sizes and not floats:
        return compiled
    return lambda *args: compiled(*[args[i].item() if i in floats else args[i] for i in passed])


class _Interpreter(LineInterpreter):
    def call_method(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if target == "item" and not isinstance(args[0], torch.Tensor):
            return args[0]
        return super().call_method(target, tuple(args), kwargs)


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _is_wrapped_float(node: Node, example: Any) -> bool:
    is_scalar = isinstance(example, torch.Tensor) and example.dtype is torch.float64 and not example.ndim
    return is_scalar and all(user.op == "call_method" and user.target == "item" for user in node.users)
