"""Between a frame's pixels and the canvas's. kernels/camera/warping.cu is the twin."""

from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline, int64
from gpufgt._cpu.simd_pixels import LANES, count_from, load_levels, store_levels
from gpufgt._layouts.background import History
from gpufgt._layouts.camera import ALIKE, STALE
from gpufgt._threads import run_chunks

_PIXELS_A_JOB = 200_000
_BLOCK, _TILE = 32, LANES  # pixels a side of the squares of a frame that are filled at once where the mask has no edge
_BITS = 16  # after the point, of places on the canvas
_ONE = 1 << _BITS


def steady(
    picture: np.ndarray, to_picture: np.ndarray, history: History, newest: int, unseen: np.ndarray
) -> np.ndarray:
    (height, width), matrix = unseen.shape, to_picture.astype(np.float32)
    out = np.empty((height, width, 3), np.uint8)
    levels = np.concatenate([picture, np.zeros(LANES, np.uint8)], axis=None)  # a vector may reach past the last pixel

    def job(top: int, end: int) -> None:
        model = history.samples, history.light, history.support, newest, unseen
        scratch = np.empty(width, np.int32), np.empty((2, width), np.float32), np.empty(3 * width + LANES, np.uint8)
        _steady(levels, len(picture), picture.shape[1], matrix, *model, out, top, end, *scratch)

    run_chunks(job, height, _PIXELS_A_JOB // width)
    return out


def restore_mask(mask: np.ndarray, steadied: np.ndarray, frame: np.ndarray, to_canvas: np.ndarray) -> np.ndarray:
    out = np.zeros(frame.shape[:2], bool)
    arrays = mask.view(np.uint8), frozen(steadied), frozen(frame), out.view(np.uint8)

    def job(first: int, end: int) -> None:
        edge = np.empty((_TILE * _TILE + 1, 3), np.int64)
        _restore_mask(*arrays, to_canvas, first * _BLOCK, min(end * _BLOCK, len(out)), edge)

    run_chunks(job, -(-len(out) // _BLOCK), 2 * _PIXELS_A_JOB // (_BLOCK * frame.shape[1]))
    return out


def resample(source: np.ndarray, out: np.ndarray, to_source: np.ndarray, width: int) -> None:
    def job(top: int, end: int) -> None:
        _resample(frozen(source), out, to_source, width, top, end, np.empty(out.shape[2], np.int64))

    run_chunks(job, len(out), _PIXELS_A_JOB // out.shape[2])


@inline
def project(matrix: np.ndarray, x: Any, y: Any) -> tuple[Any, Any]:
    """The point to which a homography takes (x, y), in the precision of the arguments."""
    depth = simd.item(matrix, 6) * x + (simd.item(matrix, 7) * y + simd.item(matrix, 8))
    across = simd.item(matrix, 0) * x + (simd.item(matrix, 1) * y + simd.item(matrix, 2))
    down = simd.item(matrix, 3) * x + (simd.item(matrix, 4) * y + simd.item(matrix, 5))
    return across / depth, down / depth


@bare
def _steady(
    levels: np.ndarray,
    height: int,
    width: int,
    to_picture: np.ndarray,
    samples: np.ndarray,
    light: np.ndarray,
    support: np.ndarray,
    newest: int,
    unseen: np.ndarray,
    out: np.ndarray,
    top: int,
    end: int,
    corners: np.ndarray,
    shares: np.ndarray,
    row: np.ndarray,
) -> None:
    """Three of a vector's lanes are a pixel's channels. The next pixel writes over the other five in `row`."""
    count, (_, slots, channels, stride) = len(corners), samples.shape
    half, zero, last_x, last_y = np.float32(0.5), np.float32(0), np.float32(width - 1), np.float32(height - 1)
    for y in range(top, end):
        for x in range(count):
            u, v = project(to_picture, np.float32(np.int32(x)), np.float32(y))
            inside = (u > -half) & (u < last_x + half) & (v > -half) & (v < last_y + half)
            u, v = min(max(u, zero), last_x), min(max(v, zero), last_y)
            left, upper = np.int32(min(u, last_x - half)), np.int32(min(v, last_y - half))
            corners[x] = np.int32(3 * (upper * width + left)) if inside else np.int32(-1)
            shares[0, x], shares[1, x] = u - np.float32(left), v - np.float32(upper)
        to_tend = 0
        for x in range(count):
            to_tend += (corners[x] < 0) | (unseen[y, x] > 0)
        for x in range(count):
            at, right = max(corners[x], 0), shares[0, x]
            above, below = load_levels(levels, at), load_levels(levels, at + 3 * width)
            above = simd.fma(load_levels(levels, at + 3) - above, right, above)
            below = simd.fma(load_levels(levels, at + 3 * width + 3) - below, right, below)
            store_levels(row, 3 * x, simd.fma(below - above, shares[1, x], above) + 0.5)
        for x in range(count if to_tend else 0):
            frames, is_seen = simd.item(unseen, y * count + x), corners[x] >= 0
            if is_seen and frames == 0:
                continue
            unseen[y, x], first = 0 if is_seen else min(frames + 1, STALE), y * slots * channels * stride + x
            for channel in range(channels):
                if not is_seen:
                    level = simd.item(samples, first + (3 * newest + channel) * stride) * light[newest, 0, channel]
                    simd.put(row, 3 * x + channel, min(level + half, np.float32(255)))
                elif frames == STALE:
                    support[y, x] = 0
                    for slot in range(slots):
                        level = simd.item(row, 3 * x + channel) / max(light[slot, 0, channel], np.float32(1e-3))
                        simd.put(samples, first + (3 * slot + channel) * stride, min(level + half, np.float32(255)))
        for byte in range(3 * count):
            simd.put(out, 3 * y * count + byte, row[byte])


@bare
def _restore_mask(
    mask: np.ndarray,
    steadied: np.ndarray,
    frame: np.ndarray,
    out: np.ndarray,
    to_canvas: np.ndarray,
    first: int,
    end: int,
    edge: np.ndarray,
) -> None:
    """Within a block the map is as good as affine, so places on the canvas are stepped through in fixed point."""
    (height, width), count, per_block = mask.shape, out.shape[1], _BLOCK // _TILE
    for block_top in range(first, end, _BLOCK):
        for block_left in range(0, count, _BLOCK):
            start = _place(to_canvas, block_left, block_top)
            right = _place(to_canvas, block_left + _BLOCK, block_top)
            below = _place(to_canvas, block_left, block_top + _BLOCK)
            u_x, v_x = (right[0] - start[0]) // _BLOCK, (right[1] - start[1]) // _BLOCK
            u_y, v_y = (below[0] - start[0]) // _BLOCK, (below[1] - start[1]) // _BLOCK
            if _share_chosen(mask, start, (u_x, u_y, v_x, v_y), _BLOCK) == 0:
                continue
            for tile in range(per_block * per_block):
                across, down = tile % per_block * _TILE, tile // per_block * _TILE
                left, top = block_left + across, block_top + down
                corner = start[0] + across * u_x + down * u_y, start[1] + across * v_x + down * v_y
                share, doubtful = _share_chosen(mask, corner, (u_x, u_y, v_x, v_y), _TILE), 0
                for y in range(top, min(top + _TILE, end) if share else top):
                    if share == 1 and left + _TILE <= count:
                        store_levels(out, y * count + left, simd.splat(load_levels(mask, 0), 1))
                        continue
                    # The pixels on the edge are only listed here, so that this loop has no branch to mispredict.
                    u, v = corner[0] + (y - top) * u_y, corner[1] + (y - top) * v_y
                    for pixel in range(y * count + left, y * count + min(left + _TILE, count)):
                        near_u, near_v = min(max(u, 0), (width - 1) * _ONE - 1), min(max(v, 0), (height - 1) * _ONE - 1)
                        at = (near_v >> _BITS) * width + (near_u >> _BITS)
                        ones = simd.item(mask, at) + simd.item(mask, at + 1)
                        ones += simd.item(mask, at + width) + simd.item(mask, at + width + 1)
                        simd.put(out, pixel, ones >> 2)
                        simd.put(edge, 3 * doubtful, pixel)
                        simd.put(edge, 3 * doubtful + 1, near_u)
                        simd.put(edge, 3 * doubtful + 2, near_v)
                        u, v, doubtful = u + u_x, v + v_x, doubtful + (ones & 3 > 0)
                        simd.short_loop()
                for i in range(doubtful):
                    simd.put(out, edge[i, 0], _vote(mask, steadied, frame, edge[i, 0], edge[i, 1], edge[i, 2]))
                    simd.short_loop()


@inline
def _place(to_canvas: np.ndarray, x: int, y: int) -> tuple[int, int]:
    u, v = project(to_canvas, x, y)
    return int(u * _ONE), int(v * _ONE)


@inline
def _share_chosen(mask: np.ndarray, corner: tuple[int, int], steps: tuple[int, int, int, int], side: int) -> float:
    """The share of foreground in a part of the canvas that holds all the neighbours of a square of the frame."""
    height, width = mask.shape
    left, right = _span(corner[0], steps[0] * (side - 1), steps[1] * (side - 1), width)
    top, bottom = _span(corner[1], steps[2] * (side - 1), steps[3] * (side - 1), height)
    ones = read = simd.splat(load_levels(mask, 0), 0)
    for x in range(left, right + 1, LANES):
        first = min(x, width - LANES)
        wanted = simd.where_less(count_from(first), right + 1, 1, 0)
        for y in range(top, bottom + 1):
            ones, read = simd.fma(load_levels(mask, y * width + first), wanted, ones), read + wanted
            simd.short_loop()
    return simd.total(ones) / simd.total(read)


@inline
def _span(start: int, across: int, down: int, size: int) -> tuple[int, int]:
    """The first and the last of those neighbours along one axis."""
    low, high = start + min(across, 0) + min(down, 0), start + max(across, 0) + max(down, 0)
    return min(max(low >> _BITS, 0), size - 2), min(max((high >> _BITS) + 1, 1), size - 1)


@inline
def _vote(mask: np.ndarray, steadied: np.ndarray, frame: np.ndarray, pixel: int, u: int, v: int) -> bool:
    width, right, down, balance = mask.shape[1], u & (_ONE - 1), v & (_ONE - 1), 0.0
    for i in range(4):
        neighbour, distance = ((v >> _BITS) + (i >> 1)) * width + (u >> _BITS) + (i & 1), 0
        for channel in range(3):
            gap = int64(simd.item(frame, 3 * pixel + channel)) - int64(simd.item(steadied, 3 * neighbour + channel))
            distance += gap * gap
        weight = (right if i & 1 else _ONE - right) * (down if i >> 1 else _ONE - down)
        balance += (simd.item(mask, neighbour) - 0.5) * weight / (ALIKE + distance)
    return balance > 0


@bare
def _resample(
    source: np.ndarray, out: np.ndarray, to_source: np.ndarray, width: int, top: int, end: int, places: np.ndarray
) -> None:
    (height, planes, stride), count = source.shape, len(places)
    for y in range(top, end):
        for x in range(count):
            u, v = project(to_source, x, y)
            inside = -0.5 < u < width - 0.5 and -0.5 < v < height - 0.5
            places[x] = int(v + 0.5) * planes * stride + int(u + 0.5) if inside else -1
        for plane in range(planes):
            for x in range(count):
                if places[x] >= 0:
                    simd.put(out, (y * planes + plane) * count + x, simd.item(source, places[x] + plane * stride))
