"""A detector's boxes: checking them, and telling the whole body from the part of it that a box holds."""

from typing import Any, NamedTuple

import numpy as np

from gpufgt.color.spaces import read_on_host
from gpufgt.video.motion import Perspective
from gpufgt.video.track import USUAL_ASPECT, share_inside

MOST_PEOPLE = 1000


class Reading(NamedTuple):
    """How a box is read. Lengths are in the box's heights."""

    error: tuple[float, float, float] = 0.045, 0.03, 0.045
    """A detector's error in x, y and height."""
    weak_doubt: float = 3.0
    """A weak box has this many times the variance."""
    margin: float = 0.015
    """A side this near the frame's edge was cut by it. One further out is the detector's own guess."""
    upper_aspect: float = 0.27
    """The width, in whole heights, of a stranger whose stride is below the frame. Too large a one harms parts most."""
    width_pull: float = 0.5
    """How far, from 0 to 1, the width of a cut box moves the height that was expected."""
    stride: float = 0.5
    """The greatest width of a walker, in whole heights."""
    broad: float = 0.4
    """From this width on, a box may hold only the upper body of someone who is followed."""
    doubtful: float = 0.55
    """From this width on, it is weak whatever its score, since it may hold two people."""
    too_broad: float = 0.6
    """From this width on, it may hold the upper body of a stranger,"""
    better_fit: float = 0.3
    """if the log of its height then fits the perspective better by this much."""


READING = Reading()


def check_detections(detections: Any, size: tuple[int, int]) -> np.ndarray:
    """Rows of (left, top, width, height, score) on the host, without boxes too small or far out to use."""
    rows = read_on_host(detections, "detections").astype(np.float64)
    rows = np.empty((0, 5)) if rows.shape[:1] == (0,) else np.atleast_2d(rows)
    if rows.ndim != 2 or rows.shape[1] not in (4, 5):
        raise ValueError(f"detections must be rows of (left, top, width, height[, score]), not {rows.shape}")
    if len(rows) > MOST_PEOPLE:
        raise ValueError(f"detections has {len(rows):,} rows; the limit is {MOST_PEOPLE:,} a frame")
    good = np.isfinite(rows).all(axis=1) & (rows[:, 2:4] >= 0).all(axis=1)
    if not good.all():
        bad = int(good.argmin())
        raise ValueError(f"detections must be finite, with no negative size, but row {bad} is {rows[bad]}")
    if len(rows) and 0 < rows[:, 3].max() < 1 and rows[:, :2].max() <= 1:
        raise ValueError("detections must be in pixels, not in shares of the frame")
    if rows.shape[1] == 4:
        rows = np.column_stack([rows, np.ones(len(rows))])
    return rows[[row[2] >= 1 and row[3] >= 4 and share_inside(row[:4], size) > 0.1 for row in rows.tolist()]]


class Boxes:
    """One frame's (left, top, width, height) `rows`, of which some score `low`, in a frame of this (height, width)."""

    def __init__(self, rows: np.ndarray, low: np.ndarray, size: tuple[int, int]) -> None:
        self.rows, self.size, self.usual_error = rows, size, READING.error[0]
        sides, edges = np.column_stack([rows[:, :2], rows[:, :2] + rows[:, 2:]]), (0, 0, size[1], size[0])
        self.in_view = np.clip(sides, 0, 2 * edges[2:])
        """The left, top, right and bottom of each box's part in the frame."""
        self.cuts = np.abs(sides - edges) <= 1 + READING.margin * rows[:, 3:]
        """Whether the frame has cut each of those sides."""
        self.is_weak = low | ((rows[:, 2] > READING.doubtful * rows[:, 3]) & ~self.cuts.any(axis=1))
        self.noise = (rows[:, 3:] * np.array(READING.error)) ** 2 * np.where(self.is_weak, READING.weak_doubt, 1)[
            :, None
        ]
        """The variances of x, y and height."""
        self.is_broad = rows[:, 2] > READING.broad * rows[:, 3]

    def complete(self, which: np.ndarray, is_upper: Any = False, expected: np.ndarray | None = None) -> np.ndarray:
        """The (x, y, height, width) of the whole body in some of the boxes. It runs on past the sides that were cut.

        Someone cut above or below is as tall as their width says. `expected` has such a row for each box, if the
        person in it is known.
        """
        left, top, width, height = self.rows[which].T
        cut_left, cut_top, cut_right, cut_bottom = self.cuts[which].T
        cut_across = cut_left | cut_right
        if expected is None:
            aspect = np.where(cut_bottom, READING.upper_aspect, USUAL_ASPECT)
            guess = width / aspect
        else:
            aspect = expected[:, 3] / expected[:, 2]
            guess = np.maximum(width / aspect, expected[:, 2] * cut_across)
            guess = expected[:, 2] * (guess / expected[:, 2]) ** READING.width_pull
            # With the feet in view, the width swings with each stride, and only sets a least height.
            guess = np.where(cut_bottom | is_upper, guess, np.maximum(expected[:, 2], width / READING.stride))
        cut_bottom = cut_bottom | is_upper
        whole_height = np.where(cut_top | cut_bottom, np.maximum(guess, height), height)
        whole_width = np.where(cut_across, np.maximum(aspect * whole_height, width), width)
        x = np.where(cut_left & ~cut_right, left + width - whole_width / 2, left + whole_width / 2)
        y = np.where(cut_top & ~cut_bottom, top + height - whole_height / 2, top + whole_height / 2)
        return np.column_stack([x, y, whole_height, whole_width])

    def strangers(self, which: np.ndarray, perspective: Perspective) -> np.ndarray:
        """`complete`, for boxes on no one known. One too broad for a walker may be of someone behind a counter."""
        _, top, width, height = self.rows[which].T
        is_upper = width > READING.too_broad * height
        for index in np.flatnonzero(is_upper):
            as_it_is, as_upper = (
                perspective.misfit(top[index] + tall, tall) for tall in (height[index], width[index] / USUAL_ASPECT)
            )
            is_upper[index] = as_upper < as_it_is - READING.better_fit
        return self.complete(which, is_upper)
