"""A pack's walk. Each node drops the teams that can do without it, and at the bottom the rest share a batch."""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._cpu.simd import item, load, put, store
from gpufgt._cpu.tails import teams
from gpufgt._cpu.tails.batch import BATCH, TEAM, choose_sources, stage_leaf
from gpufgt._cpu.tails.teams import CORNERS, LEAST_FAINT, SKIPPED, WIDEST
from gpufgt._cpu.tails.tree import child_entry, nearest_squares, power_above, unpack
from gpufgt._layouts.tails import (
    FANOUT,
    FANOUT_BITS,
    LEAF,
    STACK,
)

_NODE_PARTS = 16  # a node's bound is looser than a source's, so it may be this many times as large
_MOST_SKIPPED = BATCH  # before the members have paid for it
_CRUDE_BITS = 9.0  # a source this far above being skipped may still be summed to one part in thirty


@inline
def _wanting_teams(
    low: np.ndarray,
    high: np.ndarray,
    node: int,
    log_mass: float,
    centre: np.ndarray,
    unit: np.ndarray,
    asked: int,
    boxes: np.ndarray,
) -> int:
    """A bit for each of the `asked` teams that needs a node. The others add it to what they have skipped."""
    dimensions, nodes, wanting = len(unit), low.shape[1], 0
    for team in range(len(boxes)):
        if asked >> team & 1:
            box, square = team * boxes.shape[1], 0.0
            for axis in range(dimensions):
                simd.short_loop()
                least = (item(low, axis * nodes + node) - item(centre, axis)) * item(unit, axis)
                most = (item(high, axis * nodes + node) - item(centre, axis)) * item(unit, axis)
                corner = box + CORNERS + axis
                gap = max(least - item(boxes, corner + dimensions), item(boxes, corner) - most, 0.0)
                square += gap * gap
            bound = log_mass - square * item(low, dimensions * nodes + node)
            share = power_above(bound - item(boxes, box + LEAST_FAINT))
            if share <= _NODE_PARTS and item(boxes, box + SKIPPED) < _MOST_SKIPPED:
                put(boxes, box + SKIPPED, item(boxes, box + SKIPPED) + share)
            else:
                wanting |= 1 << team
    return wanting


