"""The search for where each person stands. `gpufgt._layouts.people` describes the arrays."""

import math
from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, inline
from gpufgt._cpu.people.vectors import LANES, absolute, clamp, load_bytes
from gpufgt._cpu.simd_pixels import count_from
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, DECISIVE, FLOOR, REACH_HEIGHT, REACH_X, REACH_Y, ROWS, Trust
from gpufgt._threads import run_chunks

_CELLS = ROWS * COLUMNS
_RISES, _SIZES = 2 * REACH_Y + 1, 2 * REACH_HEIGHT + 1
_SHIFTS = 3 * LANES * math.ceil((2 * REACH_X + 1) / (3 * LANES))  # with spares, to fill the last vectors
_LINE = COLUMNS + _SHIFTS  # Zeros on both sides of a row of gains let a blob hang over the window's edge.
_PEOPLE_A_JOB = 12


def place_people(
    windows: layout.BodyWindows, starts: Array, neighbors: Array, movers: Array, places: Array, trust: Trust
) -> None:
    def job(start: int, stop: int) -> None:
        rivals = np.empty((2, ROWS, COLUMNS), np.float32), np.empty(COLUMNS, np.float32), np.empty(COLUMNS, "i")
        gains, sums = np.zeros((3, ROWS, _LINE), np.float32), np.empty((3, ROWS + 1, _SHIFTS), np.float32)
        scores = np.empty((_SIZES * _RISES, _SHIFTS), np.float32), np.empty(_SIZES * _RISES, np.float32)
        _place(*windows, starts, neighbors, movers[start:stop], places, trust, *rivals, gains, sums, *scores)

    run_chunks(job, len(movers), _PEOPLE_A_JOB)


@bare
def _place(
    likelihoods: Array,
    marks: Array,
    bodies: Array,
    starts: Array,
    neighbors: Array,
    movers: Array,
    places: Array,
    trust: Trust,
    rivals: Array,
    shapes: Array,
    columns: Array,
    gains: Array,
    sums: Array,
    scores: Array,
    peaks: Array,
) -> None:
    """`rivals` holds the most that any neighbour covers each cell, and the best log-likelihood of those who do."""
    for person in movers:
        body, place, own = bodies[person], places[person], likelihoods[person]
        for cell in range(0, _CELLS, LANES):
            simd.store(rivals, cell, simd.splat(rivals, 0))
            simd.store(rivals, _CELLS + cell, simd.splat(rivals, FLOOR))
        for index in range(starts[person], starts[person + 1]):
            other = neighbors[index]
            _add_rival(body, bodies[other], places[other], likelihoods[other], rivals, shapes, columns)
        for blob in range(3):
            # No placement puts the blob outside these rows.
            first = layout.HIGHEST_TOP + _rows_above(body, blob, BODY - REACH_HEIGHT) - 1
            last = min(layout.LOWEST_TOP + _rows_above(body, blob + 1, BODY + REACH_HEIGHT) + 1, ROWS)
            for r in range(first, last):
                for c in range(0, COLUMNS, LANES):
                    gain = _gain(own, marks[person], rivals, blob, r * COLUMNS + c, trust)
                    simd.store(gains, (blob * ROWS + r) * _LINE + REACH_X + c, gain)
            _running_sums(gains, body, blob, first, last, shapes, sums)
        best = _score_placements(sums, body, trust.sharpness, scores, peaks)
        shift, rise, growth = _posterior(scores, peaks, best, body, place)
        _judge_place(own, marks[person], rivals, gains, body, shift, rise, growth, place)


@inline
def cell_index(place: float, count: int) -> int:
    """The cell nearest to a place that is given in cells."""
    return int(min(max(place, 0.0), count - 1.0))


@inline
def _blob_at(body: Array, down: float) -> int:
    return 0 if down < body[layout.NECK] else 1 if down < body[layout.WAIST] else 2


@inline
def _rows_above(body: Array, blob: int, height: int) -> int:
    """From the top of a body of `height` rows to that of a blob. Blob 3 starts below the feet."""
    return 0 if blob == 0 else height if blob == 3 else int(body[layout.NECK + blob - 1] * height + 0.5)


@inline
def _shape(body: Array, blob: int, across: Any) -> Any:
    return clamp((layout.HALF_WIDTHS[blob] * body[layout.GIRTH] - absolute(across)) * (1 / layout.RAMP) + 0.5, 0, 1)


@inline
def _spread_shape(body: Array, blob: int, first: float, step: float, shapes: Array) -> tuple[int, int]:
    """Write a blob's shape in columns that lie `first + column * step` across. Returns the range that it covers."""
    for c in range(0, COLUMNS, LANES):
        simd.store(shapes, c, _shape(body, blob, count_from(c) * step + first))
    left, right = 0, COLUMNS
    while left < right and simd.item(shapes, left) == 0:
        left += 1
    while left < right and simd.item(shapes, right - 1) == 0:
        right -= 1
    return left, right


