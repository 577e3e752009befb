"""Nests of arrays: tuples, lists, dicts and named tuples, with None as an empty nest."""

from __future__ import annotations

import json
import os
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import optree
import safetensors.numpy

from primir.atomic import replacing
from primir.errors import ArgumentTypeError, FormatError, ShapeError
from primir.frontend.nests import flatten, flatten_like
from primir.frontend.tracing import eager, tensor_leaves
from primir.ir import user_line
from primir.ir.types import FLOAT32
from primir.ops import Tensor, as_tensor
from primir.ops.core.sources import require_size
from primir.ops.core.views import concat, reshape, slice_axis
from primir.ops.promotion import cast
from primir.ops.tensor import constant, to_array

__all__ = ["leaves", "load", "map", "ravel", "save"]

_VERSION_KEY, _STRUCTURE_KEY, _VERSION = "primir.tree.version", "primir.tree.structure", "1"
_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict}


def leaves(tree: Any) -> list[Any]:
    """The arrays of a nest, with each dict's keys in sorted order."""
    return flatten(tree)[0]


def map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """The nest of `f`'s results on each leaf, and on what the other nests hold in its place."""
    first, structure = flatten(tree)
    try:
        others = [structure.flatten_up_to(nest) for nest in rest]
    except ValueError as error:
        raise ArgumentTypeError(f"{user_line()}: the nests differ in structure: {error}") from None
    return structure.unflatten([f(*items) for items in zip(first, *others)])


@eager
def ravel(tree: Any) -> tuple[Tensor, Callable[[Any], Any]]:
    """All the elements as one vector, and the function that turns such a vector back into a nest.

    If the leaves share one dtype, that function keeps its argument's. Otherwise it restores each leaf's.
    """
    tensors, structure = tensor_leaves(tree)
    types = [x.type for x in tensors]
    mixed = len({type.dtype for type in types}) > 1
    *starts, length = accumulate([0, *(type.numel for type in types)])

    @eager
    def unravel(vector: Any) -> Any:
        vector = as_tensor(vector)
        if vector.ndim != 1:
            raise ShapeError(f"{user_line()}: unravel takes a vector, not {vector.type}")
        require_size(vector.sizes[0], "==", length, "the vector must be as long as the one that ravel gave")
        parts = (
            reshape(slice_axis(vector, 0, start, 1, t.numel), t.shape) for start, t in zip(starts, types)
        )
        return structure.unflatten(cast(x, t.dtype) if mixed else x for x, t in zip(parts, types))

    return concat([reshape(x, x.type.numel) for x in tensors] or [constant(np.zeros(0, FLOAT32))]), unravel


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Writes a nest as a safetensors file. An earlier file stays whole unless the new one is complete."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"save takes the path and then the nest, not {type(path).__name__} first")
    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(_describe(tree, "", arrays))
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, {_VERSION_KEY: _VERSION, _STRUCTURE_KEY: structure}))


def _describe(node: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """The structure of `node` as JSON data. Its leaves go into `arrays`."""
    kind = type(node)

    def children(items: Any) -> list[Any]:
        return [
            [key, _describe(child, f"{path}.{key}" if path else str(key), arrays)] for key, child in items
        ]

    if node is None:
        return None
    if kind in _SEQUENCES.values():
        return {"kind": kind.__name__, "items": children(enumerate(node))}
    if kind in _MAPPINGS.values() and all(isinstance(key, str | int) for key in node):
        return {"kind": kind.__name__, "items": children(node.items())}
    if optree.is_namedtuple(node):
        return {"kind": "namedtuple", "name": kind.__name__, "items": children(zip(node._fields, node))}
    name = path or "value"
    try:
        array = to_array(node) if flatten(node)[1].is_leaf() else None
    except ArgumentTypeError:
        array = None
    if array is None:
        raise ArgumentTypeError(
            f"cannot save the {kind.__name__} at {name!r}; a file holds arrays and numbers, in lists, "
            "tuples, named tuples and dicts whose keys are strings or integers"
        )
    while name in arrays or name == "__metadata__":
        name += "_"
    arrays[name] = np.asarray(array, order="C")
    return {"kind": "number" if kind in (bool, int, float) else "array", "name": name}


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """The nest that `save` wrote. Any other safetensors file gives a dict of its arrays.

    A file cannot name a class to import, so named tuples come back as new classes, or as those in `like`.
    """
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata, arrays = (
                file.metadata() or {},
                {name: file.get_tensor(name) for name in file.offset_keys()},
            )
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise FormatError(f"{path} is not a whole safetensors file of NumPy arrays: {error}") from None
    if (version := metadata.get(_VERSION_KEY, _VERSION)) != _VERSION:
        raise FormatError(f"{path} has format version {version!r}, and this primir reads {_VERSION!r}")
    tree = arrays
    if _VERSION_KEY in metadata:
        try:
            tree = _rebuild(json.loads(metadata[_STRUCTURE_KEY]), arrays, _named_tuples(like))
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise FormatError(f"{path}: the structure of the nest is damaged: {error!r}") from None
    if like is not None:
        flatten_like(flatten(like)[1], tree, f"the contents of {path}")
    return tree


def _named_tuples(tree: Any) -> dict[Any, Any]:
    """The classes of a nest's named tuples, by name and fields."""
    classes, pending = {}, [flatten(tree)[1]]
    while pending:
        structure = pending.pop()
        pending += structure.children()
        if (kind := structure.type) and optree.is_namedtuple_class(kind):
            classes[kind.__name__, optree.namedtuple_fields(kind)] = kind
    return classes


def _rebuild(node: Any, arrays: Mapping[str, np.ndarray], classes: dict[Any, Any]) -> Any:
    if node is None:
        return None
    kind = node["kind"]
    if kind in ("array", "number"):
        return arrays[node["name"]] if kind == "array" else arrays[node["name"]].item()
    items = {key: _rebuild(child, arrays, classes) for key, child in node["items"]}
    if kind == "namedtuple":
        signature = node["name"], tuple(items)
        if signature not in classes:
            classes[signature] = namedtuple(*signature, rename=True)
        return classes[signature](*items.values())
    return _MAPPINGS[kind](items) if kind in _MAPPINGS else _SEQUENCES[kind](items.values())
