"""A batch of sources, measured from a pack's centre, and its matrix product with a team of targets.

With offsets s and t, -|s - t|^2 = 2 s.t - |s|^2 - |t|^2. A team's features are 2 t and -|t|^2, with a lane for each
member, and a source's height is its log weight less |s|^2. Logs are in base two, and relative to the heaviest weight.
"""

import math
from typing import Any

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import inline, int64
from gpufgt._cpu.simd import item, load, put, store
from gpufgt._cpu.tails.vectors import count_bits, negative_lanes, powers_above
from gpufgt._layouts.tails import FANOUT, LEAF

TEAM = 16
BATCH = FANOUT * LEAF
"""A batch has a tile for each leaf. Its rows are d of offsets times sharpness; then sharpness, heights and log weights;
and with scales d of plain offsets. Source BATCH has no weight, and pads every list to a multiple of four."""
SPARE = (BATCH + 1) * TEAM  # in the terms, after those of every source

_ROWS_AT_ONCE = 72
_FARTHEST = 1e12  # a term from this far is zero, and its square fits in float32
_LOWEST_HEIGHT, HIGHEST_SHIFT = -1e30, 1e35  # in float32, so that their sum is never NaN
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
    return batch, simd.aligned(SPARE + TEAM, np.dtype(dtype))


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
    shifts, places = simd.splat(batch, min(shift, HIGHEST_SHIFT)), simd.splat(batch, 0.0)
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
def in_terms(sources: np.ndarray, slot: int) -> tuple[int, ...]:
    """Where the terms of four listed sources begin."""
    a, b, c, d = fours.items(sources, slot, 1)
    return int64(a) * TEAM, int64(b) * TEAM, int64(c) * TEAM, int64(d) * TEAM


@inline
def in_batch(batch: np.ndarray, sources: np.ndarray, slot: int) -> tuple[int, ...]:
    """Where four listed sources lie in the first rows of their tiles."""
    (a, b, c, d), more = fours.items(sources, slot, 1), batch.shape[1] - 1
    return a + (a & -LEAF) * more, b + (b & -LEAF) * more, c + (c & -LEAF) * more, d + (d & -LEAF) * more


@inline
def pad(sources: np.ndarray, count: int) -> None:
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
def start_product(
    batch: np.ndarray, sources: np.ndarray, count: int, features: np.ndarray, first: int, rows: int, terms: np.ndarray
) -> int:
    """Leave in `terms` the product's leading rows, in steps that fit the fastest cache. Returns how many those are."""
    pad(sources, count)
    lanes, done = simd.lanes(batch), 0
    while rows - done > _ROWS_AT_ONCE:
        for step in range(-(-count // 4) * (TEAM // (2 * lanes))):
            slot, lane = 4 * step if lanes == 8 else 4 * (step >> 1), 0 if lanes == 8 else 8 * (step & 1)
            at, sums = in_terms(sources, slot), (fours.zeros(terms), fours.zeros(terms))
            if done:
                sums = fours.load(terms, lane, at), fours.load(terms, lane + lanes, at)
            four = in_batch(batch, sources, slot)
            left, right = _products(batch, four, features, first + lane, done, done + _ROWS_AT_ONCE, sums)
            fours.store(terms, lane, at, left)
            fours.store(terms, lane + lanes, at, right)
        done += _ROWS_AT_ONCE
    return done


@inline
def finish_product(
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
    four = in_batch(batch, sources, slot)
    a, b, c, d = fours.items(batch, (dimensions + 1) * LEAF, four)
    left, right = (near + a, near + b, near + c, near + d), (far + a, far + b, far + c, far + d)
    if done:
        at, ones = in_terms(sources, slot), simd.splat(terms, 1.0)
        left = fours.add_products(left, fours.load(terms, lane, at), ones)
        right = fours.add_products(right, fours.load(terms, lane + simd.lanes(terms), at), ones)
    return _products(batch, four, features, first + lane, done, rows, (left, right))
