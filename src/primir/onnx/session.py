"""ONNX Runtime's calls, so that switching is one import."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from enum import IntEnum
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, suggestion
from primir.onnx.source import ModelSource

if TYPE_CHECKING:
    from primir.onnx.model import Declared
    from primir.onnx.source import Source
    from primir.onnx.variants import Variants

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_ALL": 99},
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})


class SessionOptions(SimpleNamespace):
    """Takes any of ONNX Runtime's settings. They tune that runtime, and have no effect here."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        setattr(self, key, value)


class RunOptions(SimpleNamespace):
    """As `SessionOptions`, for one call."""

    add_run_config_entry = SessionOptions.add_session_config_entry


class NodeArg(NamedTuple):
    """An input or an output as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: primir logs through `logging`."""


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
        disabled_optimizers: Any = None,
    ) -> None:
        self._source, self._backend = ModelSource(path_or_bytes), backend
        self._options = sess_options or SessionOptions()
        self._outputs = [port.name for port in self.get_outputs()]
        if self._source.prebuilt.facts is None or backend != "cpu":
            self.variants  # noqa: B018  (any fault of the model shows now)

    def __getstate__(self) -> dict[str, Any]:
        """What is derived from the model stays behind."""
        return {name: value for name, value in vars(self).items() if not hasattr(InferenceSession, name)}

    @cached_property
    def variants(self) -> Variants:
        from primir.frontend.importing.static import NotStatic
        from primir.onnx.variants import Variants

        variants = Variants(self._source.model, self._backend)
        # A model that needs to see its inputs waits for the first call.
        with suppress(NotStatic):
            self._source.remember(variants.program_for({}).runner)
        return variants

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray]:
        """The named outputs, or all of them."""
        if isinstance(output_names, str) or not isinstance(input_feed, (dict, Mapping)):
            raise ArgumentTypeError("run takes a list of output names or None, and then a dict of inputs")
        for name in set(output_names or ()).difference(self._outputs):
            raise ArgumentError(f"there is no output {name!r}{suggestion(name, self._outputs)}")
        results = (self._backend == "cpu" and self._source.prebuilt((), input_feed)) or self._run(input_feed)
        return [results[self._outputs.index(name)] for name in output_names] if output_names else results

    def _run(self, input_feed: Mapping[str, Any]) -> list[np.ndarray]:
        if missing := {port[0] for port in self._source.facts["inputs"]} - input_feed.keys():
            raise ArgumentTypeError(f"no value was given for {', '.join(map(repr, sorted(missing)))}")
        feed = {name: self._array(name, value) for name, value in input_feed.items()}
        program = self.variants.program_for(feed)
        results = program(*[feed[value.name] for value in program.graph.inputs])
        return [results] if len(self._outputs) == 1 else list(results)

    @cached_property
    def _inputs(self) -> dict[str, Declared]:
        return {declared.name: declared for declared in self._source.model.body.inputs}

    def _array(self, name: str, value: Any) -> np.ndarray:
        if name not in self._inputs:
            raise ArgumentError(f"there is no input {name!r}{suggestion(name, self._inputs)}")
        if type(value) is np.ndarray:
            return value
        from primir.frontend.program import typed
        from primir.onnx.tensors import dtype_of
        from primir.ops.tensor import to_array

        return to_array(typed(value, dtype_of(self._inputs[name].element_type)))

    def get_inputs(self) -> list[NodeArg]:
        return self._ports("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._ports("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._ports("weights")

    def _ports(self, kind: str) -> list[NodeArg]:
        return [NodeArg(name, type, list(shape)) for name, type, shape in self._source.facts[kind]]

    def get_modelmeta(self) -> SimpleNamespace:
        return SimpleNamespace(**deepcopy(self._source.facts["metadata"]))

    def get_session_options(self) -> Any:
        return self._options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect."""

    def get_providers(self) -> list[str]:
        return get_available_providers()
