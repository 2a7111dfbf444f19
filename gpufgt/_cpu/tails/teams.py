"""What a batch of sources adds to a team of targets, which fill the lanes of a few vectors.

With offsets s and t from the pack's centre, -|s - t|^2 = 2 s.t - |s|^2 - |t|^2, so the exponents are a matrix
product. A source is skipped if it is faint at the team's box, summed in float32 if its rounding would be as faint,
and otherwise summed in float64. docs/tails.md derives the margins for rounding.

Logs are in base two, and relative to the heaviest weight.
"""

import math
from typing import Any

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._cpu.simd import item, load, put, store
from gpufgt._cpu.tails.tree_sums import ROUGH_TOLERANCE
from gpufgt._cpu.tails.vectors import count_bits, logs_below, negative_lanes, powers_above
from gpufgt._layouts.tails import FANOUT, LEAF

TEAM = 16
BATCH = FANOUT * LEAF
"""A batch has a tile for each leaf. Its rows are d of offsets times sharpness; then sharpness, heights and log weights;
and with scales d of plain offsets. Source BATCH has no weight, and pads every list to a multiple of four."""
_SPARE = (BATCH + 1) * TEAM  # in the terms, after those of every source

# The rows of a team's sums, which have a lane for each member. Totals and errors are in units of 2^TOP.
TOP = 0
TOTAL = 1 * TEAM
ROOM = 2 * TEAM
"""The error that may yet be made."""
COST = 3 * TEAM
"""What an error in a term costs: 1, or with a gradient the term's distance."""
FAINT = 4 * TEAM
"""The log of the error that one source may make."""
GAP = 5 * TEAM
"""The relative error of a term in float32."""
OWN = 6 * TEAM
"""|t|^2"""
_UNITS, _NEW = 7 * TEAM, 8 * TEAM
PULLS = 9 * TEAM
"""With a gradient, d + 1 rows: the sums of the terms times each of the batch's first rows."""

# A team's box: its d low and d high corners come after these.
LEAST_FAINT, SKIPPED, WIDEST = range(3)
"""The least of FAINT; what has been skipped, in units of that, and not yet taken from ROOM; and the largest |t|^2."""
CORNERS = 3

_ROWS_AT_ONCE = 72
_FARTHEST = 1e12  # a term from this far is zero, and its square fits in float32
_LOWEST_HEIGHT, _HIGHEST_SHIFT = -1e30, 1e35  # in float32, so that their sum is never NaN
_ROUGH_BITS = 2e-5  # the error of the float32 exponentials and of their sums
_CHORD = 0.03  # a chord between powers of two is at most twice this share above the curve
LISTED_LANES = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(np.float32)
"""For each mask of eight lanes, those that are in it, and then the rest."""


def rounding_share(dimensions: int, dtype: type[np.floating]) -> float:
    """The most that rounding moves an exponent found by a matrix product, over a bound on the sizes of its parts."""
    return (dimensions + 6) * float(np.finfo(dtype).eps) / 2 + (dimensions + 9) * 2.0**-53


