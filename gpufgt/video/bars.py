"""The black bars beside or above a picture. They keep still whatever the camera does, so they must be left out."""

from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._stored import stored


class _Tuning(NamedTuple):
    """A line is a row or a column. Two bars are equally thick, and have a straight edge; a dark scene has neither."""

    frames: int = 16
    """From one look for bars to the next."""
    probes: int = 32
    """The pixels that are read in each line, at least."""
    black: int = 24
    """The most green in a pixel that is not lit. Video that was converted wrongly has its black at 16."""
    most_lit: float = 0.15
    """The share of a bar that may be lit, as by subtitles,"""
    least_lit: float = 0.6
    """and the share of the picture's first line that must be."""
    edge: int = 3
    """The lines over which scaling and compression may have blurred the edge."""
    thickness: tuple[float, float] = 0.015, 0.38
    """Of one bar, as a share of the frame. An upright video in a wide frame has 0.34."""


_TUNING = _Tuning()


@stored("bars", "thickness _frames")
class Bars:
    """Looks for bars now and then, since footage may fade in, or cut to a picture of another shape."""

    def __init__(self) -> None:
        self.thickness = 0, 0
        """Of the upper bar and of the left one, in pixels."""
        self._frames = 0

    def look(self, frame: Array) -> bool:
        """Take in the next uint8 RGB frame. Returns whether the bars have changed."""
        before, is_due = self.thickness, self._frames % _TUNING.frames == 0
        self._frames += 1
        if is_due:
            planes = frame[..., 1], frame[..., 1].T
            lit = [(plane[:, :: plane.shape[1] // _TUNING.probes] > _TUNING.black).mean(axis=1) for plane in planes]
            rows, columns = np.split(to_host(namespace(frame).concatenate(lit)), [len(frame)])  # in one wait
            self.thickness = _measure(rows, before[0]), _measure(columns, before[1])
        return self.thickness != before

    def between(self, size: tuple[int, int]) -> tuple[slice, slice]:
        """The rows and columns of the picture, in a frame of this (height, width)."""
        top, left = self.thickness
        return slice(top, size[0] - top), slice(left, size[1] - left)


def _measure(lit: np.ndarray, known: int) -> int:
    """The thickness of two opposite bars, from the share of each line that is lit. Those `known` stay while dark."""
    sides = np.array([lit, lit[::-1]])
    least, most = (round(share * len(lit)) for share in _TUNING.thickness)
    known = known if known and sides[:, :known].mean() < _TUNING.most_lit else 0
    first = int((sides.min(axis=0) > _TUNING.least_lit).argmax())
    if not known + max(least, _TUNING.edge + 1) <= first <= most:
        return known
    outside = sides[:, : first - _TUNING.edge]
    return first + 1 if max(outside.mean(), *outside[:, -1]) < _TUNING.most_lit else known
