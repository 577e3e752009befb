"""What generated kernels and the runtime agree on."""

from primir.kernels.loop_ir import I64, POINTER

TASK_SIGNATURE = (POINTER, I64, I64, I64)
"""A kernel's parameters: its arguments, its first task, the end of its tasks, and the thread."""

# Statuses. A positive one is the code of a check that failed.
OUT_OF_MEMORY, PYTHON_ERROR = -1, -2

MAX_TILE_DEPTH = 3
