"""Sort points by tile, by box and by cell. Only row numbers move, and every sort is stable."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd import fma, item, put
from gpufgt._cpu.survey import number_rows
from gpufgt._cpu.threads import get_num_threads, run_chunks, run_jobs
from gpufgt._plan.layout import FARTHEST_CELL, Buckets, Cells, Grid, Tiles, Window
from gpufgt._plan.series import Series

SLACK = 48
"""Valid row numbers after the end of a sorted list, for vectors and prefetches that run past it."""
IN_ORDER = np.zeros(0, np.int32)
"""Stands for the rows 0, 1, 2, ... wherever a list of rows is taken."""

_OUTSIDE = 1 << 29
_BLOCK = 256
_FOUR_ROWS = np.arange(4)


class BoxIndex(NamedTuple):
    """Turns a place in a block of tiles into a box number: tile by tile, and x fastest within a tile."""

    tables: np.ndarray
    """int32 (3, longest): what each axis adds for the box at `1 + index`, with one more entry at either end."""
    ends: np.ndarray
    """float64 (3,): each table's last position."""


@lru_cache(maxsize=64)
def box_index(shape: tuple[int, ...], boxes: tuple[int, ...], clamp: bool) -> BoxIndex:
    """With `clamp`, points just outside count as in the nearest box; without it, they get no box."""
    ends = np.multiply(shape, boxes) + 1
    tables = np.full((3, ends.max() + 1), _OUTSIDE, np.int32)
    for axis, end in enumerate(ends):
        tile, box = np.divmod(np.arange(end - 1), boxes[axis])
        tables[axis, 1:end] = tile * np.prod((*shape[:axis], *boxes)) + box * np.prod((1, *boxes[:axis]))
        if clamp:
            tables[axis, [0, end]] = tables[axis, [1, end - 1]]
    return BoxIndex(tables, ends.astype(np.float64))


class BoxSorter:
    """One thread's buffers for sorting up to `most_points` points into up to `most_boxes` boxes."""

    def __init__(self, grid: Grid, series: Series, most_points: int, most_boxes: int) -> None:
        self._grid = grid
        self._boxes = series.boxes
        self._inverse_side = 1 / (grid.step * series.box_steps)
        self._keys = np.empty(most_points, np.int32)
        self._entries = np.empty(3 * _BLOCK, np.int32)
        self._order = np.empty(most_points + SLACK, np.int32)
        self._starts = np.empty(most_boxes + 3, np.int32)

    def in_window(
        self, points: np.ndarray, window: Window, origins: np.ndarray
    ) -> tuple[Buckets, np.ndarray]:
        """Sort all of `points`. Also gives the rows outside the window."""
        index = box_index(window.shape, self._boxes, False)
        bounds = np.array([0, len(points)])
        boxes = self._sort(points, IN_ORDER, bounds[:1], bounds[1:], origins, index, window.count)
        return boxes, self._order[boxes.starts[-1] : len(points)]

    def in_tiles(self, points: np.ndarray, tiles: Tiles, origins: np.ndarray) -> Buckets:
        index = box_index((1, 1, 1), self._boxes, True)
        return self._sort(points, tiles.order, tiles.starts, tiles.stops, origins, index, len(origins))

    def _sort(
        self,
        points: np.ndarray,
        rows: np.ndarray,
        starts: np.ndarray,
        stops: np.ndarray,
        origins: np.ndarray,
        index: BoxIndex,
        tiles: int,
    ) -> Buckets:
        count = tiles * self._boxes[0] * self._boxes[1] * self._boxes[2]
        counts = self._starts[: count + 3]
        counts.fill(0)
        geometry = (origins, self._grid.step, self._inverse_side, *index)
        _box_keys(points, rows, starts, stops, *geometry, self._entries, self._keys, counts[2:])
        np.add.accumulate(counts, out=counts, dtype=np.int32)
        # Each box's cursor ends where the next box starts, which leaves the starts in front.
        _place(self._keys, rows, starts, stops, counts[1:], self._order, SLACK)
        return Buckets(self._order, counts[: count + 1])


