"""Walks a block's nodes, and emits each through its converter."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from primir.errors import FormatError, UnsupportedError
from primir.frontend.importing.limits import MAX_NODES, check_shape
from primir.frontend.importing.nodes import FAULTS, apply_converter, blamed_on
from primir.ir import Origin, guard
from primir.ir.types import INT32, INT64
from primir.ops import Tensor
from primir.ops.contents import contents
from primir.ops.promotion import cast
from primir.paddle.model import ABSENT, Block, Model, Node
from primir.paddle.operands import same_kind
from primir.paddle.registry import converters


class Call(NamedTuple):
    """What a converter may ask about its node."""

    node: Node
    scope: Scope

    @property
    def dtype(self) -> np.dtype:
        """That of the first result."""
        return self.scope.model.types[self.node.results[0]].dtype

    def wants(self, result: int) -> bool:
        return self.node.results[result] in self.scope.used


@dataclass
class Scope:
    model: Model
    used: frozenset[int]
    """The values that anything reads."""
    values: ChainMap[int, Any]
    emitted: Iterator[int] = field(default_factory=itertools.count)

    def nested(self, values: Mapping[int, Any]) -> Scope:
        """For a branch or a step, whose in-place ops leave this scope as it is."""
        return replace(self, values=self.values.new_child(dict(values)))

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        self.values.update(zip(block.arguments, arguments, strict=True))
        for node in block.nodes:
            self._emit(node)
        return self.exact(block.yields)

    def exact(self, numbers: Sequence[int]) -> list[Any]:
        """Values in their declared dtypes, even those that are sizes."""
        pairs = ((self._value(number), self.model.types.get(number)) for number in numbers)
        return [_at_width(x, type.dtype) if type and isinstance(x, Tensor) else x for x, type in pairs]

    def overwritten_in(self, *blocks: Block) -> list[int]:
        """The values of this scope that in-place ops of `blocks` change."""
        results = (number for block in blocks for node in block.walk() for number in node.results)
        return [number for number in dict.fromkeys(results) if number in self.values]

    def _value(self, number: int) -> Any:
        if number != ABSENT and number not in self.values:
            raise FormatError(f"the value {number} is read, but nothing before gives it")
        return self.values.get(number)

    def _emit(self, node: Node) -> None:
        if next(self.emitted) > MAX_NODES:
            raise FormatError(f"with its loops unrolled it has more than {MAX_NODES:,} ops")
        converter, call = converters[node.name], Call(node, self)
        try:
            operands = list(map(self._value, node.operands))
            with guard(origin=Origin([node.label])):
                arguments = [call, *operands] if converter.takes_call else operands
                results = apply_converter(converter.function, arguments, dict(node.attributes))
                results = results if type(results) is tuple else (results,)
                for number, y in zip(node.results, results):
                    self._assign(number, y)
            if any(map(call.wants, range(len(results), len(node.results)))):
                raise UnsupportedError(f"only its first {len(results)} results are supported")
        except FAULTS as error:
            raise blamed_on(f"{node.name} op {node.label!r}", error) from None

    def _assign(self, number: int, y: Any) -> None:
        if (parameter := self.model.parameters.get(number)) is not None:
            raise UnsupportedError(
                f"it changes {parameter.name!r}, but a program keeps no state across calls"
            )
        if isinstance(y, Tensor) and (declared := self.model.types.get(number)):
            check_shape(y.sizes, "its result")
            stays_wide = declared.dtype == INT32 and _is_sizes(y)
            y = Tensor((y if stays_wide else _at_width(y, declared.dtype)).value)
        if number != ABSENT:
            self.values[number] = y


def _at_width(x: Tensor, declared: np.dtype) -> Tensor:
    """Paddle declares the wrong kind for a few results, such as an integer for the exponential of one."""
    return cast(x, declared) if same_kind(x.dtype, declared) else x


def _is_sizes(x: Tensor) -> bool:
    """Models pass shapes through int32. Those stay in int64, where arithmetic on them folds."""
    return x.dtype == INT64 and (elements := contents(x.value)) is not None and elements.dtype == object
