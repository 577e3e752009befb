"""What a file may ask for. Anything beyond is refused before memory is taken."""

import math
from collections.abc import Sequence

from primir.errors import FormatError, UnsupportedError
from primir.shape import Expr

MAX_RANK = 32
MAX_ELEMENTS = 1 << 40
"""Of any tensor whose size the file fixes."""
MAX_SPARSE_ELEMENTS = 1 << 28
"""Of a sparse tensor, which is stored dense."""
MAX_WINDOW = 1 << 24
"""Of a kernel's size, a stride, a dilation or a padding."""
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


def _magnitude(size: object) -> int:
    if isinstance(size, Expr):
        return max(abs(coefficient) for _, coefficient in size.terms)
    return size if isinstance(size, int) else 1


def check_pieces(count: int) -> None:
    if count > MAX_PIECES:
        raise UnsupportedError(f"it splits into {count} pieces; the limit is {MAX_PIECES}")


def check_shape(sizes: Sequence[object], what: str, limit: int = MAX_ELEMENTS) -> None:
    """A symbolic size counts as its largest coefficient, and an unknown one as 1."""
    shape = list(map(_magnitude, sizes))
    if len(shape) > MAX_RANK:
        raise FormatError(f"{what} has {len(shape)} axes; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise FormatError(f"{what} has a negative size in {shape}")
    if math.prod(filter(None, shape)) > limit:
        raise FormatError(f"{what} has the shape {shape}; the limit is {limit:,} elements")
