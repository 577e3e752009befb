"""Reads what `torch.export` gives."""

from __future__ import annotations

import warnings
from types import SimpleNamespace
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from primir.errors import UnsupportedError
from primir.frontend.nests import unique_names
from primir.frontend.tracing import frozen_copy
from primir.ir import Builder, Graph
from primir.rewrite import inline
from primir.shape import Relation
from primir.torch.capture import Capture
from primir.torch.graphs import LineInterpreter
from primir.torch.refusals import FallbackWarning, fallback_messages
from primir.torch.tensors import to_array

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_program(exported: ExportedProgram) -> Graph:
    specs = exported.graph_signature.input_specs
    stored = {**exported.state_dict, **exported.constants}
    weights = {
        spec.target: frozen_copy(to_array(stored[spec.target])) for spec in specs if spec.kind in _STORED
    }
    placeholders = exported.graph.find_nodes(op="placeholder")
    with torch.enable_grad(), Capture() as capture:
        sizes = _Sizes(capture, exported.range_constraints)
        inputs = [_input(capture, sizes, spec, node.meta["val"]) for spec, node in zip(specs, placeholders)]
        with capture.running():
            results = LineInterpreter(exported.graph_module).run(*inputs)
        names = _add_outputs(capture, exported, results)
        graph, guards = capture.finish(unique_names(names).__getitem__)
    for message in fallback_messages(graph):
        warnings.warn(message, FallbackWarning, stacklevel=3)
    return _with_weights(graph, weights, guards)


class _Sizes:
    """The exported program's symbolic sizes, made again in a capture."""

    def __init__(self, capture: Capture, ranges: dict[sympy.Symbol, Any]) -> None:
        self.symbols, self.ranges = capture.symbols, ranges
        self.known: dict[sympy.Symbol, torch.SymInt] = {}

    def __call__(self, size: Any) -> Any:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        expression = size.node.expr
        for variable in sorted(expression.free_symbols - self.known.keys(), key=str):
            hint = int(size.node.shape_env.backed_var_to_val[variable])
            self.known[variable] = self.symbols.new_size(str(variable), hint)
            self._bound(variable)
        return sympy.lambdify(list(self.known), expression)(*self.known.values())

    def _bound(self, variable: sympy.Symbol) -> None:
        if (bounds := self.ranges.get(variable)) is not None:
            # Export gives 2 as the least size even where 1 works.
            torch._check(int(bounds.lower) <= 2 or self.known[variable] >= int(bounds.lower))
            torch._check(
                not isinstance(bounds.upper, sympy.Integer) or self.known[variable] <= int(bounds.upper)
            )


def _input(capture: Capture, sizes: _Sizes, spec: Any, example: Any) -> Any:
    if not isinstance(example, torch.Tensor):
        if spec.kind is not InputKind.USER_INPUT or isinstance(example, torch.SymInt):
            raise UnsupportedError(f"the input {spec.arg.name!r} is neither a tensor nor a constant")
        return example
    # Not being a leaf lets an input change in place.
    differentiable = example.is_floating_point() and spec.kind in (InputKind.USER_INPUT, InputKind.PARAMETER)
    like = SimpleNamespace(dtype=example.dtype, requires_grad=differentiable, is_leaf=False)
    shape = list(map(sizes, example.shape))
    return capture.add_fake(shape, torch.empty(shape).stride(), like, spec.target or spec.arg.name)


def _add_outputs(capture: Capture, exported: ExportedProgram, results: Any) -> list[str]:
    """The program's results, and then the new value of whatever it changes, under that one's name."""
    pairs = list(zip(exported.graph_signature.output_specs, results))
    returned = [y for spec, y in pairs if spec.kind is OutputKind.USER_OUTPUT and y is not None]
    changed = {spec.target: y for spec, y in pairs if spec.kind is not OutputKind.USER_OUTPUT}
    changed |= {capture.builder.inputs[i].name: capture.inputs[i].tensor for i in capture.written()}
    for y in [*returned, *changed.values()]:
        capture.add_value(y)
    names = ["output"] if len(returned) == 1 else [f"output_{position}" for position in range(len(returned))]
    return names + [f"new_{name}" for name in changed]


def _with_weights(graph: Graph, weights: dict[str, Any], guards: list[Relation]) -> Graph:
    with Builder() as builder:
        values = [
            builder.weight(weights[x.name], x.name) if x.name in weights else builder.input(x.type, x.name)
            for x in graph.inputs
        ]
        for relation in guards:
            builder.require(relation, "the program was exported for other sizes")
        return builder.finish(inline(graph, values), graph.output_names)
