"""From pixels to people's windows and back. `gpufgt._layouts.people` describes the arrays."""

import math

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.people.search import clamp
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import COLUMNS, DECISIVE, FLOOR, ROWS, BodyWindows, Trust
from gpufgt._threads import run_chunks

_PIXELS_A_JOB = 100_000
_NO_IDENTITIES, _NO_ONE = np.empty((0, 0), np.int32), np.empty(0, np.int32)


def cut_windows(
    frame: Array, mask: Array, bodies: Array, identities: Array = _NO_IDENTITIES, wanted: Array = _NO_ONE
) -> tuple[Array, Array]:
    colors = np.empty((len(bodies), ROWS, COLUMNS, 3), np.uint8)
    marks = np.empty((len(bodies), ROWS, COLUMNS), np.uint8)
    _cut_windows(frozen(frame), frozen(mask), bodies, identities, wanted, colors, marks)
    return colors, marks


def score_boxes(windows: BodyWindows, people: Array, boxes: Array) -> Array:
    means = np.empty((len(people), 3), np.float32)
    _score_boxes(windows, people, boxes, means)
    return means


def label_pixels(
    mask: Array, windows: BodyWindows, places: Array, regions: Array, trust: Trust, highest: int
) -> tuple[Array, Array]:
    likelihoods, _, bodies = windows
    claims = np.empty((len(regions), ROWS, COLUMNS, 4), np.float32)
    for (person, *_), claim in zip(regions.tolist(), claims, strict=True):
        _claim(likelihoods[person], bodies[person], places[person], claim)
    identities, parts = np.zeros(mask.shape, np.int32), np.zeros(mask.shape, np.uint8)

    def job(start: int, stop: int) -> None:
        line = np.empty((COLUMNS, 4), np.float32)
        best = np.empty(mask.shape[1], np.float32)  # read only where someone has a label already
        _label(frozen(mask), claims, bodies, regions, trust, start, stop, identities, parts, line, best)

    run_chunks(job, len(mask), _PIXELS_A_JOB // mask.shape[1])
    return identities, parts


@bare
def _cut_windows(
    frame: Array, mask: Array, bodies: Array, identities: Array, wanted: Array, colors: Array, marks: Array
) -> None:
    height, width = mask.shape
    for person in range(len(bodies)):
        left, top, cell = bodies[person, layout.LEFT], bodies[person, layout.TOP], bodies[person, layout.CELL]
        for r in range(ROWS):
            y = math.floor(top + (r + 0.5) * cell)
            for c in range(COLUMNS):
                x = math.floor(left + (c + 0.5) * cell)
                row, column = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
                mark = layout.FOREGROUND if mask[row, column] else layout.BACKGROUND
                if len(wanted) and mark == layout.FOREGROUND and identities[row, column] != wanted[person]:
                    mark = layout.SOMEONE_ELSE
                marks[person, r, c] = mark if row == y and column == x else layout.OUTSIDE
                for channel in range(3):
                    colors[person, r, c, channel] = frame[row, column, channel]


@bare
def _score_boxes(windows: BodyWindows, people: Array, boxes: Array, means: Array) -> None:
    likelihoods, marks, bodies = windows
    for pair in range(len(people)):
        person, box = people[pair], boxes[pair]
        left, top, cell = bodies[person, layout.LEFT], bodies[person, layout.TOP], bodies[person, layout.CELL]
        for blob in range(3):
            first, last = layout.PROBE_ROWS[blob]
            total = weights = 0.0
            for probe in range(32):
                x = box[layout.X] + box[layout.HEIGHT] * layout.PROBE_REACH * (probe % 4 - 1.5) / 1.5
                y = box[layout.Y] + box[layout.HEIGHT] * (first + (last - first) * (probe // 4) / 7 - 0.5)
                r, c = (int(clamp((y - top) / cell, 0, ROWS - 1)), int(clamp((x - left) / cell, 0, COLUMNS - 1)))
                weight = 1.0 if marks[person, r, c] == layout.FOREGROUND else 0.5
                total += weight * max(likelihoods[person, blob, r, c], FLOOR)
                weights += weight
            means[pair, blob] = total / weights


@bare
def _claim(likelihoods: np.ndarray, body: np.ndarray, place: np.ndarray, claims: np.ndarray) -> None:
    """Classify each cell by colour density times vertical position, and say how well it fits the person."""
    for r in range(ROWS):
        down = (body[layout.TOP] + (r + 0.5) * body[layout.CELL] - place[layout.Y]) / place[layout.HEIGHT] + 0.5
        upper = 0 if 2 * down < body[layout.NECK] + body[layout.WAIST] else 1
        # The log of the ratio of two Gaussian vertical densities is linear in the height.
        below = (down - body[layout.NECK + upper]) / layout.SEPARATOR_GIVE
        beyond = 2 * max(abs(down - 0.5) - layout.HALF_LENGTH, 0.0)
        for c in range(COLUMNS):
            higher, lower = max(likelihoods[upper, r, c], FLOOR), max(likelihoods[upper + 1, r, c], FLOOR)
            tilt = clamp(below + (lower - higher) / DECISIVE, -1, 1)
            own, blob = (lower, upper + 1) if tilt > 0 else (higher, upper)
            across = (body[layout.LEFT] + (c + 0.5) * body[layout.CELL] - place[layout.X]) / place[layout.HEIGHT]
            aside = max(abs(across) - layout.HALF_WIDTHS[blob] * body[layout.GIRTH] + layout.RAMP / 2, 0.0)
            claim = claims[r, c]
            claim[layout.OWN] = own
            claim[layout.CONTRAST] = clamp(own - max(likelihoods[layout.AROUND, r, c], FLOOR), -DECISIVE, DECISIVE)
            claim[layout.PRIOR] = -2 * np.log(np.float32(1 + (aside**2 + beyond**2) / layout.EDGE_GIVE**2))
            claim[layout.PART] = upper + 1.5 + tilt / 2


@bare
def _label(
    mask: np.ndarray,
    claims: np.ndarray,
    bodies: np.ndarray,
    regions: np.ndarray,
    trust: Trust,
    start: int,
    stop: int,
    identities: np.ndarray,
    parts: np.ndarray,
    line: np.ndarray,
    best: np.ndarray,
) -> None:
    for y in range(start, stop):
        for slot in range(len(regions)):
            person, identity, left, top, right, bottom = regions[slot]
            if not top <= y < bottom:
                continue
            body = bodies[person]
            down = clamp((y + 0.5 - body[layout.TOP]) / body[layout.CELL] - 0.5, 0, ROWS - 1.001)
            r = int(down)
            for c in range(COLUMNS):
                for k in range(4):
                    line[c, k] = claims[slot, r, c, k] + np.float32(down - r) * (
                        claims[slot, r + 1, c, k] - claims[slot, r, c, k]
                    )
            _label_row(mask[y], line, body, identity, left, right, trust, best, identities[y], parts[y])


@inline
def _label_row(
    mask: np.ndarray,
    line: np.ndarray,
    body: np.ndarray,
    identity: int,
    left: int,
    right: int,
    trust: Trust,
    best: np.ndarray,
    identities: np.ndarray,
    parts: np.ndarray,
) -> None:
    """Label one person's pixels in one row, a span between two cell centres at a time."""
    cell, stop = body[layout.CELL], left
    for span in range(-1, COLUMNS):
        a, b = line[max(span, 0)], line[min(span + 1, COLUMNS - 1)]
        origin = body[layout.LEFT] + (span + 0.5) * cell - 0.5
        start, stop = stop, right if span == COLUMNS - 1 else min(max(math.ceil(origin + cell), left), right)
        own, contrast, prior, part = a[0], a[1], a[2], a[3]
        to_own, to_contrast, to_prior, to_part = b[0] - own, b[1] - contrast, b[2] - prior, b[3] - part
        # Most spans could label no pixel outside the mask, and those pixels then cost one test.
        may_fill = contrast + 2 * prior + max(to_contrast + 2 * to_prior, 0.0) >= trust.fill
        step = 1 / cell
        for x in range(np.uint64(start), np.uint64(stop)):
            if not (mask[x] or may_fill):
                continue
            share = (x - origin) * step
            shape = prior + share * to_prior
            if contrast + share * to_contrast + (trust.keep + shape / 2 if mask[x] else 2 * shape - trust.fill) < 0:
                continue
            score = own + share * to_own + shape
            if parts[x] == 0 or score > best[x]:
                # Within this person's shape, those behind must do better by a margin to show through.
                best[x] = score + max(DECISIVE / 2 + shape, 0.0)
                identities[x], parts[x] = identity, int(part + share * to_part + 0.5)
