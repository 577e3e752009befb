"""Walks a body's nodes, and emits each through its converter or its function."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from primir.errors import FormatError, UnsupportedError
from primir.frontend.importing.branches import RanksDiffer, branch
from primir.frontend.importing.limits import MAX_FORKS, MAX_NESTING, MAX_NODES, check_shape
from primir.frontend.importing.nodes import FAULTS, apply_converter, blamed_on
from primir.frontend.importing.static import not_static
from primir.ir import Origin, guard
from primir.ir.builder import MAX_EXPANSION, limited_expansion
from primir.onnx.model import Attribute, Body, Function, Model, Node
from primir.onnx.registry import Narrow, converter_for, stored
from primir.onnx.standard import standard_function
from primir.ops import Tensor


class Call(NamedTuple):
    """What a converter may ask about its node."""

    node: Node
    scope: Scope
    decided: bool | None = None
    """For an `If`: the branch to take, where the rest of the graph is imported once for each."""

    @property
    def opset(self) -> int:
        return self.scope.opsets[self.node.domain]

    def wants(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])

    def run(self, body: Body, *inputs: Any) -> list[Any]:
        """Emits a branch or a loop's step, which sees the names around it."""
        return self.scope.nested().run(body, inputs)


@dataclass
class Scope:
    model: Model
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """Those of the function call that is being inlined."""
    origin: Origin = field(default_factory=Origin)
    anonymous: bool = False
    """Inside the standard's function bodies, whose nodes mean nothing to the user."""
    depth: int = 0
    emitted: Iterator[int] = field(default_factory=itertools.count)
    forks: Iterator[int] = field(default_factory=itertools.count)

    def nested(self, **changes: Any) -> Scope:
        if self.depth >= MAX_NESTING:
            raise FormatError(f"branches, loops and functions are nested more than {MAX_NESTING} deep")
        changes.setdefault("values", self.values.new_child())
        return replace(self, depth=self.depth + 1, **changes)

    def run(self, body: Body, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) > len(body.inputs):
            raise FormatError(f"a body with {len(body.inputs)} inputs is given {len(inputs)}")
        given = dict(zip((declared.name for declared in body.inputs), inputs))
        self.values.update(dict.fromkeys(declared.name for declared in body.inputs))
        for name, array in body.initializers.items():
            if name not in given:
                self.values[name] = stored(array, name)
        self.values.update(given)
        return self._run_from(body, 0)

    def _run_from(self, body: Body, start: int, decided: bool | None = None) -> list[Any]:
        for position in range(start, len(body.nodes)):
            try:
                self._emit(Call(body.nodes[position], self, decided if position == start else None))
            except RanksDiffer as fork:
                if next(self.forks) >= MAX_FORKS:
                    raise not_static(f"more than {MAX_FORKS} Ifs decide a rank", fork.predicate) from None
                # No one type fits both results, so each branch takes the rest of the graph with it.
                if_true, if_false = (
                    partial(self.nested()._run_from, body, position, taken) for taken in (True, False)
                )
                with guard(origin=self._origin_of(body.nodes[position])):
                    return branch(fork.predicate, if_true, if_false, forked=True)
        return [self._value(declared.name) for declared in body.outputs]

    def _value(self, name: str) -> Any:
        if name and name not in self.values:
            raise FormatError(f"the value {name!r} is read, but nothing before defines it")
        return self.values[name] if name else None

    def _origin_of(self, node: Node) -> Origin:
        if self.anonymous:
            return self.origin
        return Origin(filter(None, [*self.origin, node.source_line, node.label]))

    def _emit(self, call: Call) -> None:
        node = call.node
        if next(self.emitted) > MAX_NODES:
            raise FormatError(f"with its functions and loops expanded it has more than {MAX_NODES:,} nodes")
        has_body = any(isinstance(attribute.value, Body) for attribute in node.attributes.values())
        limit = MAX_NODES if has_body else MAX_EXPANSION
        try:
            with guard(origin=self._origin_of(node)), limited_expansion(limit):
                results = self._convert(call, list(map(self._value, node.inputs)))
            results = results if isinstance(results, tuple) else (results,)
            if any(node.outputs[len(results) :]):
                raise UnsupportedError(f"it asks for {len(node.outputs)} outputs, but has {len(results)}")
            for name, y in zip(node.outputs, results):
                if isinstance(y, Tensor):
                    check_shape(y.sizes, "its result")
                self.values[name] = Tensor(y.value) if isinstance(y, Tensor) else y
        except FAULTS as error:
            if self.anonymous:
                raise
            raise blamed_on(_describe(node), error) from None

    def _convert(self, call: Call, inputs: list[Any]) -> Any:
        node = call.node
        attributes = {
            name: self.attributes[given.refers_to] if given.refers_to else given
            for name, given in node.attributes.items()
            if not given.refers_to or given.refers_to in self.attributes
        }
        if function := self.model.functions.get((node.domain, node.op_type, node.overload)):
            return self._inline(node, function, inputs, attributes, self.anonymous)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if converter := converter_for(node.qualified_type, call.opset):
            for x in inputs:
                if isinstance(x, Narrow) and not converter.takes_narrow:
                    raise UnsupportedError(f"it does not support the element type {x.dtype}")
            arguments = [call, *inputs] if converter.takes_call else inputs
            keywords = {name: attribute.value for name, attribute in attributes.items()}
            results = apply_converter(converter.function, arguments, keywords)
            if results is not NotImplemented:
                return results
        inputs += [None] * (len(node.inputs) - len(inputs))
        return self._inline(node, standard_function(node, call.opset, attributes, inputs), inputs, attributes)

    def _inline(
        self,
        node: Node,
        function: Function,
        inputs: list[Any],
        attributes: Mapping[str, Attribute],
        anonymous: bool = True,
    ) -> tuple[Any, ...]:
        scope = self.nested(
            values=ChainMap(),
            opsets={**self.opsets, **function.opsets},
            attributes={**function.defaults, **attributes},
            origin=self._origin_of(node),
            anonymous=anonymous,
        )
        # The standard's bodies leave an output undefined if the node does not ask for it.
        wanted = [
            declared if name else declared._replace(name="")
            for declared, name in zip(function.body.outputs, node.outputs)
        ]
        return tuple(scope.run(replace(function.body, outputs=wanted), inputs))


def _describe(node: Node) -> str:
    where = f" ({node.source_line})" if node.source_line else ""
    return f"{node.qualified_type} node {node.label!r}{where}"
