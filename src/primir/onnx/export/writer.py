"""Names the values of a graph of nodes, and writes it as a file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from primir.atomic import replacing
from primir.ir import Graph, Op, TensorType, Value
from primir.onnx.export.lowering import ALIAS, NODE
from primir.onnx.export.target import element_type

# A protobuf message ends at 2 GiB. A file that would come near it keeps its larger arrays beside it.
MAX_FILE_BYTES = 2**31 - 2**20
_INLINE_BYTES = 1024
_PAGE = 4096


class _Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        # Protobuf holds only valid UTF-8.
        name = wanted = wanted.encode(errors="backslashreplace").decode()
        while name in self._taken:
            self._tries[wanted] += 1
            name = f"{wanted}_{self._tries[wanted]}"
        self._taken.add(name)
        return name


class Writer:
    def __init__(self, graph: Graph, opset: int) -> None:
        self._weights, self._values, self._nodes = graph.weights, _Names(), _Names()
        self._arrays: dict[str, np.ndarray] = {}
        self._constants: dict[object, str] = {}
        inputs = [self._values.fresh(value.name or "input") for value in graph.inputs]
        outputs = [self._values.fresh(name or "output") for name in graph.output_names]
        self._weight_names = {name: self._values.fresh(name or "weight") for name in graph.weights}
        opsets = [helper.make_opsetid("", opset)]
        self._model = helper.make_model(
            self._graph("main", graph, inputs, len(inputs), outputs),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="primir",
            producer_version=version("primir"),
        )

    def _graph(
        self, name: str, graph: Graph, inputs: Sequence[str], declared: int, outputs: Sequence[str]
    ) -> onnx.GraphProto:
        """Beyond the first `declared`, the inputs are values of the graph around this one."""
        names = dict(zip(graph.inputs, inputs, strict=True)) | dict(zip(graph.outputs, outputs, strict=True))
        nodes = []
        for op in graph.ops:
            if op.definition is NODE:
                nodes.append(self._node(op, names))
            else:
                names[op.result] = names[op.operands[0]] if op.definition is ALIAS else self._store(op)
        return helper.make_graph(
            nodes,
            name,
            _ports(inputs[:declared], graph.input_types, name == "main"),
            _ports(outputs, graph.output_types, name == "main"),
        )

    def _store(self, op: Op) -> str:
        if op.name == "weight":
            name = self._weight_names[op.attrs["name"]]
            self._arrays[name] = self._weights[op.attrs["name"]]
        elif (name := self._constants.get(op.attrs, "")) == "":
            name = self._constants[op.attrs] = self._values.fresh("constant")
            self._arrays[name] = op.definition.apply("reference", (), op.attrs)
        return name

    def _node(self, op: Op, names: dict[Value, str]) -> onnx.NodeProto:
        op_type, operands = op.attrs["op_type"], (names[value] for value in op.operands)
        inputs = [next(operands) if present else "" for present in op.attrs["slots"]]
        attributes, captured = dict(op.attrs["attributes"]), list(operands)
        for name, region in zip(op.attrs["graphs"], op.regions):
            own = [self._values.fresh(f"{name}_input") for _ in region.inputs[len(captured) :]]
            results = [self._values.fresh(f"{name}_output") for _ in region.outputs]
            attributes[name] = self._graph(name, region, own + captured, len(own), results)
        for value in op.results:
            names[value] = names.get(value) or self._values.fresh(op_type.lower())
        # The folders of the user's source files are nobody else's business.
        origin = " > ".join(re.sub(r"^.*[/\\](?=[^/\\]*:\d+$)", "", step) for step in op.origin)
        outputs = [names[value] for value in op.results]
        return helper.make_node(op_type, inputs, outputs, self._nodes.fresh(origin or op_type), **attributes)

    def write(self, path: Path) -> None:
        """The file appears whole or not at all, and so does `<path>.data`, which a large one has."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        total = model.ByteSize() + sum(a.nbytes + len(name) + 256 for name, a in self._arrays.items())
        data, offsets, end = path.with_name(f"{path.name}.data"), {}, 0
        for name, array in self._arrays.items():
            tensor = model.graph.initializer.add(
                name=name, data_type=element_type(array.dtype), dims=array.shape
            )
            if total <= MAX_FILE_BYTES or array.nbytes <= _INLINE_BYTES:
                tensor.raw_data = array.tobytes()
                continue
            offsets[name] = end + -end % _PAGE
            end, tensor.data_location = offsets[name] + array.nbytes, onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": offsets[name], "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        with replacing(path) as file:
            file.write(model.SerializeToString())
            if offsets:
                # Both are on the disk before either takes the place of an old file.
                file.flush()
                os.fsync(file.fileno())
                with replacing(data) as weights:
                    for name, offset in offsets.items():
                        weights.seek(offset)
                        flat = np.ascontiguousarray(self._arrays[name]).reshape(-1)
                        weights.write(flat.view(np.uint8).data)


def _ports(names: Iterable[str], types: Iterable[TensorType], named_sizes: bool) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            element_type(type.dtype),
            [size if isinstance(size, int) else str(size) if named_sizes else None for size in type.shape],
        )
        for name, type in zip(names, types)
    ]
