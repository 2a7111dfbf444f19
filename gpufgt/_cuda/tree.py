"""Building the bounding-box tree on the GPU: kernels/tree.cu."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import Kernel, blocks_for, kernel, launch
from gpufgt._layouts.tree import LEAF, Layout

WARP = 32
_WARPS_A_BLOCK = 4
_FIRST_RUN_PAIRS = 1 << 33
_FEWEST_RUN_TARGETS = 1 << 13
_SHORT_RUN_SECONDS = 0.05


def launch_warps(function: Kernel, warps: int, *arguments: Any) -> None:
    """Launch a kernel that gives each of `warps` items a warp."""
    launch(function, blocks_for(warps, _WARPS_A_BLOCK), _WARPS_A_BLOCK * WARP, *arguments)


def in_runs(layout: Layout, *by_target: Array) -> Iterator[list[Array]]:
    """The same rows of each of `by_target`, in runs whose walks are short enough for Ctrl-C to land.

    A walk may meet any share of the points, so runs start as if it met all, and grow while they prove quick.
    """
    start, step = 0, max(_FEWEST_RUN_TARGETS, _FIRST_RUN_PAIRS // (LEAF * len(layout.points)))
    while True:
        began = perf_counter()
        yield [None if array is None else array[start : start + step] for array in by_target]
        start += step
        if start >= len(by_target[0]):
            return
        cupy.cuda.get_current_stream().synchronize()
        if perf_counter() - began < _SHORT_RUN_SECONDS:
            step *= 8


def node_arguments(layout: Layout) -> tuple[Array, int, int]:
    """The `starts`, `levels` and `nodes` that every walk takes."""
    return layout.starts, len(layout.starts), len(layout.single)


def kd_order(points: Array, unit: Array, scales: Array | None, finest: int) -> Array:
    """The rows of `points` in an order where each aligned run of `finest * 2**k` is a cell of a k-d tree.

    Each level is one radix sort, and the host never waits.
    """
    count, dimensions = points.shape
    order, keys = cupy.arange(count, dtype=np.int64), cupy.empty(count, np.uint64)
    span = finest << (blocks_for(count, finest) - 1).bit_length()
    while span > finest:
        arguments = points, dimensions, unit, scales, order, count, span, keys
        launch_warps(kernel("tree", "tree_keys"), blocks_for(count, WARP), *arguments)
        order = order.take(cupy.argsort(keys))
        span //= 2
    return order


def gather_leaves(points: Array, scales: Array | None, order: Array) -> tuple[Array, Array, Array]:
    """The leaves (leaves, d + 1, LEAF) of `points[order]`, and their corners, (d + 1, leaves) each."""
    leaves, rows = blocks_for(len(order), LEAF), points.shape[1] + 1
    results = cupy.empty((leaves, rows, LEAF)), cupy.empty((rows, leaves)), cupy.empty((rows, leaves))
    launch_warps(kernel("tree", "tree_leaves"), leaves, points, rows - 1, scales, order, len(order), leaves, *results)
    return results
