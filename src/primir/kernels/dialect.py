"""The kernel dialect: what a graph consists of once it is lowered."""

from typing import Any, NamedTuple

from primir.errors import VerifyError
from primir.ir import Graph, Op, TensorType
from primir.ir.definition import find_definition
from primir.ir.types import DTYPES
from primir.kernels.indices import Strided
from primir.ops.operator import declare
from primir.shape import Size

ops = declare(__file__, "internal")
kernel, copy, tile = ops.kernel, ops.copy, ops.tile

SORTS = ("sort_order", "sort_values")
# Kernels of their own kind, which can still compute what they read at an index of their choice.
SOLO_KERNELS = ("concat", "scatter", "running_sum", "running_product", *SORTS)
KERNEL_NAMES = ("loop", "matmul", *SOLO_KERNELS, "host")


class KernelKey(NamedTuple):
    backend: str
    layout: str
    dtype: str


copy.shape(lambda x: x)
copy.reference(lambda x: x)
kernel.shape(lambda body, operands, **attrs: body.output_types)


@tile.shape
def _(
    body: Graph, operands: list[TensorType], *, extent: Size, chunks: Size, cuts: Any, **attrs: Any
) -> list[TensorType]:
    return [
        type.with_shape((chunks, *type.shape)) if cut is None else type.with_size(cut[0], extent * cut[1])
        for type, cut in zip(body.output_types, cuts[len(operands) :], strict=True)
    ]


def _is_kernel_key(key: object) -> bool:
    if not isinstance(key, tuple) or len(key) != len(KernelKey._fields):
        return False
    return all(isinstance(part, str) for part in key) and KernelKey(*key).dtype in DTYPES


def _with_named_key(attrs: dict[str, Any]) -> dict[str, Any]:
    return attrs | {"kernel_key": KernelKey(*attrs["kernel_key"])}


def _verify_kernel(op: Op) -> None:
    (body,), name, key = op.regions, op.attrs["kernel_name"], op.attrs["kernel_key"]
    if find_definition(op.attrs["op_name"]) is None:
        raise VerifyError(f"its op_name {op.attrs['op_name']!r} is not an op")
    if name not in KERNEL_NAMES:
        raise VerifyError(f"its kernel_name {name!r} is not one of {', '.join(KERNEL_NAMES)}")
    if not _is_kernel_key(key):
        raise VerifyError(f"its kernel_key {key!r} is not a backend, a layout and a dtype")
    if body.input_types != [value.type for value in op.operands]:
        raise VerifyError("its operands do not match its body's inputs")
    if list(map(len, op.attrs["strides"])) != [value.type.ndim for value in op.operands + op.results]:
        raise VerifyError("it needs one stride per axis of each operand and result")


kernel.definition.attach("parsed_attrs", _with_named_key)
kernel.definition.attach("verify", _verify_kernel)


def layouts_of(op: Op) -> list[Strided]:
    """The layout of each operand, and then of each result, of a kernel or a tile group."""
    shapes = (value.shape for value in op.operands + op.results)
    return list(map(Strided, shapes, op.attrs["strides"]))
