"""What a file may ask for. Anything beyond is refused before memory is taken."""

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
