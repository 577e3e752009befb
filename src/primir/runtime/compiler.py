"""Compiles one variant of a graph to object code, or finds it in the cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from primir.backends.cpu.machine import Library, compile_object, host
from primir.backends.reference import run_reference
from primir.ir import Attrs, Builder, Graph, OpDef
from primir.ir.parser import parse_graph
from primir.kernels.codegen import Generator
from primir.kernels.external import select_kernels
from primir.kernels.indices import Sizes, Strided
from primir.kernels.loop_ir import I64, POINTER, Function, Module, Reg
from primir.kernels.pipeline import to_kernels
from primir.kernels.target import Target
from primir.ops.expansion import relation_of
from primir.ops.registry import extended
from primir.runtime import tiles  # noqa: F401  (attaches its rule)
from primir.runtime.cache import cache_key, read_entry, write_entry
from primir.runtime.driver import Constant, Driver, Tables, holds
from primir.runtime.host_steps import HostStep
from primir.runtime.linking import EXPORTED, load_library
from primir.shape import Expr, Relation, symbols_in
from primir.transforms.bounds import with_overflow_checks
from primir.transforms.broadcasts import Assumptions


@dataclass
class Code:
    library: Library
    constants: list[Constant]
    failures: list[tuple[str, str]]
    host_steps: list[HostStep]
    preparation: Graph


_loaded: WeakValueDictionary[str, Code] = WeakValueDictionary()


def compile_variant(graph: Graph, assumptions: Assumptions, guards: Sequence[Relation]) -> Code:
    if extended or not all(_is_built_in(op.definition) for op in graph.walk()):
        # The key covers primir's own rules by its source, and a user's by what they expand to.
        graph = select_kernels(graph)
    guards = [*guards, *assumptions.guards]
    key = cache_key(graph, *guards)
    if code := _loaded.get(key):
        return code
    steps: list[HostStep] = []
    if (entry := read_entry(key)) is None:
        module, tables = build_module(graph, assumptions, guards, host().target)
        manifest: Any = [list(tables.constants), tables.failures, str(tables.preparation)]
        entry, steps = (manifest, compile_object(module, EXPORTED)), tables.host_steps
        if not steps:
            write_entry(key, entry)
    (constants, failures, preparation), object_code = entry
    constants = [Constant(name, view and Strided(*view), width) for name, view, width in constants]
    code = Code(load_library(object_code), constants, failures, steps, _parse_own(preparation))
    return code if steps else _loaded.setdefault(key, code)


def lower_variant(graph: Graph, sizes: Mapping[str, int], backend: str = "cpu") -> Graph:
    """The kernels for calls like one with these `sizes`, with a check of what they take for granted."""
    assumptions = Assumptions(graph, sizes)
    lowered, preparation = to_kernels(graph, assumptions, host().target, backend)
    arrays = with_prepared(graph.weights, preparation)
    with Builder() as builder:
        for relation in assumptions.guards:
            needed = relation.substitute(assumptions.values)
            builder.require(needed, "the program was lowered for other sizes")
    weights = {name: arrays[name] for name in lowered.weights}
    return replace(lowered, ops=[*builder.ops, *lowered.ops], weights=weights)


def with_prepared(weights: Mapping[str, np.ndarray], preparation: Graph) -> dict[str, np.ndarray]:
    prepared = run_reference(replace(preparation, weights=dict(weights)), [], {})
    return {**weights, **dict(zip(preparation.output_names, prepared))}


def _parse_own(text: str) -> Graph:
    def with_defaults(op: OpDef, given: Mapping[str, Any], rank: int) -> Attrs:
        return Attrs({name: spec.default for name, spec in op.attrs.items()}, **given)

    return parse_graph(text, with_defaults, check=lambda op: None)


def _is_built_in(op: OpDef) -> bool:
    modules = (str(getattr(rule, "__module__", "primir.")) for rule in (op.forward or op).rules.values())
    return all(module.startswith(("primir.", "numpy", "_operator")) for module in modules)


def depends_on_data(graph: Graph) -> list[bool]:
    """For each output, whether its size is known only once the graph has run."""
    known = symbols_in(size for value in graph.inputs for size in value.shape)
    return [not symbols_in(value.shape) <= known for value in graph.outputs]


def build_module(
    graph: Graph,
    assumptions: Assumptions,
    guards: Sequence[Relation],
    target: Target,
    make_driver: Callable[..., Driver] = Driver,
) -> tuple[Module, Tables]:
    """`check(dims)` tests a call's sizes and writes those of the outputs. `run` computes them."""
    lowered, preparation = to_kernels(graph, assumptions, target)
    module, tables, lowered = Module(), Tables(preparation), with_overflow_checks(lowered, graph)
    late = depends_on_data(graph)

    check = module.define("check", [POINTER], I64, quick=True)
    (dims,) = check.parameters
    sizes, repeated = _input_sizes(check, graph, dims)
    required = {op: relation_of(op.attrs) for op in lowered.ops if op.name == "require"}
    on_entry = {op: relation for op, relation in required.items() if relation.symbols <= sizes.symbols.keys()}
    relations = dict.fromkeys([*guards, *on_entry.values()])
    for condition in [*repeated, *(holds(relation, sizes) for relation in relations)]:
        with check.when(~condition):
            check.leave(0)
    _write_output_sizes(graph, sizes, dims, [not flag for flag in late])
    check.leave(1)

    has_loops = any(op.name in ("scan", "while_loop") for op in lowered.walk())
    run = module.define("run", [POINTER] * 4, quick=not has_loops)
    pointers, dims, constants, workspace = run.parameters
    sizes, _ = _input_sizes(run, graph, dims)
    driver = make_driver(run, Generator(module, target), tables, workspace, constants, sizes)
    inputs = [pointers.at(position).load(POINTER) for position in range(len(graph.inputs))]
    places = [pointers.at(len(inputs) + position) for position in range(len(late))]
    outputs = [None if flag else place.load(POINTER) for place, flag in zip(places, late)]
    rest = replace(lowered, ops=[op for op in lowered.ops if op not in on_entry])
    results = driver.graph(rest, inputs, outputs)
    for place, result, flag in zip(places, results, late):
        if flag:
            place.store(result)
    _write_output_sizes(graph, driver.sizes, dims, late)
    return module, tables


def _input_sizes(f: Function, graph: Graph, dims: Reg) -> tuple[Sizes, list[Reg]]:
    """The symbols, each read from its first axis, and the conditions that the other axes must meet."""
    declared = (size for value in graph.inputs for size in value.shape)
    axes = [(position, size) for position, size in enumerate(declared) if isinstance(size, Expr)]
    first = {size: position for position, size in reversed(axes) if size.is_symbol}
    sizes = Sizes(f, {str(size): dims.at(position).load(fixed=True) for size, position in first.items()})
    others = [(position, size) for position, size in axes if first.get(size) != position]
    return sizes, [dims.at(position).load(fixed=True).eq(sizes(size)) for position, size in others]


def _write_output_sizes(graph: Graph, sizes: Sizes, dims: Reg, chosen: Sequence[bool]) -> None:
    position = sum(value.type.ndim for value in graph.inputs)
    for value, is_chosen in zip(graph.outputs, chosen):
        for axis, size in enumerate(value.shape if is_chosen else ()):
            dims.at(position + axis).store(sizes(size))
        position += value.type.ndim
