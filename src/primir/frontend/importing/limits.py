"""What a file may ask for. Anything beyond is refused before memory is taken."""

import math
from collections.abc import Sequence

from primir.errors import FormatError

MAX_RANK = 32
MAX_ELEMENTS = 1 << 40
"""Of any tensor whose size the file fixes."""
MAX_SPARSE_ELEMENTS = 1 << 28
"""Of a sparse tensor, which is stored dense."""
MAX_NESTING = 24
"""Of branches, loops and function calls together."""
MAX_NODES = 1_000_000
"""After functions are inlined and loops unrolled."""
MAX_FORKS = 16
"""Of branches whose sides differ in rank, each of which doubles the rest of its graph."""
MAX_EVALUATED_ELEMENTS = 1 << 22
"""Of a constant that is computed while loading, to learn a shape or an axis."""
MAX_PIECES = 1 << 14
"""Of a sequence, a split, or a list of sizes."""


def check_shape(sizes: Sequence[object], what: str, limit: int = MAX_ELEMENTS) -> None:
    """A size that is not a number counts as 1."""
    shape = [size if isinstance(size, int) else 1 for size in sizes]
    if len(shape) > MAX_RANK:
        raise FormatError(f"{what} has {len(shape)} axes; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise FormatError(f"{what} has a negative size in {shape}")
    if math.prod(filter(None, shape)) > limit:
        raise FormatError(f"{what} has the shape {shape}; the limit is {limit:,} elements")
