"""Tilted interpolation on the CPU. `gpufgt.transform.tails.tilted` explains the method and its symbols."""

import math
from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import inline, jit
from gpufgt._cpu.tails.tilted_targets import interpolate_leaves
from gpufgt._cpu.tails.tree import NOTHING, child_entry, power_above, unpack
from gpufgt._layouts.tails import (
    FANOUT,
    LEAF,
    PRUNE_PARTS,
    STACK,
    WORST_MISS,
    Interpolation,
    LogMasses,
    TiltedCells,
    TreeGeometry,
)
from gpufgt._threads import run_chunks, run_jobs

_BLOCK = 128  # sources whose factors stay in the first-level cache
_TERMS_AT_ONCE = 3_000_000_000  # a fraction of a second, even if every source matters to every cell
_POINT_PARTS = 2048  # like PRUNE_PARTS, for single sources


def sample_cells(
    tree: TreeGeometry, masses: LogMasses, unit: np.ndarray, cells: TiltedCells, rule: Interpolation
) -> tuple[np.ndarray, np.ndarray]:
    count = len(cells.centres)
    accepted, values = (np.empty(count, np.bool_), np.empty((count, rule.columns, len(rule.nodes) ** len(unit))))
    slopes = NOTHING if masses.slopes is None else masses.slopes.reshape(-1)
    sources = tree.points, tree.low, tree.high, tree.starts, masses.points, masses.nodes, slopes, unit
    settings = rule.nodes, rule.slack, rule.rounding, rule.budget
    step = max(1, min(count // 16, _TERMS_AT_ONCE // len(masses.points) // max(values[0].size, 256)))

    def scratch() -> tuple[np.ndarray, np.ndarray]:
        dtype = np.dtype(np.float32 if rule.in_float32 else np.float64)
        factors = simd.aligned((len(unit) * len(rule.nodes) + 2) * _BLOCK, dtype, zeroed=False)
        return np.empty(len(masses.points), np.int32), factors

    def job(piece: int, arrays: tuple[np.ndarray, np.ndarray]) -> None:
        rows = slice(piece * step, (piece + 1) * step)
        places = cells.centres[rows], cells.halves[rows], cells.tilts[rows]
        arguments = *sources, *places, accepted[rows], values[rows], *settings, *arrays
        _sample_cells(*arguments)

    run_jobs(job, -(-count // step), scratch)
    return accepted, values


def interpolate_cells(
    leaves: np.ndarray,
    order: np.ndarray,
    unit: np.ndarray,
    cells: TiltedCells,
    rule: Interpolation,
    accepted: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    chosen = np.flatnonzero(accepted)
    arrays = leaves, order, unit, *cells[:4], cells.leaves, chosen, rule.nodes, rule.scaling, values, out
    chunk = max(1, 200_000 // values[0].size)
    run_chunks(lambda start, stop: interpolate_leaves(*arrays, start, stop), len(chosen) * cells.leaves, chunk)


@jit
def _sample_cells(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    starts: np.ndarray,
    log_weights: np.ndarray,
    log_masses: np.ndarray,
    slopes: np.ndarray,
    unit: np.ndarray,
    centres: np.ndarray,
    halves: np.ndarray,
    tilts: np.ndarray,
    accepted: np.ndarray,
    values: np.ndarray,
    nodes: np.ndarray,
    slack: float,
    rounding: float,
    budget: float,
    kept: np.ndarray,
    factors: np.ndarray,
) -> None:
    tree = points, low, high, starts, log_weights, log_masses, slopes, unit
    for cell in range(len(centres)):
        centre, half, tilt = centres[cell], halves[cell], tilts[cell]
        found = _assess(tree, centre, half, tilt, len(nodes), slack, rounding, budget, kept)
        accepted[cell] = found >= 0
        if found >= 0:
            _sample(points, log_weights, unit, centre, half, tilt, nodes, kept[:found], factors, values[cell])


@inline
def _absolute(value: Any) -> Any:
    return simd.maximum(value, 0.0 - value)


@inline
def _relative_miss(y: Any, order: int, scale: float) -> Any:
    """The error of interpolating 2^(y z) on |z| <= 1, over 2^y. `scale` is 2 (ln 2 / 2)^order / order!."""
    y = simd.minimum(y, 64.0)
    fourth = (y * y) * (y * y)
    miss = scale * simd.rough_exp2(y * (y * (math.log(2) / (4 * order + 4)) + (2 / (order + 1) - 1)))
    for _ in range(order // 4):
        miss *= fourth
    return simd.minimum(miss, WORST_MISS)


@jit
def _assess(
    tree: tuple[np.ndarray, ...],
    centre: np.ndarray,
    half: np.ndarray,
    tilt: np.ndarray,
    order: int,
    slack: float,
    rounding: float,
    budget: float,
    kept: np.ndarray,
) -> int:
    """List in `kept` the sources that matter to a cell, and count them; -1 if it is over budget."""
    if math.isnan(tilt[0]):
        return -1
    points, low, high, starts, log_weights, log_masses, slopes, unit = tree
    dimensions, scale = len(unit), 2.0
    for degree in range(1, order + 1):
        scale *= math.log(2) / 2 / degree
    stack, shares = np.empty(STACK, np.int64), np.empty(LEAF)
    stack[0], depth = len(starts) - 1, 1
    found, skipped, missed = 0, 0.0, 0.0
    while depth:
        depth -= 1
        level, index = unpack(stack[depth])
        if level:
            first = starts[level - 1] + index * FANOUT
            for lane in range(0, FANOUT, 4):
                at = first + lane
                bound = simd.load(slopes, dimensions * low.shape[1] + at) if len(slopes) else simd.load(log_masses, at)
                for axis in range(dimensions):
                    at, slope = axis * low.shape[1] + first + lane, 2 * half[axis] + slack
                    lean = simd.load(slopes, at) if len(slopes) else simd.splat(shares, 0.0)
                    least = (simd.load(low, at) - centre[axis]) * unit[axis]
                    most = (simd.load(high, at) - centre[axis]) * unit[axis]
                    up = simd.minimum(simd.maximum(least, lean + slope / 2), most)
                    down = simd.minimum(simd.maximum(least, lean - slope / 2), most)
                    mean = tilt[1 + axis]
                    bound += simd.maximum(
                        slope * (up - mean) + 2.0 * lean * (up - least) - up * up,
                        slope * (mean - down) + 2.0 * lean * (down - least) - down * down,
                    )
                simd.store(shares, lane, bound - tilt[0])
            for child in range(FANOUT):
                share = power_above(shares[child])  # the NaN of an empty box counts as zero
                skip = share * PRUNE_PARTS <= budget / 3 - skipped
                skipped += share if skip else 0.0
                stack[depth] = child_entry(level, index, child)
                depth += not skip
            continue

        least_kept = (budget / 3 - skipped) / _POINT_PARTS
        dropped = misses = simd.splat(shares, 0.0)
        for lane in range(0, LEAF, 4):
            exponent = simd.load(log_weights, index * LEAF + lane) - tilt[0]
            miss = simd.splat(shares, rounding)
            for axis in range(dimensions):
                at = (index * (dimensions + 1) + axis) * LEAF + lane
                offset = (simd.load(points, at) - centre[axis]) * unit[axis]
                distance = _absolute(offset - tilt[1 + axis])
                exponent += distance * (2 * half[axis] + slack) - offset * offset
                miss += (1.0 + miss) * _relative_miss(distance * (2 * half[axis]), order, scale)
            share = simd.rough_exp2(simd.minimum(1000.0, exponent))
            simd.store(shares, lane, share)
            dropped += simd.where_less(least_kept, share, 0.0, share)
            misses += simd.where_less(least_kept, share, share * miss, 0.0)
        skipped += simd.total(dropped)
        missed += simd.total(misses)
        if skipped + missed > budget:
            return -1
        for lane in range(LEAF):
            simd.put(kept, found, index * LEAF + lane)
            found += simd.item(shares, lane) > least_kept
    return found


@jit
def _sample(
    points: np.ndarray,
    log_weights: np.ndarray,
    unit: np.ndarray,
    centre: np.ndarray,
    half: np.ndarray,
    tilt: np.ndarray,
    nodes: np.ndarray,
    kept: np.ndarray,
    factors: np.ndarray,
    values: np.ndarray,
) -> None:
    """Sum the kept sources at the tensor grid of nodes: a matrix product of their factors along each axis."""
    dimensions, order, lanes = len(unit), len(nodes), simd.lanes(factors)
    columns, lines = values.shape[0], values.shape[1] // order
    # Rows: the exponent of the weight, then the offsets from the tilted mean.
    sources = np.empty((1 + dimensions, _BLOCK), factors.dtype)
    weights, pair = np.empty((columns, _BLOCK), factors.dtype), factors[-2 * _BLOCK :]
    sums = np.zeros((columns * lines + 1, order))
    floor = -28.0 if lanes == 8 else -200.0  # below rounding, and products stay clear of slow denormals
    for start in range(0, len(kept), _BLOCK):
        count = min(_BLOCK, len(kept) - start)
        padded = (count + lanes - 1) // lanes * lanes
        sources[:, count:padded] = 0
        sources[0, count:padded] = -np.inf
        for source in range(count):
            place = simd.item(kept, start + source)
            at, exponent = place + place // LEAF * dimensions * LEAF, simd.item(log_weights, place) - tilt[0]
            for axis in range(dimensions):
                offset = (simd.item(points, at + axis * LEAF) - simd.item(centre, axis)) * simd.item(unit, axis)
                away = offset - simd.item(tilt, 1 + axis)
                exponent += abs(away) * 2 * simd.item(half, axis) - offset * offset
                simd.put(sources, (1 + axis) * _BLOCK + source, away)
            simd.put(sources, source, exponent)
        for lane in range(0, padded, lanes):
            weight = simd.exp2(simd.load(sources, lane))
            simd.store(weights, lane, weight)
            for axis in range(columns - 1):
                simd.store(weights, (1 + axis) * _BLOCK + lane, weight * simd.load(sources, (1 + axis) * _BLOCK + lane))
        # The weight holds each factor's largest value, so that the factors are at most one.
        for axis in range(dimensions):
            for lane in range(0, padded, lanes):
                slope = simd.load(sources, (1 + axis) * _BLOCK + lane) * (2 * half[axis])
                largest = _absolute(slope)
                for node in range(order):
                    exponent = simd.maximum(slope * simd.item(nodes, node) - largest, floor)
                    simd.store(factors, (axis * order + node) * _BLOCK + lane, simd.exp2(exponent))

        for row in range(0, columns * lines, 2):
            for member in range(2):
                column, line = divmod(min(row + member, columns * lines - 1), lines)
                outer, inner = line // order, (dimensions - 2) * order + line % order
                for lane in range(0, padded, lanes):
                    product = simd.load(weights, column * _BLOCK + lane)
                    if dimensions > 1:
                        product *= simd.load(factors, inner * _BLOCK + lane)
                    if dimensions > 2:
                        product *= simd.load(factors, outer * _BLOCK + lane)
                    simd.store(pair, member * _BLOCK + lane, product)
            for node in range(0, order, 4):
                _add_tile(pair, factors, ((dimensions - 1) * order + node) * _BLOCK, padded, sums, row * order + node)
    for place in range(values.size):
        simd.put(values, place, simd.item(sums, place))


@inline
def _add_tile(pair: np.ndarray, factors: np.ndarray, first: int, count: int, sums: np.ndarray, at: int) -> None:
    """Add the dot products of two rows with four rows of factors."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = simd.splat(factors, 0.0)
    for step in range(count // simd.lanes(factors)):
        lane = step * simd.lanes(factors)
        a, b = simd.load(pair, lane), simd.load(pair, _BLOCK + lane)
        f0, f1 = simd.load(factors, first + lane), simd.load(factors, first + _BLOCK + lane)
        f2, f3 = simd.load(factors, first + 2 * _BLOCK + lane), simd.load(factors, first + 3 * _BLOCK + lane)
        a0, a1, a2, a3 = a0 + a * f0, a1 + a * f1, a2 + a * f2, a3 + a * f3
        b0, b1, b2, b3 = b0 + b * f0, b1 + b * f1, b2 + b * f2, b3 + b * f3
    below = at + sums.shape[1]
    simd.store(sums, at, simd.load(sums, at) + simd.totals(a0, a1, a2, a3))
    simd.store(sums, below, simd.load(sums, below) + simd.totals(b0, b1, b2, b3))
