"""How a fixture is described: a model, its inputs, and the sizes to call it at."""

from collections.abc import Callable
from typing import NamedTuple


class Input(NamedTuple):
    shape: str
    """Numbers, and names for the sizes that are left open."""
    dtype: str = "float32"
    low: float = -2
    high: float = 2

    @property
    def declared(self):
        return [int(size) if size.isdigit() else None for size in self.shape.split()]

    def draw(self, sizes, rng):
        shape = [int(sizes.get(size, size)) for size in self.shape.split()]
        return rng.uniform(self.low, self.high, shape).astype(self.dtype)


class Case(NamedTuple):
    model: Callable
    """A layer's class, or a function of tensors."""
    inputs: dict[str, Input]
    calls: list[dict[str, int]]
    gradients: tuple[str, ...]


def case(model, calls, gradients=(), **inputs):
    given = {name: Input(x) if isinstance(x, str) else x for name, x in inputs.items()}
    return Case(model, given, calls, tuple(gradients))
