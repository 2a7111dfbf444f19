"""Tells ghosts from people who stand still, by where their outline is. kernels/background/outlines.cu is the twin.

Learning something that has arrived would draw an outline into the background. Learning the place of
something that has left would erase one.
"""

import numpy as np

from gpufgt._cpu.background.regions import sum_regions
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._layouts.background import FOREGROUND, NEVER, History, Rules
from gpufgt._threads import run_chunks

_CELLS_A_JOB = 10_000


def measure_outlines(frame: np.ndarray, history: History, rules: Rules, newest: int, cell: int) -> np.ndarray:
    frame = frozen(frame)
    rows, columns = (-(-side // cell) for side in frame.shape[:2])
    occupied, strengths = np.zeros((rows, columns), bool), np.empty((rows * columns, 2), np.int64)

    def job(top: int, end: int) -> None:
        words, steps = history.verdicts.view(np.uint64), np.empty((2, 3), np.int64)
        _trace(frame, history, rules, newest, cell, occupied, strengths, top, end, words, steps)

    run_chunks(job, rows, _CELLS_A_JOB // columns)
    doubts, cells = np.full((rows, columns), NEVER, np.float32), np.flatnonzero(occupied)
    roots = sum_regions(cells, occupied, strengths)[cells]
    ratios = (strengths[roots, 0] + 1).astype(np.float32) / (strengths[roots, 1] + 1).astype(np.float32)
    doubts.ravel()[cells] = np.minimum(np.square(np.square(np.minimum(ratios, NEVER))), NEVER)
    return doubts


@bare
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
    words: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Find the cells that hold still foreground, and measure their share of its outline. `words` are 8 verdicts."""
    height = len(frame)
    for row in range(top, end):
        for y in range(row * cell, min((row + 1) * cell, height)):
            for word in range(words.shape[1]):
                if words[y, word] & np.uint64(FOREGROUND * 0x0101010101010101):
                    for x in range(8 * word, 8 * word + 8):
                        if history.verdicts[y, x] == FOREGROUND and history.still[y, x] >= rules.ghost_frames:
                            occupied[row, np.uint32(x) // np.uint32(cell)] = True
        for column in range(occupied.shape[1]):
            if occupied[row, column]:
                strength = strengths[row * occupied.shape[1] + column]
                _trace_cell(frame, history, rules, newest, cell, row * cell, column * cell, steps, strength)


@inline
def _trace_cell(
    frame: np.ndarray,
    history: History,
    rules: Rules,
    newest: int,
    cell: int,
    top: int,
    left: int,
    steps: np.ndarray,
    strength: np.ndarray,
) -> None:
    """The contrast from a cell's still foreground to the background around it: if learned, and as it is.

    Steps of colour are summed with their signs along each side, so that fine texture cancels.
    """
    samples, still, verdicts, light = history.samples, history.still, history.verdicts, history.light
    height, width, _ = frame.shape
    strength[0] = strength[1] = 0
    for down, right in ((-cell, 0), (cell, 0), (0, -cell), (0, cell)):
        for channel in range(3):
            steps[0, channel] = steps[1, channel] = 0
        for y in range(max(top, -down), min(top + cell, height, height - down)):
            for x in range(max(left, -right), min(left + cell, width, width - right)):
                v, u = y + down, x + right
                hidden = verdicts[v, u] == FOREGROUND
                if verdicts[y, x] != FOREGROUND or still[y, x] < rules.ghost_frames:
                    continue
                if hidden and still[v, u] >= rules.ghost_frames:
                    continue
                # Moving foreground of the same colour continues the region. Anything else just passes by.
                seen = learned = kept = 0
                for channel in range(3 if hidden else 0):
                    here, gain = _lit(frame[y, x, channel], 1), light[newest, 0, channel]
                    behind = _lit(samples[v, newest, channel, u], gain)
                    seen += abs(here - _lit(frame[v, u, channel], 1))
                    learned += abs(here - behind)
                    kept += abs(_lit(samples[y, newest, channel, x], gain) - behind)
                if hidden and 2 * seen >= max(learned, kept):
                    continue
                for channel in range(3):
                    gain = light[newest, 0, channel]
                    behind = _lit(samples[v, newest, channel, u], gain) if hidden else _lit(frame[v, u, channel], 1)
                    steps[0, channel] += _lit(frame[y, x, channel], 1) - behind
                    steps[1, channel] += _lit(samples[y, newest, channel, x], gain) - behind
        for channel in range(3):
            strength[0] += abs(steps[0, channel])
            strength[1] += abs(steps[1, channel])


@inline
def _lit(level: int, gain: float) -> int:
    return min(int(np.float32(gain) * np.float32(level) + np.float32(0.5)), 255)
