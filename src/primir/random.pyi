# Generated from the op records by tools/generate_reference.py. Do not edit.
# ruff: noqa
# fmt: off

import builtins
from typing import Any

def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Any:
    """Booleans that are true with probability `p`. `shape` defaults to that of `p`."""
def bits(key: Any, shape: Any = (), dtype: Any = 'uint32') -> Any:
    """Unsigned integers whose bits are all random."""
def fold_in(key: Any, data: Any) -> Any:
    """A new key for each value of the integer `data`, such as a step number."""
def key(seed: Any) -> Any:
    """The key, a `uint32[2]`, for an integer seed."""
def normal(key: Any, shape: Any = (), dtype: Any = 'float32') -> Any:
    """Floats with mean 0 and variance 1, by the Box-Muller transform."""
def permutation(key: Any, x: Any, axis: int = 0, independent: builtins.bool = False) -> Any:
    """`x` shuffled along `axis`, or `arange(x)` for an integer. With `independent`, each line differs."""
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = 'int32') -> Any:
    """Integers from `minval` up to, and without, `maxval`. An empty range gives `minval`."""
def split(key: Any, num: Any = 2) -> Any:
    """`num` independent keys, stacked. `num` may be a shape."""
def uniform(key: Any, shape: Any = (), dtype: Any = 'float32', minval: Any = 0.0, maxval: Any = 1.0) -> Any:
    """Floats spread evenly from `minval` up to `maxval`."""
