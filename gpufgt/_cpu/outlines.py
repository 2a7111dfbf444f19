"""Tells ghosts from people who stand still, by where their outline is. kernels/outlines.cu is the twin.

Something that has arrived has an outline in the frame. Something that has left has it in the samples.
"""

import numpy as np

from gpufgt._background_state import FOREGROUND, History, Rules
from gpufgt._cpu.jit import frozen, inline, jit
from gpufgt._cpu.threads import run_chunks

_CELLS_A_JOB = 10_000


def measure_outlines(frame: np.ndarray, history: History, rules: Rules, newest: int, cell: int) -> np.ndarray:
    """For each square of `cell` pixels, the uint16 number of still frames after which a pixel is learned."""
    frame = frozen(frame)
    rows, columns = (-(-side // cell) for side in frame.shape[:2])
    occupied, strengths = np.zeros((rows, columns), bool), np.empty((rows * columns, 2), np.int64)
    run_chunks(
        lambda top, end: _trace(frame, history, rules, newest, cell, occupied, strengths, top, end),
        rows,
        _CELLS_A_JOB // columns,
    )
    waits = np.full((rows, columns), rules.patience, np.uint16)
    _judge_regions(np.flatnonzero(occupied), occupied.ravel(), columns, strengths, rules, waits.ravel())
    return waits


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
    """Sum each cell's contrast, in the frame and in the samples, from still foreground to nearby background."""
    samples, light, still, verdicts = history.samples, history.light, history.still, history.verdicts
    height, width, _ = frame.shape
    words = verdicts.view(np.uint64)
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
                    if 0 <= v < height and 0 <= u < width and not verdicts[v, u] & FOREGROUND:
                        for channel in range(3):
                            seen = np.int64(frame[y, x, channel]) - np.int64(frame[v, u, channel])
                            kept = np.int64(samples[y, newest, channel, x]) - np.int64(
                                samples[v, newest, channel, u]
                            )
                            strengths[index, 0] += abs(seen)
                            strengths[index, 1] += int(np.float32(abs(kept)) * light[newest, 0, channel])


@jit
def _judge_regions(
    cells: np.ndarray,
    occupied: np.ndarray,
    columns: int,
    strengths: np.ndarray,
    rules: Rules,
    waits: np.ndarray,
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
        seen, kept = strengths[root, 0], strengths[root, 1]
        if kept > rules.ghost_ratio * seen:
            waits[index] = min(rules.ghost_frames, rules.patience)
        elif kept > rules.stain_ratio * seen:
            waits[index] = min(rules.stain_frames, rules.patience)


@inline
def _root(parents: np.ndarray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = np.int64(parents[index])
    return index
