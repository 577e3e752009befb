"""A model as it was handed over. It is parsed only if the code cache cannot serve a call."""

from __future__ import annotations

import hashlib
import os
import threading
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from primir.errors import ArgumentTypeError, FormatError

if TYPE_CHECKING:
    import onnx

    from primir.onnx.model import Model
    from primir.runtime.prebuilt import Prebuilt
    from primir.runtime.runner import Runner

    Source = str | os.PathLike[str] | bytes | onnx.ModelProto

_MAX_BYTES = 1 << 31


class ModelSource:
    def __init__(self, source: Source) -> None:
        self.name, self.folder = "the model", None
        if isinstance(source, str | os.PathLike):
            self.name, self.folder = str(source), Path(source).absolute().parent
            try:
                if os.path.getsize(source) > _MAX_BYTES:
                    raise FormatError(
                        f"{source} is over 2 GB, which no ONNX file is; weights go in external data"
                    )
                data: Any = np.fromfile(source, np.uint8)
            except OSError as error:
                raise FormatError(f"cannot read {source}: {error.strerror}") from None
        elif isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
        elif hasattr(source, "SerializeToString"):
            data = source.SerializeToString()
        else:
            raise ArgumentTypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
        self.contents = memoryview(data).toreadonly()
        """A copy, so that nothing changes if the file does. Weights are views of it."""
        # The imports that follow take about as long as the checksum of a large model.
        self._checksum = hashlib.sha256()
        self._hashing = threading.Thread(target=self._checksum.update, args=[self.contents])
        self._hashing.start()

    def __reduce__(self) -> Any:
        return ModelSource, (bytes(self.contents),), {"name": self.name, "folder": self.folder}

    @cached_property
    def model(self) -> Model:
        from primir.onnx.reader import parse_model

        return parse_model(self.contents, self.name, self.folder)

    @cached_property
    def prebuilt(self) -> Prebuilt:
        from primir.runtime.prebuilt import Prebuilt

        self._hashing.join()
        return Prebuilt(self.contents, self._checksum.hexdigest())

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What a session tells of the model, as JSON values."""
        if self.prebuilt.facts:
            return self.prebuilt.facts
        from primir.onnx.tensors import type_name

        model = self.model
        weights = [port for port in model.body.inputs if port.name in model.body.initializers]
        facts: dict[str, Any] = {"metadata": model.metadata}
        for kind, ports in (("inputs", model.inputs), ("outputs", model.body.outputs), ("weights", weights)):
            facts[kind] = [(p.name, f"{p.kind}({type_name(p.element_type)})", p.shape or ()) for p in ports]
        return facts

    def remember(self, runner: Runner) -> None:
        """Has the cache lead to the first code that `runner`, which runs the whole model, compiles."""
        if self.model.is_self_contained:
            names = [value.name for value in runner.graph.inputs]
            runner.on_first_link = partial(self.prebuilt.store, names, self.facts)
