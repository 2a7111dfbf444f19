"""Finds patches of a key frame again (Lucas and Kanade, 1981). kernels/camera/patches.cu is the twin."""

import math

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.camera.warping import project
from gpufgt._cpu.jit import bare, inline
from gpufgt._cpu.simd_pixels import LANES, load_levels
from gpufgt._layouts import camera as layout
from gpufgt._layouts.camera import INSET, LONGEST_STEP, PATCH

_AREA = PATCH * PATCH
_MIDDLE = (PATCH - 1) / 2


def match_patches(
    key: np.ndarray, pyramid: np.ndarray, height: int, levels: int, grid: tuple[int, int], guess: np.ndarray
) -> np.ndarray:
    matches, tops = np.empty((*grid, layout.MATCH_COLUMNS), np.float32), np.array(layout.level_tops(height, levels))
    _match_patches(key, pyramid, tops, guess, matches, np.empty((3, _AREA), np.float32))
    return matches.reshape(-1, layout.MATCH_COLUMNS)


@bare
def _match_patches(
    key: np.ndarray, pyramid: np.ndarray, tops: np.ndarray, guess: np.ndarray, matches: np.ndarray, patch: np.ndarray
) -> None:
    (rows, columns, _), levels, stride = matches.shape, len(tops) - 1, key.shape[1]
    for index in range(rows * columns):
        key_x = INSET + index % columns * (stride - PATCH - 2 * INSET) // (columns - 1) + _MIDDLE
        key_y = INSET + index // columns * (tops[1] - PATCH - 2 * INSET) // (rows - 1) + _MIDDLE
        guess_x, guess_y = project(guess, key_x, key_y)
        right = down = 0.0
        best = -2.0
        for turn in range(levels + 1):  # the finest level, and then all from the coarsest down
            level = levels - turn if turn else 0
            scale, width, height = 1 << level, stride >> level, tops[level + 1] - tops[level]
            if turn < 2:
                right, down = guess_x - key_x, guess_y - key_y
            left = min(max(int(key_x) // scale - PATCH // 2 + 1, INSET), width - PATCH - INSET)
            top = min(max(int(key_y) // scale - PATCH // 2 + 1, INSET), height - PATCH - INSET)
            moments = _read_patch(key, (tops[level] + top) * stride + left, patch)
            start = left + right / scale, top + down / scale
            x, y, correlation = _align(pyramid, tops[level], height, width, patch, moments, start)
            if level == 0 or correlation > layout.POOR_MATCH:
                right, down = (x - left) * scale, (y - top) * scale
            if level == 0 and correlation > best:
                best, at = correlation, index * layout.MATCH_COLUMNS
                for column, value in enumerate((key_x, key_y, key_x + right, key_y + down, best, *moments[:4])):
                    simd.put(matches, at + column, value)
            if best > layout.SURE_MATCH:
                break


@inline
def _read_patch(key: np.ndarray, corner: int, patch: np.ndarray) -> tuple[float, ...]:
    """Fill `patch` with levels and their gradients across and down, each less its mean. Returns their covariances."""
    stride = key.shape[1]
    levels = across = down = simd.splat(patch, 0)
    for i in range(0, _AREA, LANES):
        at = corner + i // PATCH * stride + i % PATCH
        level = load_levels(key, at)
        gx = (load_levels(key, at + 1) - load_levels(key, at - 1)) * 0.5
        gy = (load_levels(key, at + stride) - load_levels(key, at - stride)) * 0.5
        simd.store(patch, i, level)
        simd.store(patch, _AREA + i, gx)
        simd.store(patch, 2 * _AREA + i, gy)
        levels, across, down = levels + level, across + gx, down + gy
        simd.short_loop()
    mean, mean_x, mean_y = _mean(levels), _mean(across), _mean(down)
    variance = xx = xy = yy = with_x = with_y = simd.splat(patch, 0)
    for i in range(0, _AREA, LANES):
        level = simd.load(patch, i) - mean
        gx, gy = simd.load(patch, _AREA + i) - mean_x, simd.load(patch, 2 * _AREA + i) - mean_y
        simd.store(patch, i, level)
        simd.store(patch, _AREA + i, gx)
        simd.store(patch, 2 * _AREA + i, gy)
        variance, with_x, with_y = variance + level * level, with_x + level * gx, with_y + level * gy
        xx, xy, yy = xx + gx * gx, xy + gx * gy, yy + gy * gy
        simd.short_loop()
    return _mean(variance), _mean(xx), _mean(xy), _mean(yy), _mean(with_x), _mean(with_y)


@inline
def _align(
    pyramid: np.ndarray,
    first_row: int,
    height: int,
    width: int,
    patch: np.ndarray,
    moments: tuple[float, ...],
    start: tuple[float, float],
) -> tuple[float, float, float]:
    """Where the patch's corner settles on one level, and the correlation before the last step."""
    (variance, xx, xy, yy, with_x, with_y), (x, y), stride = moments, start, pyramid.shape[1]
    damping = layout.DAMPING * (xx + yy) + 1e-3
    xx, yy, correlation = xx + damping, yy + damping, -1.0
    for _ in range(layout.MOST_STEPS):
        if not (0 <= x < width - PATCH and 0 <= y < height - PATCH):
            return x, y, -1.0
        corner, right, down = (first_row + int(y)) * stride + int(x), x - int(x), y - int(y)
        levels = squares = alike = along_x = along_y = simd.splat(patch, 0)
        for i in range(0, _AREA, LANES):
            at = corner + i // PATCH * stride + i % PATCH
            upper, lower = load_levels(pyramid, at), load_levels(pyramid, at + stride)
            upper += (load_levels(pyramid, at + 1) - upper) * right
            lower += (load_levels(pyramid, at + stride + 1) - lower) * right
            level = upper + (lower - upper) * down - 128
            levels, squares, alike = levels + level, squares + level * level, alike + level * simd.load(patch, i)
            along_x += level * simd.load(patch, _AREA + i)
            along_y += level * simd.load(patch, 2 * _AREA + i)
            simd.short_loop()
        gain = math.sqrt((variance + 0.1) / (_mean(squares) - _mean(levels) * _mean(levels) + 0.1))
        correlation = gain * _mean(alike) / (variance + 0.1)
        pull_x, pull_y = with_x - gain * _mean(along_x), with_y - gain * _mean(along_y)
        step_x = (yy * pull_x - xy * pull_y) / (xx * yy - xy * xy)
        step_y = (xx * pull_y - xy * pull_x) / (xx * yy - xy * xy)
        length = math.sqrt(step_x * step_x + step_y * step_y)
        share = LONGEST_STEP / max(length, LONGEST_STEP)
        x, y = x + share * step_x, y + share * step_y
        if length < layout.SETTLED:
            break
    return x, y, correlation


@inline
def _mean(sums: simd.Vector) -> float:
    return simd.total(sums) / _AREA
