"""Assembles the names of the `primir` module."""

import math
from functools import cache
from typing import Any

import numpy as np

from primir import errors
from primir.backends import registry
from primir.frontend import (
    control,
    custom_rules,
    derivatives,
    editing,
    lowering,
    pass_manager,
    passes,
    shapes,
    text,
    user_ops,
    vectorize,
)
from primir.frontend.files import load
from primir.frontend.jit import jit
from primir.frontend.plain import plain
from primir.frontend.program import Program, trace
from primir.ir import TensorType, definitions, guard
from primir.ir.types import DTYPES
from primir.ops import Tensor
from primir.ops.registry import exports
from primir.shape import fresh_symbol

_ON_PROGRAMS = (editing, pass_manager, shapes, text, user_ops)


def functions_of(namespace: str) -> dict[str, Any]:
    functions = {name: plain(function) for name, function in exports[namespace].items()}
    module = "primir" if namespace == "pr" else f"primir.{namespace}"
    for name, function in functions.items():
        function.__module__, function.__qualname__ = module, name  # Where pickle looks for it.
    return functions


@cache
def public_names() -> dict[str, Any]:
    names = {
        **{name: dtype.type for name, dtype in DTYPES.items()},
        **{"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": np.newaxis},
        **{name: value for name, value in vars(errors).items() if name.endswith("Error")},
        **functions_of("pr"),
        **{
            name: getattr(m, name)
            for m in (control, custom_rules, derivatives, lowering, passes, registry, vectorize)
            for name in m.__all__
        },
        **{name: getattr(m, name) for m in _ON_PROGRAMS for name in m.__all__},
        **{
            item.__name__: item
            for item in (Program, Tensor, TensorType, fresh_symbol, guard, jit, load, trace)
        },
        "primitives": frozenset(name for name, op in definitions.items() if "primitive" in op.traits),
    }
    return names | {"__all__": sorted(names), "__array_api_version__": "2024.12"}