@bare
def _box_keys(
    points: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    origins: np.ndarray,
    step: np.ndarray,
    inverse_side: np.ndarray,
    tables: np.ndarray,
    ends: np.ndarray,
    entries: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Key and count the points of each run of `rows`, which has its own origin and its own range of keys.

    The last key is for points outside.
    """
    dims, length, outside, done = points.shape[1], tables.shape[1], len(counts) - 1, 0
    for run in range(len(starts)):
        first_key, start, stop = run * (outside // len(starts)), starts[run], stops[run]
        while start < stop:
            count = stop - start if stop - start < _BLOCK else _BLOCK
            for axis in range(dims):
                origin, size = simd.splat(step, -origins[run, axis]), step[axis]
                scale, end = inverse_side[axis], ends[axis]
                for i in range(0, count, 4):
                    if len(rows):
                        value = simd.gather(points, rows, start + i, dims, axis)
                    elif i + 4 <= count:
                        value = simd.gather(points, _FOUR_ROWS, 0, dims, (start + i) * dims + axis)
                    else:
                        for lane in range(4):
                            put(entries, axis * _BLOCK + i + lane, start + i + lane * (i + lane < count))
                        value = simd.gather(points, entries, axis * _BLOCK + i, dims, axis)
                    place = simd.maximum(fma(fma(origin, size, value), scale, 1), 0)  # NaN goes outside too.
                    simd.store(entries, axis * _BLOCK + i, simd.minimum(place, end))
            for i in range(count):
                if len(rows) and start + i + _BLOCK < stop:
                    simd.prefetch_row(points, item(rows, start + i + _BLOCK), dims)
                key = first_key + item(tables, item(entries, i))
                if dims > 1:
                    key += item(tables, length + item(entries, _BLOCK + i))
                if dims > 2:
                    key += item(tables, 2 * length + item(entries, 2 * _BLOCK + i))
                key = key if key < outside else outside
                put(keys, done + i, key)
                put(counts, key, item(counts, key) + 1)
            start, done = start + count, done + count


@bare
def _place(
    keys: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    cursors: np.ndarray,
    order: np.ndarray,
    slack: int,
) -> None:
    done = 0
    for run in range(len(starts)):
        for i in range(starts[run], stops[run]):
            key = item(keys, done)
            position = item(cursors, key)
            put(cursors, key, position + 1)
            put(order, position, item(rows, i) if len(rows) else i)
            done += 1
    for i in range(done, done + slack):
        put(order, i, 0)


def _padded_rows(rows: np.ndarray | None, count: int) -> tuple[np.ndarray, int]:
    if rows is None:
        return IN_ORDER, count
    return np.concatenate([rows, np.zeros(SLACK, np.int32)]), len(rows)


def _spans(count: int, buckets: int) -> np.ndarray:
    """Where each thread's share of a sort begins and ends. Each has a histogram, so many buckets mean few shares."""
    shares = max(1, min(get_num_threads(), count >> 15, 4 * count // buckets))
    return np.arange(shares + 1) * count // shares


def _counting_sort(keys: np.ndarray, rows: np.ndarray, spans: np.ndarray, counts: np.ndarray) -> Buckets:
    """Finish a sort whose shares have counted their keys into the rows of `counts`."""
    order, starts = np.zeros(len(keys) + SLACK, np.int32), np.empty(counts.shape[1] + 1, np.int32)
    _counts_to_cursors(counts, starts)
    run_jobs(
        lambda i: _place(keys[spans[i] :], rows, spans[i : i + 1], spans[i + 1 : i + 2], counts[i], order, 0),
        len(counts),
    )
    return Buckets(order, starts)


@bare
def _counts_to_cursors(counts: np.ndarray, starts: np.ndarray) -> None:
    shares, buckets, total = counts.shape[0], counts.shape[1], 0
    for bucket in range(buckets):
        put(starts, bucket, total)
        for share in range(shares):
            count = item(counts, share * buckets + bucket)
            put(counts, share * buckets + bucket, total)
            total += count
    starts[buckets] = total


def by_tile(points: np.ndarray, rows: np.ndarray | None, grid: Grid, frame: Window) -> Tiles:
    """Sort `rows` (or all rows) into their occupied tiles. `frame` is a guess at where most of them lie.

    Coordinates that are too far away or not finite land in tiles at `+-grid.farthest_tile`.
    """
    points = frozen(points)
    rows, count = _padded_rows(rows, len(points))
    spans = _spans(count, frame.count)
    keys, counts = np.empty(count, np.int32), np.zeros((len(spans) - 1, frame.count + 1), np.int32)
    coords, inverse_side = frame.coords, 1 / (grid.step * grid.lattice.steps)
    geometry = (grid.origins(coords[:1]), grid.step, inverse_side, *box_index(frame.shape, (1, 1, 1), False))

    def count_share(i: int) -> None:
        run, entries = (spans[i : i + 1], spans[i + 1 : i + 2]), np.empty(3 * _BLOCK, np.int32)
        _box_keys(points, rows, *run, *geometry, entries, keys[spans[i] :], counts[i])

    run_jobs(count_share, len(counts))
    if counts[:, -1].any():
        beyond = np.flatnonzero(keys == frame.count)
        exact = np.zeros((len(beyond), 3), np.int64)
        strays = rows[beyond].astype(np.int64) if len(rows) else beyond
        limits = (grid.lattice.steps, grid.farthest_tile)
        run_chunks(
            lambda a, b: _exact_tiles(points, strays[a:b], grid.step, grid.phase, *limits, exact[a:b]),
            len(beyond),
            1 << 16,
        )
        # Rounding can leave a point of one of the frame's tiles just outside it, so number the frame too.
        numbers, coords = number_rows(np.concatenate([coords, exact]))
        keys[beyond] = numbers = numbers[frame.count :]
        cuts = np.searchsorted(beyond, spans)
        extra = [
            np.bincount(numbers[a:b], minlength=len(coords)) for a, b in zip(cuts, cuts[1:], strict=False)
        ]
        inside, counts = counts[:, :-1], np.array(extra, np.int32)
        counts[:, : frame.count] += inside
    order, starts = _counting_sort(keys, rows, spans, counts)
    starts = starts[: len(coords) + 1].astype(np.int64)
    return Tiles(coords, starts[:-1], starts[1:], order).select(starts[1:] > starts[:-1])


@bare
def _exact_tiles(
    points: np.ndarray,
    rows: np.ndarray,
    step: np.ndarray,
    phase: np.ndarray,
    steps: int,
    farthest: int,
    coords: np.ndarray,
) -> None:
    for axis in range(points.shape[1]):
        inverse_side = 1 / (step[axis] * steps)
        for i in range(len(rows)):
            value = points[rows[i], axis]
            tile = np.floor(value * inverse_side)
            tile += np.floor(fma(-(tile * steps + phase[axis]), step[axis], value) * inverse_side)
            coords[i, axis] = tile if abs(tile) < farthest else (-farthest if value < 0 else farthest)


def by_cell(points: np.ndarray, rows: np.ndarray | None, cells: Cells) -> tuple[Buckets, int]:
    """Sort `rows` (or all rows) by bucket. Also counts coordinates beyond `FARTHEST_CELL` or not finite."""
    points = frozen(points)
    rows, count = _padded_rows(rows, len(points))
    spans = _spans(count, cells.buckets)
    keys, counts = np.empty(count, np.int32), np.zeros((len(spans) - 1, cells.buckets), np.int32)
    geometry = np.array([(*row, 0, 0)[:3] for row in cells[:3]], np.float64)
    strays = run_jobs(
        lambda i: _cell_keys(points, rows, spans[i], spans[i + 1], geometry, keys, counts[i]), len(counts)
    )
    return _counting_sort(keys, rows, spans, counts), sum(strays)


@inline
def _cell(value: float, anchor: float, inverse_side: float) -> int:
    """The cell's index plus `FARTHEST_CELL`, which is a multiple of any number of buckets."""
    place = fma(value - anchor, inverse_side, FARTHEST_CELL)
    place = place if place > 0 else 0.0
    return int(place if place < 2 * FARTHEST_CELL else 2 * FARTHEST_CELL)


@bare
def _cell_keys(
    points: np.ndarray,
    rows: np.ndarray,
    start: int,
    stop: int,
    geometry: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
) -> int:
    dims, mask, strays = points.shape[1], len(counts) - 1, 0
    anchor_x, anchor_y, anchor_z = geometry[0, 0], geometry[0, 1], geometry[0, 2]
    inverse_x, inverse_y, inverse_z = geometry[1, 0], geometry[1, 1], geometry[1, 2]
    stride_y, stride_z = int(geometry[2, 1]), int(geometry[2, 2])
    middle = int(FARTHEST_CELL)
    for i in range(start, stop):
        at = (item(rows, i) if len(rows) else i) * dims
        x = _cell(item(points, at), anchor_x, inverse_x)
        y = _cell(item(points, at + 1), anchor_y, inverse_y) if dims > 1 else middle
        z = _cell(item(points, at + 2), anchor_z, inverse_z) if dims > 2 else middle
        if ((x - 2) | (y - 2) | (z - 2)) & -2 * middle or (x | y | z) >= 2 * middle:
            strays += 1
        put(keys, i, (x + y * stride_y + z * stride_z) & mask)
    for i in range(start, stop):
        put(counts, item(keys, i), item(counts, item(keys, i)) + 1)
    return strays
