"""Mean-shift steps and nearest centres on the GPU: kernels/modes.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch

THREADS = 256
_MOST_FIXED_DIMENSIONS = 16


def advance_flat(sums: Array, points: Array, unit: np.ndarray) -> Array:
    """Move points, in place, to the means of their windows. Returns which of them should go on."""
    moving = cupy.empty(len(points), bool)
    arguments = (sums, points, cupy.asarray(unit), *points.shape, moving)
    launch(kernel("modes", "modes_advance_flat"), blocks_for(len(points), THREADS), THREADS, *arguments)
    return moving


def advance_smooth(
    steps: Array, points: Array, memory: Array, unit: np.ndarray, limits: tuple[float, ...]
) -> Array:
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
    launch(
        kernel("modes", "modes_nearest", dimensions if dimensions <= _MOST_FIXED_DIMENSIONS else 0),
        blocks_for(count, THREADS),
        THREADS,
        *(points, count, centers, len(centers), cupy.asarray(factors), dimensions, rows, squares),
    )
    return rows, squares
