"""Kernel-weighted means that walk the tree, most promising node first, once for each target."""

import math
from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.tails.tree import NO_ROWS, child_entry, power_above, unpack
from gpufgt._cpu.tails.tree_sums import ROUGH_TOLERANCE, over_targets
from gpufgt._layouts.tails import (
    FANOUT,
    FANOUT_BITS,
    FARTHEST_OFFSET,
    LEAF,
    LOWEST,
    PRUNE_PARTS,
    STACK,
    UNIT,
    AnchoredTargets,
    LogMasses,
    TreeColumns,
    TreeGeometry,
)

_NO_FORMS = np.empty((0, 0, 0))


def weighted_means(
    tree: TreeGeometry,
    masses: LogMasses,
    columns: TreeColumns,
    density: np.ndarray,
    targets: AnchoredTargets,
    products: np.ndarray,
    budget: float,
) -> np.ndarray:
    out = np.empty((len(targets.anchors), 1 + len(products)))
    arrays: tuple[Any, ...] = *tree[:5], masses.points, masses.nodes, *columns, density, frozen(products), budget
    excluded, forms = targets.excluded, targets.forms
    by_target = *targets[:2], NO_ROWS if excluded is None else excluded, _NO_FORMS if forms is None else forms

    def walk(rows: slice) -> None:
        stack = [np.empty(STACK, np.int64), np.empty(STACK), np.empty(FANOUT)]
        factors = np.ones((1 + len(density) + len(columns.points), LEAF))
        leaf = [np.empty(LEAF), factors, np.empty(4 * len(products))]
        wanted: list[Any] = [*(each[rows] for each in by_target), out[rows]]
        _weighted_means(*arrays, *wanted, *stack, *leaf)

    over_targets(walk, tree, len(out))
    return out


@inline
def _possible_share(bound: float, top: float, log_mass: float) -> float:
    """The most that a node can add to a sum of squared offsets, in units of 2^top."""
    return power_above(bound - top) * (2 + min(2 * math.log(2) * (log_mass - bound), 1e200) if bound > LOWEST else 0.0)


@inline
def _place_leaf(
    points: np.ndarray,
    leaf: int,
    density: np.ndarray,
    anchors: np.ndarray,
    beyond: np.ndarray,
    row: int,
    factors: np.ndarray,
    squares: np.ndarray,
) -> float:
    """Write a leaf's offsets among the factors, and its anchored squares. Returns the largest of those."""
    dimensions, largest = len(density), simd.splat(points, 0.0)
    for half in range(0, LEAF, 16):
        a = b = c = d = simd.splat(points, 0.0)
        for axis in range(dimensions):
            simd.short_loop()
            here, past = simd.item(anchors, row * dimensions + axis), simd.item(beyond, row * dimensions + axis)
            at, scale = (leaf * (dimensions + 1) + axis) * LEAF + half, simd.item(density, axis)
            e, f = (simd.load(points, at) - here) * scale, (simd.load(points, at + 4) - here) * scale
            g, h = (simd.load(points, at + 8) - here) * scale, (simd.load(points, at + 12) - here) * scale
            a, b = a + e * (e + 2 * past), b + f * (f + 2 * past)
            c, d = c + g * (g + 2 * past), d + h * (h + 2 * past)
            _store_four(factors, (1 + axis) * LEAF + half, e + past, f + past, g + past, h + past)
        _store_four(squares, half, a, b, c, d)
        largest = simd.maximum(largest, simd.maximum(simd.maximum(a, b), simd.maximum(c, d)))
    return simd.largest(largest)


@inline
def _store_four(array: np.ndarray, at: int, a: Any, b: Any, c: Any, d: Any) -> None:
    simd.store(array, at, a)
    simd.store(array, at + 4, b)
    simd.store(array, at + 8, c)
    simd.store(array, at + 12, d)


@inline
def _weigh_leaf(log_weights: np.ndarray, leaf: int, terms: np.ndarray) -> float:
    """Turn a leaf's squares into exponents. Returns the largest."""
    peaks = simd.splat(terms, -np.inf)
    for lane in range(0, LEAF, 4):
        exponents = simd.load(log_weights, leaf * LEAF + lane) - simd.load(terms, lane) * UNIT**2
        simd.store(terms, lane, exponents)
        peaks = simd.maximum(peaks, exponents)
    return simd.largest(peaks)


@inline
def _apply_form(form: np.ndarray, start: int, factors: np.ndarray, terms: np.ndarray) -> None:
    """Multiply each term by a linear function of its point's factors."""
    for lane in range(0, LEAF, 8):
        even = odd = simd.splat(terms, 0.0)
        for factor in range(len(factors)):
            simd.short_loop()
            even += simd.load(factors, factor * LEAF + lane) * simd.item(form, start + factor)
            odd += simd.load(factors, factor * LEAF + lane + 4) * simd.item(form, start + factor)
        simd.store(terms, lane, simd.load(terms, lane) * even)
        simd.store(terms, lane + 4, simd.load(terms, lane + 4) * odd)


