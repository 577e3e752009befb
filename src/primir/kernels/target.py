"""What code generation knows about a machine."""

from dataclasses import dataclass

import numpy as np

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    cheap_masks: bool
    """Whether a masked load or store costs no more than a plain one, so that a loop needs no tail."""
    l2_bytes: int

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


AVX512 = Target("avx512", vector_bytes=64, registers=32, cheap_masks=True, l2_bytes=1 << 20)
AVX2 = Target("avx2", vector_bytes=32, registers=16, cheap_masks=False, l2_bytes=1 << 19)
NEON = Target("neon", vector_bytes=16, registers=32, cheap_masks=False, l2_bytes=1 << 20)
BASELINE = Target("baseline", vector_bytes=16, registers=16, cheap_masks=False, l2_bytes=1 << 18)
