"""The search for where each person stands. `gpufgt._layouts.people` describes the arrays."""

import math

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu.jit import bare, inline
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, DECISIVE, FLOOR, REACH_HEIGHT, REACH_X, REACH_Y, ROWS, Trust
from gpufgt._threads import run_chunks

_SHIFTS, _RISES, _SIZES = 2 * REACH_X + 1, 2 * REACH_Y + 1, 2 * REACH_HEIGHT + 1


def place_people(
    windows: layout.BodyWindows, starts: Array, neighbors: Array, movers: Array, places: Array, trust: Trust
) -> None:
    def job(start: int, stop: int) -> None:
        for person in movers[start:stop].tolist():
            _place(person, windows, neighbors[starts[person] : starts[person + 1]], places, trust, *_scratch())

    run_chunks(job, len(movers), 3)


def _scratch() -> tuple[np.ndarray, ...]:
    """What the search for one person works in: the last arguments of `_place`."""
    cover, rival = np.zeros((ROWS, COLUMNS), np.float32), np.full((ROWS, COLUMNS), FLOOR, np.float32)
    # Columns of zeros on both sides let a blob hang over the window's edge.
    gains, sums = np.zeros((3, ROWS, COLUMNS + 2 * REACH_X), np.float32), np.zeros((3, ROWS + 1, _SHIFTS), np.float32)
    return cover, rival, gains, sums, np.empty((_SIZES, _RISES, _SHIFTS), np.float32), np.zeros((2, 3))


@inline
def clamp(value: float, low: float, high: float) -> float:
    """`value` held between two limits, in float32 so that loops over it vectorise widely."""
    return min(max(np.float32(value), np.float32(low)), np.float32(high))  # type: ignore[return-value]


@inline
def _blob_at(body: np.ndarray, down: float) -> int:
    return 0 if down < body[layout.NECK] else 1 if down < body[layout.WAIST] else 2


@inline
def _shape(body: np.ndarray, blob: int, across: float) -> float:
    return clamp((layout.HALF_WIDTHS[blob] * body[layout.GIRTH] - abs(across)) / layout.RAMP + 0.5, 0, 1)


@inline
def _gain(mark: int, gap_cost: float, own: float, around: float, cover: float, rival: float, trust: Trust) -> float:
    """What a cell adds to the score of a placement that puts a blob on it.

    A cell that someone else covers counts only as far as this blob explains its colour better, so a
    hidden person neither gains nor loses, and no depth order need be assumed.
    """
    own = max(own, FLOOR)
    contrast = min(max((own - max(around, FLOOR)) / DECISIVE, -1.0), 1.0)
    match = min(max(0.5 + (own - layout.TYPICAL) / (2 * DECISIVE), layout.LEAST_MATCH), 1.0)
    seen = match + trust.ghost * min(contrast, 0.0)
    missed = (trust.camouflage * match + gap_cost) * max(contrast, 0.0) - gap_cost
    alone = seen if mark == layout.FOREGROUND else missed if mark == layout.BACKGROUND else 0.0
    return (1 - cover) * alone + cover * max(min((own - rival) / DECISIVE, alone), 0.0)


@bare
def _place(
    person: int,
    windows: layout.BodyWindows,
    others: Array,
    places: Array,
    trust: Trust,
    cover: Array,
    rival: Array,
    gains: Array,
    sums: Array,
    scores: Array,
    moments: Array,
) -> None:
    body, place, own, marks = windows.bodies[person], places[person], windows.likelihoods[person], windows.marks[person]
    for other in others:
        _add_rival(body, windows.bodies[other], places[other], windows.likelihoods[other], cover, rival)
    for blob in range(3):
        cost = layout.GAP_COSTS[blob]
        for r in range(ROWS):
            for c in range(COLUMNS):
                gains[blob, r, REACH_X + c] = _gain(
                    marks[r, c], cost, own[blob, r, c], own[layout.AROUND, r, c], cover[r, c], rival[r, c], trust
                )
    _running_sums(gains, body, sums)
    shift, rise, growth = _posterior(sums, body, trust.sharpness, place, scores, moments)

    area, support, covered, lead = 1.0, 0.0, 0.0, 0.0
    for r in range(ROWS):
        down = (r + 0.5 - ROWS / 2 - rise) / (BODY + growth) + 0.5
        if not 0 <= down < 1:
            continue
        blob = _blob_at(body, down)
        for c in range(COLUMNS):
            shape = _shape(body, blob, (c + 0.5 - COLUMNS / 2 - shift) / (BODY + growth))
            if shape > 0 and marks[r, c] != layout.OUTSIDE:
                area += shape
                support += shape * max(gains[blob, r, REACH_X + c], 0.0)
                covered += shape * cover[r, c]
                vote = (max(own[blob, r, c], FLOOR) - rival[r, c]) / DECISIVE
                lead += shape * cover[r, c] * clamp(vote, -1, 1)
    place[layout.SUPPORT], place[layout.COVER] = support / area, covered / area
    place[layout.LEAD] = lead / (covered + layout.LEAST_OVERLAP * area)


