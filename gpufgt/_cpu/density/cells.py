"""The moments of the samples in each cell of a window, and the samples of chosen cells.

Samples go through in blocks, whose cells are all found first. Many machines hold every load back until the addresses
of the stores before it are known, and would otherwise take the samples strictly one after another.
"""

from functools import partial

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, frozen, inline, int64
from gpufgt._cpu.recycling import allocate
from gpufgt._layouts.density import MOST_CELLS, ORDER, CellMoments, CellWindow
from gpufgt._threads import run_chunks, run_jobs

_NO_WEIGHTS = np.empty(0)
_BLOCK, _AHEAD = 1024, 16
_MOST_PARTS, _FEWEST_TO_SHARE = 16, 1 << 16
_SAMPLES_A_PART = {1: 1 << 18, 2: 1 << 19}  # by dimension: each part fills a table of its own
_POWER_LANES = np.array([1.0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1])


def cell_moments(
    data: np.ndarray, weights: np.ndarray | None, window: CellWindow, most_cells: int
) -> CellMoments | None:
    (dimensions, count), given = data.shape, (*_flat(data), _frame(window))
    parts = min(max(-(-count // _SAMPLES_A_PART[dimensions]), 1 + (count > _FEWEST_TO_SHARE)), _MOST_PARTS)
    size, room = ORDER**dimensions, 1 + min(most_cells + 1, window.size + 1, count, MOST_CELLS)
    weights = frozen(_NO_WEIGHTS if weights is None else weights)
    # A cell gets a slot when it is first met. Slot 0 stands for none, and stays empty.
    slots, cells = allocate(parts * (window.size + 1), np.uint16).reshape(parts, -1), np.empty((parts, room), np.int64)
    tables = simd.aligned(parts * room * size, np.dtype(np.float64), zeroed=False).reshape(parts, -1)
    members, cuts = allocate(count, np.uint16), [count * part // parts for part in range(parts + 1)]

    def job(part: int) -> int:
        slots[part], tables[part, :size] = 0, 0
        scratch = np.zeros(2 * _BLOCK), np.zeros(_BLOCK, np.int32)
        written = slots[part], cells[part], tables[part], members
        return _accumulate(*given, cuts[part], cuts[part + 1], *scratch, weights, _POWER_LANES, *written)

    if min(used := run_jobs(job, parts)) < 0:
        return None
    occupied = np.concatenate([[window.size], *(cells[part, 1 : used[part] + 1] for part in range(parts))])
    occupied.sort()
    occupied = occupied[:-1][occupied[:-1] < occupied[1:]]
    moments = simd.aligned(len(occupied) * size, np.dtype(np.float64), zeroed=False)
    run_chunks(partial(_merge, slots, tables, occupied, size, moments), len(occupied), (1 << 17) // size)
    slot_cells = [cells[part, 1 : used[part] + 1].copy() for part in range(parts)]
    pick = partial(_rows_outside, members, cuts, slot_cells, window.size)
    return CellMoments(occupied, moments.reshape(len(occupied), size), bool(slots[:, -1].any()), pick)


def _rows_outside(
    members: np.ndarray, cuts: list[int], slot_cells: list[np.ndarray], size: int, cells: np.ndarray
) -> np.ndarray:
    """`members` are the samples' slots, and each part between two cuts has its own cell for each slot."""
    passed = np.zeros(size + 1, np.uint8)
    passed[cells] = 1

    def job(part: int) -> np.ndarray:
        rows = np.empty(cuts[part + 1] - cuts[part], np.int32)
        picked = _pick(members[cuts[part] : cuts[part + 1]], np.append(np.uint8(1), passed[slot_cells[part]]), rows)
        return rows[:picked].astype(np.int64) + cuts[part]

    return np.concatenate(run_jobs(job, len(slot_cells)))


def _flat(data: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The values as they lie in memory, the step from one sample to the next, and that to its last coordinate."""
    dimensions, count = data.shape
    if data.flags.c_contiguous:
        return frozen(data.ravel()), 1, count * (dimensions - 1)
    return frozen(data.ravel("F")), dimensions, dimensions - 1


def _frame(window: CellWindow) -> tuple[float, ...]:
    return *window.origin.tolist(), *window.densities.tolist(), window.slope, *map(float, window.shape)


@inline
def _locate(
    values: np.ndarray,
    stride: int,
    last: int,
    frame: tuple[float, ...],
    first: int,
    count: int,
    offsets: np.ndarray,
    found: np.ndarray,
) -> None:
    """The cells of a block of samples, and their offsets in them. Those outside share the cell after the last."""
    x_origin, y_origin, x_density, y_density, slope, columns, length = frame
    in_place, outside = stride == 1 and count == _BLOCK, columns * length
    if not in_place:
        for at in range(count):
            simd.put(offsets, at, simd.item(values, (first + at) * stride))
            simd.put(offsets, _BLOCK + at, simd.item(values, (first + at) * stride + last))
    for at in range(0, count, 4):
        y = (simd.load(values, first + at + last) if in_place else simd.load(offsets, _BLOCK + at)) - y_origin
        start = simd.splat(offsets, 0.0)
        if last:
            x = (simd.load(values, first + at) if in_place else simd.load(offsets, at)) - x_origin
            u, y = simd.fma(x, x_density, columns / 2), simd.fma(x, slope, y)
            start = simd.where_less(u, 0.0, outside, simd.floor(u) * length)
            simd.store(offsets, at, simd.fma(u - simd.floor(u), 2.0, -1.0))
        v = simd.fma(y, y_density, length / 2)
        cell = simd.where_less(v, 0.0, outside, simd.where_less(v, length, start + simd.floor(v), outside))
        simd.store(found, at, simd.minimum(cell, outside))
        simd.store(offsets, _BLOCK + at, simd.fma(v - simd.floor(v), 2.0, -1.0))


@inline
def _powers(offset: float, weights: np.ndarray, row: int, lanes: tuple[float, ...]) -> tuple[float, float]:
    """A sample's weight times the powers 0 to 7 of its offset, as two vectors."""
    offsets = simd.splat(lanes[0], offset)
    square = offsets * offsets
    low = simd.fma(offsets, lanes[1], lanes[0]) * simd.fma(square, lanes[3], lanes[2])
    if len(weights):
        low = low * simd.item(weights, row)
    return low, low * (square * square)


@inline
def _add(table: np.ndarray, at: int, low: float, high: float) -> None:
    simd.store(table, at, low + simd.load(table, at))
    simd.store(table, at + 4, high + simd.load(table, at + 4))


@bare
def _accumulate(
    values: np.ndarray,
    stride: int,
    last: int,
    frame: tuple[float, ...],
    start: int,
    stop: int,
    offsets: np.ndarray,
    found: np.ndarray,
    weights: np.ndarray,
    power_lanes: np.ndarray,
    slots: np.ndarray,
    cells: np.ndarray,
    table: np.ndarray,
    members: np.ndarray,
) -> int:
    """How many slots were used, or -1 if they ran out."""
    lanes = fours.load(power_lanes, 0, 4)
    used, size = 0, ORDER * (ORDER if last else 1)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        _locate(values, stride, last, frame, first, count, offsets, found)
        for at in range(count):
            cell = simd.item(found, at)
            slot = int64(simd.item(slots, cell))
            if not slot:
                slot = used = used + 1
                if slot == len(cells):
                    return -1
                simd.put(slots, cell, slot)
                simd.put(cells, slot, cell)
                for place in range(slot * size, slot * size + size, 4):
                    simd.store(table, place, simd.splat(table, 0.0))
            simd.put(members, first + at, slot)
        if not last:
            for at in range(count):
                low, high = _powers(simd.item(offsets, _BLOCK + at), weights, first + at, lanes)
                _add(table, ORDER * int64(simd.item(members, first + at)), low, high)
            continue
        for at in range(count):
            low, high = _powers(simd.item(offsets, _BLOCK + at), weights, first + at, lanes)
            place = simd.opaque(size * int64(simd.item(members, first + at)))
            ahead = simd.opaque(size * int64(simd.item(members, first + min(at + _AHEAD, count - 1))))
            along = simd.item(offsets, at)
            for order in range(ORDER):
                simd.prefetch(table, ahead + order * ORDER)
                _add(table, place + order * ORDER, low, high)
                low, high = low * along, high * along
    return used


@bare
def _merge(
    slots: np.ndarray, tables: np.ndarray, cells: np.ndarray, size: int, moments: np.ndarray, start: int, stop: int
) -> None:
    for row in range(start, stop):
        for part in range(len(slots)):
            source = part * tables.shape[1] + size * int64(slots[part, cells[row]])
            for at in range(0, size, 4):
                more = simd.load(tables, source + at)
                simd.store(moments, row * size + at, more + simd.load(moments, row * size + at) if part else more)


@bare
def _pick(members: np.ndarray, passed: np.ndarray, rows: np.ndarray) -> int:
    picked = 0
    for row in range(len(members)):
        if not simd.item(passed, simd.item(members, row)):
            simd.put(rows, picked, row)
            picked += 1
    return picked
