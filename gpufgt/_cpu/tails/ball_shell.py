"""A batch of sources that lie in some of a packet's balls, against each of its targets.

With c the packet's middle and e the batch's,

    |t - s|^2 = |s - c|^2 + (|t - e|^2 - |e - c|^2) - 2 (t - c).(s - e).

The last term is small, since both boxes are. So sources are sorted into bins by the first term, less their squared
radius. A target reads those that are surely inside from running sums, and tests only the narrow window that the last
term leaves in doubt. In a plane, n targets then cost n^(4/3) where testing the whole shell would cost n^(3/2).
"""

from typing import NamedTuple

import numpy as np

from gpufgt._cpu import simd, wide
from gpufgt._cpu.jit import bare
from gpufgt._layouts.tails import LEAF

HALF = LEAF // 2
"""So many points fill four registers."""
PACKET = 1024 + 8
"""Room for a packet's targets. The odd length keeps rows out of each other's cache sets."""
BATCH = 1024
"""A batch is summed once it has this many sources, at the latest."""
_ROW = BATCH + LEAF + HALF + 8
_IN_A_BIN = 4
_BINS = _ROW // _IN_A_BIN + 2
_MARGIN = 1e-12  # of the squares that make up a key, for their rounding


class Batch(NamedTuple):
    """Scratch space. A record is a polynomial about the packet's middle: its value, the pull q, and each q x."""

    places: np.ndarray
    keys: np.ndarray
    """The squared distance from the packet's middle, less the squared radius."""
    box: np.ndarray
    """The low corner, then the high."""
    bins: np.ndarray
    firsts: np.ndarray
    """Where each bin starts."""
    records: np.ndarray
    """For each bin, the sum over the bins before it."""
    sources: np.ndarray
    """In the order of their bins: rows of coordinates, sharpness, weight and place."""
    windows: np.ndarray
    """Each target's first bin in doubt, then each target's first bin that is out."""


def new_batch(dimensions: int, record: int) -> Batch:
    places, bins, firsts, windows = (np.empty(size, np.int64) for size in (_ROW, _ROW, _BINS, 2 * PACKET))
    keys, box = np.empty(_ROW), np.empty(2 * dimensions)
    records, sources = np.empty((_BINS, record)), np.empty((dimensions + 3, _ROW))
    return Batch(places, keys, box, bins, firsts, records, sources, windows)


