"""From people's windows back to pixels. `gpufgt._layouts.people` describes the arrays."""

import math
from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.people.vectors import LANES, absolute, all_negative, clamp, load_bytes, log, store_bytes
from gpufgt._cpu.recycling import allocate
from gpufgt._cpu.simd_pixels import count_from
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import COLUMNS, DECISIVE, ROWS, BodyWindows, Trust
from gpufgt._threads import run_chunks

_CELLS = ROWS * COLUMNS
_WIDEST = max(layout.HALF_WIDTHS)
_PIXELS_A_JOB = 2**18


def label_pixels(
    mask: Array, windows: BodyWindows, places: Array, regions: Array, trust: Trust, highest: int
) -> tuple[Array, Array]:
    height, width = mask.shape
    if width < LANES:  # A row must hold one vector.
        padded = label_pixels(np.pad(mask, ((0, 0), (0, LANES - width))), windows, places, regions, trust, highest)
        return padded[0][:, :width].copy(), padded[1][:, :width].copy()
    identities, parts = (allocate(mask.size, dtype).reshape(mask.shape) for dtype in (np.int32, np.uint8))
    # Identities are only copied, so their bits may pass for floats.
    people = windows.likelihoods, windows.bodies, places, regions, regions.view(np.float32)

    def job(start: int, stop: int) -> None:
        band = identities[start:stop].view(np.uint8), parts[start:stop]
        for image in band:
            image.fill(0)
        best = allocate((stop - start) * width, np.float32)  # read only where someone has a label already
        claims = np.empty((4, COLUMNS), np.float32), np.zeros((2, 4, width + 2 * LANES), np.float32)
        runs = np.empty((width, 2), np.int32), np.empty((width, LANES), np.float32)
        _label(frozen(mask[start:stop]), start, *people, trust, band[0].view(np.float32), band[1], best, *claims, *runs)

    run_chunks(job, height, _PIXELS_A_JOB // width)
    return identities, parts


@bare
def _label(
    mask: Array,
    first_row: int,
    likelihoods: Array,
    bodies: Array,
    places: Array,
    regions: Array,
    region_bits: Array,
    trust: Trust,
    identities: Array,
    parts: Array,
    best: Array,
    claims: Array,
    lines: Array,
    runs: Array,
    shares: Array,
) -> None:
    """Label a band of rows. `lines` holds two rows of claims, even and odd, each stretched to the pixels."""
    width, stride = mask.shape[1], lines.shape[2]
    for slot in range(len(regions)):
        person, _, left, top, right, bottom = regions[slot]
        top, bottom = max(top, first_row), min(bottom, first_row + len(mask))
        if top >= bottom or left >= right:
            continue
        body, place, own, identity = bodies[person], places[person], likelihoods[person], region_bits[slot, 1]
        # Beyond the reach of colours alone, only columns in which the mask has a pixel need a look.
        middle, reach = place[layout.X], _reach_of_colors(body, place, trust)
        rows = mask[top - first_row : bottom - first_row]
        while left + LANES < min(middle - reach, right) and _is_clear(rows, left):
            left += LANES
        while right - LANES > max(middle + reach, left) and _is_clear(rows, right - LANES):
            right -= LANES
        count, stretched = _cut_runs(body, left, right, runs, shares), -1
        for y in range(top, bottom):
            down = min(max((y + 0.5 - body[layout.TOP]) / body[layout.CELL] - 0.5, 0.0), ROWS - 1.001)
            r = int(down)
            for row in range(max(r, stretched + 1), r + 2):
                _claim(own, body, place, row, runs[0, 1], runs[count - 1, 1] + 2, claims)
                _stretch(claims, runs, shares, count, lines, row % 2 * 4 * stride)
            stretched, upper, lower = r + 1, r % 2 * 4 * stride, (r + 1) % 2 * 4 * stride
            for start in range(left, right, LANES):
                x = min(start, width - LANES)  # A second look at a pixel changes nothing.
                a, b, pixel, share = upper + x, lower + x, (y - first_row) * width + x, down - r
                prior = _blend(lines, a, b, layout.PRIOR * stride, share)
                margin = simd.where_equal(load_bytes(mask, pixel), 0, prior * 2 - trust.fill, prior * 0.5 + trust.keep)
                margin += _blend(lines, a, b, layout.CONTRAST * stride, share)
                if all_negative(margin):
                    continue
                score = simd.where_less(margin, 0, -np.inf, _blend(lines, a, b, layout.OWN * stride, share) + prior)
                from_middle = absolute(count_from(x) - (left + right - 1) / 2)
                score = simd.where_less(from_middle, (right - left) / 2, score, -np.inf)

                old_part, part = load_bytes(parts, pixel), _blend(lines, a, b, layout.PART * stride, share)
                to_beat = simd.where_equal(old_part, 0, -np.inf, simd.load(best, pixel))
                # Within this person's shape, those behind must do better by a margin to show through.
                raised = score + simd.maximum(prior + DECISIVE / 2, 0)
                simd.store(best, pixel, simd.where_less(to_beat, score, raised, to_beat))
                # If LLVM saw that this is where it stores, it would use a masked store, which is slow on AMD.
                old_identity = simd.load(identities, simd.opaque(pixel))
                simd.store(identities, pixel, simd.where_less(to_beat, score, identity, old_identity))
                store_bytes(parts, pixel, simd.where_less(to_beat, score, part + 0.5, old_part))


@inline
def _reach_of_colors(body: Array, place: Array, trust: Trust) -> float:
    """How far from the spine, in pixels, the prior of `_claim` lets a pixel outside the mask be labelled."""
    aside = layout.EDGE_GIVE * math.sqrt(max(math.exp((DECISIVE - trust.fill) / 4) - 1, 0.0))
    return (_WIDEST * body[layout.GIRTH] - layout.RAMP / 2 + aside) * place[layout.HEIGHT] + body[layout.CELL] + 1


@inline
def _is_clear(mask: Array, x: int) -> bool:
    """Whether a vector's columns of the mask are empty, from `x` on."""
    found = count_from(0) * 0
    for y in range(len(mask)):
        simd.short_loop()
        found = simd.maximum(found, load_bytes(mask, y * mask.shape[1] + x))
    return simd.largest(found) == 0


@inline
def _blend(lines: Array, a: int, b: int, channel: int, share: float) -> Any:
    first = simd.load(lines, a + channel)
    return simd.fma(simd.load(lines, b + channel) - first, share, first)


@inline
def _claim(likelihoods: Array, body: Array, place: Array, r: int, left: int, right: int, claims: Array) -> None:
    """Classify a row of cells by colour density times vertical position, and say how well each fits the person."""
    cell, height, girth = body[layout.CELL], place[layout.HEIGHT], body[layout.GIRTH]
    down = (body[layout.TOP] + (r + 0.5) * cell - place[layout.Y]) / height + 0.5
    upper = 0 if 2 * down < body[layout.NECK] + body[layout.WAIST] else 1
    # The log of the ratio of two Gaussian vertical densities is linear in the height.
    below = (down - body[layout.NECK + upper]) / layout.SEPARATOR_GIVE
    beyond = 2 * max(abs(down - 0.5) - layout.HALF_LENGTH, 0.0)
    first = (body[layout.LEFT] + 0.5 * cell - place[layout.X]) / height
    for c in range(left - left % LANES, right, LANES):
        simd.short_loop()
        at = upper * _CELLS + r * COLUMNS + c
        higher, lower = simd.load(likelihoods, at), simd.load(likelihoods, at + _CELLS)
        tilt = clamp((lower - higher) * (1 / DECISIVE) + below, -1, 1)
        own = simd.where_less(0, tilt, lower, higher)
        half_width = simd.where_less(0, tilt, layout.HALF_WIDTHS[upper + 1] * girth, layout.HALF_WIDTHS[upper] * girth)
        aside = simd.maximum(absolute(count_from(c) * (cell / height) + first) - half_width + layout.RAMP / 2, 0)
        contrast = own - simd.load(likelihoods, layout.AROUND * _CELLS + r * COLUMNS + c)
        prior = log((aside * aside + beyond * beyond) * (1 / layout.EDGE_GIVE**2) + 1) * -2
        simd.store(claims, layout.OWN * COLUMNS + c, own)
        simd.store(claims, layout.CONTRAST * COLUMNS + c, clamp(contrast, -DECISIVE, DECISIVE))
        simd.store(claims, layout.PRIOR * COLUMNS + c, prior)
        simd.store(claims, layout.PART * COLUMNS + c, tilt * 0.5 + (upper + 1.5))


@inline
def _cut_runs(body: Array, left: int, right: int, runs: Array, shares: Array) -> int:
    """Cut the pixels from `left` to `right` into runs of at most a vector, each between two cell centres.

    A row of `runs` is the first pixel and the cell before it, and one of `shares` is how far each pixel lies from
    that cell to the next. Returns the number of runs.
    """
    cell, first, x, count = body[layout.CELL], body[layout.LEFT] + 0.5 * body[layout.CELL] - 0.5, left, 0
    per_cell, c = 1 / cell, 0
    while x < right:
        while c < COLUMNS - 2 and first + (c + 1) * cell <= x:
            c += 1
        runs[count, 0], runs[count, 1] = x, c
        simd.store(shares, count * LANES, clamp(count_from(x - first - c * cell) * per_cell, 0, 1))
        x = x + LANES if c == COLUMNS - 2 else min(x + LANES, math.ceil(first + (c + 1) * cell))
        count += 1
    return count


@inline
def _stretch(claims: Array, runs: Array, shares: Array, count: int, lines: Array, line: int) -> None:
    """Interpolate a row of claims to the pixels. A run's vector spills into the next, which writes over that."""
    for run in range(count):
        x, c, share = simd.item(runs, 2 * run), simd.item(runs, 2 * run + 1), simd.load(shares, run * LANES)
        for channel in range(4):
            before = simd.splat(claims, simd.item(claims, channel * COLUMNS + c))
            slope = simd.item(claims, channel * COLUMNS + c + 1) - before
            simd.store(lines, line + channel * lines.shape[2] + x, simd.fma(slope, share, before))
