"""The function bodies by which the standard defines some ops in terms of others."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import defs, helper

from primir.onnx.model import Attribute, Function, Node
from primir.onnx.reader import read_attribute, read_function
from primir.ops import Tensor


def has_body(domain: str, op_type: str, opset: int) -> bool:
    schema = _schema(domain, op_type, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_function(
    node: Node, opset: int, attributes: Mapping[str, Attribute], inputs: Sequence[Any]
) -> Function:
    schema = _schema(node.domain, node.op_type, opset)
    if schema.has_context_dependent_function:
        call = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(attribute.proto)
            call.attribute[-1].name = name
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [_type_of(x).SerializeToString() for x in inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), types
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
            raise ValueError(error) from None
    else:
        text = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    function = read_function(onnx.FunctionProto.FromString(text))
    if not function.body.outputs:
        raise ValueError("the standard defines no body for these inputs and attributes")
    defaults = {name: spec.default_value for name, spec in schema.attributes.items()}
    return function._replace(defaults={name: read_attribute(d) for name, d in defaults.items() if d.type})


def _schema(domain: str, op_type: str, opset: int) -> Any:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(x: Any) -> onnx.TypeProto:
    if isinstance(x, Tensor):
        shape = [size if isinstance(size, int) else str(size) for size in x.sizes]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
    return helper.make_sequence_type_proto(_type_of(x[0])) if x else onnx.TypeProto()