def new_batch(dimensions: int, scaled: bool, dtype: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
    """A batch (tiles, rows, LEAF), and room for its terms."""
    shape = FANOUT + 1, (1 + scaled) * dimensions + 3, LEAF
    batch = simd.aligned(math.prod(shape), np.dtype(dtype)).reshape(shape)
    batch[-1, dimensions + 1] = -np.inf
    return batch, simd.aligned(_SPARE + TEAM, np.dtype(dtype))


@inline
def stage_leaf(
    points: np.ndarray,
    leaf: int,
    centre: np.ndarray,
    unit: np.ndarray,
    scaled: bool,
    tile: int,
    rough: np.ndarray,
    fine: np.ndarray,
) -> None:
    """Write a leaf to a tile of both batches. The log weights must be in the float64 one already."""
    dimensions, place = len(unit), tile * fine.shape[1] * LEAF
    plain, first = (dimensions + 3) * LEAF * scaled, leaf * (dimensions + 1) * LEAF
    for lane in range(0, LEAF, 4):
        simd.short_loop()
        sharpness, at = load(points, first + dimensions * LEAF + lane), place + dimensions * LEAF + lane
        store(fine, at, sharpness)
        store(rough, at, sharpness)
        store(fine, at + LEAF, load(fine, at + 2 * LEAF))
        store(rough, at + 2 * LEAF, simd.maximum(load(fine, at + 2 * LEAF), _LOWEST_HEIGHT))
    heights = place + (dimensions + 1) * LEAF
    for axis in range(dimensions):
        here, factor = item(centre, axis), item(unit, axis)
        for lane in range(0, LEAF, 4):
            simd.short_loop()
            offsets, at = (load(points, first + axis * LEAF + lane) - here) * factor, place + axis * LEAF + lane
            offsets = simd.minimum(simd.maximum(offsets, -_FARTHEST), _FARTHEST)
            sharpened = offsets * load(fine, heights - LEAF + lane)
            store(rough, plain + at, offsets)
            store(rough, at, sharpened)
            store(fine, at, sharpened)
            store(fine, heights + lane, load(fine, heights + lane) - sharpened * offsets)
    for lane in range(0, LEAF, 4):
        simd.short_loop()
        store(rough, heights + lane, simd.maximum(load(fine, heights + lane), _LOWEST_HEIGHT))


@inline
def choose_sources(
    batch: np.ndarray,
    count: int,
    dimensions: int,
    scaled: bool,
    corners: np.ndarray,
    first_corner: int,
    shift: float,
    crude_bits: float,
    listed_lanes: np.ndarray,
    chosen: np.ndarray,
    crude: np.ndarray,
) -> tuple[int, int, float]:
    """Part the sources by the most that their terms, times 2^shift, can be in a box.

    From 1 up they are listed as `crude`, and from 2^crude_bits up as `chosen`. Returns the length of `chosen`, that
    of `crude`, and a bound on the sum of the rest.
    """
    found, crudes, skipped, plain = 0, 0, simd.splat(batch, 0.0), (dimensions + 3) * LEAF * scaled
    shifts, places = simd.splat(batch, min(shift, _HIGHEST_SHIFT)), simd.splat(batch, 0.0)
    for first in range(0, count * batch.shape[1], LEAF * batch.shape[1]):
        squares = fours.zeros(batch)
        for axis in range(dimensions):
            simd.short_loop()
            low, high = item(corners, first_corner + axis), item(corners, first_corner + dimensions + axis)
            a, b, c, d = fours.load(batch, plain + axis * LEAF + first, 8)
            a, b = a - simd.minimum(simd.maximum(a, low), high), b - simd.minimum(simd.maximum(b, low), high)
            c, d = c - simd.minimum(simd.maximum(c, low), high), d - simd.minimum(simd.maximum(d, low), high)
            squares = squares[0] + a * a, squares[1] + b * b, squares[2] + c * c, squares[3] + d * d
        for part in range(4):
            at = dimensions * LEAF + first + 8 * part
            bounds = load(batch, at + 2 * LEAF) + shifts - squares[part] * load(batch, at)
            skipped += simd.where_less(0.0, bounds, 0.0, powers_above(bounds))
            faint, slight = negative_lanes(bounds), negative_lanes(bounds - crude_bits)
            store(chosen, found, load(listed_lanes, 8 * (slight ^ 255)) + places)
            store(crude, crudes, load(listed_lanes, 8 * (slight & ~faint)) + places)
            found, crudes, places = found + 8 - count_bits(slight), crudes + count_bits(slight & ~faint), places + 8.0
    return found, crudes, simd.total(skipped)


@inline
def _in_terms(sources: np.ndarray, slot: int) -> tuple[int, ...]:
    """Where the terms of four listed sources begin."""
    a, b, c, d = fours.items(sources, slot, 1)
    return int64(a) * TEAM, int64(b) * TEAM, int64(c) * TEAM, int64(d) * TEAM


@inline
def _in_batch(batch: np.ndarray, sources: np.ndarray, slot: int) -> tuple[int, ...]:
    """Where four listed sources lie in the first rows of their tiles."""
    (a, b, c, d), more = fours.items(sources, slot, 1), batch.shape[1] - 1
    return a + (a & -LEAF) * more, b + (b & -LEAF) * more, c + (c & -LEAF) * more, d + (d & -LEAF) * more


@inline
def _pad(sources: np.ndarray, count: int) -> None:
    for slot in range(3):
        put(sources, count + slot, BATCH)


@inline
def _products(
    batch: np.ndarray, four: tuple[int, ...], features: np.ndarray, first: int, start: int, stop: int, sums: Any
) -> tuple[Any, Any]:
    """Add some rows of the matrix product to the `sums` of four sources at two vectors of members."""
    left, right = sums
    for axis in range(start, stop):
        simd.short_loop()
        factors = fours.items(batch, axis * LEAF, four)
        left = fours.add_products(left, factors, load(features, first + axis * TEAM))
        right = fours.add_products(right, factors, load(features, first + axis * TEAM + simd.lanes(batch)))
    return left, right


@inline
def _start_product(
    batch: np.ndarray, sources: np.ndarray, count: int, features: np.ndarray, first: int, rows: int, terms: np.ndarray
) -> int:
    """Leave in `terms` the product's leading rows, in steps that fit the fastest cache. Returns how many those are."""
    _pad(sources, count)
    lanes, done = simd.lanes(batch), 0
    while rows - done > _ROWS_AT_ONCE:
        for step in range(-(-count // 4) * (TEAM // (2 * lanes))):
            slot, lane = 4 * step if lanes == 8 else 4 * (step >> 1), 0 if lanes == 8 else 8 * (step & 1)
            at, sums = _in_terms(sources, slot), (fours.zeros(terms), fours.zeros(terms))
            if done:
                sums = fours.load(terms, lane, at), fours.load(terms, lane + lanes, at)
            four = _in_batch(batch, sources, slot)
            left, right = _products(batch, four, features, first + lane, done, done + _ROWS_AT_ONCE, sums)
            fours.store(terms, lane, at, left)
            fours.store(terms, lane + lanes, at, right)
        done += _ROWS_AT_ONCE
    return done


@inline
def _exponents(
    batch: np.ndarray,
    sources: np.ndarray,
    slot: int,
    features: np.ndarray,
    first: int,
    lane: int,
    dimensions: int,
    done: int,
    rows: int,
    terms: np.ndarray,
    near: Any,
    far: Any,
) -> tuple[Any, Any]:
    """Finish the product for four listed sources and two vectors of members, whose shifts are `near` and `far`."""
    four = _in_batch(batch, sources, slot)
    a, b, c, d = fours.items(batch, (dimensions + 1) * LEAF, four)
    left, right = (near + a, near + b, near + c, near + d), (far + a, far + b, far + c, far + d)
    if done:
        at, ones = _in_terms(sources, slot), simd.splat(terms, 1.0)
        left = fours.add_products(left, fours.load(terms, lane, at), ones)
        right = fours.add_products(right, fours.load(terms, lane + simd.lanes(terms), at), ones)
    return _products(batch, four, features, first + lane, done, rows, (left, right))


@inline
def _leave_out(left_out: np.ndarray, first: int, place: int, terms: np.ndarray) -> None:
    for member in range(TEAM if len(left_out) else 0):
        source = item(left_out, first + member) - place
        if 0 <= source < BATCH:
            put(terms, source * TEAM + member, -np.inf)


@inline
def _add_terms(
    batch: np.ndarray, sources: np.ndarray, count: int, rows: int, rough: bool, terms: np.ndarray, sums: np.ndarray
) -> None:
    """Add the powers of the listed exponents, in the _UNITS, to the pulls. Leave their sums in _NEW."""
    lanes = simd.lanes(batch)
    _pad(sources, count)
    for lane in range(0, TEAM, lanes):
        store(terms, BATCH * TEAM + lane, simd.splat(terms, -np.inf))
        store(terms, _SPARE, load(sums, TOP + lane))  # only float64 exponents have yet to lose their tops
        tops, totals = load(terms, _SPARE), fours.zeros(terms)
        for slot in range(0, count, 4):
            simd.short_loop()
            four = _in_terms(sources, slot)
            a, b, c, d = fours.load(terms, lane, four)
            if lanes == 4:
                a, b, c, d = a - tops, b - tops, c - tops, d - tops
            if rough:
                a, b, c, d = simd.rough_exp2(a), simd.rough_exp2(b), simd.rough_exp2(c), simd.rough_exp2(d)
            else:
                a, b, c, d = simd.exp2(a), simd.exp2(b), simd.exp2(c), simd.exp2(d)
            totals = totals[0] + a, totals[1] + b, totals[2] + c, totals[3] + d
            if rows:
                fours.store(terms, lane, four, (a, b, c, d))
        for row in range(rows):
            pulls = fours.zeros(terms)
            for slot in range(0, count, 4):
                simd.short_loop()
                a, b, c, d = fours.load(terms, lane, _in_terms(sources, slot))
                e, f, g, h = fours.items(batch, row * LEAF, _in_batch(batch, sources, slot))
                pulls = pulls[0] + a * e, pulls[1] + b * f, pulls[2] + c * g, pulls[3] + d * h
            store(sums, _NEW + lane, (pulls[0] + pulls[1]) + (pulls[2] + pulls[3]))
            for part in range(lane, lane + lanes, 4):
                at = PULLS + row * TEAM + part
                store(
                    sums,
                    at,
                    load(sums, at)
                    + load(sums, _NEW + part) * (load(sums, _UNITS + part) if lanes == 8 else simd.splat(sums, 1.0)),
                )
        store(sums, _NEW + lane, (totals[0] + totals[1]) + (totals[2] + totals[3]))


@bare
def add_rough_terms(
    batch: np.ndarray,
    features: np.ndarray,
    terms: np.ndarray,
    chosen: np.ndarray,
    count: int,
    faint: np.ndarray,
    crudes: int,
    team: int,
    dimensions: int,
    scaled: bool,
    rows: int,
    left_out: np.ndarray,
    place: int,
    budget: float,
    sums: np.ndarray,
    sharpest: float,
    rounding: float,
    depth: float,
) -> int:
    """Sum in float32 the chosen sources for which that is fine enough. Leave the rest listed, and count them.

    `faint` starts with `crudes` more sources, for which a chord between powers of two may do.
    """
    for lane in range(0, TEAM, 4):
        # Exponents are taken from this limit, so that their signs tell which sources are faint enough.
        top, own = load(sums, TOP + lane), load(sums, OWN + lane)
        below = simd.floor(
            simd.minimum(load(sums, FAINT + lane) - top - logs_below(load(sums, GAP + lane)) + 2.0, 16.0)
        )
        limit = top + below
        margin = (simd.maximum(limit, 0.0 - limit) + own * (4 * sharpest) + 1.5 * depth) * rounding + _ROUGH_BITS
        store(terms, _SPARE + lane, simd.minimum(margin - limit - own * (0.0 if scaled else 1.0), _HIGHEST_SHIFT))
        gap = simd.minimum(margin * math.log(2), 0.5)
        store(sums, GAP + lane, gap)
        store(sums, _UNITS + lane, powers_above(below) * (1.0 - gap))
    first, near, far = team * (dimensions + 1) * TEAM, load(terms, _SPARE), load(terms, _SPARE + 8)
    length = dimensions + scaled

    if crudes:
        done = _start_product(batch, faint, crudes, features, first, length, terms)
        ours = theirs = simd.splat(terms, 0.0)
        for slot in range(0, crudes, 4):
            left, right = _exponents(batch, faint, slot, features, first, 0, dimensions, done, length, terms, near, far)
            ours += (powers_above(left[0]) + powers_above(left[1])) + (powers_above(left[2]) + powers_above(left[3]))
            theirs += (powers_above(right[0]) + powers_above(right[1])) + (
                powers_above(right[2]) + powers_above(right[3])
            )
        store(sums, _NEW, ours)
        store(sums, _NEW + 8, theirs)
        short = 0
        for lane in range(0, TEAM, 4):
            error = load(sums, _NEW + lane) * load(sums, _UNITS + lane) * (2.0 * load(sums, GAP + lane) + _CHORD)
            short |= negative_lanes(simd.where_less(error * 4.0, load(sums, ROOM + lane), 0.0, -1.0))
        for lane in range(0, 0 if short else TEAM, 4):
            more = load(sums, _NEW + lane) * load(sums, _UNITS + lane)
            store(sums, TOTAL + lane, load(sums, TOTAL + lane) + more * (1 - _CHORD))
            store(sums, ROOM + lane, load(sums, ROOM + lane) - more * (2.0 * load(sums, GAP + lane) + _CHORD))
        for slot in range(crudes if short else 0):
            simd.short_loop()
            put(chosen, count, item(faint, slot))
            count += 1
    if not count:
        return 0

    done = _start_product(batch, chosen, count, features, first, length, terms)
    faints = rest = 0
    for slot in range(0, count, 4):
        four = fours.items(chosen, slot, 1)
        left, right = _exponents(batch, chosen, slot, features, first, 0, dimensions, done, length, terms, near, far)
        fours.store(terms, 0, _in_terms(chosen, slot), left)
        fours.store(terms, 8, _in_terms(chosen, slot), right)
        for part in range(4):
            is_faint = negative_lanes(simd.maximum(left[part], right[part])) == 255
            put(faint, faints, four[part])
            put(chosen, rest, four[part])
            faints, rest = faints + is_faint, rest + 1 - is_faint
    _leave_out(left_out, team * TEAM, place, terms)
    _add_terms(batch, faint, faints - (-count & 3), rows, True, terms, sums)  # less the padding, which came last
    for lane in range(0, TEAM, 4):
        more, gap = load(sums, _NEW + lane) * load(sums, _UNITS + lane), load(sums, GAP + lane)
        error = more * (gap + 2.0 * gap * gap) * load(sums, COST + lane)  # at least gap / (1 - gap) of the estimate
        store(sums, TOTAL + lane, load(sums, TOTAL + lane) + more)
        store(sums, ROOM + lane, load(sums, ROOM + lane) + more * budget - error)
    return rest


@bare
def add_fine_terms(
    batch: np.ndarray,
    features: np.ndarray,
    terms: np.ndarray,
    chosen: np.ndarray,
    count: int,
    team: int,
    dimensions: int,
    scaled: bool,
    rows: int,
    left_out: np.ndarray,
    place: int,
    budget: float,
    sums: np.ndarray,
) -> None:
    """Sum the chosen sources in float64, and raise the tops to the largest exponents met."""
    first, length, sign = team * (dimensions + 1) * TEAM, dimensions + scaled, 0.0 if scaled else -1.0
    done = _start_product(batch, chosen, count, features, first, length, terms)
    for slot in range(0, count, 4):
        for lane in range(0, TEAM, 8):
            simd.short_loop()
            near, far = load(sums, OWN + lane) * sign, load(sums, OWN + lane + 4) * sign
            left, right = _exponents(
                batch, chosen, slot, features, first, lane, dimensions, done, length, terms, near, far
            )
            fours.store(terms, lane, _in_terms(chosen, slot), left)
            fours.store(terms, lane + 4, _in_terms(chosen, slot), right)
    _leave_out(left_out, team * TEAM, place, terms)
    tops = fours.load(sums, TOP, 4)
    for slot in range(count):
        a, b, c, d = fours.load(terms, item(chosen, slot) * TEAM, 4)
        tops = simd.maximum(a, tops[0]), simd.maximum(b, tops[1]), simd.maximum(c, tops[2]), simd.maximum(d, tops[3])
    fours.store(sums, _NEW, 4, tops)
    for lane in range(0, TEAM, 4):
        simd.short_loop()
        rise = load(sums, TOP + lane) - load(sums, _NEW + lane)
        if negative_lanes(rise):
            shrink = simd.exp2(rise)
            store(sums, TOP + lane, load(sums, _NEW + lane))
            for row in range(-2, rows):
                simd.short_loop()
                at = (PULLS if row >= 0 else COST) + row * TEAM + lane
                store(sums, at, load(sums, at) * shrink)
    _add_terms(batch, chosen, count, rows, budget >= ROUGH_TOLERANCE, terms, sums)
    for lane in range(0, TEAM, 4):
        store(sums, TOTAL + lane, load(sums, TOTAL + lane) + load(sums, _NEW + lane))
        store(sums, ROOM + lane, load(sums, ROOM + lane) + load(sums, _NEW + lane) * budget)


@inline
def settle(sums: np.ndarray, box: np.ndarray, log_total: float, gradient: bool, parts: float) -> None:
    """Take what the team has skipped from each member's room, and share out what is left among `parts` sources."""
    least = simd.splat(sums, np.inf)
    for lane in range(0, TEAM, 4):
        top, cost = load(sums, TOP + lane), simd.splat(sums, 1.0)
        if gradient:  # No source that counts lies more bandwidths away. The powers make a square root.
            cost += powers_above((logs_below((log_total + 64 - top) * (2 * math.log(2))) + 0.1) * 0.5)
        skipped = powers_above(item(box, LEAST_FAINT) - top) * item(box, SKIPPED)
        room = load(sums, ROOM + lane) - skipped * cost
        faint = top + logs_below(simd.maximum(room, 0.0)) - logs_below(cost * parts)
        store(sums, ROOM + lane, room)
        store(sums, COST + lane, cost)
        store(sums, FAINT + lane, faint)
        least = simd.minimum(least, faint)
    put(box, LEAST_FAINT, simd.smallest(least))
    put(box, SKIPPED, 0.0)
