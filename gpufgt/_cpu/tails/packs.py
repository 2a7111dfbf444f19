"""Log sums for which nearby targets walk the tree together, as a pack of teams.

One target of a run walks alone first, as a scout. It shows how many sources matter there, and how far they reach.
Teams that are smaller than that reach form the pack, and the others walk alone. The pack drops at each node the
teams that can do without it, and at the bottom the rest share one batch of sources (`teams.py`).
"""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._cpu import ledger, simd
from gpufgt._cpu.jit import bare, inline
from gpufgt._cpu.simd import item, load, put, store
from gpufgt._cpu.tails import teams
from gpufgt._cpu.tails.teams import BATCH, CORNERS, LEAST_FAINT, SKIPPED, TEAM, WIDEST, rounding_share
from gpufgt._cpu.tails.tree import NO_ROWS, child_entry, kd_order, nearest_squares, power_above, unpack
from gpufgt._cpu.tails.tree_log import LoneWalks
from gpufgt._layouts.tails import (
    FANOUT,
    FANOUT_BITS,
    LEAF,
    LOWEST,
    STACK,
    LogMasses,
    TreeGeometry,
)
from gpufgt._threads import run_jobs

_MOST_TEAMS = 16
_FINEST_BUDGET = 1e-11  # below this the matrix product rounds too much
_FEWEST_LEAVES = 12
_FEWEST_TARGETS, _FEWEST_TARGETS_IN_FEW_DIMENSIONS = 12, 20_000  # the second lot must pay for compiling
_LONE_PAIR_COST = 6  # in pairs of a team
_LONE_SECONDS = 3e-10  # for each axis of a pair. It is set high, since packs save most of it on every later call.
_TERMS_A_JOB = 20_000_000_000  # multiply-adds in about a second, if every pair matters
_WIDEST_SHARPNESS = 1e6  # float32 holds its products with any offset that counts
_NODE_PARTS = 16  # a node's bound is looser than a source's, so it may be this many times as large
_MOST_SKIPPED = 256
_FEWEST_PARTS = 4 * BATCH  # so that what a team skips, and rounds in one batch, leaves it some room
_REACH = 1.5  # the square of a team's radius, over the mean square at which the scout met leaves
_CRUDE_BITS = 9.0  # a source this far above being skipped may still be summed to one part in thirty