@inline
def _add_rival(body: Array, theirs: Array, place: Array, likelihoods: Array, cover: Array, rival: Array) -> None:
    """Raise `cover` to a neighbour's shape, and `rival` to their log-likelihood, where they stand."""
    for r in range(ROWS):
        y = body[layout.TOP] + (r + 0.5) * body[layout.CELL]
        down = (y - place[layout.Y]) / place[layout.HEIGHT] + 0.5
        if not 0 <= down < 1:
            continue
        blob = _blob_at(theirs, down)
        row = likelihoods[blob, int(clamp((y - theirs[layout.TOP]) / theirs[layout.CELL], 0, ROWS - 1))]
        for c in range(COLUMNS):
            x = body[layout.LEFT] + (c + 0.5) * body[layout.CELL]
            shape = _shape(theirs, blob, (x - place[layout.X]) / place[layout.HEIGHT])
            if shape > 0:
                column = int(clamp((x - theirs[layout.LEFT]) / theirs[layout.CELL], 0, COLUMNS - 1))
                cover[r, c], rival[r, c] = max(cover[r, c], shape), max(rival[r, c], row[column])


@inline
def _running_sums(gains: np.ndarray, body: np.ndarray, sums: np.ndarray) -> None:
    """For each blob and sideways shift, its shape times its gains, summed over the rows above.

    A blob's density is a product of a horizontal and a vertical one, so any placement then takes six reads.
    """
    for blob in range(3):
        for c in range(COLUMNS):
            weight = _shape(body, blob, (c + 0.5 - COLUMNS / 2) / BODY)
            if weight > 0:
                for r in range(ROWS):
                    row, shifted = sums[blob, r + 1], gains[blob, r, c:]
                    for shift in range(_SHIFTS):
                        row[shift] += weight * shifted[shift]
        for r in range(ROWS):
            for shift in range(_SHIFTS):
                sums[blob, r + 1, shift] += sums[blob, r, shift]


@inline
def _posterior(
    sums: np.ndarray, body: np.ndarray, sharpness: float, place: np.ndarray, scores: np.ndarray, moments: np.ndarray
) -> tuple[float, float, float]:
    """Score every placement, write their mean and variance to `place`, and return the mean in cells."""
    neck, waist = body[layout.NECK], body[layout.WAIST]
    head, torso, legs = layout.HALF_WIDTHS
    area = 2 * BODY**2 * body[layout.GIRTH] * (head * neck + torso * (waist - neck) + legs * (1 - waist))
    best = -np.inf
    for size in range(_SIZES):
        growth = size - REACH_HEIGHT
        height = BODY + growth
        for step in range(_RISES):
            top = (ROWS - height + 1) // 2 + step - REACH_Y
            rise = top + (height - ROWS) / 2
            chin, hem = top + int(neck * height + 0.5), top + int(waist * height + 0.5)
            cost = body[layout.STIFFNESS_HEIGHT] * growth**2 + body[layout.STIFFNESS_Y] * rise**2
            for s in range(_SHIFTS):
                gain = sums[0, chin, s] - sums[0, top, s] + sums[1, hem, s] - sums[1, chin, s]
                gain += sums[2, top + height, s] - sums[2, hem, s]
                score = sharpness / area * gain - cost - body[layout.STIFFNESS_X] * (s - REACH_X) ** 2
                scores[size, step, s], best = score, max(best, score)

    total, means, squares = 0.0, moments[0], moments[1]
    for size in range(_SIZES):
        for step in range(_RISES):
            for s in range(_SHIFTS):
                if scores[size, step, s] > best - layout.NEGLIGIBLE:
                    weight, growth = math.exp(scores[size, step, s] - best), size - REACH_HEIGHT
                    total += weight
                    move = float(s - REACH_X), step - REACH_Y + growth % 2 / 2, float(growth)
                    for axis in range(3):
                        means[axis] += weight * move[axis]
                        squares[axis] += weight * move[axis] ** 2
    cell = body[layout.CELL]
    for axis in range(3):
        means[axis] /= total
        place[layout.VARIANCES + axis] = (squares[axis] / total - means[axis] ** 2) * cell**2
    place[layout.X] = body[layout.LEFT] + (COLUMNS / 2 + means[0]) * cell
    place[layout.Y] = body[layout.TOP] + (ROWS / 2 + means[1]) * cell
    place[layout.HEIGHT] = (BODY + means[2]) * cell
    return means[0], means[1], means[2]
