"""Moments to lattice patches, and patches to Taylor coefficients, with one launch for each axis."""

from functools import cache
from math import prod
from typing import NamedTuple

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch
from gpufgt._plan.lattice import Lattice
from gpufgt._plan.layout import Neighbourhood
from gpufgt._plan.series import BLOCK, Series

_THREADS = 128


class Tables(NamedTuple):
    """A series as the kernels take it. translate.cu and boxes.cuh describe the arrays."""

    rows: Array
    places: Array
    matrix: Array
    band: np.ndarray
    lines: int
    """How many pairs of orders along z and y are in use."""
    edges_y: Array
    edges_z: Array


def tables_of(series: Series) -> Tables:
    """The series' tables on the current card, uploaded once."""
    return _upload(series, cupy.cuda.runtime.getDevice())


@cache  # Never dropped, since kernels on any stream may still be reading them.
def _upload(series: Series, card: int) -> Tables:
    along_x, along_y, _ = series.blocks.T
    firsts = np.flatnonzero(along_x == 0)
    rows = np.stack([np.append(firsts[1:], len(along_x)), along_y[firsts]], axis=1)
    places = np.stack([BLOCK[1] * (np.cumsum(along_x == 0) - 1), along_x], axis=1)
    width, orders = series.widths[0], max(series.orders)
    matrix = np.zeros((2, width, orders + -orders % 4), series.lattice.dtype)
    matrix[:, :, :orders] = series.matrices[:2, 0, :, :width].transpose(0, 2, 1)
    edges = np.append(0, np.cumsum(series.depths))
    tables = Tables(
        rows=cupy.asarray(rows, np.int32, order="C"),
        places=cupy.asarray(places, np.int32, order="C"),
        matrix=cupy.asarray(matrix),
        band=np.array([series.boxes[0], series.box_steps, width, matrix.shape[2]], np.int32),
        lines=int(edges[-1]) if series.lattice.dims > 1 else 1,
        edges_y=cupy.asarray(edges, np.int32),
        edges_z=cupy.asarray(np.array([0, series.orders[2]], np.int32)),
    )
    cupy.cuda.get_current_stream().synchronize()  # Later calls may be on other streams.
    return tables


def sweep_bytes(series: Series) -> int:
    """The memory that the sweeps of one output of one tile take, its patch included."""
    (planes, rows, length), (_, box_rows, box_planes) = series.lattice.patch_shape, series.boxes
    lines = box_planes * (box_rows * int(series.depths.sum()) + series.orders[2] * rows) + planes * rows
    return lines * length * series.lattice.dtype.itemsize


def to_patches(table: Array, starts: Array, series: Series, patches: Array) -> None:
    """Turn the moments in `table` into `patches`, (tiles, columns, z, y, x).

    `table[0]` is (boxes, columns, terms). For float64 work, `table[1]` holds its rounding errors.
    `starts` counts the sources before each box.
    """
    tables, dtype, dims = tables_of(series), patches.dtype, series.lattice.dims
    (tiles, columns, planes, rows, length), (boxes, box_rows, box_planes) = patches.shape, series.boxes
    matrix, slabs, sheets = (tables.matrix, tables.band), tiles * columns * box_planes, series.orders[2]

    lines = patches if dims == 1 else cupy.empty(slabs * box_rows * tables.lines * length, dtype)
    launch(
        kernel("translate", "moments_to_lines", dtype),
        (slabs * box_rows, len(tables.rows)),
        length + -length % 32,
        *(table[0], table[1] if len(table) > 1 else None, columns, box_planes * box_rows),
        *(tables.rows, len(series.blocks), *matrix, starts, tables.lines, length, lines),
        shared_bytes=boxes * BLOCK[1] * series.orders[0] * dtype.itemsize,
    )
    if dims == 1:
        return

    def sweep(source: Array, axis: int, edges: Array, shape: tuple[int, int, int], target: Array) -> None:
        roles = (box_planes if axis == 1 else 1, columns, boxes**axis)
        launch(
            kernel("translate", "sweep_to_lattice", dtype),
            (tiles * columns * roles[0], blocks_for(prod(shape) // 4, _THREADS)),
            _THREADS,
            *(source, edges, *shape, *matrix, roles, starts, target),
        )

    by_plane = patches if dims == 2 else cupy.empty(slabs * sheets * rows * length, dtype)
    sweep(lines, 1, tables.edges_y, (sheets, rows, length), by_plane)
    if dims == 3:
        sweep(by_plane, 2, tables.edges_z, (1, planes, rows * length), patches)


def gather(around: Neighbourhood, which: slice, lattice: Lattice, columns: int) -> Array:
    """The lattice over each of the target tiles `which`: the sum of the patches near it. Read-only."""
    tiles = which.stop - which.start
    if tiles == len(around) == 1:
        patches, neighbours = around[0][0], around[0][1][which.start].tolist()
        own = neighbours.pop(len(neighbours) // 2)
        if max(neighbours) < 0 <= own:
            return patches[own : own + 1]
    shape = lattice.patch_shape
    gathered = (cupy.empty if around else cupy.zeros)((tiles, columns, *shape), lattice.dtype)
    for number, (patches, table) in enumerate(around):
        launch(
            kernel("translate", "gather_patches", lattice.dtype),
            (tiles * columns, blocks_for(prod(shape), 256)),
            256,
            *(patches, cupy.asarray(table[which], order="C"), columns, *shape),
            *(lattice.steps, lattice.steps + 2 * lattice.pad, number > 0, gathered),
        )
    return gathered


def to_taylor(gathered: Array, variants: int, series: Series, starts: Array | None) -> Array:
    """The Taylor coefficients, (boxes, outputs, terms). With `starts`, only of the boxes where that rises."""
    tables, dtype, dims = tables_of(series), gathered.dtype, series.lattice.dims
    (tiles, columns, planes, rows, length), (boxes, box_rows, box_planes) = gathered.shape, series.boxes
    matrix, outputs, sheets = (tables.matrix, tables.band), columns * variants, series.orders[2]

    def sweep(source: Array, axis: int, edges: Array, orders: int, shape: tuple[int, int, int]) -> Array:
        slabs, size = box_planes if axis == 1 else 1, boxes * orders * shape[2]
        target = cupy.empty(tiles * outputs * slabs * size, dtype)
        # Until the first sweep, a column's value and derivatives are all the same lattice.
        roles = (slabs, outputs, variants, 1 + axis, variants if axis == dims - 1 else 1, boxes**axis)
        launch(
            kernel("translate", "sweep_from_lattice", dtype),
            (tiles * outputs * slabs, blocks_for(size // 4, _THREADS)),
            _THREADS,
            *(source, edges, *shape, *matrix, roles, starts, target),
        )
        return target

    swept = gathered
    if dims > 2:
        swept = sweep(swept, 2, tables.edges_z, sheets, (1, planes, rows * length))
    if dims > 1:
        swept = sweep(swept, 1, tables.edges_y, tables.lines, (sheets, rows, length))
    table = cupy.empty((tiles * prod(series.boxes), outputs, series.terms), dtype)
    launch(
        kernel("translate", "lines_to_taylor", dtype),
        (tiles * outputs * box_planes * box_rows, blocks_for(boxes * len(series.blocks), _THREADS)),
        _THREADS,
        *(swept, tables.lines, length, outputs, variants, variants if dims == 1 else 1, box_planes * box_rows),
        *(tables.places, len(series.blocks), *matrix, starts, table),
    )
    return table
