"""Mean-shift steps and nearest centres on the GPU: kernels/modes.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch, multiprocessor_count

THREADS = 256
_MOST_FIXED_DIMENSIONS = 16
_VALUES_A_LAUNCH = 2**34  # short enough for Ctrl-C and for a display's watchdog


def advance_flat(sums: Array, points: Array, unit: np.ndarray) -> Array:
    """Move points, in place, to the means of their windows. Returns which of them should go on."""
    moving = cupy.empty(len(points), bool)
    arguments = (sums, points, cupy.asarray(unit), *points.shape, moving)
    launch(kernel("modes", "modes_advance_flat"), blocks_for(len(points), THREADS), THREADS, *arguments)
    return moving


def advance_smooth(steps: Array, points: Array, memory: Array, unit: np.ndarray, limits: tuple[float, ...]) -> Array:
    """Move points, in place, by one or more steps. `memory` starts as zeros. Returns which should go on.

    `limits` holds the stride, the bend, the tolerance and the noise.
    """
    moving = cupy.empty(len(points), bool)
    arguments = (steps, points, memory, cupy.asarray(unit), *limits, *points.shape, moving)
    launch(kernel("modes", "modes_advance_smooth"), blocks_for(len(points), THREADS), THREADS, *arguments)
    return moving


def nearest(points: Array, centers: Array, factors: np.ndarray) -> tuple[Array, Array]:
    """Each point's nearest centre and the squared distance to it, with each axis times its factor."""
    count, dimensions = points.shape
    rows, squares = cupy.empty(count, np.int64), cupy.empty(count)
    search = kernel("modes", "modes_nearest", dimensions if dimensions <= _MOST_FIXED_DIMENSIONS else 0)
    shared = centers, len(centers), cupy.asarray(factors), dimensions
    step = max(THREADS * multiprocessor_count(), _VALUES_A_LAUNCH // centers.size)
    for first in range(0, count, step):
        if first:
            cupy.cuda.get_current_stream().synchronize()
        size = min(step, count - first)
        arguments = points[first:], size, *shared, rows[first:], squares[first:]
        launch(search, blocks_for(size, THREADS), THREADS, *arguments)
    return rows, squares
