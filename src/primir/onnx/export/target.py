"""Which ONNX nodes a file may hold: those of an opset, on an allow list, in dtypes that runtimes have."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
from onnx import TensorProto, defs, helper

from primir.errors import ArgumentError, ArgumentTypeError, suggestion
from primir.ir.types import DTYPES

OLDEST_OPSET = 11

_FLOATS = "float16 float32 float64"
_COMMON = f"{_FLOATS} int32 int64"
_WIDE = f"{_COMMON} uint32 uint64"
_NUMBERS = f"{_WIDE} int8 int16 uint8 uint16"
# The standard lists more dtypes than runtimes implement. These are ONNX Runtime's, for an op's data input.
_IMPLEMENTED = {
    op_type: frozenset(DTYPES[name] for name in dtypes.split())
    for dtypes, op_types in [
        (
            f"{_NUMBERS} bool bfloat16",
            "BitCast Cast Concat Flatten Gather GatherElements GatherND Identity If Loop Reshape Shape Slice "
            "Split Squeeze Transpose Unsqueeze",
        ),
        (f"{_NUMBERS} bool", "And Equal Expand Not Or ScatterND Tile Xor"),
        (
            _NUMBERS,
            "Abs Add BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Div Greater GreaterOrEqual Less "
            "LessOrEqual Mod Mul Neg Sign Sub",
        ),
        (f"{_WIDE} int8 uint8", "Clip Max Min Pad"),
        ("float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64", "ScatterElements"),
        (f"{_COMMON} uint8", "Where"),
        (_COMMON, "ArgMax ArgMin CumSum MatMul Pow Range ReduceMax ReduceMin ReduceProd ReduceSum TopK"),
        (
            _FLOATS,
            "BatchNormalization Ceil Cos Exp Floor Gemm IsNaN LayerNormalization Log LogSoftmax MaxPool "
            "RMSNormalization Reciprocal ReduceL1 ReduceMean Relu Round Sigmoid Sin Softmax Sqrt Tanh",
        ),
        ("int8 uint8 int16 uint16 int32", "DequantizeLinear"),
    ]
    for op_type in op_types.split()
}
_OTHERWISE = frozenset([DTYPES["float16"], DTYPES["float32"]])


class Lacking(Exception):
    """A way to write an op needs what the target lacks. With `dtype`, another dtype might do."""

    def __init__(self, *needs: str, dtype: bool = False) -> None:
        self.needs, self.dtype = needs, dtype


class Target:
    def __init__(self, opset: int, allow: Collection[str] | None) -> None:
        newest = defs.onnx_opset_version()
        if type(opset) is not int or not OLDEST_OPSET <= opset <= newest:
            raise ArgumentError(f"the opset is a number from {OLDEST_OPSET} to {newest}, not {opset!r}")
        self.opset, self.allowed = opset, None if allow is None else _op_types(allow)

    def has(self, op_type: str) -> bool:
        return (self.allowed is None or op_type in self.allowed) and defs.has(op_type, self.opset)

    def signature(self, op_type: str) -> Signature:
        if self.has(op_type):
            return _signature(op_type, self.opset)
        versions = range(self.opset, defs.onnx_opset_version() + 1)
        since = next((version for version in versions if defs.has(op_type, version)), None)
        raise Lacking(op_type if since in (self.opset, None) else f"{op_type} (opset {since})")


class Signature:
    """An op's inputs and attributes in one opset."""

    def __init__(self, schema: defs.OpSchema) -> None:
        self.op_type, self.attributes = schema.name, frozenset(schema.attributes)
        old_clip = (schema.name, schema.since_version) == ("Clip", 11)
        self._implemented = _OTHERWISE if old_clip else _IMPLEMENTED.get(schema.name, _OTHERWISE)
        self.inputs = [formal.name for formal in schema.inputs]
        self._types = [frozenset(formal.types) for formal in schema.inputs]

    def check(self, dtypes: Sequence[np.dtype | None]) -> None:
        data = 1 if self.op_type == "Where" else 0
        for position, dtype in enumerate(dtypes):
            if dtype is None:
                continue
            is_allowed = _type_name(dtype) in self._types[min(position, len(self._types) - 1)]
            if not is_allowed or (position == data and dtype not in self._implemented):
                raise Lacking(f"{self.op_type} for {dtype}", dtype=True)


def element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


@cache
def _type_name(dtype: np.dtype) -> str:
    return f"tensor({TensorProto.DataType.Name(element_type(dtype)).lower()})"  # type: ignore[arg-type]


@cache
def _signature(op_type: str, opset: int) -> Signature:
    return Signature(defs.get_schema(op_type, opset))


def _op_types(allow: Collection[str]) -> frozenset[str]:
    names = allow.replace(",", " ").split() if isinstance(allow, str) else allow
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(f"allow is a collection of ONNX op types, not {allow!r}")
    for name in sorted(name for name in names if not (name.isascii() and defs.has(name))):
        known = {schema.name.lower(): schema.name for schema in defs.get_all_schemas() if not schema.domain}
        hint = suggestion(known.get(name.lower(), name), known.values())
        raise ArgumentError(f"{name!r} is not an op type of the ONNX standard{hint}")
    return frozenset(names)
