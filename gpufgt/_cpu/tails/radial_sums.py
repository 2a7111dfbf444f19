"""Sums of any kernel of the distance, in flat space or on the sphere. Each target walks the tree, nearest first."""

import math
from typing import Any

import numpy as np

from gpufgt._cpu import simd, wide
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.tails.ball_sums import LEVEL_MASK, over_runs
from gpufgt._cpu.tails.tree import NO_ROWS, power_above
from gpufgt._layouts.tails import (
    EXPONENTIAL,
    FANOUT,
    FAR_CHORD,
    GAUSSIAN,
    LEAF,
    LEVEL_BITS,
    LINEAR,
    POLYNOMIAL,
    PRUNE_PARTS,
    SHORT_CHORD,
    SHORT_TERMS,
    STACK,
    Radial,
    TreeGeometry,
)

_ROUGH_BUDGET = 1e-7  # from here up, the 6e-9 of `rough_exp2` fits in the slack


def radial_sums(
    tree: TreeGeometry,
    weights: np.ndarray,
    masses: np.ndarray,
    kernel: Radial,
    factors: np.ndarray,
    radius: float,
    limit: float,
    targets: np.ndarray,
    excluded: np.ndarray | None,
    budget: float,
    gradient: bool,
) -> np.ndarray:
    out = np.empty((len(targets), 1 + gradient * len(factors)))
    arrays = *tree[:3], tree.starts, weights, masses, *kernel, factors, radius, limit
    targets, places = frozen(targets), NO_ROWS if excluded is None else excluded

    def new_scratch() -> tuple[np.ndarray, ...]:
        return np.empty(STACK, np.int64), np.empty(STACK), np.empty(LEAF), np.zeros(4 * len(factors))

    def job(rows: slice, scratch: tuple[np.ndarray, ...]) -> None:
        _radial_sums(*arrays, targets[rows], places[rows], budget, out[rows], *scratch)

    over_runs(job, new_scratch, tree.points.size, len(out), 1)
    return out


@inline
def _polynomial(series: np.ndarray, start: int, stop: int, values: Any) -> Any:
    total = values * 0.0 + simd.item(series, start)
    for power in range(start + 1, stop):
        simd.short_loop()
        total = total * values + simd.item(series, power)
    return total


@inline
def _squared_arcs(arcs: np.ndarray, chords: Any, opposites: Any) -> Any:
    """From the squared chords to points of the unit sphere, and to their antipodes."""
    if not wide.at_most(0.0 - chords, -SHORT_CHORD):
        return chords * _polynomial(arcs, 0, SHORT_TERMS, chords)
    shorter = simd.minimum(chords, opposites)
    squares = shorter * _polynomial(arcs, SHORT_TERMS, len(arcs), shorter)
    if wide.at_most(opposites, 2.0):
        rest = math.pi - wide.sqrt(squares)
        squares = simd.where_less(opposites, chords, rest * rest, squares)
    return squares


