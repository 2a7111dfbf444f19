"""The launch of kernels/camera/patches.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel, launch
from gpufgt._layouts.camera import MATCH_COLUMNS

_WARP = 32


def match_patches(
    key: Array, pyramid: Array, height: int, levels: int, grid: tuple[int, int], guess: np.ndarray
) -> Array:
    rows, columns = grid
    matches, match = cupy.empty((rows * columns, MATCH_COLUMNS), np.float32), kernel("camera/patches", "match_patches")
    launch(match, (columns, rows), _WARP, key, pyramid, height, key.shape[1], levels, guess, matches)
    return matches
