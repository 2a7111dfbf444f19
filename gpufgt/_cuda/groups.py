"""Group points by grid cell on the GPU: kernels/groups.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch

THREADS = 256


def group(points: Array, sides: np.ndarray) -> tuple[Array, Array]:
    """The first row of each group, in increasing order, and the group of each row."""
    count, dimensions = points.shape
    table = cupy.full(1 << (2 * count).bit_length(), count, np.uint64)
    slots, leads = cupy.empty(count, np.int64), cupy.empty(count, bool)
    blocks = blocks_for(count, THREADS)
    arguments = (points, cupy.asarray(sides), count, dimensions, table, len(table) - 1, slots)
    launch(kernel("groups", "groups_insert"), blocks, THREADS, *arguments)
    launch(kernel("groups", "groups_find_leaders"), blocks, THREADS, table, count, slots, leads)
    return cupy.flatnonzero(leads), (cupy.cumsum(leads, dtype=np.int64) - 1)[slots]