def log_sums(
    tree: TreeGeometry,
    masses: LogMasses,
    unit: np.ndarray,
    targets: np.ndarray,
    sharpness: np.ndarray | None,
    excluded: np.ndarray | None,
    budget: float,
    gradient: bool,
) -> np.ndarray:
    lone = LoneWalks(tree, masses, unit, targets, sharpness, excluded, budget, gradient)
    if not _suits_packs(lone) or _can_wait(lone):
        return lone.sum_all()
    packs, order, length = _Packs(lone), kd_order(targets, unit, None, TEAM), _MOST_TEAMS * TEAM
    while length > TEAM and (length >= len(targets) or length * tree.points.size > _TERMS_A_JOB):
        length //= 2

    def job(number: int, scratch: _Scratch) -> None:
        packs.sum_run(order[number * length : (number + 1) * length], scratch)

    run_jobs(job, -(-len(targets) // length), lambda: _new_scratch(tree))
    return lone.out


def _suits_packs(lone: LoneWalks) -> bool:
    (count, dimensions), tree = lone.targets.shape, lone.tree
    return bool(
        count >= (_FEWEST_TARGETS if dimensions > 3 else _FEWEST_TARGETS_IN_FEW_DIMENSIONS)
        and len(tree.points) >= _FEWEST_LEAVES
        and lone.budget >= _FINEST_BUDGET
        and lone.masses.slopes is None
        and (lone.sharpness is None or (lone.sharpness == lone.sharpness[0]).all())
        and tree.low[-1, tree.starts[-1]] > 1 / _WIDEST_SHARPNESS
        and tree.high[-1, tree.starts[-1]] < _WIDEST_SHARPNESS
    )


def _can_wait(lone: LoneWalks) -> bool:
    """Whether lone walks would finish before these loops had loaded."""
    if ledger.has_loaded("packs"):
        return False
    count, dimensions = lone.targets.shape
    leaves = sum(lone.sum_rows(np.array([row]))[0] for row in (count // 3, 2 * count // 3)) / 2
    return ledger.numpy_serves("packs", count * leaves * LEAF * (dimensions + 6) * _LONE_SECONDS)


class _Scratch(NamedTuple):
    rough_batch: np.ndarray
    rough_terms: np.ndarray
    fine_batch: np.ndarray
    fine_terms: np.ndarray
    chosen: np.ndarray
    faint: np.ndarray
    stack: np.ndarray
    bounds: np.ndarray


def _new_scratch(tree: TreeGeometry) -> _Scratch:
    dimensions, root = len(tree.low) - 1, tree.starts[-1]
    scaled = not tree.low[-1, root] == 1 == tree.high[-1, root]
    batches = *teams.new_batch(dimensions, scaled, np.float32), *teams.new_batch(dimensions, scaled, np.float64)
    chosen, faint = np.empty((2, BATCH + 8), np.int32)
    return _Scratch(*batches, chosen, faint, np.empty(2 * STACK, np.int64), np.empty(FANOUT))


def _widest_squares(offsets: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ijk->ij", offsets, offsets).max(axis=1)


class _Packs:
    """Fills in the rows of `lone.out`, by packs where they serve and by `lone` elsewhere."""

    def __init__(self, lone: LoneWalks) -> None:
        self._lone, self._dimensions = lone, len(lone.unit)
        self._narrowing = 1.0 if lone.sharpness is None else math.sqrt(lone.sharpness[0])
        self._unit = lone.unit * self._narrowing
        self._heaviest = max(float(lone.masses.points.max()), LOWEST)
        self._rounding = rounding_share(self._dimensions, np.float64)
        self._widest = lone.budget / 200 / self._rounding  # past this square, the float64 product rounds too much

    def sum_run(self, rows: np.ndarray, scratch: _Scratch) -> None:
        lone = self._lone
        waiting = np.concatenate([rows, rows[-1:].repeat(-len(rows) % TEAM)]).reshape(-1, TEAM)
        while len(waiting):
            scout = waiting[len(waiting) // 2, :1]
            leaves, reach = lone.sum_rows(scout)
            if leaves < _FEWEST_LEAVES or not self._heaviest - lone.out[scout[0], 0] < self._widest:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                offsets = (lone.targets.take(waiting, axis=0) - lone.targets[scout]) * self._unit
                joins = _widest_squares(offsets) < self._widest
                middles = offsets.sum(axis=1) / TEAM
                if _LONE_PAIR_COST * leaves < len(lone.tree.points):
                    offsets -= middles[:, None]
                    joins &= _widest_squares(offsets) < _REACH * reach * self._narrowing**2
            if not joins.any():
                break
            centre = lone.targets[scout[0]] + middles[joins].mean(axis=0) / self._unit
            self._sum_pack(waiting[joins], centre, _FEWEST_PARTS + leaves, scratch)
            waiting = waiting[~joins]
        if len(waiting):
            lone.sum_rows(waiting.reshape(-1))

    def _sum_pack(self, rows: np.ndarray, centre: np.ndarray, parts: float, scratch: _Scratch) -> None:
        """`rows` is (teams, TEAM)."""
        lone, dimensions, pulls = self._lone, self._dimensions, self._lone.out.shape[1] - 1
        features = np.empty((len(rows), dimensions + 1, TEAM))
        offsets = features[:, :-1]
        offsets[...] = ((lone.targets.take(rows, axis=0) - centre) * self._unit).transpose(0, 2, 1)
        own = np.einsum("ijk,ijk->ik", offsets, offsets)
        boxes = np.zeros((len(rows), CORNERS + 2 * dimensions))
        boxes[:, LEAST_FAINT], boxes[:, WIDEST] = LOWEST, own.max(axis=1)
        boxes[:, CORNERS:] = np.concatenate([offsets.min(axis=2), offsets.max(axis=2)], axis=1)
        offsets *= 2
        features[:, -1] = -own
        sums = np.zeros((len(rows), teams.PULLS // TEAM + pulls + 1, TEAM))
        top, total, room, cost, faint, gap = (sums[:, row] for row in range(teams.OWN // TEAM))
        top[...], faint[...], gap[...], sums[:, teams.OWN // TEAM] = LOWEST, LOWEST, 0.5, own

        # What rounding adds to the terms that lie this many bits below a limit is under 1% of the budget.
        depth = max(math.log2(lone.masses.points.size / _FEWEST_PARTS) + 4, 4.0)
        left_out = NO_ROWS if lone.excluded is None else lone.excluded.take(rows.reshape(-1))
        settings = centre, self._unit, self._heaviest, lone.budget, parts, depth, rounding_share(dimensions, np.float32)
        members = features.astype(np.float32), features, boxes[:, CORNERS:].astype(np.float32), boxes, left_out, sums
        sharpest = _walk_together(*lone.tree, *lone.masses[:2], *settings, *members, teams.LISTED_LANES, *scratch)

        with np.errstate(all="ignore"):
            lone.out[rows, 0] = self._heaviest + top + np.log2(total)
            if pulls:
                first = teams.PULLS // TEAM
                means = (sums[:, first:-1] - offsets / 2 * sums[:, -1:]) / total[:, None]
                lone.out[rows, 1:] = means.transpose(0, 2, 1) * self._narrowing
            margin = self._rounding * (4 * abs(top) + 6 * sharpest * own + 200) + 2.0**-53 * len(lone.tree.points)
            # The budget leaves a ninth of itself for rounding, and the exponentials take less than two thirds of that.
            failed = rows[~(room + (lone.budget / 30 - margin * cost) * total > 0)]
        if len(failed):
            lone.sum_rows(failed)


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
def _walk_together(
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
    scaled = fine_batch.shape[1] > dimensions + 3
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
            teams.stage_leaf(points, first_leaf + tile, centre, unit, scaled, tile, rough_batch, fine_batch)
        sharpness = item(high, dimensions * nodes + node)
        sharpest = max(sharpest, sharpness)

        for team in range(len(boxes)):
            if not wanting >> team & 1:
                continue
            box, own_sums, found, crudes, turns = boxes[team], sums[team], count, 0, turns + 1
            if dropped > 0.1 or turns % 31 == 0:
                floor, bits = item(box, LEAST_FAINT), 0.0 if rows else _CRUDE_BITS
                for member in range(TEAM if len(left_out) else 0):
                    simd.short_loop()
                    bits = 0.0 if item(left_out, team * TEAM + member) // BATCH == index else bits
                shift = rounding * (4 * abs(floor) + 6 * sharpness * item(box, WIDEST) + 3 * depth) + 1e-4 - floor
                corners = rough_boxes, team * 2 * dimensions
                found, crudes, skipped = teams.choose_sources(
                    rough_batch, count, dimensions, scaled, *corners, shift, bits, listed_lanes, chosen, faint
                )
                put(box, SKIPPED, item(box, SKIPPED) + skipped)
                dropped = 0.875 * dropped + 0.125 * (1 - found / count)
            else:
                for place in range(0, count, 8):
                    simd.short_loop()
                    store(chosen, place, load(listed_lanes, 0) + np.float32(place))
            batch = team, dimensions, scaled, rows, left_out, first_leaf * LEAF, budget, own_sums
            if crudes or (found and (too_rough < 0.7 or turns % 15 == 0)):
                rough = rough_batch, rough_features, rough_terms, chosen, found, faint, crudes
                found = teams.add_rough_terms(*rough, *batch, sharpness, rounding, depth)
                too_rough = 0.75 * too_rough + 0.25 * found / count
            if found:
                teams.add_fine_terms(fine_batch, fine_features, fine_terms, chosen, found, *batch)
            teams.settle(own_sums, box, log_total, rows > 0, parts)
    for team in range(len(boxes)):
        teams.settle(sums[team], boxes[team], log_total, rows > 0, parts)
    return sharpest
