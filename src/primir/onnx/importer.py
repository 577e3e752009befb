"""Turns a `Model` into a graph: checks that every op is known, types the inputs, and runs the scope."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import defs

from primir.errors import (
    ArgumentError,
    ArgumentTypeError,
    Error,
    FormatError,
    UnsupportedError,
    suggestion,
)
from primir.frontend.importing.nodes import input_sizes, refuse_ops
from primir.frontend.importing.static import NotStatic
from primir.ir import Builder, Graph, TensorType
from primir.onnx import converters  # noqa: F401  (importing them registers them)
from primir.onnx.model import Declared, Model
from primir.onnx.registry import converter_for, stored
from primir.onnx.scope import Scope
from primir.onnx.standard import has_body
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor

OLDEST_OPSET = 7


def import_model(
    model: Model, shapes: Mapping[str, Sequence[int]], values: Mapping[str, np.ndarray] | None = None
) -> Graph:
    """`shapes` fixes the shapes of some inputs, and `values` makes constants of some."""
    try:
        check_ops(model)
        return _graph(model, shapes, values or {})
    except Error as error:
        by_case = isinstance(error, NotStatic) and (error.values or error.shapes)
        remedy = ", or use primir.onnx.InferenceSession, which compiles for each case" if by_case else ""
        error.args = (f"{model.name}: {error}{remedy}",)
        raise


def check_ops(model: Model) -> None:
    """Raises one error that lists every op that cannot be imported."""
    missing: list[tuple[str, str]] = []
    for body, own in [(model.body, {}), *((f.body, f.opsets) for f in model.functions.values())]:
        opsets = {**model.opsets, **own}
        for node in body.walk():
            if (node.domain, node.op_type, node.overload) in model.functions:
                continue
            opset = opsets.get(node.domain, 0)
            if not (converter_for(node.qualified_type, opset) or has_body(node.domain, node.op_type, opset)):
                missing.append((node.qualified_type, node.label))
            elif not node.domain:
                _check_opset(node.op_type, opset)
    refuse_ops(missing, "export the model without them, or define them as functions of the model")


def supported_op_types() -> list[str]:
    """The standard's ops that have a converter or a function body."""
    schemas = {f"{schema.domain}.{schema.name}".lstrip("."): schema for schema in defs.get_all_schemas()}
    return sorted(
        name
        for name, schema in schemas.items()
        if converter_for(name, schema.since_version)
        or has_body(schema.domain, schema.name, schema.since_version)
    )


def _check_opset(op_type: str, opset: int) -> None:
    if opset > defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opset} is newer than the installed onnx package; upgrade that")
    # An op that did not change on the way to the oldest opset is as good in an older one.
    too_old = opset < OLDEST_OPSET and defs.has(op_type, OLDEST_OPSET)
    if too_old and defs.get_schema(op_type, OLDEST_OPSET).since_version > opset:
        raise UnsupportedError(
            f"{op_type} of opset {opset} is older than opset {OLDEST_OPSET}; upgrade the model with "
            "onnx.version_converter"
        )


def _graph(model: Model, shapes: Mapping[str, Sequence[int]], values: Mapping[str, np.ndarray]) -> Graph:
    names = [declared.name for declared in model.body.inputs]
    for name in shapes.keys() - set(names):
        raise ArgumentError(f"there is no input {name!r}{suggestion(name, names)}")
    if len(set(names)) < len(names):
        raise FormatError("two of its inputs have one name")
    symbols: set[str] = set()
    with Builder() as builder:
        inputs: list[Any] = []
        for declared in model.body.inputs:
            name = declared.name
            if name in values:
                if (type := _input_type(declared, values[name].shape, symbols)).dtype != values[name].dtype:
                    raise ArgumentTypeError(
                        f"input {name!r} should be {type}, but holds {values[name].dtype}"
                    )
                inputs.append(stored(values[name], name))
            elif name in model.body.initializers and name not in shapes:
                inputs.append(stored(model.body.initializers[name], name))
            else:
                inputs.append(Tensor(builder.input(_input_type(declared, shapes.get(name), symbols), name)))
        outputs = Scope(model, model.opsets).run(model.body, inputs)
        for declared, y in zip(model.body.outputs, outputs):
            if not isinstance(y, Tensor):
                raise UnsupportedError(
                    f"output {declared.name!r} is not a tensor, and only those are supported"
                )
        return builder.finish([y.value for y in outputs], [declared.name for declared in model.body.outputs])


def _input_type(declared: Declared, fixed: Sequence[int] | None, symbols: set[str]) -> TensorType:
    what = f"input {declared.name!r}"
    if declared.kind != "tensor":
        raise UnsupportedError(f"{what} is not a tensor, and only those are supported")
    sizes = input_sizes(declared.name, declared.shape, fixed, symbols)
    try:
        return TensorType(sizes, dtype_of(declared.element_type))
    except UnsupportedError as error:
        raise UnsupportedError(f"{what}: {error}") from None
