"""Runs a graph as native code: binds code to weights, and keeps one variant per kind of broadcast."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from primir import errors
from primir.ir import Graph
from primir.ir.collector import collector_paused
from primir.kernels.frame import OUT_OF_MEMORY, PYTHON_ERROR
from primir.kernels.matmul import pack_weight
from primir.runtime.compiler import Code, compile_variant, depends_on_data, with_prepared
from primir.runtime.driver import Constant
from primir.runtime.entry import entry_table
from primir.runtime.host_steps import announce_fallbacks, take_error
from primir.runtime.runner import Outputs, Runner
from primir.runtime.support import compile_lock, support
from primir.shape import Relation
from primir.transforms.broadcasts import Assumptions

Variant = Callable[[list[Any]], Outputs | None]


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
        buffers = [_constant_buffer(constant, weights) for constant in code.constants]
        constants = np.array([buffer.ctypes.data for buffer in buffers], np.int64)
        outputs = [
            (value.dtype, value.type.ndim, late) for value, late in zip(graph.outputs, depends_on_data(graph))
        ]
        functions = (code.library["check"], code.library["run"], constants.ctypes.data)
        table = entry_table(functions, graph.input_types, self.numbers, outputs)
        return support().builtin(table, partial(_raise_failure, code.failures), code, buffers, constants)

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> Runner:
        runner = super().with_weights(weights)
        assert isinstance(runner, NativeRunner)
        runner._codes, runner.compilations = dict(self._codes), self.compilations
        return runner


def _first_that_fits(variants: Sequence[Variant], arguments: list[Any]) -> Outputs | None:
    return next((outputs for variant in variants if (outputs := variant(arguments)) is not None), None)


def _constant_buffer(constant: Constant, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    array = np.require(weights[constant.name], requirements=["C", "A"])
    if constant.view is None:
        return array
    view: Any = constant.view
    strides = [stride * array.itemsize for stride in view.strides]
    return pack_weight(
        np.lib.stride_tricks.as_strided(array.reshape(-1)[view.offset :], view.shape, strides), constant.width
    )


def _raise_failure(failures: Sequence[tuple[str, str]], status: int) -> NoReturn:
    if status == OUT_OF_MEMORY:
        raise errors.OutOfMemoryError("the program's intermediate values do not fit in memory")
    if status == PYTHON_ERROR:
        raise take_error()
    kind, message = failures[status - 1]
    raise getattr(errors, kind)(message)
