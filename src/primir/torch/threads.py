"""One team of threads for both libraries.

After each of PyTorch's parallel ops, its OpenMP workers spin for milliseconds on the cores that primir's own
workers would need. So primir hands its jobs to those same workers.
"""

import ctypes
from functools import cache

import torch


@cache
def share_threads() -> None:
    """Once in a process. A forked child has no OpenMP team, and goes back to primir's own workers."""
    from primir.runtime.support import support  # It loads LLVM.

    if torch.backends.openmp.is_available():
        # A symbol is also looked up in the libraries that this one was linked with.
        support().borrow_team(ctypes.CDLL(torch._C.__file__))