@bare
def add_batch(
    points: np.ndarray,
    weights: np.ndarray,
    unit: np.ndarray,
    factors: np.ndarray,
    limit: float,
    curvature: float,
    batch: Batch,
    count: int,
    sorting: bool,
    excluding: bool,
    packet: np.ndarray,
    size: int,
    middle: np.ndarray,
    shift: bool,
    sums: np.ndarray,
) -> None:
    """Add `count` sources to the `sums` of `size` targets, which hold a record and then four lanes for each result."""
    places, keys, box, bins, firsts, records, sources, windows = batch
    dimensions, record, stride = len(unit), records.shape[1], sums.shape[1]
    least, scale, largest, last = 0.0, 0.0, 0.0, count // _IN_A_BIN * sorting + 1
    if sorting:
        simd.store(keys, count, wide.full(HALF, simd.item(keys, 0)))
        lows = highs = wide.load(keys, 0, HALF)
        for source in range(HALF, count, HALF):
            simd.short_loop()
            values = wide.load(keys, source, HALF)
            lows, highs = simd.minimum(lows, values), simd.maximum(highs, values)
        least, most = simd.smallest(lows), simd.largest(highs)
        scale, largest = (last - 0.5) / max(most - least, 1e-30), max(-least, most)
    for number in range(last + 1):
        simd.short_loop()
        simd.put(firsts, number, 0)
        for part in range(number * record, (number + 1) * record, 4):
            simd.short_loop()
            simd.store(records, part, simd.splat(records, 0.0))
    for source in range(count if sorting else 0):
        simd.short_loop()
        number = int((simd.item(keys, source) - least) * scale)
        simd.put(bins, source, number)
        simd.put(firsts, number, simd.item(firsts, number) + 1)
    total = 0
    for number in range(last + 1):  # For now, each bin's end.
        simd.short_loop()
        total += simd.item(firsts, number)
        simd.put(firsts, number, total)

    for source in range(count):
        place, slot, number = simd.item(places, source), source, 0
        at = place + (place & -LEAF) * dimensions
        sharpness, weight = simd.item(points, at + dimensions * LEAF), simd.item(weights, place)
        if sorting:
            number = simd.item(bins, source)
            slot = simd.item(firsts, number) - 1
            simd.put(firsts, number, slot)
        pull, square, entry = weight * sharpness if curvature else weight, 0.0, (number + 1) * record
        for axis in range(dimensions):
            simd.short_loop()
            value = simd.item(points, at + axis * LEAF)
            simd.put(sources, axis * _ROW + slot, value)
            if sorting:
                offset = (value - simd.item(middle, axis)) * simd.item(unit, axis)
                square += offset * offset
                simd.put(records, entry + 2 + axis, simd.item(records, entry + 2 + axis) + pull * offset)
        if sorting:
            simd.put(records, entry, simd.item(records, entry) + (weight - curvature * pull * square))
            simd.put(records, entry + 1, simd.item(records, entry + 1) + pull)
        simd.put(sources, dimensions * _ROW + slot, sharpness)
        simd.put(sources, (dimensions + 1) * _ROW + slot, weight)
        if excluding:
            simd.put(sources, (dimensions + 2) * _ROW + slot, place)
    # A window is read in whole vectors. Past the end, sources are infinitely sharp, and never inside.
    for row in range(dimensions + 1):
        simd.short_loop()
        simd.store(sources, row * _ROW + count, wide.full(HALF, np.inf if row == dimensions else 0.0))
    for part in range(record, (last + 1) * record, 4):
        simd.short_loop()
        wide.add_to(records, part, simd.load(records, part - record))

    for member in range(0, size if sorting else 0, 8):
        edge = doubt = extent = wide.full(8, 0.0)
        for axis in range(dimensions):
            simd.short_loop()
            low, high, here = simd.item(box, axis), simd.item(box, dimensions + axis), simd.item(middle, axis)
            there, factor = low + (high - low) / 2, simd.item(factors, axis)
            offset = wide.load(packet, axis * PACKET + member, 8) - here
            edge += offset * factor * (2 * (there - here) - offset)
            doubt += simd.maximum(offset, 0.0 - offset) * (2 * factor * max(high - there, there - low))
            extent = wide.add_square(
                extent, simd.maximum(offset, 0.0 - offset) + (abs(there - here) + high - low), factor
            )
        doubt += (extent + largest) * _MARGIN
        edge -= least
        # Beside a far outlier these may be NaN, and the window is then the whole batch.
        simd.store(windows, member, simd.minimum(simd.maximum((edge - doubt) * scale, 0.0), last))
        simd.store(windows, PACKET + member, simd.maximum(simd.minimum((edge + doubt) * scale + 1.0, last), 0.0))

    for member in range(size):
        start, stop = 0, count
        if sorting:
            number = simd.item(windows, member)
            start, stop = simd.item(firsts, number), simd.item(firsts, simd.item(windows, PACKET + member))
            for part in range(0, record, 4):
                simd.short_loop()
                wide.add_to(sums, member * stride + part, simd.load(records, number * record + part))
        for source in range(start, stop, HALF):
            squares = wide.full(HALF, 0.0)
            for axis in range(dimensions):
                simd.short_loop()
                offsets = wide.load(sources, axis * _ROW + source, HALF) - simd.item(packet, axis * PACKET + member)
                squares = wide.add_square(squares, offsets, simd.item(factors, axis))
            squares *= wide.load(sources, dimensions * _ROW + source, HALF)
            terms = wide.load(sources, (dimensions + 1) * _ROW + source, HALF)
            if curvature:
                terms *= 1.0 - curvature * squares
            terms = wide.where_at_most(squares, limit, terms)
            if excluding:
                gaps = wide.load(sources, (dimensions + 2) * _ROW + source, HALF)
                gaps -= simd.item(packet, dimensions * PACKET + member)
                terms = wide.where_at_most(0.0 - gaps * gaps, -0.5, terms)
            wide.add_to(sums, member * stride + record, wide.fold(terms))
            for axis in range(dimensions * shift):
                simd.short_loop()
                offsets = wide.load(sources, axis * _ROW + source, HALF) - simd.item(packet, axis * PACKET + member)
                wide.add_to(sums, member * stride + record + 4 + 4 * axis, wide.fold(terms * offsets))
