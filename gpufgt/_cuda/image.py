"""Mean-shift filtering on the GPU: kernels/image.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch, multiprocessor_count

_TILE_WIDTH, _TILE_HEIGHT = 32, 4
_TESTS_A_LAUNCH = 5 * 10**10  # a fraction of a second on a small card, so that Ctrl-C can land


def climb(
    values: Array, spatial_radius: float, range_radius: float, max_iter: int, tolerance: float, tests: int
) -> tuple[Array, Array]:
    """The colour at which each pixel of float32 (height, width, channels) ends, and its (x, y) travel.

    `tests` is roughly the most neighbours that one pixel looks at.
    """
    height, width, channels = values.shape
    padded = values
    if channels == 3:
        padded = cupy.zeros((height, width, 4), np.float32)
        padded[:, :, :3] = values
    modes = cupy.empty(values.shape, np.float32)
    travel = cupy.empty((height, width, 2), np.float32)
    tiles = blocks_for(width, _TILE_WIDTH) * blocks_for(height, _TILE_HEIGHT)
    # A tile on every multiprocessor takes no longer than one tile alone.
    tiles_a_launch = max(_TESTS_A_LAUNCH // (tests * _TILE_WIDTH * _TILE_HEIGHT), multiprocessor_count())
    for first in range(0, tiles, tiles_a_launch):
        if first:
            cupy.cuda.get_current_stream().synchronize()
        launch(
            kernel("image", "climb_pixels", channels),
            min(tiles_a_launch, tiles - first),
            (_TILE_WIDTH, _TILE_HEIGHT),
            *(padded, height, width, first),
            *(spatial_radius, range_radius, max_iter, tolerance),
            *(modes, travel),
        )
    return modes, travel
