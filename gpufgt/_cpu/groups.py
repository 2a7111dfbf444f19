"""Group points by grid cell with a hash table: the CPU twin of kernels/groups.cu."""

import numpy as np

from gpufgt._cpu.jit import frozen, jit

_CHUNK_VALUES = 2**22
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def group(points: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group, in increasing order, and the group of each row."""
    count = len(points)
    table = np.zeros(1 << (3 * count // 2).bit_length(), np.uint32 if count < 2**32 else np.int64)
    keys, firsts, groups = np.empty_like(points), np.empty(count, np.int64), np.empty(count, np.int64)
    found, step = 0, max(1, _CHUNK_VALUES // len(sides))
    for start in range(0, count, step):
        stop = min(start + step, count)
        found = _insert(
            frozen(points),
            frozen(sides),
            start,
            stop,
            found,
            table,
            keys,
            keys.view(np.uint64),
            firsts,
            groups,
        )
    return firsts[:found], groups


@jit
def _insert(
    points: np.ndarray,
    sides: np.ndarray,
    start: int,
    stop: int,
    found: int,
    table: np.ndarray,
    keys: np.ndarray,
    bits: np.ndarray,
    firsts: np.ndarray,
    groups: np.ndarray,
) -> int:
    """`table` holds each group's number plus one. A row's key is written where a new group's would go."""
    dimensions, mask = len(sides), len(table) - 1
    for row in range(start, stop):
        mixed = np.uint64(0)
        for axis in range(dimensions):
            value = points[row, axis]
            cell = value / sides[axis]
            keys[found, axis] = (np.rint(cell) if abs(cell) < np.inf else value) + 0.0  # -0 becomes 0
            mixed ^= bits[found, axis]
            mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIXER
        slot = np.int64(((mixed ^ (mixed >> np.uint64(32))) * _MIXER) >> np.uint64(24)) & mask
        while True:
            number = table[slot] - 1
            if number < 0:
                number, table[slot], firsts[found] = found, found + 1, row
                found += 1
                break
            difference = np.uint64(0)
            for axis in range(dimensions):
                difference |= bits[number, axis] ^ bits[found, axis]
            if difference == 0:
                break
            slot = (slot + 1) & mask
        groups[row] = number
    return found
