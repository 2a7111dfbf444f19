"""The last step of tilted interpolation on the CPU: from a cell's nodes to its targets, 16 at a time."""

from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import inline, jit
from gpufgt._layouts.tails import LEAF, MAX_DRIFT


@jit
def interpolate_leaves(
    leaves: np.ndarray,
    rows: np.ndarray,
    unit: np.ndarray,
    numbers: np.ndarray,
    centres: np.ndarray,
    halves: np.ndarray,
    tilts: np.ndarray,
    cell_leaves: int,
    chosen: np.ndarray,
    nodes: np.ndarray,
    scaling: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    dimensions, order, (_, columns, size) = len(unit), len(nodes), values.shape
    offsets, basis = np.empty((dimensions, LEAF)), np.empty((dimensions, order, LEAF))
    partial, sums = np.empty((size // order, 16)), np.empty((columns, LEAF))
    for piece in range(start, stop):
        cell = chosen[piece // cell_leaves]
        leaf = numbers[cell] * cell_leaves + piece % cell_leaves
        if leaf >= len(leaves):
            continue
        for axis in range(dimensions):
            for lane in range(0, LEAF, 4):
                place = simd.load(leaves, (leaf * (dimensions + 1) + axis) * LEAF + lane)
                offset = (place - centres[cell, axis]) * unit[axis]
                simd.store(offsets, axis * LEAF + lane, offset)
                _lagrange_basis(offset * (1 / halves[cell, axis]), nodes, scaling, basis, axis * order * LEAF + lane)
        for column in range(columns):
            for lane in range(0, LEAF, 16):
                _contract(values, (cell * columns + column) * size, basis, lane, partial)
                for part in range(0, 16, 4):
                    simd.store(sums, column * LEAF + lane + part, simd.load(partial, part))
        for lane in range(min(LEAF, len(rows) - leaf * LEAF)):
            row, value = rows[leaf * LEAF + lane], tilts[cell, 0] + np.log2(sums[0, lane])
            for axis in range(dimensions):
                value += offsets[axis, lane] * (2 * tilts[cell, 1 + axis] - offsets[axis, lane])
            for axis in range(columns - 1):
                drift = sums[1 + axis, lane] / sums[0, lane]
                out[row, 1 + axis] = tilts[cell, 1 + axis] + drift - offsets[axis, lane]
                if abs(drift) > MAX_DRIFT * sums[0, lane]:
                    value = np.nan
            out[row, 0] = value


@inline
def _lagrange_basis(z: Any, nodes: np.ndarray, scaling: np.ndarray, basis: np.ndarray, at: int) -> None:
    before = after = simd.splat(basis, 1.0)
    for node in range(len(nodes)):
        simd.store(basis, at + node * LEAF, before * simd.item(scaling, node))
        before *= z - simd.item(nodes, node)
    for node in range(len(nodes) - 1, -1, -1):
        simd.store(basis, at + node * LEAF, after * simd.load(basis, at + node * LEAF))
        after *= z - simd.item(nodes, node)


@inline
def _contract(values: np.ndarray, first: int, basis: np.ndarray, lane: int, partial: np.ndarray) -> None:
    """Leave in `partial[0]` the interpolant at 16 targets, summing out one axis at a time from the last."""
    dimensions, order, lines = basis.shape[0], basis.shape[1], len(partial)
    for axis in range(dimensions - 1, -1, -1):
        for line in range(lines):
            a = b = c = d = simd.splat(basis, 0.0)
            at = axis * order * LEAF + lane
            if axis == dimensions - 1:
                for node in range(order):
                    value = simd.item(values, first + line * order + node)
                    a, b = a + simd.load(basis, at) * value, b + simd.load(basis, at + 4) * value
                    c, d = c + simd.load(basis, at + 8) * value, d + simd.load(basis, at + 12) * value
                    at += LEAF
            else:
                for node in range(line * order, line * order + order):
                    a += simd.load(basis, at) * simd.load(partial, node * 16)
                    b += simd.load(basis, at + 4) * simd.load(partial, node * 16 + 4)
                    c += simd.load(basis, at + 8) * simd.load(partial, node * 16 + 8)
                    d += simd.load(basis, at + 12) * simd.load(partial, node * 16 + 12)
                    at += LEAF
            simd.store(partial, line * 16, a)
            simd.store(partial, line * 16 + 4, b)
            simd.store(partial, line * 16 + 8, c)
            simd.store(partial, line * 16 + 12, d)
        lines //= order
