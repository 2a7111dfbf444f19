"""Moments to lattice patches, and patches to Taylor coefficients, one axis at a time.

A row of boxes is swept along x, a plane of rows along y, and the planes along z; the way back is the transpose.
Empty boxes, rows and planes are skipped.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare
from gpufgt._cpu.simd import aligned, fma, item, load, splat, store
from gpufgt._plan.lattice import Lattice
from gpufgt._plan.layout import Neighbourhood, neighbour_offsets
from gpufgt._plan.series import Series


class Sweeps(NamedTuple):
    """A series as the sweeps take it, with one thread's buffers."""

    matrices: np.ndarray
    shifted: np.ndarray
    """(variant, shift, a, g): the x matrix moved right by each number of lanes, so that its sweep stays aligned."""
    blocks: np.ndarray
    depths: np.ndarray
    boxes: tuple[int, int, int]
    widths: tuple[int, int, int]
    box_steps: int
    order_y: int
    line: np.ndarray
    """(c, b, x): one row of boxes, swept along x."""
    plane: np.ndarray
    """(c, y, x): one plane of boxes, swept along x and y."""

    @classmethod
    def of(cls, series: Series) -> "Sweeps":
        (_, order_y, order_z), (_, rows, row) = series.orders, series.lattice.patch_shape
        line, plane = (aligned(order_z * size * row, series.lattice.dtype) for size in (order_y, rows))
        shape = (series.boxes, series.widths, series.box_steps, order_y)
        return cls(series.matrices, _shifted(series), series.blocks, series.depths, *shape, line, plane)


@lru_cache(maxsize=32)
def _shifted(series: Series) -> np.ndarray:
    along_x, lanes = series.matrices[:, 0], simd.VECTOR_BITS // 8 // series.matrices.itemsize
    shape = (len(along_x), lanes, along_x.shape[1], along_x.shape[2] + lanes)
    shifted = aligned(prod(shape), along_x.dtype).reshape(shape)
    for shift in range(lanes):
        shifted[:, shift, :, shift : shift - lanes] = along_x
    return shifted


@bare
def _multiply(
    matrix: np.ndarray,
    matrix_at: tuple[int, int, int],
    source: np.ndarray,
    source_at: tuple[int, int],
    target: np.ndarray,
    target_at: tuple[int, int],
    shape: tuple[int, int, int],
    add: int,
) -> None:
    """`target[r, :n] (+)= sum over p of matrix[r, p] * source[p, :n]`, for `shape = (rows, depth, n)`.

    Each `_at` is a flat offset followed by strides. Four rows by two vectors are done at once; at the edges the
    last row or vector is simply done twice.
    """
    (rows, depth, n), width = shape, simd.lanes(target)
    for i in range(0, n, 2 * width):
        j = i + width if i + width < n else i
        for r0 in range(0, rows, 4):
            r1, r2, r3 = r0 + (r0 + 1 < rows), r0 + 2 * (r0 + 2 < rows), r0 + 3 * (r0 + 3 < rows)
            t0, t1 = target_at[0] + r0 * target_at[1], target_at[0] + r1 * target_at[1]
            t2, t3 = target_at[0] + r2 * target_at[1], target_at[0] + r3 * target_at[1]
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(target, 0)
            if add:
                a0, a1, a2, a3 = (
                    load(target, t0 + i),
                    load(target, t1 + i),
                    load(target, t2 + i),
                    load(target, t3 + i),
                )
                b0, b1, b2, b3 = (
                    load(target, t0 + j),
                    load(target, t1 + j),
                    load(target, t2 + j),
                    load(target, t3 + j),
                )
            for p in range(depth):
                at, entry = source_at[0] + p * source_at[1], matrix_at[0] + p * matrix_at[2]
                a, b = load(source, at + i), load(source, at + j)
                m0, m1 = item(matrix, entry + r0 * matrix_at[1]), item(matrix, entry + r1 * matrix_at[1])
                m2, m3 = item(matrix, entry + r2 * matrix_at[1]), item(matrix, entry + r3 * matrix_at[1])
                a0, a1, a2, a3 = fma(a, m0, a0), fma(a, m1, a1), fma(a, m2, a2), fma(a, m3, a3)
                b0, b1, b2, b3 = fma(b, m0, b0), fma(b, m1, b1), fma(b, m2, b2), fma(b, m3, b3)
            store(target, t0 + i, a0)
            store(target, t0 + j, b0)
            store(target, t1 + i, a1)
            store(target, t1 + j, b1)
            store(target, t2 + i, a2)
            store(target, t2 + j, b2)
            store(target, t3 + i, a3)
            store(target, t3 + j, b3)


