"""Opens and saves model files. Other formats' readers live above the front end, and load on first use."""

import importlib
import os
from pathlib import Path

from primir.errors import FormatError, UnsupportedError
from primir.frontend.program import Program

_READERS = {".onnx": "primir.onnx", ".primir": "primir.frontend.archive"}


def is_model(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def load(path: str | os.PathLike[str]) -> Program:
    """Reads a model as a `Program`."""
    path = Path(path)
    if not is_model(path):
        raise FormatError(f"{path}: the name of a model file ends in {' or '.join(_READERS)}")
    return importlib.import_module(_READERS[path.suffix.lower()]).load(path)


def save(program: Program, path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if path.suffix.lower() == ".onnx":
        raise UnsupportedError(f"{path}: saving as ONNX is not supported; save a .primir file")
    if path.suffix.lower() != ".primir":
        raise FormatError(f"{path}: the name of a saved program ends in .primir")
    importlib.import_module(_READERS[".primir"]).save(program, path)
