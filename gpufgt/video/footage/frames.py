"""What every reader of footage gives: frames with the input's own numbers and times, and an account of the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpufgt.video.footage.yuv import Planes

DEFAULT_RATE = Fraction(25)
_MOST_RUNS_NAMED = 100


class Frame(NamedTuple):
    """One frame of footage."""

    pixels: np.ndarray
    number: int
    """Its place in the input, from 1. Lost frames keep their places."""
    time: float
    """When it appears, in seconds from the first frame."""
    duration: float
    """How long it shows, should no frame follow."""
    aspect: Fraction
    """A pixel's width over its height."""
    planes: Planes | None = None
    """The same picture as its decoder gave it, if an encoder can take that without a conversion."""


@dataclass
class Damage:
    """What a reading has missed so far. It is true if any frame was lost, or may have been."""

    lost: list[range] = field(default_factory=list)
    patched: list[range] = field(default_factory=list)
    """Frames that were read, with parts that the decoder had to fill in."""
    unsure_after: int | None = None
    """The first frame after which an unknown number are missing, so that later numbers may be off."""
    truncated_after: int | None = None
    cause: str = ""
    """The first cause that the numbers do not tell."""

    def lose(self, first: int, count: int = 1, cause: str = "") -> None:
        """Record the loss of `count` frames."""
        if count > 0:
            extend_runs(self.lost, range(first, first + count))
        self.cause = self.cause or cause

    def patch(self, number: int) -> None:
        """Record a frame that was read only in part."""
        extend_runs(self.patched, range(number, number + 1))

    def doubt(self, after: int) -> None:
        """Record a loss whose size cannot be told."""
        self.unsure_after = after if self.unsure_after is None else min(after, self.unsure_after)

    def before(self, number: int) -> "Damage":
        """The part that lies before frame `number`, for a reading that has run ahead of its use."""
        lost, patched = (
            [range(run.start, min(run.stop, number)) for run in runs if run.start < number]
            for runs in (self.lost, self.patched)
        )
        is_unsure = self.unsure_after is not None and self.unsure_after < number - 1
        return Damage(lost, patched, self.unsure_after if is_unsure else None, cause=self.cause)

    def __bool__(self) -> bool:
        return bool(self.lost) or self.unsure_after is not None or self.truncated_after is not None

    def __str__(self) -> str:
        clauses = []
        if self.lost:
            clauses.append(f"lost {name_frames(self.lost)}")
        if self.unsure_after is not None:
            clauses.append(f"the loss after frame {self.unsure_after} cannot be counted, so later numbers may be off")
        if self.truncated_after is not None:
            clauses.append(f"truncated or unreadable after frame {self.truncated_after}")
        return "; ".join(clauses) + (f" ({self.cause})" if self.cause else "")


class Reader(NamedTuple):
    """Footage that is open."""

    read: Callable[[Damage], Iterator[Frame]]
    """Its upright frames: grey or RGB, of the input's own depth."""
    levels: Callable[[], tuple[float, float]]
    """The values of deep frames that are to be black and white."""
    rate: Fraction
    length: int | None
    is_timed: bool
    """Whether the input states its rate or its frames' times. If not, they are made up from `DEFAULT_RATE`."""


def upright(pixels: np.ndarray, transpose: bool, flip_rows: bool, flip_columns: bool) -> np.ndarray:
    """A view of a picture in one of its eight orientations. It is transposed first."""
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


def name_frames(runs: list[range]) -> str:
    """Such as "frames 3, 7-12"."""
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_RUNS_NAMED]]
    more = f" and {more} more" if (more := sum(map(len, runs[_MOST_RUNS_NAMED:]))) else ""
    return f"frame{'s' * (sum(map(len, runs)) > 1)} {', '.join(names)}{more}"


def extend_runs(runs: list[range], run: range) -> None:
    """Append a run of frames, as part of the last one if it follows on."""
    if runs and runs[-1].stop == run.start:
        runs[-1] = range(runs[-1].start, run.stop)
    else:
        runs.append(run)
