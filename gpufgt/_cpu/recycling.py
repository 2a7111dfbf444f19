"""Working arrays whose memory is used again by later calls.

The system hands out fresh memory a page at a time, which takes longer than filling it ten times over. Its allocator
gives back most large blocks as soon as they are freed, so a short call would spend half of its time on that.
"""

import weakref

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._threads import run_chunks

_FILLED_TOGETHER = 1 << 20
_LEAST_BYTES = 1 << 17
_MOST_BYTES, _MOST_BLOCKS = 1 << 25, 24
"""Of all the blocks that wait to be used again."""

_spare: dict[int, np.ndarray] = {}
"""Oldest first. Whoever pops a block owns it, so threads need no lock."""


def allocate(count: int, dtype: DTypeLike, *, zeroed: bool = False) -> np.ndarray:
    """A flat array. Its memory returns here when it and all its views are gone."""
    size = count * np.dtype(dtype).itemsize
    if size < _LEAST_BYTES:
        return (np.zeros if zeroed else np.empty)(count, dtype)
    if size > _MOST_BYTES // 2:
        array = np.empty(count, dtype)
    else:
        block = _take(size)
        array = np.frombuffer(block.data, dtype, count)
        weakref.finalize(array, _give_back, block).atexit = False
    if zeroed:  # Fresh zeros from the system would be handed out twice: once when read, and again when written.
        run_chunks(lambda start, stop: array[start:stop].fill(0), count, _FILLED_TOGETHER)
    return array


def _take(size: int) -> np.ndarray:
    for key, block in reversed(_spare.copy().items()):
        if size <= len(block) <= 1.5 * size and _spare.pop(key, None) is not None:
            return block
    return np.empty(size, np.uint8)


def _give_back(block: np.ndarray) -> None:
    _spare[id(block)] = block
    held = 0
    for age, (key, each) in enumerate(reversed(_spare.copy().items())):
        if (held := held + len(each)) > _MOST_BYTES or age >= _MOST_BLOCKS:
            _spare.pop(key, None)
