"""The launches of kernels/camera/warping.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import Kernel, blocks_for, kernel, launch
from gpufgt._layouts.background import History

_ROW_THREADS = 128


def steady(picture: Array, to_picture: np.ndarray, history: History, newest: int, unseen: Array) -> Array:
    out = cupy.empty((*unseen.shape, 3), np.uint8)
    model = history.samples, history.light, history.support, history.samples.shape[3], newest, unseen
    _launch_over(unseen.shape, kernel("camera/warping", "steady"), picture, *picture.shape[:2], to_picture, *model, out)
    return out


def restore_mask(mask: Array, steadied: Array, frame: Array, to_canvas: np.ndarray) -> Array:
    out = cupy.empty(frame.shape[:2], bool)
    _launch_over(
        out.shape, kernel("camera/warping", "restore_mask"), mask, steadied, *mask.shape, frame, to_canvas, out
    )
    return out


def resample(source: Array, out: Array, to_source: np.ndarray, width: int) -> None:
    move = kernel("camera/warping", "resample", source.dtype)
    _launch_over(out.shape[::2], move, source, *source.shape, width, to_source, out)


def _launch_over(size: tuple[int, ...], function: Kernel, *arguments: object) -> None:
    """A thread for each pixel of this (height, width). The width is the last argument."""
    height, width = size
    launch(function, (blocks_for(width, _ROW_THREADS), height), _ROW_THREADS, *arguments, width)
