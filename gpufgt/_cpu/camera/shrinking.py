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
        columns, sums, means = np.empty(length, np.uint16), np.empty(length, np.uint16), np.empty(length, np.uint8)
        _average_rows(source, out, width, factor, channels, kept, top, end, columns, sums, means)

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
    means: np.ndarray,
) -> None:
    """A mean is taken from every byte of a row on, since that makes whole vectors. The wanted ones are then picked."""
    step = factor * channels
    share, count = np.float32(kept / (factor * step)), len(columns) - step + kept
    for y in range(top, end):
        for x in range(len(columns)):
            columns[x] = sums[x] = 0
        for row in range(y * factor, (y + 1) * factor):
            for x in range(len(columns)):
                columns[x] += simd.item(source, row * source.shape[1] + x)
        for shift in range(0, step, kept):
            for x in range(count):
                sums[x] += simd.item(columns, shift + x)
        for x in range(count):
            means[x] = np.int32(np.float32(sums[x]) * share + np.float32(0.5))
        # One copy of eight bytes is quicker than three of one. The next pixel writes over what is too much.
        at, early = y * out.shape[1], max(width - LANES, 0)
        for x in range(early):
            store_levels(out, at + x * kept, load_levels(means, x * step))
        for byte in range(early * kept, width * kept):
            simd.put(out, at + byte, simd.item(means, byte // kept * step + byte % kept))