def to_patches(table: np.ndarray, used: np.ndarray, sweeps: Sweeps, patches: np.ndarray) -> None:
    """Add the moments of the `used` boxes to their tiles' `patches`, which are (tiles, columns, z, y, x)."""
    _to_patches(table, used, *sweeps, patches.reshape(-1), patches.shape)


@bare
def _to_patches(
    table: np.ndarray,
    used: np.ndarray,
    matrices: np.ndarray,
    shifted: np.ndarray,
    blocks: np.ndarray,
    depths: np.ndarray,
    boxes: tuple[int, int, int],
    widths: tuple[int, int, int],
    box_steps: int,
    order_y: int,
    line: np.ndarray,
    plane: np.ndarray,
    patches: np.ndarray,
    shape: tuple[int, int, int, int, int],
) -> None:
    (tiles, columns, planes, rows, row), width = shape, simd.lanes(line)
    stride, per_axis, area = matrices.shape[3], matrices.shape[2] * matrices.shape[3], rows * row
    step_x, per_shift = shifted.shape[3], shifted.shape[2] * shifted.shape[3]
    for patch in range(tiles * columns):
        box, column = patch // columns * boxes[0] * boxes[1] * boxes[2], patch % columns
        for k in range(boxes[2]):
            plane_used = 0
            for j in range(boxes[1]):
                line_used = 0
                for i in range(boxes[0]):
                    box += 1
                    if not item(used, box - 1):
                        continue
                    line_used += 1
                    left, shift = i * box_steps & -width, i * box_steps & (width - 1)
                    for block in range(len(blocks)):
                        at = (((box - 1) * columns + column) * len(blocks) + block) * 8
                        a0, a1, a2, a3 = (
                            item(table, at),
                            item(table, at + 1),
                            item(table, at + 2),
                            item(table, at + 3),
                        )
                        at += 4
                        b0, b1, b2, b3 = (
                            item(table, at),
                            item(table, at + 1),
                            item(table, at + 2),
                            item(table, at + 3),
                        )
                        x = shift * per_shift + item(blocks, 3 * block) * step_x
                        to = (
                            item(blocks, 3 * block + 2) * order_y + item(blocks, 3 * block + 1)
                        ) * row + left
                        g = 0
                        while g < shift + widths[0]:
                            x0, x1 = load(shifted, x + g), load(shifted, x + step_x + g)
                            x2, x3 = load(shifted, x + 2 * step_x + g), load(shifted, x + 3 * step_x + g)
                            a = fma(x0, a0, fma(x1, a1, fma(x2, a2, x3 * a3)))
                            b = fma(x0, b0, fma(x1, b1, fma(x2, b2, x3 * b3)))
                            store(line, to + g, a + load(line, to + g))
                            store(line, to + row + g, b + load(line, to + row + g))
                            g += width
                if line_used:
                    plane_used += 1
                    for c in range(len(depths)):
                        start, depth = c * order_y * row, np.int64(depths[c])
                        rows_at, sizes = (c * area + j * box_steps * row, row), (widths[1], depth, row)
                        _multiply(
                            matrices, (per_axis, 1, stride), line, (start, row), plane, rows_at, sizes, row
                        )
                        for g in range(start, start + depth * row, width):
                            store(line, g, splat(line, 0))
            if plane_used:
                planes_at, sizes = (
                    ((patch * planes + k * box_steps) * area, area),
                    (widths[2], len(depths), area),
                )
                _multiply(
                    matrices, (2 * per_axis, 1, stride), plane, (0, area), patches, planes_at, sizes, row
                )
                for g in range(0, len(plane), width):
                    store(plane, g, splat(plane, 0))


def gather(around: Neighbourhood, which: slice, lattice: Lattice, gathered: np.ndarray) -> None:
    """Fill `gathered` with the lattice over each of the target tiles `which`: the sum of the patches near it."""
    gathered.fill(0)
    offsets = neighbour_offsets(lattice.dims) * lattice.steps
    for patches, neighbours in around:
        _add_overlaps(patches, neighbours[which], offsets, gathered)


