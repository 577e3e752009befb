"""Models that Paddle 3 saved, as programs. Paddle itself is never imported."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from primir.frontend.program import Program
from primir.paddle.importer import import_model
from primir.paddle.reader import read_model

__all__ = ["load"]


def load(path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]] | None = None) -> Program:
    """Reads a .json file, its folder or its prefix. `shapes` fixes the shapes of the inputs that it names."""
    return Program(import_model(read_model(Path(path)), shapes or {}))
