"""Turns a `Model` into a graph: checks that every op is known, types the inputs, and runs the scope."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import primir.paddle.converters  # noqa: F401  (importing them registers them)
from primir.errors import ArgumentError, Error, FormatError, UnsupportedError, suggestion
from primir.frontend.importing.library import literal_or_weight
from primir.frontend.importing.nodes import input_sizes, refuse_ops
from primir.frontend.nests import unique_names
from primir.ir import Builder, Graph, TensorType
from primir.ir.collector import collector_paused
from primir.ops import Tensor
from primir.paddle.model import ABSENT, Model
from primir.paddle.registry import converters
from primir.paddle.scope import Scope


def import_model(model: Model, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """`shapes` fixes the shapes of some inputs."""
    try:
        missing = ((node.name, node.label) for node in model.block.walk() if node.name not in converters)
        refuse_ops(missing, "save the model without them")
        with Builder() as builder, collector_paused():
            values = _inputs(model, shapes, builder)
            for number, (name, array) in sorted(model.parameters.items(), key=lambda item: item[1].name):
                values[number] = None if array is None else literal_or_weight(array, name)
            outputs = Scope(model, _used(model), ChainMap(values)).run(model.block._replace(arguments=[]))
            for name, y in zip(model.output_names, outputs):
                if not isinstance(y, Tensor):
                    raise UnsupportedError(f"output {name!r} is not a tensor, and only those are supported")
            return builder.finish([y.value for y in outputs], unique_names(model.output_names))
    except Error as error:
        error.args = (f"{model.name}: {error}",)
        raise


def supported_op_types() -> list[str]:
    return sorted(converters)


def _inputs(model: Model, shapes: Mapping[str, Sequence[int]], builder: Builder) -> dict[int, Any]:
    names = list(model.inputs.values())
    for name in shapes.keys() - set(names):
        raise ArgumentError(f"there is no input {name!r}{suggestion(name, names)}")
    if len(set(names)) < len(names):
        raise FormatError("two of its inputs have one name")
    symbols: set[str] = set()
    values = {}
    for number, name in model.inputs.items():
        dtype, shape = model.types[number]
        type = TensorType(input_sizes(name, shape, shapes.get(name), symbols), dtype)
        values[number] = Tensor(builder.input(type, name))
    return values


def _used(model: Model) -> frozenset[int]:
    used = set(model.block.yields)
    for node in model.block.walk():
        used.update(node.operands, *(region.yields for region in node.regions))
    return frozenset(used - {ABSENT})
