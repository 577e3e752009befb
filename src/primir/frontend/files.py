"""Opens and saves model files. Other formats' readers live above the front end, and load on first use."""

from __future__ import annotations

import importlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from primir.errors import ArgumentError, ArgumentTypeError, FormatError

if TYPE_CHECKING:
    from primir.frontend.program import Program

_READERS = {".onnx": "primir.onnx", ".primir": "primir.frontend.archive"}
_READERS |= dict.fromkeys([".json", ".pdiparams", ".pdmodel"], "primir.paddle")


def reader_of(path: Path) -> str | None:
    """The module that reads `path`. Paddle's models also go by their folder, or by their files' prefix."""
    if path.suffix.lower() in _READERS:
        return _READERS[path.suffix.lower()]
    prefix = any(os.path.isfile(f"{path}{suffix}") for suffix in (".json", ".pdmodel"))
    return _READERS[".json"] if os.path.isdir(path) or (prefix and not os.path.exists(path)) else None


def load(path: str | os.PathLike[str]) -> Program:
    """Reads a model as a `Program`: a .onnx or .primir file, or Paddle's .json, its folder or its prefix."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"load takes a path, not {type(path).__name__}; primir.onnx.load takes bytes")
    path = Path(path)
    if (reader := reader_of(path)) is None:
        raise FormatError(
            f"{path}: the name of a model file ends in .onnx, .primir or Paddle's .json"
            + ("" if os.path.exists(path) else ", and there is no such folder or prefix")
        )
    return importlib.import_module(reader).load(path)


def is_onnx(path: Path) -> bool:
    """Which of the two formats that a program is saved in `path` asks for."""
    if path.suffix.lower() not in (".onnx", ".primir"):
        raise FormatError(f"{path}: the name of a saved program ends in .primir or .onnx")
    return path.suffix.lower() == ".onnx"


def save(program: Program, path: Path, opset: int, allow: Collection[str] | None, approximate: bool) -> None:
    if is_onnx(path):
        onnx = importlib.import_module("primir.onnx.export")
        onnx.Export(program, onnx.Target(opset, allow), approximate).write(path)
    elif allow is not None or approximate:
        raise ArgumentError(f"{path}: allow and approximate are for .onnx files")
    else:
        importlib.import_module(_READERS[".primir"]).save(program, path)
