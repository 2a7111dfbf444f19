"""Tells ghosts from people who stand still, by where their outline is. kernels/outlines.cu is the twin.

Learning something that has arrived would draw an outline into the background. Learning the place of
something that has left would erase one.
"""

from typing import Any

import numpy as np

from gpufgt._background_state import FOREGROUND, NEVER, History, Rules
from gpufgt._cpu.jit import frozen, inline, jit
from gpufgt._cpu.threads import run_chunks

_CELLS_A_JOB = 10_000


def measure_outlines(frame: np.ndarray, history: History, rules: Rules, newest: int, cell: int) -> np.ndarray:
    """For each square of `cell` pixels, the float32 doubt that its region of still foreground is a ghost.

    The doubt is the fourth power of the region's outline if it were learned, over its outline as it is.
    """
    frame = frozen(frame)
    rows, columns = (-(-side // cell) for side in frame.shape[:2])
    occupied, strengths = np.zeros((rows, columns), bool), np.empty((rows * columns, 2), np.int64)
    run_chunks(
        lambda top, end: _trace(frame, history, rules, newest, cell, occupied, strengths, top, end),
        rows,
        _CELLS_A_JOB // columns,
    )
    doubts = np.full((rows, columns), NEVER, np.float32)
    _judge_regions(np.flatnonzero(occupied), occupied.ravel(), columns, strengths, doubts.ravel())
    return doubts


@jit
def _trace(
    frame: np.ndarray,
    history: History,
    rules: Rules,
    newest: int,
    cell: int,
    occupied: np.ndarray,
    strengths: np.ndarray,
    top: int,
    end: int,
) -> None:
    """Sum a cell's contrast from still foreground to the background around it: if learned, and as it is."""
    samples, still, verdicts = history.samples, history.still, history.verdicts
    height, width, _ = frame.shape
    words, gains = verdicts.view(np.uint64), history.light[newest, 0]
    for y in range(top * cell, min(end * cell, height)):
        for word in range(words.shape[1]):
            if not words[y, word] & np.uint64(FOREGROUND * 0x0101010101010101):
                continue
            for x in range(8 * word, 8 * word + 8):
                if not verdicts[y, x] & FOREGROUND or still[y, x] < rules.ghost_frames:
                    continue
                row, column = np.uint32(y) // np.uint32(cell), np.uint32(x) // np.uint32(cell)
                index = row * occupied.shape[1] + column
                if not occupied[row, column]:
                    occupied[row, column] = True
                    strengths[index, 0] = strengths[index, 1] = 0
                for v, u in ((y - cell, x), (y + cell, x), (y, x - cell), (y, x + cell)):
                    if not (0 <= v < height and 0 <= u < width):
                        continue
                    hidden = verdicts[v, u] & FOREGROUND
                    if hidden and still[v, u] >= rules.ghost_frames:
                        continue
                    learned = kept = seen = 0
                    for channel in range(3):
                        here: Any = np.int64(frame[y, x, channel])  # Numba's `int` would keep it unsigned
                        there: Any = np.int64(frame[v, u, channel])
                        behind = _lit(samples[v, newest, channel, u], gains[channel]) if hidden else there
                        learned += abs(here - behind)
                        kept += abs(_lit(samples[y, newest, channel, x], gains[channel]) - behind)
                        seen += abs(here - there)
                    # Moving foreground of the same colour continues the region. Anything else just passes by.
                    if not hidden or 2 * seen < max(learned, kept):
                        strengths[index, 0] += learned
                        strengths[index, 1] += kept


@inline
def _lit(level: int, gain: float) -> int:
    return min(int(gain * np.float32(level) + np.float32(0.5)), 255)


@jit
def _judge_regions(
    cells: np.ndarray, occupied: np.ndarray, columns: int, strengths: np.ndarray, doubts: np.ndarray
) -> None:
    """Join touching cells into regions, and decide for each region as a whole."""
    parents = np.empty(len(occupied), np.int32)
    for index in cells:
        parents[index] = index
        for other in (index - 1 if index % columns else -1, index - columns):
            if other >= 0 and occupied[other]:
                first, second = _root(parents, index), _root(parents, other)
                parents[max(first, second)] = min(first, second)
    for index in cells:
        root = _root(parents, index)
        if root != index:
            strengths[root, 0] += strengths[index, 0]
            strengths[root, 1] += strengths[index, 1]
    for index in cells:
        root = _root(parents, index)
        ratio = np.float32(strengths[root, 0] + 1) / np.float32(strengths[root, 1] + 1)
        doubts[index] = min((ratio * ratio) * (ratio * ratio), NEVER)


@inline
def _root(parents: np.ndarray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index
