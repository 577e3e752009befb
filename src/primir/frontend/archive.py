"""The `.primir` file: safetensors, with the program's text in its metadata. See docs/programs.md."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from primir.atomic import replacing
from primir.errors import Error, FormatError, ParseError, UnsupportedError
from primir.frontend.program import Program, require_weights
from primir.frontend.text import parse
from primir.ir import verify

VERSION = 1
# One key, since safetensors writes several in a random order and equal programs should give equal files.
_KEY = "primir"
_WEIGHT = "weights/"


def save(program: Program, path: Path) -> None:
    require_weights(program.graph.weights)
    text = str(program)
    try:
        parse(text)
    except ParseError as error:
        raise UnsupportedError(f"the program cannot be saved, since it would not load: {error}") from None
    arrays = {_WEIGHT + name: np.asarray(array, order="C") for name, array in program.weights.items()}
    contents = safetensors.numpy.save(arrays, {_KEY: json.dumps({"version": VERSION, "program": text})})
    with replacing(path) as file:
        file.write(contents)


def load(path: Path) -> Program:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            graph = parse(_program_text(file.metadata() or {})).graph
            wanted = {_WEIGHT + name: name for name in graph.weights}
            for key in sorted(wanted.keys() ^ set(file.keys())):
                raise FormatError(f"the tensor {key!r} is {'missing' if key in wanted else 'not a weight'}")
            graph = replace(graph, weights={name: file.get_tensor(key) for key, name in wanted.items()})
        verify(graph)
    except ParseError as error:
        raise FormatError(f"{path}: in the program's text, {error}") from None
    except (Error, OSError) as error:
        raise FormatError(f"{path}: {error}") from None
    except (safetensors.SafetensorError, TypeError, AttributeError, ValueError) as error:
        raise FormatError(f"{path} is not a whole safetensors file of NumPy arrays: {error}") from None
    for array in graph.weights.values():
        array.flags.writeable = False
    return Program(graph)


def _program_text(metadata: dict[str, str]) -> str:
    if _KEY not in metadata:
        raise FormatError("it holds arrays but no program; pr.tree.load reads such a file")
    try:
        header = json.loads(metadata[_KEY])
    except (ValueError, RecursionError):
        header = None
    match header:
        case {"version": version} if version != VERSION:
            raise FormatError(f"it has format version {version!r}, and this primir reads version {VERSION}")
        case {"version": _, "program": str(text)}:
            return text
    raise FormatError("its metadata is damaged")
