"""primir as an `onnx.backend` module, which is what the standard's test runner takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from primir.errors import ArgumentError, ArgumentTypeError
from primir.onnx.session import InferenceSession


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list in the model's order, or a dict by name."""
        if not isinstance(inputs, Mapping):
            names = [argument.name for argument in self.session.get_inputs()]
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(arrays) != len(names):
                raise ArgumentTypeError(f"{len(arrays)} arrays were given, but the inputs are {names}")
            inputs = dict(zip(names, arrays))
        outputs = namedtupledict("Outputs", [argument.name for argument in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(
    model: onnx.ModelProto, device: str = "CPU", backend: str = "cpu", **options: Any
) -> PreparedModel:
    if not supports_device(device):
        raise ArgumentError(f"the only device is CPU, not {device!r}")
    return PreparedModel(InferenceSession(model, backend=backend))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    feed = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
    graph = helper.make_graph([node], node.op_type, declared, outputs)
    model = helper.make_model(graph, opset_imports=[opset])
    return run_model(model, feed, device, **options)