@inline
def _gain(likelihoods: Array, marks: Array, rivals: Array, blob: int, cell: int, trust: Trust) -> Any:
    """What each of a vector of cells adds to the score of a placement that puts a blob on it.

    A cell that someone else covers counts only as far as this blob explains its colour better, so a
    hidden person neither gains nor loses, and no depth order need be assumed.
    """
    own, around = simd.load(likelihoods, blob * _CELLS + cell), simd.load(likelihoods, layout.AROUND * _CELLS + cell)
    mark, cover, rival = load_bytes(marks, cell), simd.load(rivals, cell), simd.load(rivals, _CELLS + cell)
    gap_cost, contrast = layout.GAP_COSTS[blob], (own - around) * (1 / DECISIVE)
    match = clamp(simd.fma(own - layout.TYPICAL, 0.5 / DECISIVE, 0.5), layout.LEAST_MATCH, 1)
    seen = simd.fma(clamp(contrast, -1, 0), trust.ghost, match)
    missed = simd.fma(simd.fma(match, trust.camouflage, gap_cost), clamp(contrast, 0, 1), -gap_cost)
    alone = simd.where_equal(mark, layout.FOREGROUND, seen, simd.where_equal(mark, layout.BACKGROUND, missed, 0))
    contested = simd.maximum(simd.minimum((own - rival) * (1 / DECISIVE), alone), 0)
    return simd.fma(cover, contested - alone, alone)


@inline
def _add_rival(
    body: Array, theirs: Array, place: Array, likelihoods: Array, rivals: Array, shapes: Array, columns: Array
) -> None:
    """Raise `rivals` to a neighbour's shape and log-likelihood, where they stand."""
    cell, height, first_x = body[layout.CELL], place[layout.HEIGHT], body[layout.LEFT] + 0.5 * body[layout.CELL]
    per_cell, per_height = 1 / theirs[layout.CELL], 1 / height
    for c in range(0, COLUMNS, LANES):
        column = (count_from(c) * cell + (first_x - theirs[layout.LEFT])) * per_cell
        simd.store(columns, c, clamp(column, 0, COLUMNS - 1))
    blob, left, right = -1, 0, 0
    for r in range(ROWS):
        y = body[layout.TOP] + (r + 0.5) * cell
        down = (y - place[layout.Y]) * per_height + 0.5
        if not 0 <= down < 1:
            continue
        if _blob_at(theirs, down) != blob:
            blob = _blob_at(theirs, down)
            left, right = _spread_shape(theirs, blob, (first_x - place[layout.X]) / height, cell / height, shapes)
        row = (blob * ROWS + cell_index((y - theirs[layout.TOP]) * per_cell, ROWS)) * COLUMNS
        for c in range(left, right):
            simd.short_loop()
            at, value = _CELLS + r * COLUMNS + c, simd.item(likelihoods, row + simd.item(columns, c))
            simd.put(rivals, at, value if value > simd.item(rivals, at) else simd.item(rivals, at))
        for c in range(left - left % LANES, right, LANES):
            simd.short_loop()
            simd.store(rivals, r * COLUMNS + c, simd.maximum(simd.load(rivals, r * COLUMNS + c), simd.load(shapes, c)))


@inline
def _running_sums(gains: Array, body: Array, blob: int, first: int, last: int, shapes: Array, sums: Array) -> None:
    """For each sideways shift, the blob's shape times its gains, summed over the rows above.

    A blob's density is a product of a horizontal and a vertical one, so any placement then takes six reads.
    """
    left, right = _spread_shape(body, blob, (0.5 - COLUMNS / 2) / BODY, 1 / BODY, shapes)
    for shift in range(0, _SHIFTS, 3 * LANES):
        above_a = above_b = above_c = simd.splat(sums, 0)
        for r in range(first, last + 1):
            at = (blob * (ROWS + 1) + r) * _SHIFTS + shift
            simd.store(sums, at, above_a)
            simd.store(sums, at + LANES, above_b)
            simd.store(sums, at + 2 * LANES, above_c)
            if r == last:
                break
            a = b = c = simd.splat(sums, 0)
            for column in range(left, right):
                simd.short_loop()
                at, weight = (blob * ROWS + r) * _LINE + shift + column, simd.item(shapes, column)
                a = simd.fma(simd.load(gains, at), weight, a)
                b = simd.fma(simd.load(gains, at + LANES), weight, b)
                c = simd.fma(simd.load(gains, at + 2 * LANES), weight, c)
            above_a, above_b, above_c = above_a + a, above_b + b, above_c + c


@inline
def _rise(size: int, step: int) -> float:
    """How far down a placement moves the centre. That of a body of odd height lies between two cells."""
    return step - REACH_Y + (size - REACH_HEIGHT) % 2 / 2


