"""ONNX models as programs. The `onnx` package is imported when the first model is read."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from primir.onnx.session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from primir.onnx.source import ModelSource

if TYPE_CHECKING:
    from primir.frontend.program import Program

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "load",
    "set_default_logger_severity",
]


def load(
    source: str | os.PathLike[str] | bytes, shapes: Mapping[str, Sequence[int]] | None = None
) -> Program:
    """Reads a model from a path or from bytes. `shapes` fixes the shapes of the inputs that it names."""
    model = ModelSource(source)
    from primir.onnx.loaded import LoadedProgram, specialized

    return specialized(model, shapes) if shapes else LoadedProgram(model)


def __getattr__(name: str) -> Any:
    if name != "backend":
        raise AttributeError(f"module 'primir.onnx' has no attribute {name!r}")
    return importlib.import_module("primir.onnx.backend")
