"""Log-domain Gaussian sums that walk the tree, most promising node first, once for each target."""

import math
from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd import item, load, put, store
from gpufgt._cpu.tails.tree import (
    NO_ROWS,
    NOTHING,
    child_entry,
    leaf_moments,
    leaf_squares,
    nearest_squares,
    power_above,
    unpack,
)
from gpufgt._cpu.tails.tree_sums import ROUGH_TOLERANCE, over_targets
from gpufgt._layouts.tails import (
    FANOUT,
    FANOUT_BITS,
    LEAF,
    LOWEST,
    PARTS_A_LEAF,
    PRUNE_PARTS,
    STACK,
    LogMasses,
    TreeGeometry,
)

_CHILDREN, _PULL = STACK, STACK + FANOUT  # in a walk's `state`, after the bounds of the nodes on its stack


class LoneWalks:
    """One call of `log_sums`, whose targets each walk alone. The results go to `out`."""

    def __init__(
        self,
        tree: TreeGeometry,
        masses: LogMasses,
        unit: np.ndarray,
        targets: np.ndarray,
        sharpness: np.ndarray | None,
        excluded: np.ndarray | None,
        budget: float,
        gradient: bool,
    ) -> None:
        self.tree, self.masses, self.unit, self.budget = tree, masses, unit, budget
        self.targets, self.sharpness, self.excluded = frozen(targets), sharpness, excluded
        self.out = np.empty((len(targets), 1 + gradient * len(unit)))

    def sum_all(self) -> np.ndarray:
        def job(rows: slice) -> None:
            self.sum_rows(np.arange(rows.start, rows.stop))

        over_targets(job, self.tree, len(self.out))
        return self.out

    def sum_rows(self, rows: np.ndarray) -> tuple[float, float]:
        """Returns how many leaves the last target met, and their mean square without the target's sharpness."""
        sharpness = NOTHING if self.sharpness is None else self.sharpness
        wanted = self.targets, rows, sharpness, NO_ROWS if self.excluded is None else self.excluded
        scratch = np.empty(STACK, np.int64), np.empty(len(self.unit)), np.empty(LEAF), np.empty(_PULL + len(self.unit))
        return _walk(*self.tree, *self.masses, self.unit, *wanted, self.budget, self.out, *scratch)


@inline
def _possible_share(bound: float, top: float, log_mass: float, gradient: bool) -> float:
    """The most that a node can add to the sum, or to its gradient, in units of 2^top."""
    share = power_above(bound - top)
    if gradient:
        square = 2 * math.log(2) * (log_mass - bound)
        if square > 1:
            share *= math.sqrt(square)
    return share


@inline
def _sloped_bounds(
    low: np.ndarray, high: np.ndarray, slopes: np.ndarray, node: int, target: np.ndarray, unit: np.ndarray
) -> Any:
    """The logs of the most that four nodes, from `node` on, can add. See `LogMasses.slopes`."""
    bounds = load(slopes, len(unit) * low.shape[1] + node)
    for axis in range(len(unit)):
        slope, here, factor = load(slopes, node), item(target, axis), item(unit, axis)
        least, most = (load(low, node) - here) * factor, (load(high, node) - here) * factor
        best = simd.minimum(simd.maximum(slope, least), most)
        bounds += (slope + slope) * (best - least) - best * best
        node += low.shape[1]
    return simd.maximum(bounds, -np.inf)  # an empty box gives NaN


