"""Opens model files. Each format's reader lives above the front end, and loads on first use."""

import importlib
import os
from pathlib import Path

from primir.errors import FormatError
from primir.frontend.program import Program

_READERS = {".onnx": "primir.onnx"}


def load(path: str | os.PathLike[str]) -> Program:
    """Reads a model as a `Program`."""
    path = Path(path)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise FormatError(f"{path}: the name of a model file ends in {' or '.join(_READERS)}")
    return importlib.import_module(reader).load(path)
