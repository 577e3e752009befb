"""Reads a file into a `Model`, or says why it is not one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto

from primir.errors import FormatError
from primir.frontend.importing.encodings import Malformed, refuse_lfs_pointer
from primir.onnx.model import Attribute, Body, Declared, Function, Model, Node
from primir.onnx.source import ModelSource
from primir.onnx.tensors import read_sparse, read_tensor
from primir.onnx.wire import split_weights

if TYPE_CHECKING:
    from primir.onnx.source import Source

# Python's own tracebacks list the innermost frame last, and TorchScript's list it first.
_PYTHON_FRAME = re.compile(r'^\s*File "([^"\n]+)", line (\d+)', re.MULTILINE)
_TORCHSCRIPT_FRAME = re.compile(r"^([^\n(]+\.py)\((\d+)\): ", re.MULTILINE)


def read_model(source: Source) -> Model:
    return ModelSource(source).model


def read_function(proto: onnx.FunctionProto, folder: Path | None = None) -> Function:
    inputs, outputs = ([Declared(n, "", 0, None) for n in names] for names in (proto.input, proto.output))
    body = Body(inputs, outputs, [_node(node, folder) for node in proto.node])
    defaults = {default.name: read_attribute(default, folder) for default in proto.attribute_proto}
    return Function(body, _opsets(proto.opset_import), defaults)


def read_attribute(proto: AttributeProto, folder: Path | None = None) -> Attribute:
    if proto.ref_attr_name:
        return Attribute(None, proto, proto.ref_attr_name)
    if proto.type == AttributeProto.UNDEFINED:
        raise FormatError(f"the attribute {proto.name!r} has no type")
    return Attribute(_plain(onnx.helper.get_attribute_value(proto), folder), proto)


def parse_model(data: memoryview, name: str, folder: Path | None) -> Model:
    refuse_lfs_pointer(bytes(data[:64]), name)
    try:
        rest, payloads = split_weights(data)
        proto = onnx.ModelProto.FromString(rest)
    except (Malformed, DecodeError):
        raise FormatError(
            f"{name} is truncated, nested too deeply or not an ONNX model; download or export it again"
        ) from None
    model = _model(proto, name, folder, payloads)
    # External data is named under this key. A false alarm only costs the shortcut to cached code.
    model.is_self_contained = b"\n\x08location" not in rest
    return model


def _model(proto: onnx.ModelProto, name: str, folder: Path | None, raw: Sequence[memoryview | None]) -> Model:
    if not proto.graph.output or not proto.opset_import:
        lacking = "an opset version" if proto.graph.output else "a graph with outputs"
        raise FormatError(f"{name} lacks {lacking}, so it is truncated or not an ONNX model")
    try:
        body = _body(proto.graph, folder, raw)
        functions = {(f.domain, f.name, f.overload): read_function(f, folder) for f in proto.functions}
    except FormatError as error:
        raise FormatError(f"{name}: {error}") from None
    metadata: dict[str, Any] = {
        "producer_name": _text(proto.producer_name),
        "graph_name": _text(proto.graph.name),
        "graph_description": _text(proto.graph.doc_string),
        "domain": _text(proto.domain),
        "description": _text(proto.doc_string),
        "version": proto.model_version,
        "custom_metadata_map": {_text(entry.key): _text(entry.value) for entry in proto.metadata_props},
    }
    return Model(name, body, _opsets(proto.opset_import), functions, metadata)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _body(proto: onnx.GraphProto, folder: Path | None, raw: Sequence[memoryview | None] = ()) -> Body:
    payloads = iter(raw)
    arrays = {tensor.name: read_tensor(tensor, folder, next(payloads, None)) for tensor in proto.initializer}
    arrays |= {sparse.values.name: read_sparse(sparse, folder) for sparse in proto.sparse_initializer}
    nodes = [_node(node, folder) for node in proto.node]
    return Body(list(map(_declared, proto.input)), list(map(_declared, proto.output)), nodes, arrays)


def _declared(proto: onnx.ValueInfoProto) -> Declared:
    kind, tensor = (proto.type.WhichOneof("value") or "").removesuffix("_type"), proto.type.tensor_type
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None
        for dim in tensor.shape.dim
    )
    return Declared(proto.name, kind, tensor.elem_type, tuple(sizes) if tensor.HasField("shape") else None)


def _node(proto: onnx.NodeProto, folder: Path | None) -> Node:
    attributes = {attribute.name: read_attribute(attribute, folder) for attribute in proto.attribute}
    kind = _domain(proto.domain), proto.op_type, proto.overload
    return Node(*kind, _text(proto.name), proto.input[:], proto.output[:], attributes, _source_line(proto))


def _source_line(proto: onnx.NodeProto) -> str:
    """The innermost frame of the exporter's stack trace that is not inside PyTorch."""
    traces = (entry.value for entry in proto.metadata_props if entry.key == "pkg.torch.onnx.stack_trace")
    if not (trace := _text(next(traces, proto.doc_string))):
        return ""
    frames = _PYTHON_FRAME.findall(trace)[::-1] or _TORCHSCRIPT_FRAME.findall(trace)
    own = [frame for frame in frames if "/torch/" not in frame[0].replace("\\", "/")]
    return ":".join((own or frames)[0]) if frames else ""


def _text(text: str | bytes) -> str:
    """Protobuf hands over a string as bytes if it is not valid UTF-8."""
    return text if isinstance(text, str) else text.decode(errors="replace")


def _plain(value: Any, folder: Path | None) -> Any:
    match value:
        case bytes():
            return _text(value)
        case list():
            return [_plain(item, folder) for item in value]
        case onnx.TensorProto():
            return read_tensor(value, folder)
        case onnx.SparseTensorProto():
            return read_sparse(value, folder)
        case onnx.GraphProto():
            return _body(value, folder)
    return value
