"""Runs a graph as native code: binds code to weights, and keeps one variant per kind of broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from primir import errors
from primir.ir import Graph
from primir.ir.collector import collector_paused
from primir.runtime.compiler import Code, compile_variant, depends_on_data, with_prepared
from primir.runtime.entry import Input, Output
from primir.runtime.host_steps import announce_fallbacks
from primir.runtime.linking import Linkage, Variant, link
from primir.runtime.runner import Outputs, Runner
from primir.runtime.support import compile_lock
from primir.shape import Relation
from primir.transforms.broadcasts import Assumptions


class NativeRunner(Runner):
    def __init__(self, graph: Graph, numbers: Sequence[bool] = (), guards: Sequence[Relation] = ()) -> None:
        super().__init__(graph, numbers, guards)
        self._codes: dict[tuple[Relation, ...], Code] = {}
        self._variants: dict[tuple[Relation, ...], Variant] = {}

    def run(self, arrays: list[np.ndarray], sizes: dict[str, int]) -> Outputs:
        arguments = [
            array.item() if is_number else np.require(array, requirements=["C", "A", "E"]).view(value.dtype)
            for array, value, is_number in zip(arrays, self.graph.inputs, self.numbers)
        ]
        outputs = self.shortcut(arguments)
        if outputs is None:
            outputs = self._variant(Assumptions(self.graph, sizes))(arguments)
        if outputs is None:
            raise errors.ShapeError(f"the program cannot run with the sizes {sizes}")
        return outputs

    def _variant(self, assumptions: Assumptions) -> Variant:
        key = assumptions.guards
        with compile_lock, collector_paused():
            if key not in self._codes:
                self._codes[key] = compile_variant(self.graph, assumptions, self.guards)
                self.compilations += 1
                announce_fallbacks(self._codes[key].host_steps)
            if key not in self._variants:
                self._variants[key] = self._bind(self._codes[key])
                variants = list(self._variants.values())
                self.shortcut = variants[0] if len(variants) == 1 else partial(_first_that_fits, variants)
            return self._variants[key]

    def _bind(self, code: Code) -> Variant:
        graph = self.graph
        weights = with_prepared(graph.weights, code.preparation)
        inputs = [
            Input(value.dtype, [n if isinstance(n, int) else -1 for n in value.shape], is_number)
            for value, is_number in zip(graph.inputs, self.numbers)
        ]
        late = depends_on_data(graph)
        outputs = [Output(value.dtype, value.type.ndim, flag) for value, flag in zip(graph.outputs, late)]
        arrays = [(_as_read(weights[name], view), width) for name, view, width in code.constants]
        linkage = Linkage(code.library, inputs, outputs, code.failures, arrays)
        if self.on_first_link and not (self._variants or code.host_steps):
            self.on_first_link(linkage)
        return link(linkage, code)

    def with_graph(self, graph: Graph) -> Runner:
        runner = super().with_graph(graph)
        assert isinstance(runner, NativeRunner)
        runner._codes, runner.compilations = dict(self._codes), self.compilations
        return runner


def _first_that_fits(variants: Sequence[Variant], arguments: list[Any]) -> Outputs | None:
    return next((outputs for variant in variants if (outputs := variant(arguments)) is not None), None)


def _as_read(weight: np.ndarray, view: Any) -> np.ndarray:
    if view is None:
        return weight
    strides = [stride * weight.itemsize for stride in view.strides]
    return np.lib.stride_tricks.as_strided(weight.ravel()[view.offset :], view.shape, strides)
