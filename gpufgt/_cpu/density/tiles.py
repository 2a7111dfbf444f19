"""Gaussian sums on a grid in space, tile by tile, where few samples matter.

The grid is halved again and again, and each half keeps the samples that can rival its strongest, as in `rivals.py`.
A rival's term over the strongest's is the exponential of a linear function, and so a product of one factor for each
axis. A tile's sums then take one multiplication and one addition a pair, however the kernel is slanted.

Large boxes keep most of the samples, so there one leader stands for all those of a small cell.
"""

import math
from itertools import pairwise, product

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.density.rivals import LEVELS, least_share, size_of, swap
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._threads import run_chunks, run_jobs

_SIDE = 16  # the most points along a tile
_SMALL_TILE, _LEAST_TILE = 512, 128  # points: halving costs more than it spares, and the same if it is crowded
_SMALL_REACH = 9.0  # in bandwidths, from a box's middle to its corner along its edges: halving this spares few rivals
_CROWD_NEAR, _CROWD_FAR, _NEAR_LOG = 3000, 16_000, -0.25
"""With more rivals the usual routes are faster. Unless a sample lies near a box's middle, they are slower too."""
_FOLLOWERS_A_RIVAL = 8  # a leader's bound is loose, so only about one of so many followers proves a rival
_CELL_SIDE, _CELLS_ACROSS = 1.25, 1024
_ENTRY = 8  # a waiting box: its ends along each axis, and where its rivals start and how many they are
_LARGEST_SHARE, _LEAST_FACTOR = 150.0, -200.0  # logs: no product underflows, and the floor adds nothing
_BLOCK = 64  # rivals whose factors stay in the first-level cache
_LOWEST_LOG = -1e12  # so far from every sample, rounding would decide between the rivals
_TOO_LONG = 1e3  # more than any half side of a tile, in bandwidths
_ROWS_AT_ONCE = 1 << 15
_DEEPEST, _PIECES = 64, (4, 4, 2)
_LOG2_E = math.log2(math.e)


