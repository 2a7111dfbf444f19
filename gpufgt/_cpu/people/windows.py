"""Cutting people's windows from a frame, and probing them. `gpufgt._layouts.people` describes the arrays."""

import math

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.people.search import cell_index
from gpufgt._cpu.recycling import allocate
from gpufgt._cpu.simd_pixels import load_levels, store_levels
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import COLUMNS, ROWS, BodyWindows
from gpufgt._threads import run_chunks

_PEOPLE_A_JOB, _PAIRS_A_JOB = 12, 2000
_PIXELS_A_LINE = 21  # of the cache
_NO_IDENTITIES, _NO_ONE = np.empty((0, 0), np.int32), np.empty(0, np.int32)


def cut_windows(
    frame: Array, mask: Array, bodies: Array, identities: Array = _NO_IDENTITIES, wanted: Array = _NO_ONE
) -> tuple[Array, Array]:
    colors = allocate(len(bodies) * ROWS * COLUMNS * 3, np.uint8).reshape(-1, ROWS, COLUMNS, 3)
    marks = allocate(len(bodies) * ROWS * COLUMNS, np.uint8).reshape(-1, ROWS, COLUMNS)

    def job(start: int, stop: int) -> None:
        some = slice(start, stop)
        people = bodies[some], identities, wanted[some], colors[some], marks[some]
        _cut_windows(frozen(frame), frozen(mask), *people, np.empty(COLUMNS, np.int64))

    run_chunks(job, len(bodies), _PEOPLE_A_JOB)
    return colors, marks


def score_boxes(windows: BodyWindows, people: Array, boxes: Array) -> Array:
    means = np.empty((len(people), 3), np.float32)

    def job(start: int, stop: int) -> None:
        _score_boxes(*windows, people[start:stop], boxes[start:stop], means[start:stop])

    run_chunks(job, len(people), _PAIRS_A_JOB)
    return means


@bare
def _cut_windows(
    frame: Array,
    mask: Array,
    bodies: Array,
    identities: Array,
    wanted: Array,
    colors: Array,
    marks: Array,
    columns: Array,
) -> None:
    height, width = mask.shape
    for person in range(len(bodies)):
        left, top, cell = bodies[person, layout.LEFT], bodies[person, layout.TOP], bodies[person, layout.CELL]
        first = last = 0  # the columns of the window that lie in the frame
        for c in range(COLUMNS):
            x = math.floor(left + (c + 0.5) * cell)
            columns[c], first, last = min(max(x, 0), width - 1), first + (x < 0), last + (x < width)
        for r in range(ROWS):
            y, slot = math.floor(top + (r + 0.5) * cell), (person * ROWS + r) * COLUMNS
            row = min(max(y, 0), height - 1)
            # The processor does not foresee the jump to a later row.
            ahead = min(max(math.floor(top + (r + 2.5) * cell), 0), height - 1) * width
            for c in range(0, COLUMNS, max(int(_PIXELS_A_LINE / cell), 1)):
                simd.prefetch(frame, 3 * (ahead + simd.item(columns, c)))
                simd.prefetch(mask, ahead + simd.item(columns, c))
            # One copy of eight bytes is quicker than three of one, where there is room for the other five.
            roomy = COLUMNS - 2 if row < height - 2 else 0
            for c in range(roomy):
                store_levels(colors, 3 * (slot + c), load_levels(frame, 3 * (row * width + simd.item(columns, c))))
            for c in range(roomy, COLUMNS):
                for channel in range(3):
                    level = simd.item(frame, 3 * (row * width + simd.item(columns, c)) + channel)
                    simd.put(colors, 3 * (slot + c) + channel, level)
            for c in range(COLUMNS):
                is_set = simd.item(mask, row * width + simd.item(columns, c))
                simd.put(marks, slot + c, layout.FOREGROUND if is_set else layout.BACKGROUND)
            for c in range(COLUMNS if len(wanted) else 0):
                if marks[person, r, c] == layout.FOREGROUND and identities[row, columns[c]] != wanted[person]:
                    marks[person, r, c] = layout.SOMEONE_ELSE
            for c in range(COLUMNS if row != y or last - first < COLUMNS else 0):
                if row != y or not first <= c < last:
                    marks[person, r, c] = layout.OUTSIDE


@bare
def _score_boxes(likelihoods: Array, marks: Array, bodies: Array, people: Array, boxes: Array, means: Array) -> None:
    for pair in range(len(people)):
        person, box = people[pair], boxes[pair]
        left, top, cell = bodies[person, layout.LEFT], bodies[person, layout.TOP], bodies[person, layout.CELL]
        for blob in range(3):
            first, last = layout.PROBE_ROWS[blob]
            total = weights = 0.0
            for probe in range(32):
                x = box[layout.X] + box[layout.HEIGHT] * layout.PROBE_REACH * (probe % 4 - 1.5) / 1.5
                y = box[layout.Y] + box[layout.HEIGHT] * (first + (last - first) * (probe // 4) / 7 - 0.5)
                r, c = cell_index((y - top) / cell, ROWS), cell_index((x - left) / cell, COLUMNS)
                weight = 1.0 if marks[person, r, c] == layout.FOREGROUND else layout.MISSED_PROBE
                total += weight * likelihoods[person, blob, r, c]
                weights += weight
            means[pair, blob] = total / weights
