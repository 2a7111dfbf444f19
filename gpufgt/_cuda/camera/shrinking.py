"""The launches of kernels/camera/shrinking.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch
from gpufgt._layouts.camera import MOST_LEVELS, level_tops

_ROW_THREADS = 128
_TILE = 1 << (MOST_LEVELS - 1)


def shrink(frame: Array, factor: int) -> Array:
    height, width = frame.shape[0] // factor, frame.shape[1] // factor
    out, grid = cupy.empty((height, width, 3), np.uint8), (blocks_for(3 * width, _ROW_THREADS), height)
    launch(kernel("camera/shrinking", "shrink"), grid, _ROW_THREADS, frame, frame.shape[1], factor, width, out)
    return out


def build_pyramid(picture: Array, factor: int, levels: int) -> Array:
    height, width = picture.shape[0] // factor, picture.shape[1] // factor
    pyramid = cupy.empty((level_tops(height, levels)[-1], width), np.uint8)
    build, grid = kernel("camera/shrinking", "build_pyramid"), (blocks_for(width, _TILE), blocks_for(height, _TILE))
    launch(build, grid, _TILE * _TILE, picture, picture.shape[1], factor, levels, height, width, pyramid)
    return pyramid