@bare
def walk_together(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    coincident: np.ndarray,
    starts: np.ndarray,
    log_weights: np.ndarray,
    log_masses: np.ndarray,
    centre: np.ndarray,
    unit: np.ndarray,
    heaviest: float,
    budget: float,
    parts: float,
    depth: float,
    rounding: float,
    rough_features: np.ndarray,
    fine_features: np.ndarray,
    rough_boxes: np.ndarray,
    boxes: np.ndarray,
    left_out: np.ndarray,
    sums: np.ndarray,
    listed_lanes: np.ndarray,
    rough_batch: np.ndarray,
    rough_terms: np.ndarray,
    fine_batch: np.ndarray,
    fine_terms: np.ndarray,
    chosen: np.ndarray,
    faint: np.ndarray,
    stack: np.ndarray,
    bounds: np.ndarray,
) -> float:
    """Fill in the teams' sums, and return the largest sharpness met. `stack` holds entries, then who asks for each."""
    dimensions, nodes, root = len(unit), low.shape[1], item(starts, len(starts) - 1)
    rows = dimensions + 1 if sums.shape[1] > teams.PULLS // TEAM + 1 else 0
    scaled = int64(fine_batch.shape[1]) > dimensions + 3
    log_total = item(log_masses, root) - heaviest
    # Running means of the share of sources that a box drops, and of those for which float32 is too rough.
    dropped, too_rough, turns, sharpest, waiting = 1.0, 0.0, 0, 0.0, 1
    put(stack, 0, len(starts) - 1)
    put(stack, STACK, -1)
    while waiting:
        waiting -= 1
        level, index = unpack(item(stack, waiting))
        node, asked = item(starts, level) + index, item(stack, STACK + waiting)
        wanting = _wanting_teams(low, high, node, item(log_masses, node) - heaviest, centre, unit, asked, boxes)
        if not wanting:
            continue
        whole = coincident[node]
        for member in range(len(left_out) if whole else 0):
            simd.short_loop()
            whole &= item(left_out, member) // LEAF >> FANOUT_BITS * level != index

        if level > 1 and not whole:  # The children go on the stack, with the most promising on top.
            first, bottom = item(starts, level - 1) + index * FANOUT, waiting
            for lane in range(0, FANOUT, 4):
                squares = nearest_squares(low, high, first + lane, centre, unit)
                store(bounds, lane, load(log_masses, first + lane) - squares)
            for child in range(FANOUT):
                simd.short_loop()
                if item(log_masses, first + child) > -np.inf:
                    bound, place = item(bounds, child), waiting - bottom
                    while place and item(bounds, place - 1) > bound:
                        put(bounds, place, item(bounds, place - 1))
                        put(stack, bottom + place, item(stack, bottom + place - 1))
                        place -= 1
                    put(bounds, place, bound)
                    put(stack, bottom + place, child_entry(level, index, child))
                    put(stack, STACK + waiting, wanting)
                    waiting += 1
            continue

        first_leaf = index << FANOUT_BITS * level
        count = LEAF if whole else min(FANOUT, len(points) - first_leaf) * LEAF
        for tile in range(count // LEAF):
            weights = (tile * fine_batch.shape[1] + dimensions + 2) * LEAF
            for lane in range(0, LEAF, 4):
                simd.short_loop()
                own = load(log_weights, (first_leaf + tile) * LEAF + lane) - heaviest
                store(fine_batch, weights + lane, simd.splat(own, -np.inf) if whole else own)
            if whole:  # A node whose points all coincide counts as one point.
                put(fine_batch, weights, item(log_masses, node) - heaviest)
            stage_leaf(points, first_leaf + tile, centre, unit, scaled, tile, rough_batch, fine_batch)
        sharpness = item(high, dimensions * nodes + node)
        sharpest = max(sharpest, sharpness)

        for team in range(len(boxes)):
            if not wanting >> team & 1:
                continue
            box, own_sums, found, crudes, turns = boxes[team], sums[team], count, 0, turns + 1
            if dropped > 0.1 or turns % 31 == 0:
                floor = item(box, LEAST_FAINT)
                margin = rounding * (4 * abs(floor) + 6 * sharpness * item(box, WIDEST) + 3 * depth) + 1e-4
                # Chords give no gradient, leave nothing out, and could overflow under a large margin.
                shift, bits = margin - floor, 0.0 if rows or margin > 1 else _CRUDE_BITS
                for member in range(TEAM if len(left_out) else 0):
                    simd.short_loop()
                    bits = 0.0 if item(left_out, team * TEAM + member) // BATCH == index else bits
                corners = rough_boxes, team * 2 * dimensions
                found, crudes, skipped = choose_sources(
                    rough_batch, count, dimensions, scaled, *corners, shift, bits, listed_lanes, chosen, faint
                )
                put(box, SKIPPED, item(box, SKIPPED) + skipped)
                dropped = 0.875 * dropped + 0.125 * (1 - found / count)
            else:
                for place in range(0, count, 8):
                    simd.short_loop()
                    store(chosen, place, load(listed_lanes, 0) + np.float32(place))
            members = team, dimensions, scaled, rows, left_out, first_leaf * LEAF, budget, own_sums
            if crudes or (found and (too_rough < 0.7 or turns % 15 == 0)):
                rough = rough_batch, rough_features, rough_terms, chosen, found, faint, crudes
                found = teams.add_rough_terms(*rough, *members, sharpness, rounding, depth)  # type: ignore[arg-type]
                too_rough = 0.75 * too_rough + 0.25 * found / count
            if found:
                teams.add_fine_terms(fine_batch, fine_features, fine_terms, chosen, found, *members)
            teams.settle(own_sums, box, log_total, rows > 0, parts)
    for team in range(len(boxes)):
        teams.settle(sums[team], boxes[team], log_total, rows > 0, parts)
    return sharpest
