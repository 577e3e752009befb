"""Turns the samples in op records into programs and random inputs.

A sample is keyword arguments of the op's public function. An operand is a shape over the symbols `n` and
`m`, or a mapping of `shape` and any of `dtype`, `domain` (inclusive) and `diagonal` (added to each matrix).
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import primir as pr
import primir.ops
from primir.ir import is_float
from primir.ops.expansion import as_list
from primir.ops.registry import operators
from primir.shape import evaluate, parse_size


@dataclass(frozen=True)
class Operand:
    shape: str
    domain: tuple
    dtype: str | None = None
    diagonal: float = 0

    def type(self, dtype):
        """`dtype` serves where the sample names none."""
        return pr.TensorType(str(self.shape), self.dtype or dtype)

    def draw(self, rng, dtype, sizes):
        type, (low, high) = self.type(dtype), self.domain
        shape = [evaluate(size, sizes) for size in type.shape]
        if type.dtype == bool:
            return np.asarray(rng.random(shape) < 0.5)
        if is_float(type.dtype):
            values = rng.uniform(low, high, shape)
        else:
            low = max(math.ceil(low), np.iinfo(type.dtype).min)
            values = rng.integers(low, max(low, math.floor(high)), shape, endpoint=True)
        if self.diagonal:
            values = values + self.diagonal * np.eye(*shape[-2:])
        return np.asarray(values).astype(type.dtype)


class Sample:
    """Called on one tensor per operand, it gives the list of the op's results."""

    def __init__(self, op, position):
        self.op, self.record, self.position = op, op.record, position
        self.operands = []
        self._arguments = {
            name: self._read(name, value) for name, value in self.record.samples[position].items()
        }

    def _read(self, name, value):
        definition = self.record.definition
        if isinstance(value, list):
            return [self._read(name, item) for item in value]
        if isinstance(value, str) and name in [spec.name for spec in definition.operands]:
            value = {"shape": value}
        if isinstance(value, dict):
            self.operands.append(Operand(**{"domain": self.record.domain, **value}))
            return self.operands[-1]
        is_size = name in definition.attrs and definition.attrs[name].kind in ("shape", "size")
        return parse_size(value) if is_size and isinstance(value, str) else value

    def has(self, trait):
        return trait in self.record.definition.traits

    def types(self, dtype):
        return [operand.type(dtype) for operand in self.operands]

    def draw(self, rng, dtype, sizes):
        return [operand.draw(rng, dtype, sizes) for operand in self.operands]

    def __call__(self, tensors):
        remaining = iter(tensors)

        def fill(value):
            if isinstance(value, list):
                return list(map(fill, value))
            return next(remaining) if isinstance(value, Operand) else value

        return as_list(self.op(**{name: fill(value) for name, value in self._arguments.items()}))

    def __repr__(self):
        return f"{self.op.__name__}-{self.position}"


# Other packages declare ops too, such as the kernel dialect, if they happen to have been imported.
_RECORD_FILES = {path.stem for path in Path(primir.ops.__file__).parent.rglob("*.yaml")}
OPS = {
    name: op
    for name, op in sorted(operators.items())
    if op.definition.dialect in _RECORD_FILES and op.record.namespace != "user"
}
SAMPLES = [Sample(op, position) for op in OPS.values() for position in range(len(op.record.samples))]


def trace(function, *types):
    """A last input binds `n` and `m`, which a sample may use in attributes alone."""
    return pr.trace(lambda inputs, sizes: function(*inputs), types, pr.TensorType("n, m", bool))


def arguments(sizes, *arrays):
    """The flat arguments of a program from `trace`."""
    return [*(array for group in arrays for array in group), np.zeros((sizes["n"], sizes["m"]), bool)]
