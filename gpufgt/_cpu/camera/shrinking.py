"""Smaller copies of a frame. kernels/camera/shrinking.cu is the twin."""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.simd_pixels import LANES, load_levels, store_levels
from gpufgt._layouts.camera import level_tops
from gpufgt._threads import run_chunks

_BYTES_A_JOB = 1 << 21


def shrink(frame: np.ndarray, factor: int) -> np.ndarray:
    height, width = frame.shape[0] // factor, frame.shape[1] // factor
    out = np.empty((height, 3 * width), np.uint8)
    _average(frame.reshape(len(frame), -1), out, width, factor, channels=3, kept=3)
    return out.reshape(height, width, 3)


def build_pyramid(picture: np.ndarray, factor: int, levels: int) -> np.ndarray:
    tops, width = level_tops(len(picture) // factor, levels), picture.shape[1] // factor
    pyramid = np.zeros((tops[-1], width), np.uint8)
    _average(picture.reshape(len(picture), -1), pyramid[: tops[1]], width, factor, channels=3, kept=1)
    for level in range(1, levels):
        _average(pyramid[tops[level - 1] :], pyramid[tops[level] : tops[level + 1]], width >> level, 2, 1, 1)
    return pyramid


def _average(source: np.ndarray, out: np.ndarray, width: int, factor: int, channels: int, kept: int) -> None:
    """Squares of `factor` pixels become one. All of their `channels` are `kept`, or else 1 is: their mean."""
    source, length = frozen(source), width * factor * channels

    def job(top: int, end: int) -> None:
        columns, sums = np.empty((2, length + LANES), np.uint16)
        _average_rows(source, out, width, factor, channels, kept, top, end, columns, sums)

    run_chunks(job, len(out), _BYTES_A_JOB // (length * factor))


@bare
def _average_rows(
    source: np.ndarray,
    out: np.ndarray,
    width: int,
    factor: int,
    channels: int,
    kept: int,
    top: int,
    end: int,
    columns: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A sum is taken from every byte of a row on, since that makes whole vectors. The wanted ones are then picked."""
    step, stride = factor * channels, source.shape[1]
    share, length, last_row = np.float32(kept / (factor * step)), width * step, (factor - 1) * stride
    unless_same = np.uint8(255 if last_row else 0)
    for y in range(top, end):
        first = y * factor * stride
        for x in range(length):
            columns[x] = simd.item(source, first + x) + (simd.item(source, first + last_row + x) & unless_same)
        for row in range(1, factor - 1):
            for x in range(length):
                columns[x] += simd.item(source, first + row * stride + x)
        for x in range(length - step + kept):
            sums[x] = columns[x] + simd.item(columns, step - kept + x)
        for shift in range(kept, step - kept, kept):
            for x in range(length - step + kept):
                sums[x] += simd.item(columns, shift + x)
        # One copy of eight sums is quicker than three of one. The next pixel writes over what is too much.
        for x in range(width):
            store_levels(columns, x * kept, load_levels(sums, x * step))
        for x in range(width * kept):
            simd.put(out, y * out.shape[1] + x, np.int32(np.float32(columns[x]) * share + np.float32(0.5)))
