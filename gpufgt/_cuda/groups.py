"""Group points by grid cell on the GPU: kernels/groups.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch

THREADS = 256


class Cells:
    """Numbers the cells `rint(point / sides)` in the order in which they are first met."""

    def __init__(self, sides: np.ndarray, capacity: int) -> None:
        self.count, self.capacity, self._sides = 0, capacity, cupy.asarray(sides)
        self._table = cupy.full(1 << (2 * capacity).bit_length(), -1, np.int64)
        self._members = cupy.empty((capacity, len(sides)))

    def add(self, points: Array) -> tuple[Array, Array]:
        """The rows that open new cells, in increasing order, and the number of each row's cell."""
        assert self.count + len(points) <= self.capacity
        (count, dimensions), table = points.shape, self._table.view(np.uint64)
        slots, leads = cupy.empty(count, np.int64), cupy.empty(count, bool)
        blocks = blocks_for(count, THREADS)
        shared = (points, dimensions, self._members, self.count, table, slots)
        launch(kernel("groups", "groups_insert"), blocks, THREADS, *shared, count, self._sides, len(table) - 1)
        launch(kernel("groups", "groups_find_leaders"), blocks, THREADS, table, slots, self.count, count, leads)
        firsts = cupy.flatnonzero(leads)
        launch(
            kernel("groups", "groups_number"), blocks_for(len(firsts), THREADS), THREADS, *shared, firsts, len(firsts)
        )
        self.count += len(firsts)
        return firsts, cupy.take(self._table, slots)