@bare
def _walk(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    coincident: np.ndarray,
    starts: np.ndarray,
    log_weights: np.ndarray,
    log_masses: np.ndarray,
    slopes: np.ndarray | None,
    unit: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    target_sharpness: np.ndarray,
    excluded: np.ndarray,
    budget: float,
    out: np.ndarray,
    stack: np.ndarray,
    target: np.ndarray,
    terms: np.ndarray,
    state: np.ndarray,
) -> tuple[float, float]:
    dimensions, pulls, rough = len(unit), out.shape[1] - 1, budget >= ROUGH_TOLERANCE
    leaves = squares = 0.0
    for number in range(len(rows)):
        row = item(rows, number)
        for axis in range(dimensions):
            simd.short_loop()
            put(target, axis, item(targets, row * dimensions + axis))
            put(state, _PULL + axis, 0.0)
        sharpness = item(target_sharpness, row) if len(target_sharpness) else 1.0
        left_out = item(excluded, row) if len(excluded) else -1
        # Sums are in units of 2^top, the largest exponent met so far. `room` is the error that may yet be made.
        top, parts = LOWEST, float(PRUNE_PARTS)
        total = lost = room = leaves = squares = 0.0
        put(stack, 0, len(starts) - 1)
        put(state, 0, np.inf)
        depth = 1
        while depth:
            depth -= 1
            level, index = unpack(item(stack, depth))
            node, bound = item(starts, level) + index, item(state, depth)
            share = _possible_share(bound, top, item(log_masses, node), pulls > 0)
            if share * parts <= room:
                room -= share
                continue
            holds_left_out = left_out // LEAF >> FANOUT_BITS * level == index
            whole = coincident[node] and not holds_left_out and bound < np.inf
            if level and not whole:
                first = item(starts, level - 1) + index * FANOUT
                for lane in range(0, FANOUT, 4):
                    if slopes is None:
                        nearest = nearest_squares(low, high, first + lane, target, unit)
                        store(state, _CHILDREN + lane, load(log_masses, first + lane) - nearest * sharpness)
                    else:
                        store(state, _CHILDREN + lane, _sloped_bounds(low, high, slopes, first + lane, target, unit))
                best, best_bound, allowed = depth, -np.inf, room / parts
                for child in range(FANOUT):
                    simd.short_loop()
                    bound = item(state, _CHILDREN + child)
                    share = _possible_share(bound, top, item(log_masses, first + child), pulls > 0)
                    put(stack, depth, child_entry(level, index, child))
                    put(state, depth, bound)
                    skip = share <= allowed
                    room -= share if skip else 0.0
                    if not skip and bound > best_bound:
                        best, best_bound = depth, bound
                    depth += not skip
                if best < depth:
                    best_entry = item(stack, best)
                    put(stack, best, item(stack, depth - 1))
                    put(stack, depth - 1, best_entry)
                    bound = item(state, best)
                    put(state, best, item(state, depth - 1))
                    put(state, depth - 1, bound)
                continue

            if not whole:
                leaf_squares(points, index, target, unit, terms)
                leaves, squares, parts = leaves + 1, squares + item(terms, 0), parts + PARTS_A_LEAF
                if holds_left_out:
                    put(terms, left_out % LEAF, np.inf)
                peaks = simd.splat(terms, -np.inf)
                for lane in range(0, LEAF, 4):
                    exponent = load(log_weights, index * LEAF + lane) - load(terms, lane) * sharpness
                    store(terms, lane, exponent)
                    peaks = simd.maximum(peaks, exponent)
                bound = simd.largest(peaks)
            if bound > top:
                shrink = np.exp2(top - bound)
                top, total, lost, room = bound, total * shrink, lost * shrink, room * shrink
                for axis in range(pulls):
                    simd.short_loop()
                    put(state, _PULL + axis, item(state, _PULL + axis) * shrink)
            if whole:
                subtotal = np.exp2(bound - top)
                for axis in range(pulls):
                    simd.short_loop()
                    pull = subtotal * low[dimensions, node] * (low[axis, node] - item(target, axis))
                    put(state, _PULL + axis, item(state, _PULL + axis) + pull)
            else:
                subtotals, sharpness_at = (simd.splat(terms, 0.0), (index * (dimensions + 1) + dimensions) * LEAF)
                for lane in range(0, LEAF, 4):
                    exponent = load(terms, lane) - top
                    term = simd.rough_exp2(exponent) if rough else simd.exp2(exponent)
                    subtotals += term
                    if pulls:
                        store(terms, lane, term * load(points, sharpness_at + lane))
                subtotal = simd.total(subtotals)
                for axis in range(pulls):
                    simd.short_loop()
                    pull = simd.total(leaf_moments(points, index, axis, target, terms))
                    put(state, _PULL + axis, item(state, _PULL + axis) + pull)
            room += budget * subtotal
            subtotal -= lost
            total, lost = total + subtotal, (total + subtotal - total) - subtotal
        put(out, row * (1 + pulls), top + np.log2(total))
        for axis in range(pulls):
            simd.short_loop()
            mean = item(state, _PULL + axis) / total * item(unit, axis) * sharpness if total else 0.0
            put(out, row * (1 + pulls) + 1 + axis, mean)
    return leaves, squares / max(leaves, 1.0)