def sparse_tiles(samples: np.ndarray, axes: list[np.ndarray], whitening: np.ndarray, rtol: float) -> np.ndarray:
    found, firsts = np.empty([len(axis) for axis in axes]), np.cumsum([0, len(axes[0]), len(axes[1])])
    lines, matrix = np.concatenate([*axes, np.zeros(3)]), tuple(whitening[np.tril_indices(3)].tolist())
    cuts = [
        first + np.unique((-(-len(axis) // (8 * pieces)) * 8 * np.arange(pieces + 1)).clip(0, len(axis)))
        for first, axis, pieces in zip(firsts, axes, _PIECES, strict=True)
    ]
    roots, units = list(product(*map(pairwise, cuts))), np.hypot.reduce(whitening, axis=0)

    samples, cells = _in_cells(samples, whitening, _CELL_SIDE / units)

    def job(index: int) -> None:
        boxes = np.empty((_DEEPEST, _ENTRY), np.int64)
        boxes[0] = *np.ravel(roots[index]), 0, len(cells)
        rivals = np.full(len(cells) + _FOLLOWERS_A_RIVAL * _CROWD_FAR + 6, len(samples) - 1, np.int32)
        rivals[: len(cells)] = np.arange(len(samples) - len(cells), len(samples))
        sizes = 9, _CROWD_FAR + LEVELS + 8, 3 * _SIDE * (_BLOCK + 1), _SIDE**3
        box, shares, factors, tile = (simd.aligned(size, found.dtype) for size in sizes)
        _walk(samples, cells, lines, matrix, units, rtol, boxes, rivals, box, shares, factors, tile, found)

    run_jobs(job, len(roots))
    return found


def _in_cells(samples: np.ndarray, whitening: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples cell by cell and then each cell's leader, and a row for each cell.

    A row holds how far the cell's samples can lie from its leader, the most that the log of their weight exceeds the
    leader's, where they start, and their count.
    """
    count, origin, outside = len(samples), np.median(samples[:: len(samples) // 256 + 1], axis=0), _CELLS_ACROSS**3
    keys = np.empty(count, np.int64)

    def find_cells(start: int, stop: int) -> None:
        numbers, is_inside = 0.0, True
        with np.errstate(over="ignore", invalid="ignore"):
            for axis, side in enumerate(sides):
                places = np.floor((samples[start:stop, axis] - origin[axis]) / side) + _CELLS_ACROSS // 2
                numbers, is_inside = (
                    numbers * _CELLS_ACROSS + places,
                    is_inside & (places >= 0) & (places < _CELLS_ACROSS),
                )
        keys[start:stop] = np.where(is_inside, numbers, outside).astype(np.int64) << 32 | np.arange(start, stop)

    def move(start: int, stop: int) -> None:
        samples.take(keys[start:stop] & 0xFFFFFFFF, axis=0, out=ordered[start:stop], mode="clip")

    run_chunks(find_cells, count, _ROWS_AT_ONCE)
    keys.sort()
    numbers = keys >> 32
    starts = np.flatnonzero(np.append(True, (numbers[1:] != numbers[:-1]) | (numbers[1:] == outside)))
    ordered, counts = np.empty((count + len(starts), 4)), np.diff(starts, append=count)
    run_chunks(move, count, _ROWS_AT_ONCE)
    ordered[count:] = ordered[starts]
    diagonal = 1.001 * np.linalg.norm(np.array(list(product((-1, 1), repeat=3))) * sides @ whitening.T, axis=1).max()
    excess = np.maximum.reduceat(ordered[:count, 3], starts) + np.log(counts) - ordered[count:, 3]
    return ordered, np.stack([diagonal * (counts > 1), excess, starts, counts], axis=1)


@inline
def _whiten(x: float, y: float, z: float, matrix: tuple[float, ...]) -> tuple[float, float, float]:
    return x * matrix[0], x * matrix[1] + y * matrix[2], x * matrix[3] + y * matrix[4] + z * matrix[5]


@inline
def _seen_from(
    samples: np.ndarray, rivals: np.ndarray, at: int, box: np.ndarray, matrix: tuple[float, ...]
) -> tuple[float, float, float, float]:
    """The logs of four rivals' terms at the middle of a box, and their slopes along each axis."""
    u, v, w = _whiten(
        simd.gather(samples, rivals, at, 4, 0) - simd.item(box, 0),
        simd.gather(samples, rivals, at, 4, 1) - simd.item(box, 1),
        simd.gather(samples, rivals, at, 4, 2) - simd.item(box, 2),
        matrix,
    )
    logs = simd.fma(u * u + v * v + w * w, -0.5, simd.gather(samples, rivals, at, 4, 3))
    return logs, u * matrix[0] + v * matrix[1] + w * matrix[3], v * matrix[2] + w * matrix[4], w * matrix[5]


@inline
def _against(seen: tuple[float, ...], box: np.ndarray, best: float) -> tuple[float, float, float, float]:
    """The logs of the most that four rivals give in a box for each part that the best gives, and their slopes."""
    logs, x, y, z = seen
    x, y, z = x - simd.item(box, 6), y - simd.item(box, 7), z - simd.item(box, 8)
    gains = size_of(x) * simd.item(box, 3) + size_of(y) * simd.item(box, 4) + size_of(z) * simd.item(box, 5)
    return logs - best + gains, x, y, z


@bare
def _walk(
    samples: np.ndarray,
    cells: np.ndarray,
    lines: np.ndarray,
    matrix: tuple[float, ...],
    units: np.ndarray,
    rtol: float,
    boxes: np.ndarray,
    rivals: np.ndarray,
    box: np.ndarray,
    shares: np.ndarray,
    factors: np.ndarray,
    tile: np.ndarray,
    found: np.ndarray,
) -> None:
    """The halves of a box only reorder its `rivals`. Leaders come first in that array, and samples after them.

    `box` holds the middle of the latest, its half sides, and the slopes of its best rival.
    """
    margin, waiting, spare = math.log(4 * len(samples) / rtol), 1, _CROWD_FAR + 4
    cells_at = -4 * (len(samples) - len(cells))
    while waiting:
        waiting -= 1
        row, points, reach, longest, priority = _ENTRY * waiting, 1, 0.0, 0, -1.0
        first, count = simd.item(boxes, row + 6), simd.item(boxes, row + 7)
        for axis in range(3):
            start, stop = simd.item(boxes, row + 2 * axis), simd.item(boxes, row + 2 * axis + 1)
            half = (simd.item(lines, stop - 1) - simd.item(lines, start)) / 2
            simd.put(box, axis, simd.item(lines, start) + half)
            simd.put(box, 3 + axis, max(half, simd.item(lines, stop - 1) - simd.item(box, axis)))
            points, reach = points * (stop - start), reach + half * simd.item(units, axis)
            urgency = _TOO_LONG * (stop - start) if stop - start > _SIDE else half * simd.item(units, axis)
            if stop - start > 1 and urgency > priority:
                longest, priority = axis, urgency

        best, winner = -np.inf, 0
        for at in range(first, first + count, 4):
            seen = _seen_from(samples, rivals, at, box, matrix)
            if simd.largest(seen[0]) > best:
                fours.store(shares, 0, 4, seen)
                for lane in range(min(4, first + count - at)):
                    if simd.item(shares, lane) > best:
                        best, winner = simd.item(shares, lane), int64(simd.item(rivals, at + lane))
                        for axis in range(3):
                            simd.put(box, 6 + axis, simd.item(shares, 4 + 4 * axis + lane))
        nearness = best - simd.item(samples, 4 * winner + 3)
        kept, largest, least, usual = 0, 0.0, -margin - 1e-14 * abs(best), math.sqrt(abs(2 * nearness)) + 8
        for at in range(first, first + count, 4):
            seen = _seen_from(samples, rivals, at, box, matrix)
            bounds = _against(seen, box, best)[0]
            if not first:
                # A follower at r from its leader gains at most r times the leader's distance d from the target,
                # and d is at most (d ** 2 / c + c) / 2 for any c.
                half_squares = simd.gather(samples, rivals, at, 4, 3) - seen[0]
                distances = simd.fma(half_squares, 1 / usual, usual / 2 + reach)
                bounds += simd.gather(cells, rivals, at, 4, cells_at) * distances
                bounds += simd.gather(cells, rivals, at, 4, cells_at + 1)
            simd.store(shares, spare, bounds)
            for lane in range(min(4, first + count - at)):
                share = simd.item(shares, spare + lane)
                swap(rivals, first + kept, at + lane)
                simd.put(shares, min(kept, _CROWD_FAR), share)
                kept, largest = kept + (share >= least), share if share > largest else largest

        crowd, followers = _CROWD_NEAR if nearness > _NEAR_LOG else _CROWD_FAR, 0
        for at in range(0 if first else kept):
            followers += int64(simd.item(cells, cells_at + 4 * int64(simd.item(rivals, at)) + 3))
        is_crowded = kept > crowd if first else followers > _FOLLOWERS_A_RIVAL * crowd
        is_small = points <= (_LEAST_TILE if is_crowded else _SMALL_TILE) or reach <= _SMALL_REACH
        is_small = is_small or (kept <= _SIDE if first else followers <= _CROWD_NEAR)
        fits = not first or (priority < _TOO_LONG and largest <= _LARGEST_SHARE)
        simd.put(boxes, row + 7, kept)
        if (is_crowded and is_small) or not (kept and best > _LOWEST_LOG) or (points == 1 and not fits):
            winner = -1
        elif not (is_small and fits):
            low = row + 2 * longest
            start, length = simd.item(boxes, low), simd.item(boxes, low + 1) - simd.item(boxes, low)
            for at in range(row, row + _ENTRY):
                simd.put(boxes, at + _ENTRY, simd.item(boxes, at))
            middle = start + ((length + 15) // 16 * 8 if length > 8 else length // 2)
            simd.put(boxes, low, middle)
            simd.put(boxes, low + _ENTRY + 1, middle)
            waiting += 2
            continue
        elif not first:
            end = len(cells) + 3
            for at in range(kept):
                cell = cells_at + 4 * int64(simd.item(rivals, at))
                start = int64(simd.item(cells, cell + 2))
                for follower in range(start, start + int64(simd.item(cells, cell + 3))):
                    simd.put(rivals, end, follower)
                    end += 1
            simd.put(boxes, row + 6, len(cells) + 3)
            simd.put(boxes, row + 7, followers)
            waiting += 1
            continue
        else:
            least, end = least_share(shares, kept, spare, 0.6 * rtol), first
            for at in range(kept):
                swap(rivals, end, first + at)
                end += simd.item(shares, at) > least
            _sum_tile(samples, rivals, first, end, best, lines, matrix, boxes, row, box, shares, factors, tile)
        _write(samples, winner, lines, matrix, boxes, row, factors, tile, found)


@inline
def _sum_tile(
    samples: np.ndarray,
    rivals: np.ndarray,
    first: int,
    end: int,
    best: float,
    lines: np.ndarray,
    matrix: tuple[float, ...],
    boxes: np.ndarray,
    row: int,
    box: np.ndarray,
    shares: np.ndarray,
    factors: np.ndarray,
    tile: np.ndarray,
) -> None:
    """The rivals' sums over the best's term. Each rival has a row of `factors`, and the last holds the offsets."""
    offsets, width = 3 * _SIDE * _BLOCK, 3 * _SIDE
    for at in range(width):
        start, stop = simd.item(boxes, row + at // _SIDE * 2), simd.item(boxes, row + at // _SIDE * 2 + 1)
        simd.put(
            factors, offsets + at, simd.item(lines, min(start + at % _SIDE, stop - 1)) - simd.item(box, at // _SIDE)
        )
    starts, stops = fours.items(boxes, row, (0, 2, 4, 4)), fours.items(boxes, row + 1, (0, 2, 4, 4))
    for at in range(0, (stops[0] - starts[0]) * _SIDE * _SIDE, 4):
        simd.store(tile, at, simd.splat(tile, 0.0))
    for start in range(first, end, _BLOCK):
        block = min(_BLOCK, end - start)
        for rival in range(block):
            if rival & 3 == 0:
                fours.store(shares, 0, 4, _against(_seen_from(samples, rivals, start + rival, box, matrix), box, best))
            for axis in range(3):
                slope = simd.item(shares, 4 + 4 * axis + (rival & 3))
                top, scale = abs(slope) * simd.item(box, 3 + axis), 0.0 if axis else simd.item(shares, rival & 3)
                length = simd.item(boxes, row + 2 * axis + 1) - simd.item(boxes, row + 2 * axis)
                for at in range(axis * _SIDE, axis * _SIDE + length, 4):
                    simd.short_loop()
                    logs = simd.maximum(simd.fma(simd.load(factors, offsets + at), slope, -top), _LEAST_FACTOR)
                    simd.store(factors, rival * width + at, simd.exp2((logs + scale) * _LOG2_E))
        for i in range(stops[0] - starts[0]):
            for j in range(0, stops[1] - starts[1], 4):
                for k in range(0, stops[2] - starts[2], 8):
                    place = (i * _SIDE + j) * _SIDE + k
                    lows, highs = fours.load(tile, place, _SIDE), fours.load(tile, place + 4, _SIDE)
                    for at in range(0, block * width, width):
                        simd.short_loop()
                        scale, four = simd.item(factors, at + i), fours.items(factors, at + _SIDE + j, 1)
                        lows = fours.add_products(lows, four, simd.load(factors, at + 2 * _SIDE + k) * scale)
                        highs = fours.add_products(highs, four, simd.load(factors, at + 2 * _SIDE + k + 4) * scale)
                    fours.store(tile, place, _SIDE, lows)
                    fours.store(tile, place + 4, _SIDE, highs)


@inline
def _write(
    samples: np.ndarray,
    winner: int,
    lines: np.ndarray,
    matrix: tuple[float, ...],
    boxes: np.ndarray,
    row: int,
    scratch: np.ndarray,
    tile: np.ndarray,
    found: np.ndarray,
) -> None:
    """A tile's sums times the term of the sample `winner`, or NaN if there is none."""
    starts, stops = fours.items(boxes, row, (0, 2, 4, 4)), fours.items(boxes, row + 1, (0, 2, 4, 4))
    sample, (first, second, third) = fours.items(samples, 4 * max(winner, 0), 1), found.shape
    for i in range(starts[0], stops[0]):
        for j in range(starts[1], stops[1]):
            place = (i * second + j - first) * third - first - second
            if winner < 0:
                for k in range(starts[2], stops[2]):
                    simd.put(found, place + k, np.nan)
                continue
            x, y = simd.item(lines, i) - sample[0], simd.item(lines, j) - sample[1]
            at = ((i - starts[0]) * _SIDE + j - starts[1]) * _SIDE - starts[2]
            for k in range(starts[2], stops[2], 4):
                u, v, w = _whiten(simd.splat(tile, x), simd.splat(tile, y), simd.load(lines, k) - sample[2], matrix)
                # The term may underflow where its product with the sum does not, so it comes in two halves.
                half = simd.exp2(simd.fma(u * u + v * v + w * w, -0.5, sample[3]) * (_LOG2_E / 2))
                simd.store(scratch, 0, simd.load(tile, at + k) * half * half)
                for lane in range(min(4, stops[2] - k)):
                    simd.put(found, place + k + lane, simd.item(scratch, lane))
