"""Exact sums over balls. Targets that lie close together make a packet, which walks the tree once.

Whatever lies inside all of a packet's balls, node or point, goes into one polynomial about the packet's middle. The
sources in the shell between all and none go to `ball_shell.py`, in batches that lie close together.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufgt._cpu import simd, wide
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.tails.ball_shell import BATCH, HALF, PACKET, Batch, add_batch, new_batch
from gpufgt._cpu.tails.tree import NO_ROWS
from gpufgt._layouts.tails import FANOUT, FANOUT_BITS, LEAF, LEVEL_BITS, STACK, Ball, TreeGeometry
from gpufgt._threads import run_jobs

LEVEL_MASK = (1 << LEVEL_BITS) - 1
_CROWDING, _UNSORTED_CROWDING = 120, 10
"""A packet grows while its size times its diagonal is under so many radii.

Where sorting the shell gains little or nothing, the limit is so many times `widest`.
"""
_SMALL_BATCH, _BATCH_BREADTH = 128, 2.0
"""A batch takes any leaf until it has so many sources, and then only those that keep it within so many packets."""
_FEWEST_SORTED = 48  # of the targets, and of the sources


def ball_sums(
    tree: TreeGeometry,
    weights: np.ndarray,
    moments: np.ndarray,
    ball: Ball,
    targets: np.ndarray,
    excluded: np.ndarray | None,
    widest: float,
    shift: bool,
) -> np.ndarray:
    dimensions = len(ball.unit)
    out, record = np.empty((len(targets), 1 + shift * dimensions)), (dimensions + 5) // 4 * 4
    arrays, targets = (*tree[:3], tree.starts, weights, moments, *ball), frozen(targets)
    places = NO_ROWS if excluded is None else excluded
    sorts_well = dimensions <= 3 and not (shift and ball.curvature)
    crowding = _CROWDING * ball.limit**0.5 if sorts_well else _UNSORTED_CROWDING * widest

    def new_scratch() -> tuple[Any, ...]:
        packet, box, inner = np.empty((dimensions + 1, PACKET)), np.empty(5 * dimensions), np.zeros(4 * record)
        sums = np.zeros((min(PACKET, len(out)) if widest >= 0 else 1, record + 4 * out.shape[1]))
        return np.empty(STACK, np.int64), packet, box, inner, sums, new_batch(dimensions, record)

    def job(rows: slice, scratch: Any) -> None:
        marks = NO_ROWS if excluded is None else np.zeros(tree.low.shape[1], np.int64)
        _ball_sums(*arrays, targets[rows], places[rows], widest, crowding, marks, out[rows], *scratch)

    over_runs(job, new_scratch, tree.points.size, len(out), LEAF if widest >= 0 else 1)
    return out


def over_runs(job: Callable[[slice, Any], None], scratch: Callable[[], Any], work: int, count: int, run: int) -> None:
    """Run `job` on slices of whole runs of targets, each worth a thread, and done in a second or two at the worst.

    `work` is the most values that a target can meet. Each thread makes its own `scratch`.
    """
    size = max(run, min(2_000_000_000 // work, max(4, 300_000 // work, count // 16)))
    if count <= size:
        job(slice(None), scratch())
        return
    run = 1 << min(size, PACKET).bit_length() - 1 if run > 1 else 1  # whole cells of the k-d order
    runs = -(-count // run)
    pieces = min(runs, -(-count // (2 * size)) * 2)
    run_jobs(lambda i, own: job(slice(runs * i // pieces * run, runs * (i + 1) // pieces * run), own), pieces, scratch)


@bare
def _gather_packet(
    targets: np.ndarray,
    first: int,
    factors: np.ndarray,
    widest: float,
    crowding: float,
    packet: np.ndarray,
    box: np.ndarray,
) -> tuple[int, float]:
    """Copy as many targets from `first` on as may share a walk, and widen `box` to hold them.

    Returns their number, which may be zero, and the box's diagonal. A packet doubles, so it stays a cell of a k-d tree.
    """
    dimensions, most, size, diagonal = len(factors), len(targets) - first, 0, 0.0
    while size < most and 2 * size <= PACKET and not first & size:
        grown, square = max(LEAF, 2 * size), 0.0
        for axis in range(dimensions):
            low, high = simd.item(box, dimensions + axis), simd.item(box, 2 * dimensions + axis)
            for member in range(size, grown):
                simd.short_loop()
                value = simd.item(targets, (first + min(member, most - 1)) * dimensions + axis)
                simd.put(packet, axis * PACKET + member, value)
                low, high = value if value < low else low, value if value > high else high
            square += (high - low) * (high - low) * simd.item(factors, axis)
            simd.put(box, 3 * dimensions + axis, low)
            simd.put(box, 4 * dimensions + axis, high)
        if not np.sqrt(square) <= (crowding / grown if size else widest):
            break
        for at in range(dimensions, 3 * dimensions):
            simd.short_loop()
            simd.put(box, at, simd.item(box, 2 * dimensions + at))
        size, diagonal = grown, np.sqrt(square)
    return min(size, most), diagonal


@bare
def _ball_sums(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
    unit: np.ndarray,
    factors: np.ndarray,
    limit: float,
    curvature: float,
    targets: np.ndarray,
    excluded: np.ndarray,
    widest: float,
    crowding: float,
    marks: np.ndarray,
    out: np.ndarray,
    stack: np.ndarray,
    packet: np.ndarray,
    box: np.ndarray,
    inner: np.ndarray,
    sums: np.ndarray,
    batch: Batch,
) -> None:
    """`box` holds the packet's middle, its low and high corners, and two corners on trial.

    `inner` is the record of the sources inside every ball, with four lanes for each part. `marks` has the packet's
    number at the nodes that hold a point to be left out.
    """
    dimensions, shift, nodes = len(unit), out.shape[1] > 1, low.shape[1]
    places, keys, batch_box, record, stride = batch.places, batch.keys, batch.box, batch.records.shape[1], sums.shape[1]
    # The Epanechnikov shift would need third moments, so only a lone target has inner sources, and no whole nodes.
    moments_suffice = curvature == 0 or not shift
    excluding, first = len(excluded) > 0, 0
    while first < len(targets):
        for axis in range(dimensions):
            simd.short_loop()
            value = simd.item(targets, first * dimensions + axis)
            simd.put(box, dimensions + axis, value)
            simd.put(box, 2 * dimensions + axis, value)
            simd.put(packet, axis * PACKET, value)
        size, diagonal = 1, 0.0
        if widest >= 0 and first % LEAF == 0:
            size, diagonal = _gather_packet(targets, first, factors, widest, crowding, packet, box)
            size = max(size, 1)
        for axis in range(dimensions):
            simd.short_loop()
            value = simd.item(box, dimensions + axis)
            simd.put(box, axis, value + (simd.item(box, 2 * dimensions + axis) - value) / 2)
        for member in range(size * excluding):
            place = simd.item(excluded, first + member)
            simd.put(packet, dimensions * PACKET + member, place)
            for level in range(len(starts)):
                simd.short_loop()
                simd.put(marks, simd.item(starts, level) + (place // LEAF >> FANOUT_BITS * level), first + 1)
        slopes = dimensions if shift or (curvature and size > 1) else 0
        broadest = max(_BATCH_BREADTH * diagonal, widest) ** 2
        simd.put(stack, 0, len(starts) - 1)
        depth, count, batch_marked, batch_sharpness = 1, 0, False, 0.0
        while depth or count:
            entry = simd.item(stack, max(depth - 1, 0))
            level, index = entry & LEVEL_MASK, entry >> LEVEL_BITS
            ripe = not depth or count >= BATCH
            if count >= _SMALL_BATCH and not (level or ripe):
                square = 0.0
                for axis in range(dimensions):
                    simd.short_loop()
                    least = min(simd.item(batch_box, axis), simd.item(low, axis * nodes + index))
                    side = max(simd.item(batch_box, dimensions + axis), simd.item(high, axis * nodes + index)) - least
                    square += side * side * simd.item(factors, axis)
                ripe = square > broadest
            if ripe:
                # Running sums cannot leave a point out, and they lose digits if a ball is far smaller than the packet.
                sorting = moments_suffice and not batch_marked and batch_sharpness * diagonal**2 <= 4
                sorting &= min(size, count) >= _FEWEST_SORTED
                add_batch(
                    points, weights, unit, factors, limit, curvature, batch, count, sorting, batch_marked,
                    packet, size, box, shift, sums,
                )  # fmt: skip
                count, batch_marked, batch_sharpness = 0, False, 0.0
                continue
            depth -= 1
            marked = excluding and simd.item(marks, simd.item(starts, level) + index) == first + 1
            if level:
                node = simd.item(starts, level - 1) + index * FANOUT
                near = far = wide.full(FANOUT, 0.0)
                for axis in range(dimensions):
                    simd.short_loop()
                    above = wide.load(low, axis * nodes + node, FANOUT) - simd.item(box, 2 * dimensions + axis)
                    below = simd.item(box, dimensions + axis) - wide.load(high, axis * nodes + node, FANOUT)
                    factor = simd.item(factors, axis)
                    near = wide.add_square(near, simd.maximum(simd.maximum(above, below), 0.0), factor)
                    far = wide.add_square(far, simd.minimum(above, below), factor)
                touched = wide.at_most(near * wide.load(low, dimensions * nodes + node, FANOUT), limit)
                # An empty box has a sharpness of -infinity, and must count as infinitely far.
                far *= simd.maximum(wide.load(high, dimensions * nodes + node, FANOUT), 1e-300)
                whole = wide.at_most(far, limit) if moments_suffice and not marked else 0
                if whole:
                    pull, squares = (
                        wide.load(moments, nodes + node, FANOUT),
                        wide.load(moments, 2 * nodes + node, FANOUT),
                    )
                    for axis in range(dimensions if curvature else slopes):
                        simd.short_loop()
                        step = (wide.load(low, axis * nodes + node, FANOUT) - simd.item(box, axis)) * simd.item(
                            unit, axis
                        )
                        moment = wide.load(moments, (3 + axis) * nodes + node, FANOUT)
                        moved = moment + step * pull
                        squares += step * (moment + moved)
                        wide.add_to(inner, 8 + 4 * axis, wide.fold(wide.where_at_most(far, limit, moved)))
                    mass = wide.load(moments, node, FANOUT) - curvature * squares
                    wide.add_to(inner, 0, wide.fold(wide.where_at_most(far, limit, mass)))
                    wide.add_to(inner, 4, wide.fold(wide.where_at_most(far, limit, pull)))
                cut = touched & ~whole
                for child in range(FANOUT):
                    simd.put(stack, depth, (index * FANOUT + child) << LEVEL_BITS | level - 1)
                    depth += cut >> child & 1
                continue

            before = count
            for lane in range(0, LEAF, HALF):
                at = index * (dimensions + 1) * LEAF + lane
                sharpness, distance = wide.load(points, at + dimensions * LEAF, HALF), wide.full(HALF, 0.0)
                for axis in range(dimensions):
                    simd.short_loop()
                    offset = wide.load(points, at + axis * LEAF, HALF) - simd.item(box, axis)
                    distance = wide.add_square(distance, offset, simd.item(factors, axis))
                farthest = distance * sharpness
                if size > 1 or marked:
                    nearest = farthest = wide.full(HALF, 0.0)
                    for axis in range(dimensions):
                        simd.short_loop()
                        values, factor = wide.load(points, at + axis * LEAF, HALF), simd.item(factors, axis)
                        over, under = (
                            values - simd.item(box, 2 * dimensions + axis),
                            simd.item(box, dimensions + axis) - values,
                        )
                        nearest = wide.add_square(nearest, simd.maximum(simd.maximum(over, under), 0.0), factor)
                        farthest = wide.add_square(farthest, simd.minimum(over, under), factor)
                    farthest = farthest * sharpness if moments_suffice and not marked else wide.full(HALF, np.inf)
                    cut = wide.at_most(nearest * sharpness, limit) & ~wide.at_most(farthest, limit)
                    if cut:
                        simd.store(keys, BATCH + LEAF, distance - wide.divide(limit, sharpness))
                    while cut:
                        bit = wide.lowest_bit(cut)
                        simd.put(places, count, index * LEAF + lane + bit)
                        simd.put(keys, count, simd.item(keys, BATCH + LEAF + bit))
                        count, cut = count + 1, cut & cut - 1
                if not wide.at_most(farthest, limit):
                    continue
                weight = wide.load(weights, index * LEAF + lane, HALF)
                term = wide.where_at_most(farthest, limit, weight * (1.0 - curvature * (distance * sharpness)))
                wide.add_to(inner, 0, wide.fold(term))
                if slopes and not shift:
                    term = wide.where_at_most(farthest, limit, weight * sharpness)
                    wide.add_to(inner, 4, wide.fold(term))
                for axis in range(slopes):
                    simd.short_loop()
                    arms = term * (wide.load(points, at + axis * LEAF, HALF) - simd.item(box, axis))
                    wide.add_to(inner, 8 + 4 * axis, wide.fold(arms) * simd.item(unit, axis))
            if count > before:
                batch_marked |= marked
                batch_sharpness = max(batch_sharpness, simd.item(high, dimensions * nodes + index))
                for axis in range(dimensions):
                    simd.short_loop()
                    least, most = simd.item(low, axis * nodes + index), simd.item(high, axis * nodes + index)
                    if before:
                        least = min(least, simd.item(batch_box, axis))
                        most = max(most, simd.item(batch_box, dimensions + axis))
                    simd.put(batch_box, axis, least)
                    simd.put(batch_box, dimensions + axis, most)

        for part in range(2 + slopes):
            simd.short_loop()
            simd.put(inner, part, simd.total(simd.load(inner, 4 * part)))
        for member in range(size):
            own, row = member * stride, (first + member) * out.shape[1]
            value, total = simd.item(inner, 0) + simd.item(sums, own), simd.total(simd.load(sums, own + record))
            for axis in range(slopes):
                simd.short_loop()
                gap, scale = simd.item(packet, axis * PACKET + member) - simd.item(box, axis), simd.item(unit, axis)
                slope = simd.item(inner, 2 + axis) + simd.item(sums, own + 2 + axis)
                if shift:
                    slope = slope / scale - value * gap + simd.total(simd.load(sums, own + record + 4 + 4 * axis))
                    simd.put(out, row + 1 + axis, slope)
                else:
                    gap *= scale
                    value += curvature * gap * (2 * slope - gap * (simd.item(inner, 1) + simd.item(sums, own + 1)))
            simd.put(out, row, max(value + total, 0.0))
        for part in range(0, size * stride, 4):
            simd.short_loop()
            simd.store(sums, part, simd.splat(sums, 0.0))
        for part in range(0, len(inner), 4):
            simd.short_loop()
            simd.store(inner, part, simd.splat(inner, 0.0))
        first += size
