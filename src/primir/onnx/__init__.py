"""ONNX models as programs. The `onnx` package is imported when the first model is read."""

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from primir.frontend.program import Program
from primir.onnx.session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "get_available_providers",
    "load",
]


def load(
    source: str | os.PathLike[str] | bytes, shapes: Mapping[str, Sequence[int]] | None = None
) -> Program:
    """Reads a model from a path or from bytes. `shapes` fixes the shapes of the inputs that it names."""
    from primir.onnx.importer import import_model
    from primir.onnx.reader import read_model

    return Program(import_model(read_model(source), shapes or {}))


def __getattr__(name: str) -> Any:
    if name != "backend":
        raise AttributeError(f"module 'primir.onnx' has no attribute {name!r}")
    return importlib.import_module("primir.onnx.backend")
