"""Memory for large outputs. A block that the caller has dropped is used again, which saves page faults."""

import sys
import threading

import numpy as np

_MAX_BLOCKS = 256
_MAX_BYTES = 1 << 29

_blocks: list[np.ndarray] = []
_lock = threading.Lock()


def _references(blocks: list[np.ndarray], position: int) -> int:
    return sys.getrefcount(blocks[position])


_UNUSED = _references([np.empty(0)], 0)


def take_block(size: int) -> np.ndarray:
    """A block of at least `size` bytes to which nothing else refers."""
    # Never waiting keeps this safe in a signal handler, and after a fork.
    if not _lock.acquire(blocking=False):
        return np.empty(size, np.uint8)
    try:
        for position in reversed(range(len(_blocks))):
            fits = size <= _blocks[position].size <= size + size // 2
            if fits and _references(_blocks, position) == _UNUSED:
                _blocks.append(_blocks.pop(position))
                return _blocks[-1]
        block = np.empty(size + size // 8, np.uint8)
        _blocks.append(block)
        while len(_blocks) > _MAX_BLOCKS or sum(kept.size for kept in _blocks) > _MAX_BYTES:
            del _blocks[0]
        return block
    finally:
        _lock.release()
