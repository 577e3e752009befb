"""ONNX models as programs. The `onnx` package is imported when the first model is read."""

import os
from collections.abc import Mapping, Sequence

from primir.frontend.program import Program

__all__ = ["load"]


def load(
    source: str | os.PathLike[str] | bytes, shapes: Mapping[str, Sequence[int]] | None = None
) -> Program:
    """Reads a model from a path or from bytes. `shapes` fixes the shapes of the inputs that it names."""
    from primir.onnx.importer import import_model
    from primir.onnx.reader import read_model

    return Program(import_model(read_model(source), shapes or {}))