@bare
def _radial_sums(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    masses: np.ndarray,
    shape: int,
    series: np.ndarray,
    arcs: np.ndarray,
    factors: np.ndarray,
    radius: float,
    limit: float,
    targets: np.ndarray,
    excluded: np.ndarray,
    budget: float,
    out: np.ndarray,
    stack: np.ndarray,
    bounds: np.ndarray,
    spare: np.ndarray,
    pulls: np.ndarray,
) -> None:
    """A kernel with no edge is 2^-e. Its sums are in units of 2^-least, for the least e met so far."""
    dimensions, nodes, terms_of_series, width = len(factors), low.shape[1], series.shape[1], out.shape[1]
    compact, on_sphere, to_chord = shape <= LINEAR, len(arcs) > 0, 1 / simd.item(factors, 0)
    inverse = 1 / radius
    rate = (inverse if shape == EXPONENTIAL else 0.5 * inverse * inverse) / math.log(2)
    for row in range(len(targets)):
        target, left_out = row * dimensions, simd.item(excluded, row) if len(excluded) else -1
        least, total, skipped, depth = 0.0 if compact else np.inf, 0.0, 0.0, 1
        simd.put(stack, 0, len(starts) - 1)
        simd.put(bounds, 0, 0.0)
        while depth:
            depth -= 1
            entry = simd.item(stack, depth)
            level, index = entry & LEVEL_MASK, entry >> LEVEL_BITS
            if not compact:
                share = simd.item(masses, simd.item(starts, level) + index) * power_above(
                    least - simd.item(bounds, depth)
                )
                if share * PRUNE_PARTS <= budget * total - skipped:
                    skipped += share
                    continue
            if level:
                node, near = simd.item(starts, level - 1) + index * FANOUT, wide.full(FANOUT, 0.0)
                for axis in range(dimensions):
                    simd.short_loop()
                    here, at = simd.item(targets, target + axis), axis * nodes + node
                    gaps = simd.maximum(wide.load(low, at, FANOUT) - here, here - wide.load(high, at, FANOUT))
                    near = wide.add_square(near, simd.maximum(gaps, 0.0), simd.item(factors, axis))
                if on_sphere and not compact:  # Within a compact kernel, the chord is bound enough.
                    near *= to_chord
                    near = _squared_arcs(arcs, near, simd.maximum((4 + 4e-15) - near, 0.0)) * simd.item(factors, 0)
                near *= wide.load(low, dimensions * nodes + node, FANOUT)
                if not compact:
                    near = (wide.sqrt(near) if shape == EXPONENTIAL else near) * rate
                wanted = wide.at_most(near, limit if compact else min(least + 1023, 1e308))
                simd.store(spare, 0, near)
                # The nearest goes on top.
                nearest = wanted & wide.at_most(near, simd.smallest(near))
                wanted = wanted ^ nearest | nearest << FANOUT
                while wanted:
                    child = wide.lowest_bit(wanted) & FANOUT - 1
                    simd.put(stack, depth, (index * FANOUT + child) << LEVEL_BITS | level - 1)
                    simd.put(bounds, depth, simd.item(spare, child))
                    depth, wanted = depth + 1, wanted & wanted - 1
                continue

            leaf, squares = index * (dimensions + 1) * LEAF, wide.full(LEAF, 0.0)
            for axis in range(dimensions):
                simd.short_loop()
                offsets = wide.load(points, leaf + axis * LEAF, LEAF) - simd.item(targets, target + axis)
                squares = wide.add_square(squares, offsets, simd.item(factors, axis))
            if on_sphere:
                chords = squares * to_chord
                opposites = 4.0 - chords
                if wide.at_most(opposites, 4 - FAR_CHORD):
                    opposites = wide.full(LEAF, 0.0)
                    for axis in range(dimensions):
                        simd.short_loop()
                        offsets = wide.load(points, leaf + axis * LEAF, LEAF) + simd.item(targets, target + axis)
                        opposites += offsets * offsets
                squares = _squared_arcs(arcs, chords, opposites)
                if width > 1:  # The squared arc's slope against the squared chord, which has no value at either end.
                    sines = chords * opposites
                    stretches = wide.sqrt(wide.divide(4.0 * squares, sines))
                    simd.store(spare, 0, wide.where_at_most(1e-300 - sines, 0.0, stretches))
                squares *= simd.item(factors, 0)
            squares *= wide.load(points, leaf + dimensions * LEAF, LEAF)
            if compact and not wide.at_most(squares, limit):
                continue
            heights = wide.load(weights, index * LEAF, LEAF)
            if left_out // LEAF == index:
                heights = wide.without_lane(heights, left_out % LEAF)
            if shape == POLYNOMIAL:
                rooms = simd.maximum(radius * radius - squares, 0.0) * (inverse * inverse)
                heights = wide.where_at_most(squares, limit, heights)
                terms = heights * rooms * _polynomial(series, 0, terms_of_series, rooms)
                if width > 1:
                    heights *= _polynomial(series, terms_of_series, 2 * terms_of_series, rooms)
            else:
                lengths = squares if shape == GAUSSIAN else wide.sqrt(squares)
                if shape == LINEAR:
                    heights = wide.where_at_most(squares, limit, heights)
                    terms = heights * (simd.maximum(radius - lengths, 0.0) * inverse)
                else:
                    exponents = simd.where_less(0.0, heights, lengths * rate, np.inf)
                    if wide.at_most(exponents, least):
                        lower = simd.smallest(exponents)
                        shrink = np.exp2(lower - least) if lower < np.inf else 0.0
                        least, total, skipped = lower, total * shrink, skipped * shrink
                        for axis in range(width - 1):
                            simd.short_loop()
                            simd.store(pulls, 4 * axis, simd.load(pulls, 4 * axis) * shrink)
                    exponents = least - exponents
                    heights *= simd.rough_exp2(exponents) if budget >= _ROUGH_BUDGET else simd.exp2(exponents)
                    terms = heights
                if width > 1 and shape == GAUSSIAN:
                    heights *= 0.5
                elif width > 1:
                    heights = simd.where_less(0.0, lengths, heights * wide.divide(0.5 * radius, lengths), 0.0)
            total += simd.total(terms)
            if width > 1:  # `heights` is now each term's fall for each unit of r^2.
                heights *= wide.load(points, leaf + dimensions * LEAF, LEAF)
                if on_sphere:
                    heights *= wide.load(spare, 0, LEAF)
                for axis in range(dimensions):
                    simd.short_loop()
                    offsets = wide.load(points, leaf + axis * LEAF, LEAF) - simd.item(targets, target + axis)
                    wide.add_to(pulls, 4 * axis, wide.fold(heights * offsets))
        simd.put(out, row * width, np.log(total) - least * math.log(2))
        for axis in range(width - 1):
            mean = simd.total(simd.load(pulls, 4 * axis)) / total if total else 0.0
            simd.put(out, row * width + 1 + axis, mean * (2 * inverse * inverse) * simd.item(factors, axis))
            simd.store(pulls, 4 * axis, simd.splat(pulls, 0.0))