@inline
def _score_placements(sums: Array, body: Array, sharpness: float, scores: Array, peaks: Array) -> float:
    """Fill a row of `scores` for each height and rise, and `peaks` with the best of each. Returns the best of all."""
    neck, waist = body[layout.NECK], body[layout.WAIST]
    head, torso, legs = layout.HALF_WIDTHS
    area = 2 * BODY**2 * body[layout.GIRTH] * (head * neck + torso * (waist - neck) + legs * (1 - waist))
    scale, stiffness, best = sharpness / area, body[layout.STIFFNESS_X], -np.inf
    for size in range(_SIZES):
        height = BODY + size - REACH_HEIGHT
        chin, hem = _rows_above(body, 1, height) * _SHIFTS, _rows_above(body, 2, height) * _SHIFTS
        for step in range(_RISES):
            top, row = ((ROWS - height + 1) // 2 + step - REACH_Y) * _SHIFTS, size * _RISES + step
            cost = body[layout.STIFFNESS_HEIGHT] * (height - BODY) ** 2
            cost += body[layout.STIFFNESS_Y] * _rise(size, step) ** 2
            peak = simd.splat(sums, -np.inf)
            for s in range(0, _SHIFTS, LANES):
                upper, middle, lower = top + s, top + s + (ROWS + 1) * _SHIFTS, top + s + 2 * (ROWS + 1) * _SHIFTS
                gain = simd.load(sums, upper + chin) - simd.load(sums, upper)
                gain += simd.load(sums, middle + hem) - simd.load(sums, middle + chin)
                gain += simd.load(sums, lower + height * _SHIFTS) - simd.load(sums, lower + hem)
                shift = count_from(s - REACH_X)
                score = gain * scale - cost - simd.where_less(REACH_X, shift, np.inf, shift * shift * stiffness)
                simd.store(scores, row * _SHIFTS + s, score)
                peak = simd.maximum(peak, score)
            simd.put(peaks, row, simd.largest(peak))
            best = max(best, simd.largest(peak))
    return best


@inline
def _posterior(scores: Array, peaks: Array, best: float, body: Array, place: Array) -> tuple[float, float, float]:
    """Write the mean and variance of the placements to `place`, and return the mean in cells."""
    shifts = shift_squares = simd.splat(scores, 0)
    total = rises = rise_squares = growths = growth_squares = 0.0
    for row in range(_SIZES * _RISES):
        if peaks[row] <= best - layout.NEGLIGIBLE:
            continue
        weights = simd.splat(scores, 0)
        for s in range(0, _SHIFTS, LANES):
            lag, shift = simd.load(scores, row * _SHIFTS + s) - best, count_from(s - REACH_X)
            weight = simd.where_less(-layout.NEGLIGIBLE, lag, simd.rough_exp2(lag * (1 / math.log(2))), 0)
            weights, shifts = weights + weight, simd.fma(weight, shift, shifts)
            shift_squares = simd.fma(weight, shift * shift, shift_squares)
        share, rise, growth = simd.total(weights), _rise(row // _RISES, row % _RISES), row // _RISES - REACH_HEIGHT
        total, rises, growths = total + share, rises + share * rise, growths + share * growth
        rise_squares, growth_squares = rise_squares + share * rise * rise, growth_squares + share * growth * growth
    means, cell = (simd.total(shifts) / total, rises / total, growths / total), body[layout.CELL]
    squares = simd.total(shift_squares) / total, rise_squares / total, growth_squares / total
    for axis in range(3):
        place[layout.VARIANCES + axis] = max(squares[axis] - means[axis] * means[axis], 0.0) * cell * cell
    place[layout.X] = body[layout.LEFT] + (COLUMNS / 2 + means[0]) * cell
    place[layout.Y] = body[layout.TOP] + (ROWS / 2 + means[1]) * cell
    place[layout.HEIGHT] = (BODY + means[2]) * cell
    return means


@inline
def _judge_place(
    own: Array,
    marks: Array,
    rivals: Array,
    gains: Array,
    body: Array,
    shift: float,
    rise: float,
    growth: float,
    place: Array,
) -> None:
    """Write the SUPPORT, COVER and LEAD of the body at its mean placement."""
    areas = supports = covers = leads = simd.splat(own, 0)
    per_height = 1 / (BODY + growth)
    for r in range(ROWS):
        down = (r + 0.5 - ROWS / 2 - rise) * per_height + 0.5
        if not 0 <= down < 1:
            continue
        blob = _blob_at(body, down)
        for c in range(0, COLUMNS, LANES):
            cell, shape = r * COLUMNS + c, _shape(body, blob, count_from(c + 0.5 - COLUMNS / 2 - shift) * per_height)
            shape = simd.where_equal(load_bytes(marks, cell), layout.OUTSIDE, 0, shape)
            covered = shape * simd.load(rivals, cell)
            vote = (simd.load(own, blob * _CELLS + cell) - simd.load(rivals, _CELLS + cell)) * (1 / DECISIVE)
            supports += shape * simd.maximum(simd.load(gains, (blob * ROWS + r) * _LINE + REACH_X + c), 0)
            areas, covers, leads = areas + shape, covers + covered, leads + covered * clamp(vote, -1, 1)
    area, cover = 1 + simd.total(areas), simd.total(covers)
    place[layout.SUPPORT], place[layout.COVER] = simd.total(supports) / area, cover / area
    place[layout.LEAD] = simd.total(leads) / (cover + layout.LEAST_OVERLAP * area)