@inline
def _add_products(products: np.ndarray, factors: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    """Add a leaf to four partial sums for each product."""
    for product in range(len(products)):
        first, second = simd.item(products, 2 * product) * LEAF, simd.item(products, 2 * product + 1) * LEAF
        even, odd = simd.load(sums, 4 * product), simd.splat(sums, 0.0)
        for lane in range(0, LEAF, 8):
            even += simd.load(terms, lane) * simd.load(factors, first + lane) * simd.load(factors, second + lane)
            at = lane + 4
            odd += simd.load(terms, at) * simd.load(factors, first + at) * simd.load(factors, second + at)
        simd.store(sums, 4 * product, even + odd)


@bare
def _weighted_means(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    coincident: np.ndarray,
    starts: np.ndarray,
    log_weights: np.ndarray,
    log_masses: np.ndarray,
    values: np.ndarray,
    node_values: np.ndarray,
    density: np.ndarray,
    products: np.ndarray,
    budget: float,
    anchors: np.ndarray,
    beyond: np.ndarray,
    excluded: np.ndarray,
    forms: np.ndarray,
    out: np.ndarray,
    stack: np.ndarray,
    bounds: np.ndarray,
    children: np.ndarray,
    terms: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
) -> None:
    dimensions, columns, nodes, rough = len(density), len(values), low.shape[1], budget >= ROUGH_TOLERANCE
    for row in range(len(anchors)):
        left_out = simd.item(excluded, row) if len(excluded) else -1
        # The sums are in units of 2^top, where top is the largest exponent met so far.
        top, total, skipped = LOWEST, 0.0, 0.0
        for slot in range(len(sums)):
            simd.put(sums, slot, 0.0)
        stack[0], bounds[0], depth = len(starts) - 1, np.inf, 1
        while depth:
            depth -= 1
            level, index = unpack(simd.item(stack, depth))
            node, bound = simd.item(starts, level) + index, simd.item(bounds, depth)
            share = _possible_share(bound, top, simd.item(log_masses, node))
            if bound < np.inf and share * PRUNE_PARTS <= budget * total - skipped:
                skipped += share
                continue
            holds_left_out = left_out // LEAF >> FANOUT_BITS * level == index
            whole = coincident[node] and not holds_left_out and bound < np.inf
            if level and not whole:
                first = simd.item(starts, level - 1) + index * FANOUT
                for lane in range(0, FANOUT, 4):
                    squares = simd.splat(low, 0.0)
                    for axis in range(dimensions):
                        simd.short_loop()
                        here, at = simd.item(anchors, row * dimensions + axis), axis * nodes + first + lane
                        gap = simd.maximum(simd.maximum(simd.load(low, at) - here, here - simd.load(high, at)), 0.0)
                        gap = gap * simd.item(density, axis)
                        squares += gap * (gap + 2 * abs(simd.item(beyond, row * dimensions + axis)))
                    simd.store(children, lane, simd.load(log_masses, first + lane) - squares * UNIT**2)
                best, best_bound, allowed = depth, -np.inf, (budget * total - skipped) / PRUNE_PARTS
                for child in range(FANOUT):
                    bound = simd.item(children, child)
                    share = _possible_share(bound, top, simd.item(log_masses, first + child))
                    simd.put(stack, depth, child_entry(level, index, child))
                    simd.put(bounds, depth, bound)
                    skip = share <= allowed
                    skipped += share if skip else 0.0
                    if not skip and bound > best_bound:
                        best, best_bound = depth, bound
                    depth += not skip
                if best < depth:
                    stack[best], stack[depth - 1] = stack[depth - 1], stack[best]
                    bounds[best], bounds[depth - 1] = bounds[depth - 1], bounds[best]
                continue

            # A node whose points all coincide counts as its first leaf, with all its weight on the first point.
            leaf = index << FANOUT_BITS * level
            farthest = _place_leaf(points, leaf, density, anchors, beyond, row, factors, terms)
            if holds_left_out:
                simd.put(terms, left_out % LEAF, np.inf)
            if whole:
                peak = simd.item(log_masses, node) - simd.item(terms, 0) * UNIT**2
                for lane in range(LEAF):
                    simd.put(terms, lane, -np.inf if lane else peak)
            else:
                peak = _weigh_leaf(log_weights, leaf, terms)
            # A box's bound is loose in many dimensions, and the points' own may still spare the rest of the work.
            share = LEAF * power_above(peak - top) * (2 + farthest)
            if share * PRUNE_PARTS <= budget * total - skipped:
                skipped += share
                continue
            if farthest > FARTHEST_OFFSET:
                for at in range(LEAF, (1 + dimensions) * LEAF, 4):
                    simd.short_loop()
                    offsets = simd.maximum(simd.load(factors, at), -2 * FARTHEST_OFFSET)
                    simd.store(factors, at, simd.minimum(offsets, 2 * FARTHEST_OFFSET))
            for column in range(columns):
                mean = simd.splat(low, simd.item(node_values, column * nodes + node))
                for lane in range(0, LEAF, 4):
                    value = mean if whole else simd.load(values, column * len(log_weights) + leaf * LEAF + lane)
                    simd.store(factors, (1 + dimensions + column) * LEAF + lane, value)
            if peak > top:
                shrink = np.exp2(top - peak)
                top, total, skipped = peak, total * shrink, skipped * shrink
                for slot in range(0, len(sums), 4):
                    simd.short_loop()
                    simd.store(sums, slot, simd.load(sums, slot) * shrink)
            subtotals = simd.splat(terms, 0.0)
            for lane in range(0, LEAF, 4):
                exponent = simd.load(terms, lane) - top
                term = simd.rough_exp2(exponent) if rough else simd.exp2(exponent)
                simd.store(terms, lane, term)
                subtotals += term
            total += simd.total(subtotals)
            for form in range(forms.shape[1]):
                _apply_form(forms, (row * forms.shape[1] + form) * len(factors), factors, terms)
            _add_products(products, factors, terms, sums)
        out[row, 0] = top + np.log2(total)
        for product in range(len(products)):
            out[row, 1 + product] = simd.total(simd.load(sums, 4 * product)) / total if total else 0.0
