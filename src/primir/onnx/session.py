"""ONNX Runtime's calls, so that switching is one import."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, suggestion
from primir.frontend.importing.static import NotStatic
from primir.onnx.model import Declared
from primir.ops.tensor import to_array

if TYPE_CHECKING:
    from primir.onnx.reader import Source

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_ALL": 99},
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})


class SessionOptions(SimpleNamespace):
    """Takes any of ONNX Runtime's settings. They tune that runtime, and have no effect here."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        setattr(self, key, value)


class NodeArg(NamedTuple):
    """An input or an output as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


class InferenceSession:
    """Runs a model on the CPU, whichever `providers` and options are named."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        backend: str = "cpu",
    ) -> None:
        from primir.onnx.reader import read_model
        from primir.onnx.variants import Variants

        self._model = read_model(path_or_bytes)
        self._inputs = {declared.name: declared for declared in self._model.body.inputs}
        self._required = frozenset(declared.name for declared in self._model.inputs)
        self._outputs = [declared.name for declared in self._model.body.outputs]
        self.variants = Variants(self._model, backend)
        # Any fault of the model shows now. One that needs to see its inputs waits for the first call.
        with suppress(NotStatic):
            self.variants.program_for({})

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray]:
        """The named outputs, or all of them."""
        for name in set(output_names or ()).difference(self._outputs):
            raise ArgumentError(f"there is no output {name!r}{suggestion(name, self._outputs)}")
        if missing := self._required - input_feed.keys():
            raise ArgumentTypeError(f"no value was given for {', '.join(map(repr, sorted(missing)))}")
        feed = {name: self._array(name, value) for name, value in input_feed.items()}
        program = self.variants.program_for(feed)
        results = program(*[feed[value.name] for value in program.graph.inputs])
        results = [results] if len(self._outputs) == 1 else list(results)
        return [results[self._outputs.index(name)] for name in output_names] if output_names else results

    def _array(self, name: str, value: Any) -> np.ndarray:
        if name not in self._inputs:
            raise ArgumentError(f"there is no input {name!r}{suggestion(name, self._inputs)}")
        if isinstance(value, list | tuple | int | float):
            from primir.onnx.tensors import dtype_of

            return np.array(value, dtype_of(self._inputs[name].element_type))
        return value if type(value) is np.ndarray else to_array(value)

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.body.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(declared) for name, declared in self._inputs.items() if name not in self._required]

    def get_modelmeta(self) -> SimpleNamespace:
        return SimpleNamespace(**self._model.metadata)

    def get_providers(self) -> list[str]:
        return get_available_providers()


def _node_arg(declared: Declared) -> NodeArg:
    from primir.onnx.tensors import type_name

    return NodeArg(
        declared.name, f"{declared.kind}({type_name(declared.element_type)})", list(declared.shape or ())
    )
