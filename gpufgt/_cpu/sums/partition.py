"""Sort points by tile, by box and by cell. Only row numbers move, and every sort is stable."""

from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline, int64
from gpufgt._cpu.recycling import allocate
from gpufgt._cpu.simd import fma, item, put
from gpufgt._cpu.sums.floats import as_points, gather_either, row_words
from gpufgt._cpu.sums.occupancy import number_rows
from gpufgt._layouts.sums import FARTHEST_CELL, Buckets, Cells, Grid, Tiles, Window
from gpufgt._plan.lattice import Lattice
from gpufgt._threads import get_num_threads, run_chunks, run_jobs

SLACK = 144
"""Valid row numbers after the end of a sorted list, for vectors and prefetches that run past it."""
IN_ORDER = np.zeros(0, np.int32)
"""Stands for the rows 0, 1, 2, ... wherever a list of rows is taken."""

_NO_SPOTS = np.zeros(0, np.uint16)
_SPOT_BITS = 16
_OUTSIDE = 1 << 56
_BLOCK = 256
_SPARE_COUNTS = 32
_FOUR_ROWS, _LANES = np.arange(4), np.arange(4.0)


@lru_cache(maxsize=64)
def _key_tables(shape: tuple[int, ...], parts: tuple[int, ...], by_box: bool) -> tuple[np.ndarray, np.ndarray]:
    """What each axis adds to the code of a point in a block of tiles that are each cut into `parts`.

    A code is a key, shifted left, plus a spot. With `by_box` the key numbers the parts tile by tile; without it
    the key is the tile and the spot the part. Entry `1 + i` of the int64 (3, longest) tables is for part `i`, and
    those at either end are for points outside. Also gives each table's last position.
    """
    ends = np.multiply(shape, parts) + 1
    tables = np.full((3, ends.max() + 1), _OUTSIDE)
    for axis, end in enumerate(ends):
        tile, part = np.divmod(np.arange(end - 1), parts[axis])
        tile, part = tile * prod(shape[:axis]), part * prod(parts[:axis])
        tables[axis, 1:end] = (tile * prod(parts) + part) << _SPOT_BITS if by_box else (tile << _SPOT_BITS) + part
    return tables, ends.astype(np.float64)


@lru_cache(maxsize=32)
def _box_of_spot(lattice: Lattice, box_steps: int) -> np.ndarray:
    boxes = np.indices((lattice.steps,) * lattice.dims).reshape(lattice.dims, -1) // box_steps
    return np.array(np.ravel_multi_index(tuple(boxes), lattice.boxes(box_steps)[: lattice.dims]), np.uint16)


class BoxSorter:
    """One thread's buffers for sorting up to `most_points` points into the boxes of up to `most_tiles` tiles."""

    def __init__(self, grid: Grid, box_steps: int, most_points: int, most_tiles: int) -> None:
        self._grid, self._box_steps, self._boxes = grid, box_steps, grid.lattice.boxes(box_steps)
        self._keys = allocate(most_points, np.int32)
        self._entries = np.empty(4 * _BLOCK, np.int32)
        self._order = allocate(most_points + SLACK, np.int32)
        self._starts = np.empty(most_tiles * prod(self._boxes) + 3, np.int32)

    def in_window(self, points: np.ndarray, window: Window, origins: np.ndarray) -> tuple[Buckets, np.ndarray]:
        """Sort all of `points`. Also gives the rows outside the window."""
        counts, count = self._counts(window.count), len(points)
        tables, ends = _key_tables(window.shape, self._boxes, True)
        geometry = (origins, self._grid.step, self._box_steps, tables, ends)
        outputs = (self._entries, self._keys, _NO_SPOTS, counts[2:])
        given: tuple[Any, ...] = (*as_points(points), IN_ORDER, 0, count, *geometry, *outputs)
        _window_keys(*given)
        boxes = self._sort(IN_ORDER, np.zeros(1, np.int64), np.array([count]), counts)
        return boxes, self._order[boxes.starts[-1] : count]

    def in_tiles(self, tiles: Tiles) -> Buckets:
        """Sort by the spots alone: fetching the scattered points would take three times as long."""
        counts, boxes = self._counts(len(tiles.coords)), _box_of_spot(self._grid.lattice, self._box_steps)
        _spot_keys(tiles.spots, tiles.starts, tiles.stops, boxes, self._keys, counts[2:])
        return self._sort(tiles.order, tiles.starts, tiles.stops, counts)

    def _counts(self, tiles: int) -> np.ndarray:
        """Two zeros, a count for each box, and one for the points outside."""
        counts = self._starts[: tiles * prod(self._boxes) + 3]
        counts.fill(0)
        return counts

    def _sort(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray, counts: np.ndarray) -> Buckets:
        np.add.accumulate(counts, out=counts, dtype=np.int32)
        # Each box's cursor ends where the next box starts, which leaves the starts in front.
        _place(self._keys, rows, starts, stops, counts[1:], self._order, SLACK, _NO_SPOTS, _NO_SPOTS)
        return Buckets(self._order, counts[:-2])


