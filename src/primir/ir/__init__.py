"""The SSA IR: types, values, ops, regions, the builder, the verifier and the text form."""

from primir.ir.attrs import NO_ATTRS, Attrs
from primir.ir.builder import Builder, active_builder, current_builder
from primir.ir.definition import OpDef, definition, definitions
from primir.ir.graph import Graph, Op, Value
from primir.ir.inference import require, same_shape, same_size
from primir.ir.provenance import Origin, Tags, current_tags, guard, tagged, user_line
from primir.ir.types import TensorType, is_float, is_integer, to_dtype
from primir.ir.verifier import verify

__all__ = [
    "NO_ATTRS",
    "Attrs",
    "Builder",
    "Graph",
    "Op",
    "OpDef",
    "Origin",
    "Tags",
    "TensorType",
    "Value",
    "active_builder",
    "current_builder",
    "current_tags",
    "definition",
    "definitions",
    "guard",
    "is_float",
    "is_integer",
    "require",
    "same_shape",
    "same_size",
    "tagged",
    "to_dtype",
    "user_line",
    "verify",
]
