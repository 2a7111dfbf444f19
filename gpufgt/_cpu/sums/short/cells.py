"""Cells for the pairs of a short call: a plain grid over the sources, along as few axes as pay."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare
from gpufgt._cpu.simd import item, put
from gpufgt._cpu.sums.partition import SLACK
from gpufgt._layouts.sums import Buckets


@dataclass(frozen=True, eq=False)
class PlainCells:
    """A point outside the grid goes to the nearest cell. Every row ends in an empty cell, which keeps rows apart."""

    axes: np.ndarray
    """A row for each axis that is cut: its number, its cells in a bandwidth, its last cell and its stride."""
    buckets: int
    offsets: np.ndarray
    """As in `Cells.row_offsets`."""

    @classmethod
    def of(cls, counts: dict[int, int], spans: tuple[int, ...]) -> "PlainCells":
        """`counts` has the cells, three or more, along some axes. The sources span so many bandwidths."""
        lengths = [count + 1 for count in counts.values()]
        strides = [math.prod(lengths[:k]) for k in range(len(lengths))]
        axes = [(axis, n / spans[axis], n - 1, step) for (axis, n), step in zip(counts.items(), strides, strict=True)]
        offsets = [sum(row) - 1 for row in product(*((-step, 0, step) for step in strides[1:]))]
        return cls(np.array(axes), 1 << (math.prod(lengths) - 1).bit_length(), np.array(offsets))

    def sort(self, points: np.ndarray, frame: np.ndarray) -> Buckets:
        """`frame` (2, d) holds the lowest source and the bandwidth."""
        order, starts = np.zeros(len(points) + SLACK, np.int32), np.zeros(self.buckets + 1, np.int32)
        _sort(points, frame, self.axes, np.zeros(len(points), np.int32), order, starts)
        return Buckets(order, starts)

    def pairs(self, sources: Buckets, targets: Buckets) -> int:
        """How many a sum would take."""
        return _count_pairs(sources.starts, targets.starts, self.offsets)


@bare
def _sort(
    points: np.ndarray, frame: np.ndarray, axes: np.ndarray, keys: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> None:
    count, dims = points.shape
    for k in range(len(axes)):
        axis, last, stride = int(item(axes, 4 * k)), item(axes, 4 * k + 2), int(item(axes, 4 * k + 3))
        low, scale = item(frame, axis), item(axes, 4 * k + 1) / item(frame, dims + axis)
        for i in range(count):
            simd.short_loop()
            place = (item(points, i * dims + axis) - low) * scale
            place = place if place > 0 else 0.0
            put(keys, i, item(keys, i) + stride * int(place if place < last else last))
    for i in range(count):
        simd.short_loop()
        put(starts, item(keys, i), item(starts, item(keys, i)) + 1)
    for bucket in range(1, len(starts)):
        simd.short_loop()
        put(starts, bucket, item(starts, bucket) + item(starts, bucket - 1))
    for i in range(count - 1, -1, -1):  # Each bucket's end moves back to its start.
        simd.short_loop()
        position = item(starts, item(keys, i)) - 1
        put(starts, item(keys, i), position)
        put(order, position, i)


@bare
def _count_pairs(source_starts: np.ndarray, target_starts: np.ndarray, offsets: np.ndarray) -> int:
    buckets, pairs = len(source_starts) - 1, 0
    for bucket in range(buckets):
        targets = item(target_starts, bucket + 1) - item(target_starts, bucket)
        for run in range(len(offsets) if targets else 0):
            simd.short_loop()
            low = bucket + item(offsets, run)
            if low > -3:
                pairs += targets * (item(source_starts, min(low + 3, buckets)) - item(source_starts, max(low, 0)))
    return pairs
