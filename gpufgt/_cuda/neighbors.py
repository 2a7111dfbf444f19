"""The distance from each point to its k-th nearest neighbour on the GPU: kernels/neighbors.cu."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel, launch

THREADS = 256
# Each value is read in several float64 passes. This is short enough for Ctrl-C and a display's watchdog.
_VALUES_A_LAUNCH = 2**30


def ranked_squares(points: Array, counts: Array, rank: int) -> Array:
    """The least squared radius within which the counts reach `rank`, around each point, all within +-2."""
    count, dimensions = points.shape
    columns, squares = cupy.ascontiguousarray(points.T), cupy.empty(count)
    step = max(1024, _VALUES_A_LAUNCH // points.size)
    for first in range(0, count, step):
        if first:
            cupy.cuda.get_current_stream().synchronize()
        arguments = (columns, counts, count, dimensions, rank, first, squares)
        launch(kernel("neighbors", "neighbors_ranked_squares"), min(step, count - first), THREADS, *arguments)
    return squares
