"""One team of threads for both libraries.

After each of PyTorch's parallel ops, its OpenMP workers spin for milliseconds on the cores that primir's own
workers would need. So while PyTorch is the caller, primir hands its jobs to those same workers.
"""

import ctypes
from functools import cache

import torch


@cache
def team_switch() -> ctypes.c_int64:
    """It has no effect in a forked child, which has lost the team."""
    from primir.runtime.support import support  # It loads LLVM.

    if not torch.backends.openmp.is_available():
        return ctypes.c_int64()
    # A symbol is also looked up in the libraries that this one was linked with.
    return support().borrow_team(ctypes.CDLL(torch._C.__file__))
