"""`pr.parse`: a program from its text form."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from primir.errors import ArgumentTypeError, Error, FormatError, UnsupportedError, VerifyError
from primir.frontend.nests import unique_names
from primir.frontend.program import MissingWeight, Program
from primir.ir import Attrs, Graph, Op, OpDef, TensorType
from primir.ir.attrs import PythonObject, leaves
from primir.ir.parser import parse_graph
from primir.ops.attributes import NORMALIZERS
from primir.ops.expansion import expansion
from primir.transforms.decompose import is_composite

__all__ = ["parse"]


def parse(text: str, weights: Mapping[str, Any] | None = None) -> Program:
    """The program that prints as `text`, verified.

    Text holds the names and types of weights, and `weights` their arrays. A program that lacks some can be
    printed and transformed, and runs once `with_weights` has supplied them.
    """
    if not isinstance(text, str):
        raise ArgumentTypeError(f"parse takes a str, not {type(text).__name__}; pr.load reads files")
    importlib.import_module("primir.kernels.external")  # Declares the kernel dialect.
    graph = parse_graph(text, _canonical, _try_decomposition)
    for value, name in zip(graph.inputs, _named([value.name for value in graph.inputs], "input")):
        value.name = name
    names = _named(list(graph.output_names or [""] * len(graph.outputs)), "output")
    program = Program(replace(graph, weights=_missing_weights(graph), output_names=names))
    return program.with_weights(weights) if weights else program


def _named(names: list[str], kind: str) -> list[str]:
    return unique_names([name or (f"{kind}_{i}" if len(names) > 1 else kind) for i, name in enumerate(names)])


def _missing_weights(graph: Graph) -> dict[str, np.ndarray]:
    types: dict[str, TensorType] = {}
    for name, type in ((op.attrs["name"], op.result.type) for op in graph.ops if op.name == "weight"):
        if types.setdefault(name, type) is not type:
            raise FormatError(f"the weight {name!r} is both {types[name]} and {type}")
    try:
        return {name: MissingWeight.of(type) for name, type in types.items()}
    except ValueError as error:
        raise FormatError(f"a weight is too large: {error}") from None


def _try_decomposition(op: Op) -> None:
    """A composite with a shape rule of its own has not yet shown that it can use its attributes."""
    if is_composite(op.definition):
        with suppress(UnsupportedError):  # A kernel may still be registered for it.
            expansion(op.definition, tuple(value.type for value in op.operands), op.attrs)


def _canonical(op: OpDef, given: Mapping[str, Any], rank: int) -> Attrs:
    attrs = dict(given)
    for name, spec in op.attrs.items():
        value = given.get(name, spec.default)
        if name not in given and value in ((), []) and (op.forward or op.regions):
            continue  # Passes write these only when they are not empty.
        if (op.name, name) == ("call", "rule"):
            if not (value is None or isinstance(value, PythonObject)):
                raise VerifyError('its rule is None or python("...")')
            continue
        if any(isinstance(leaf, PythonObject) for leaf in leaves(value)):
            raise VerifyError(f"its attribute {name} was a Python object, which text cannot hold")
        if any(isinstance(leaf, int) and abs(leaf) >> 64 for leaf in leaves(value)):
            raise VerifyError(f"its attribute {name} does not fit in 64 bits")
        try:
            attrs[name] = NORMALIZERS[spec.kind](value, rank)
        except (Error, TypeError, ValueError) as error:
            raise VerifyError(f"its attribute {name}: {error}") from None
        # A primitive's kernel takes its attributes on trust. `bool` and `str` would convert anything.
        undefined = attrs[name] is None and "primitive" in op.traits
        if undefined or (spec.kind in ("bool", "str") and attrs[name] != value):
            raise VerifyError(f"its attribute {name} is of the kind {spec.kind}, which {value!r} is not")
    restore = op.rules.get("parsed_attrs")
    return Attrs(restore(attrs) if restore else attrs)
