"""The `Program` of an ONNX model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from primir.frontend.program import Program
from primir.ir import Graph, active_builder
from primir.onnx.source import ModelSource
from primir.runtime.runner import Runner


def specialized(source: ModelSource, shapes: Mapping[str, Sequence[int]]) -> Program:
    from primir.onnx.importer import import_model

    return Program(import_model(source.model, shapes))


class LoadedProgram(Program):
    """A model that has run before is imported only once more is asked of it than the cached code can do."""

    def __init__(self, source: ModelSource) -> None:
        self._source, self.backend, self.replaced = source, "cpu", {}
        if source.prebuilt.facts is None:
            self.graph = specialized(source, {}).graph

    @cached_property
    def graph(self) -> Graph:  # type: ignore[override]
        return specialized(self._source, {}).graph

    @cached_property
    def runner(self) -> Runner:
        runner = super().runner
        self._source.remember(runner)
        return runner

    @property
    def compilations(self) -> int:
        compiled = self.runner.compilations if "runner" in vars(self) else 0
        return max(compiled, int(self._source.prebuilt.variant is not None))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_native = self.backend == "cpu" and active_builder() is None
        if is_native and (outputs := self._source.prebuilt(args, kwargs)):
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        return super().__call__(*args, **kwargs)
