"""What a batch of sources adds to the sums of a team of targets, and to their errors.

A source is summed as roughly as the error budget allows: by a chord between powers of two, in float32, or in float64.
A margin for rounding is added to each float32 exponent, so that the sum is an upper bound, and the team pays for half
the gap to the lower bound. docs/tails.md derives the margin.
"""

import math

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, inline
from gpufgt._cpu.simd import item, load, put, store
from gpufgt._cpu.tails.batch import (
    BATCH,
    HIGHEST_SHIFT,
    SPARE,
    TEAM,
    finish_product,
    in_batch,
    in_terms,
    pad,
    start_product,
)
from gpufgt._cpu.tails.tree_sums import ROUGH_TOLERANCE
from gpufgt._cpu.tails.vectors import logs_below, negative_lanes, powers_above
from gpufgt._layouts.tails import LEAF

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
_UNITS, _NEW = 7 * TEAM, 8 * TEAM  # what a float32 term is worth, and the latest batch's sums
PULLS = 9 * TEAM
"""With a gradient, d + 1 rows: the sums of the terms times each of the batch's first rows."""

# A team's box: its d low and d high corners come after these.
LEAST_FAINT, SKIPPED, WIDEST = range(3)
"""The least of FAINT; what has been skipped, in units of that, and not yet taken from ROOM; and the largest |t|^2."""
CORNERS = 3

_ROUGH_BITS = 2e-5  # the error of the float32 exponentials and of their sums
_CHORD = 0.03  # a chord between powers of two is at most twice this share above the curve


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
    """Add the powers of the listed exponents to the pulls, and leave their sums in _NEW."""
    lanes = simd.lanes(batch)
    pad(sources, count)
    for lane in range(0, TEAM, lanes):
        store(terms, BATCH * TEAM + lane, simd.splat(terms, -np.inf))
        store(terms, SPARE, load(sums, TOP + lane))  # only float64 exponents have yet to lose their tops
        tops, totals = load(terms, SPARE), fours.zeros(terms)
        for slot in range(0, count, 4):
            simd.short_loop()
            four = in_terms(sources, slot)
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
                a, b, c, d = fours.load(terms, lane, in_terms(sources, slot))
                e, f, g, h = fours.items(batch, row * LEAF, in_batch(batch, sources, slot))
                pulls = pulls[0] + a * e, pulls[1] + b * f, pulls[2] + c * g, pulls[3] + d * h
            store(sums, _NEW + lane, (pulls[0] + pulls[1]) + (pulls[2] + pulls[3]))
            for part in range(lane, lane + lanes, 4):
                at, more = PULLS + row * TEAM + part, load(sums, _NEW + part)
                store(sums, at, load(sums, at) + (more * load(sums, _UNITS + part) if lanes == 8 else more))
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
        store(terms, SPARE + lane, simd.minimum(margin - limit - own * (0.0 if scaled else 1.0), HIGHEST_SHIFT))
        gap = simd.minimum(margin * math.log(2), 0.5)
        store(sums, GAP + lane, gap)
        store(sums, _UNITS + lane, powers_above(below) * (1.0 - gap))
    first, near, far = team * (dimensions + 1) * TEAM, load(terms, SPARE), load(terms, SPARE + 8)
    length = dimensions + scaled

    if crudes:
        done = start_product(batch, faint, crudes, features, first, length, terms)
        ours = theirs = simd.splat(terms, 0.0)
        for slot in range(0, crudes, 4):
            left, right = finish_product(
                batch, faint, slot, features, first, 0, dimensions, done, length, terms, near, far
            )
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

    done = start_product(batch, chosen, count, features, first, length, terms)
    faints = rest = 0
    for slot in range(0, count, 4):
        four = fours.items(chosen, slot, 1)
        left, right = finish_product(
            batch, chosen, slot, features, first, 0, dimensions, done, length, terms, near, far
        )
        fours.store(terms, 0, in_terms(chosen, slot), left)
        fours.store(terms, 8, in_terms(chosen, slot), right)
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
    done = start_product(batch, chosen, count, features, first, length, terms)
    for slot in range(0, count, 4):
        for lane in range(0, TEAM, 8):
            simd.short_loop()
            near, far = load(sums, OWN + lane) * sign, load(sums, OWN + lane + 4) * sign
            left, right = finish_product(
                batch, chosen, slot, features, first, lane, dimensions, done, length, terms, near, far
            )
            fours.store(terms, lane, in_terms(chosen, slot), left)
            fours.store(terms, lane + 4, in_terms(chosen, slot), right)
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
            for row in range(-2, rows):  # TOTAL and ROOM, and then the pulls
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