@bare
def _window_keys(
    dims: int,
    doubles: np.ndarray,
    singles: np.ndarray,
    rows: np.ndarray,
    start: int,
    stop: int,
    origins: np.ndarray,
    step: np.ndarray,
    part_steps: int,
    tables: np.ndarray,
    ends: np.ndarray,
    entries: np.ndarray,
    keys: np.ndarray,
    spots: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Key and count `rows[start:stop]` in the block of tiles from `origins[0]` on. The last key is for outside."""
    length, outside, words = tables.shape[1], len(counts) - 1, row_words(doubles, dims)
    while start < stop:
        count = stop - start if stop - start < _BLOCK else _BLOCK
        listed, first, is_run = rows, start, len(doubles) > 0 and not len(rows) and not count & 3
        if not len(rows):  # The last row fills the last vector.
            listed, first = entries, 3 * _BLOCK
            for i in range(0, 0 if is_run else count, 4):
                simd.store(entries, first + i, simd.minimum(simd.load(_LANES, 0) + (start + i), stop - 1))
        for axis in range(dims):
            origin, size = simd.splat(step, -item(origins, axis)), item(step, axis)
            scale, end = 1 / (size * part_steps), item(ends, axis)
            for i in range(0, count, 4):
                if is_run:
                    value = simd.gather(doubles, _FOUR_ROWS, 0, dims, (start + i) * dims + axis)
                else:
                    value = gather_either(doubles, singles, listed, first + i, dims, axis)
                place = simd.maximum(fma(fma(origin, size, value), scale, 1), 0)  # NaN goes outside too.
                simd.store(entries, axis * _BLOCK + i, simd.minimum(place, end))
        for i in range(count):
            simd.prefetch(singles, (start + i + _BLOCK) * words)
            code = item(tables, item(entries, i))
            if dims > 1:
                code += item(tables, length + item(entries, _BLOCK + i))
            if dims > 2:
                code += item(tables, 2 * length + item(entries, 2 * _BLOCK + i))
            key = code >> _SPOT_BITS if code < _OUTSIDE else outside
            put(keys, start + i, key)
            put(counts, key, item(counts, key) + 1)
            if len(spots):
                put(spots, start + i, code)
        start += count


@bare
def _spot_keys(
    spots: np.ndarray, starts: np.ndarray, stops: np.ndarray, boxes: np.ndarray, keys: np.ndarray, counts: np.ndarray
) -> None:
    done = 0
    for tile in range(len(starts)):
        first = tile * (int64(boxes[-1]) + 1)
        for i in range(starts[tile], stops[tile]):
            key = first + int64(item(boxes, item(spots, i)))
            put(keys, done, key)
            put(counts, key, item(counts, key) + 1)
            done += 1


@bare
def _place(
    keys: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    cursors: np.ndarray,
    order: np.ndarray,
    slack: int,
    spots: np.ndarray,
    sorted_spots: np.ndarray,
) -> None:
    done = 0
    for run in range(len(starts)):
        for i in range(starts[run], stops[run]):
            key = item(keys, done)
            position = item(cursors, key)
            put(cursors, key, position + 1)
            put(order, position, item(rows, i) if len(rows) else i)
            if len(spots):
                put(sorted_spots, position, item(spots, i))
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


def _histograms(shares: int, keys: int) -> np.ndarray:
    """Zeros, one row a share. The rows end in a spare cache line, or threads would fight over the lines between."""
    return np.zeros((shares, keys + _SPARE_COUNTS), np.int32)


def _with_spots(count: int, spots: int) -> tuple[np.ndarray, np.ndarray]:
    """int32 and uint16 arrays in one block, which reaches the size at which NumPy asks for huge pages sooner."""
    block = allocate(2 * count + spots, np.uint16)
    return block[: 2 * count].view(np.int32), block[2 * count :]


def _counting_sort(
    keys: np.ndarray, rows: np.ndarray, spans: np.ndarray, counts: np.ndarray, spots: np.ndarray = _NO_SPOTS
) -> tuple[Buckets, np.ndarray]:
    """Finish a sort whose shares have counted their keys into the rows of `counts`. Any spots move with the rows."""
    order, moved = _with_spots(len(keys) + SLACK, len(spots))
    order[len(keys) :] = 0
    starts = np.empty(counts.shape[1] - _SPARE_COUNTS + 1, np.int32)
    _counts_to_cursors(counts, starts)

    def place_share(i: int) -> None:
        _place(keys[spans[i] :], rows, spans[i : i + 1], spans[i + 1 : i + 2], counts[i], order, 0, spots, moved)

    run_jobs(place_share, len(counts))
    return Buckets(order, starts), moved


@bare
def _counts_to_cursors(counts: np.ndarray, starts: np.ndarray) -> None:
    (shares, pitch), buckets, total = counts.shape, len(starts) - 1, 0
    for bucket in range(buckets):
        put(starts, bucket, total)
        for share in range(shares):
            count = item(counts, share * pitch + bucket)
            put(counts, share * pitch + bucket, total)
            total += count
    starts[buckets] = total


def sort_by_tile(points: np.ndarray, rows: np.ndarray | None, grid: Grid, guess: Window) -> Tiles:
    points = frozen(points)
    rows, count = _padded_rows(rows, len(points))
    spans = _spans(count, guess.count)
    (keys, spots), counts = _with_spots(count, count), _histograms(len(spans) - 1, guess.count + 1)
    coords, steps, dims = guess.coords, grid.lattice.steps, grid.lattice.dims
    tables = _key_tables(guess.shape, (steps,) * dims + (1,) * (3 - dims), False)

    def count_share(i: int) -> None:
        outputs = (np.empty(4 * _BLOCK, np.int32), keys, spots, counts[i, :-_SPARE_COUNTS])
        _window_keys(
            *as_points(points), rows, spans[i], spans[i + 1], grid.origins(coords[:1]), grid.step, 1, *tables, *outputs
        )

    run_jobs(count_share, len(counts))
    if counts[:, guess.count].any():
        beyond = np.flatnonzero(keys == guess.count)
        exact, exact_spots = np.zeros((len(beyond), 3), np.int64), np.zeros(len(beyond), np.uint16)
        strays = rows[beyond].astype(np.int64) if len(rows) else beyond
        geometry = (grid.step, grid.phase, steps, grid.farthest_tile)
        run_chunks(
            lambda a, b: _exact_tiles(points, strays[a:b], *geometry, exact[a:b], exact_spots[a:b]),
            len(beyond),
            1 << 16,
        )
        spots[beyond] = exact_spots
        # Rounding can leave a point of one of the guessed tiles just outside them, so number those too.
        numbers, coords = number_rows(np.concatenate([coords, exact]))
        keys[beyond] = numbers = numbers[guess.count :]
        cuts = np.searchsorted(beyond, spans)
        inside, counts = counts[:, : guess.count], _histograms(len(counts), len(coords))
        counts[:, : guess.count] = inside
        for share, (a, b) in enumerate(pairwise(cuts)):
            counts[share, : len(coords)] += np.bincount(numbers[a:b], minlength=len(coords))
    (order, starts), spots = _counting_sort(keys, rows, spans, counts, spots)
    starts = starts[: len(coords) + 1].astype(np.int64)
    return Tiles(coords, starts[:-1], starts[1:], order, spots).select(starts[1:] > starts[:-1])


@bare
def _exact_tiles(
    points: np.ndarray,
    rows: np.ndarray,
    step: np.ndarray,
    phase: np.ndarray,
    steps: int,
    farthest: int,
    coords: np.ndarray,
    spots: np.ndarray,
) -> None:
    for axis in range(points.shape[1] - 1, -1, -1):
        inverse_side = 1 / (step[axis] * steps)
        for i in range(len(rows)):
            value = points[rows[i], axis]
            tile = np.floor(value * inverse_side)
            tile += np.floor(fma(-(tile * steps + phase[axis]), step[axis], value) * inverse_side)
            coords[i, axis] = tile if abs(tile) < farthest else (-farthest if value < 0 else farthest)
            place = fma(-(tile * steps + phase[axis]), step[axis], value) / step[axis]
            spots[i] = spots[i] * steps + (int(place) if 0 <= place < steps else (steps - 1) * (place > 0))


def sort_by_cell(points: np.ndarray, rows: np.ndarray | None, cells: Cells) -> tuple[Buckets, int]:
    points = frozen(points)
    rows, count = _padded_rows(rows, len(points))
    spans = _spans(count, cells.buckets)
    keys, counts = np.empty(count, np.int32), _histograms(len(spans) - 1, cells.buckets)
    geometry = cells.as_array()
    strays = run_jobs(
        lambda i: _cell_keys(points, rows, spans[i], spans[i + 1], geometry, keys, counts[i, :-_SPARE_COUNTS]),
        len(counts),
    )
    return _counting_sort(keys, rows, spans, counts)[0], sum(strays)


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
        if ((x - 1) | (y - 1) | (z - 1)) < 0 or (x | y | z) >= 2 * middle:
            strays += 1
        put(keys, i, (x + y * stride_y + z * stride_z) & mask)
    for i in range(start, stop):
        put(counts, item(keys, i), item(counts, item(keys, i)) + 1)
    return strays
