"""Which parts of the foreground move. The mask alone cannot tell a person from the place that one has left."""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._layouts.people import Transfers
from gpufgt._stored import stored
from gpufgt.video.motion import Clock

# What a cell shows. UNKNOWN is outside the frame, or stale. A FAINT cell changes though the mask lacks it, as
# dark clothes do before a dark wall. The last two are foreground.
UNKNOWN, BACKGROUND, FAINT, STILL, MOVING = range(5)


class Change(NamedTuple):
    """When a cell has changed. Changes are in 8-bit levels of green, summed over the 3 x 3 cells around it."""

    seconds: float = 0.1
    """The time from one look to the next. The frames in between are left to the colour models."""
    rows: int = 180
    """A frame is thinned to at least this many rows of cells, or columns if they are fewer."""
    most_change: int = 12
    """No cell adds more than this to a sum, so that one speck does not count as a patch."""
    quiet_share: float = 0.8
    """The noise is the change that this share of the background stays within."""
    least_change: int = 8
    """How far a change must pass the noise."""
    levels_a_change: int = 4
    """Background must change by one more for each so many levels. Codecs stir a bright floor around every walker."""
    sure_change: int = 48
    """Foreground that changes this much moves, however much the camera shakes."""


CHANGE = Change()
_NOISE_CELLS = np.s_[::8, ::8]


class Look(NamedTuple):
    """A frame, thinned to cells."""

    kinds: np.ndarray
    """What each cell shows, as uint8."""
    mask: np.ndarray
    """The foreground, stale or not."""
    step: int
    """The pixels from one cell to the next."""
    seconds: float
    """The footage that this look stands for."""


@stored("stirring", "_before _stale _looked", derived="_coming")
class Stirring:
    """Compares a thinned copy of the frame with the last, a few times a second.

    Foreground that keeps still where no one is known to stand is *stale*: a place that someone has left, or a
    parked thing. It stays so until it changes, even if a track slides over it.
    """

    _coming: tuple[np.ndarray, int, float] | None = None

    def __init__(self) -> None:
        self._before: np.ndarray | None = None
        self._stale: np.ndarray | None = None
        self._looked = -math.inf

    def request(self, frame: Array, mask: Array, transfers: Transfers, clock: Clock) -> None:
        """If a look is due, have its cells brought to the host by the next wait."""
        self._coming, rested = None, clock.now - self._looked
        if rested > CHANGE.seconds - 0.6 * clock.tick:
            step = _step_for(mask.shape)
            thinned = np.s_[step // 2 :: step, step // 2 :: step]
            planes = namespace(mask).stack([frame[..., 1][thinned], mask.view(np.uint8)[thinned]])
            self._coming = transfers.request(planes), step, min(rested, CHANGE.seconds + clock.tick)
            self._looked = clock.now

    @property
    def is_looking(self) -> bool:
        """Whether a look has been requested, and not yet taken."""
        return self._coming is not None

    def look(self, *, trusted: bool) -> Look | None:
        """The look that was requested, if any. All foreground moves in the first, and in a `trusted` mask."""
        if self._coming is None:
            return None
        (planes, step, seconds), self._coming = self._coming, None
        before, self._before = self._before, planes.copy()
        mask = self._before[1].view(bool)
        if trusted or before is None:
            return Look(BACKGROUND + (MOVING - BACKGROUND) * planes[1], mask, step, seconds)
        return Look(_compare(planes, before), mask, step, seconds)

    def find_stale(self, look: Look, claimed: np.ndarray) -> None:
        """Make the stale cells of `look` UNKNOWN, given those that people have `claimed`."""
        stale = (look.kinds == STILL) & (~claimed if self._stale is None else ~claimed | self._stale)
        look.kinds[stale] = UNKNOWN
        self._stale = stale if stale.any() else None

    def without_stale(self, mask: Array, transfers: Transfers) -> Array:
        """A mask on the device, less what was stale at the last look, which would hold back those who pass it."""
        if self._stale is None:
            return mask
        (height, width), step = mask.shape, _step_for(mask.shape)
        rows = np.flatnonzero(self._stale[: height // step].any(axis=1))
        if not len(rows):
            return mask
        top, end = int(rows[0]), int(rows[-1]) + 1
        fresh = transfers.send(~self._stale[top:end]).repeat(step, axis=1)[:, None, :width]
        mask = mask.copy()
        mask[top * step : end * step].reshape(-1, step, width)[..., : fresh.shape[2]] &= fresh
        return mask


def _step_for(size: tuple[int, ...]) -> int:
    return max(1, min(size) // CHANGE.rows)


def _compare(planes: np.ndarray, before: np.ndarray) -> np.ndarray:
    """What each cell shows, from two pairs of a green plane and a mask."""
    mask = planes[1].view(bool)
    changes = np.minimum(np.maximum(planes[0], before[0]) - np.minimum(planes[0], before[0]), CHANGE.most_change)
    around = _sum_around(changes)
    quiet = np.sort(around[_NOISE_CELLS][~mask[_NOISE_CELLS]])
    least = CHANGE.least_change + (int(quiet[int(CHANGE.quiet_share * len(quiet))]) if len(quiet) else 0)
    moving = _fill_between(mask & (around > min(least, CHANGE.sure_change)), mask)
    clear = ~(mask | before[1].view(bool))  # what someone has just uncovered has changed too, but no one is there
    faint = clear & (_sum_around(changes * clear) > planes[0] // CHANGE.levels_a_change + least)
    return BACKGROUND + (STILL - BACKGROUND) * planes[1] + (moving | faint)


def _fill_between(moving: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`moving`, and each run of `mask` along a row whose two ends move. Plain clothes change only at their outline."""
    edges = np.flatnonzero(np.diff(mask, axis=1, prepend=False, append=False))
    height, width = len(mask), mask.shape[1] + 1
    rows, starts, stops = edges[::2] // width, edges[::2] % width, edges[1::2] % width
    filled = np.zeros(len(edges) + 1, bool)  # for each gap and each run in turn
    filled[1::2] = (moving[rows, starts] | (starts == 0)) & (moving[rows, stops - 1] | (stops == width - 1))
    filled[1::2] &= moving[rows, starts] | moving[rows, stops - 1]  # the frame's edge stands in for one end at most
    return moving | filled.repeat(np.diff(edges, prepend=0, append=height * width)).reshape(height, width)[:, :-1]


def _sum_around(cells: np.ndarray) -> np.ndarray:
    """Sums over 3 x 3 cells. `ndimage.correlate` takes many times as long."""
    down = cells.copy()
    down[1:] += cells[:-1]
    down[:-1] += cells[1:]
    sums = down.copy()
    sums[:, 1:] += down[:, :-1]
    sums[:, :-1] += down[:, 1:]
    return sums