@bare
def _add_overlaps(
    patches: np.ndarray, neighbours: np.ndarray, offsets: np.ndarray, gathered: np.ndarray
) -> None:
    (tiles, columns, planes, rows, row), width = gathered.shape, simd.lanes(gathered)
    for tile in range(tiles):
        for side in range(len(offsets)):
            other = neighbours[tile, side]
            if other < 0:
                continue
            dx, dy, dz = offsets[side, 0], offsets[side, 1], offsets[side, 2]
            shift = (((other - tile) * columns * planes - dz) * rows - dy) * row - dx
            for column in range(columns):
                for z in range(dz * (dz > 0), planes + dz * (dz < 0)):
                    for y in range(dy * (dy > 0), rows + dy * (dy < 0)):
                        start = (((tile * columns + column) * planes + z) * rows + y) * row
                        at, end = start + dx * (dx > 0), start + row + dx * (dx < 0)
                        while at < end:
                            store(gathered, at, load(gathered, at) + load(patches, at + shift))
                            at += width


def to_taylor(
    gathered: np.ndarray, starts: np.ndarray, variants: int, sweeps: Sweeps, table: np.ndarray
) -> None:
    """Fill `table` for the boxes that hold points, which are those where `starts` rises."""
    _to_taylor(gathered.reshape(-1), gathered.shape, starts, variants, *sweeps, table)


@bare
def _to_taylor(
    gathered: np.ndarray,
    shape: tuple[int, int, int, int, int],
    starts: np.ndarray,
    variants: int,
    matrices: np.ndarray,
    shifted: np.ndarray,
    blocks: np.ndarray,
    depths: np.ndarray,
    boxes: tuple[int, int, int],
    widths: tuple[int, int, int],
    box_steps: int,
    order_y: int,
    line: np.ndarray,
    plane: np.ndarray,
    table: np.ndarray,
) -> None:
    (tiles, columns, planes, rows, row), width = shape, simd.lanes(line)
    stride, per_axis, area = matrices.shape[3], matrices.shape[2] * matrices.shape[3], rows * row
    step_x, per_shift = shifted.shape[3], shifted.shape[2] * shifted.shape[3]
    outputs, zero, replace = columns * variants, splat(line, 0), tiles * 0
    for job in range(tiles * outputs):
        tile, output = job // outputs, job % outputs
        along_x = output % variants * 3 * per_axis
        for k in range(boxes[2]):
            first = (tile * boxes[2] + k) * boxes[1] * boxes[0]
            if item(starts, first) == item(starts, first + boxes[1] * boxes[0]):
                continue
            planes_at, sizes = (
                ((job // variants * planes + k * box_steps) * area, area),
                (len(depths), widths[2], area),
            )
            _multiply(
                matrices,
                (along_x + 2 * per_axis, stride, 1),
                gathered,
                planes_at,
                plane,
                (0, area),
                sizes,
                replace,
            )
            for j in range(boxes[1]):
                if item(starts, first + j * boxes[0]) == item(starts, first + (j + 1) * boxes[0]):
                    continue
                for c in range(len(depths)):
                    rows_at, sizes = (
                        (c * area + j * box_steps * row, row),
                        (np.int64(depths[c]), widths[1], row),
                    )
                    line_at = (c * order_y * row, row)
                    _multiply(
                        matrices,
                        (along_x + per_axis, stride, 1),
                        plane,
                        rows_at,
                        line,
                        line_at,
                        sizes,
                        replace,
                    )
                for i in range(boxes[0]):
                    box = first + j * boxes[0] + i
                    if item(starts, box) == item(starts, box + 1):
                        continue
                    left, shift = i * box_steps & -width, i * box_steps & (width - 1)
                    for block in range(len(blocks)):
                        x = (output % variants * width + shift) * per_shift + item(blocks, 3 * block) * step_x
                        at = (
                            item(blocks, 3 * block + 2) * order_y + item(blocks, 3 * block + 1)
                        ) * row + left
                        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
                        g = 0
                        while g < shift + widths[0]:
                            a, b = load(line, at + g), load(line, at + row + g)
                            x0, x1 = load(shifted, x + g), load(shifted, x + step_x + g)
                            x2, x3 = load(shifted, x + 2 * step_x + g), load(shifted, x + 3 * step_x + g)
                            a0, a1, a2, a3 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2), fma(a, x3, a3)
                            b0, b1, b2, b3 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2), fma(b, x3, b3)
                            g += width
                        to = ((box * outputs + output) * len(blocks) + block) * 8
                        store(table, to, simd.totals(a0, a1, a2, a3))
                        store(table, to + 4, simd.totals(b0, b1, b2, b3))
