"""One person, followed from frame to frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpufgt._layouts import people as layout
from gpufgt._stored import stored
from gpufgt.video.appearance import Appearance
from gpufgt.video.motion import WALKING_SPEED, Clock, Estimate, Perspective, move_point, zoom_of

USUAL_ASPECT = 0.36
"""The width of a walking person's box, in body heights."""

_STANDING_SPEED = 0.25 * WALKING_SPEED
_WALKED = 0.3  # body heights from where they were first sighted
_DETECTION_SECONDS = 3.0  # for which a detection vouches for a track
_ACCELERATION = 0.5  # how far a walker's speed drifts in a second, in body heights a second


@stored("sighting", "x y height width weight")
class Sighting(NamedTuple):
    """A box that may hold a person. Its centre and size are in pixels."""

    x: float
    y: float
    height: float
    width: float
    weight: float = 1.0
    """How much it counts towards believing in someone new."""

    def moved(self, motion: np.ndarray) -> "Sighting":
        """The same box after the camera's `motion`."""
        zoom = zoom_of(motion)
        return Sighting(*move_point(motion, self.x, self.y), zoom * self.height, zoom * self.width, self.weight)


@stored(
    "track",
    "x y height aspect appearance identity born seen sampled last_seen_at support cover lead visibility doubled "
    "wholeness detected origin figure",
)
class Track:
    """Where a person is, how they look, and how well they have been seen. Times are in seconds."""

    appearance: Appearance

    def __init__(self, sighting: Sighting, velocity: tuple[float, float] | None, now: float, tick: float) -> None:
        height = sighting.height
        step = WALKING_SPEED * tick * height * (1 if velocity is None else 0.6)
        across, down = velocity or (0.0, 0.0)
        self.x = Estimate(sighting.x, 0.06 * height, across, step)
        self.y = Estimate(sighting.y, 0.05 * height, down / 2, 0.3 * step)
        self.height = Estimate(height, 0.08 * height, 0.0, 0.04 * step)
        self.aspect = sighting.width / height
        self.identity = 0
        self.born = self.seen = self.sampled = now
        self.detected = -math.inf
        """When a detector last put a box on it."""
        self.origin: tuple[float, float] | None = sighting.x, sighting.y
        """Where it was first sighted; None once it has walked away from there."""
        self.figure = 0
        """The recent votes that it has the outline of a person, less those against."""
        self.last_seen_at = sighting.x, sighting.y, height
        self.support, self.cover, self.lead, self.visibility = 1.0, 0.0, 0.0, 1.0
        self.doubled = 0.0
        """For how long this has looked like a second track on someone else's body."""
        self.wholeness = 0.0
        """For how long this has matched a shape in the foreground; negative if it is only part of one."""

    @property
    def place(self) -> tuple[float, float, float]:
        """The centre and the height."""
        return self.x.value, self.y.value, self.height.value

    @property
    def box(self) -> tuple[float, float, float, float]:
        """`(left, top, width, height)`. The blobs stop just short of hair and toes, and the box does not."""
        x, y, height = self.place
        return x - self.aspect * height / 2, y - 0.52 * height, self.aspect * height, 1.04 * height

    @property
    def nearness(self) -> float:
        """Larger for people nearer the camera: the row of the feet, moved by who shows where they overlap."""
        return self.y.value + self.height.value * (0.5 + 0.2 * self.lead)

    @property
    def half_width(self) -> float:
        """How far from the spine, in pixels, the foreground is taken to be this person's."""
        return max(0.22, 0.6 * self.aspect) * self.height.value

    def share_inside(self, size: tuple[int, int]) -> float:
        """How much of the box lies in a frame of this (height, width)."""
        return share_inside(self.box, size)

    def follow_camera(self, motion: np.ndarray) -> None:
        """Carry what is known of this person from the last frame's pixels to this one's."""
        zoom, (x, y, height) = zoom_of(motion), self.last_seen_at
        self.x.value, self.y.value = move_point(motion, self.x.value, self.y.value)
        self.height.value *= zoom
        self.last_seen_at = *move_point(motion, x, y), zoom * height
        self.origin = self.origin and move_point(motion, *self.origin)

    def predict(self, clock: Clock, perspective: Perspective) -> None:
        """Advance a frame. Noise scales with the person's height, and people move more across than down."""
        height, tick = self.height.value, clock.tick
        if clock.stretch != 1:
            for estimate in (self.x, self.y, self.height):
                estimate.stretch(clock.stretch)
        jitter, acceleration = 0.05 * height * tick**0.5, _ACCELERATION * height * tick**1.5
        self.x.predict(jitter, acceleration, 0.15 * tick)
        self.y.predict(0.5 * jitter, 0.35 * acceleration, 0.5 * tick)
        self.height.predict(jitter * (0.8 if self.appearance.looks > 3 else 2.4), 0.1 * acceleration, tick)
        if expected := perspective.expect(self.y.value + height / 2):
            self.height.observe(expected[0], (expected[0] * expected[1]) ** 2 / (2 * tick))
        self.height.value = max(self.height.value, 4.0)

    def settle(self, place: list[float]) -> None:
        """Adopt what the search found."""
        grain = (self.height.value / layout.BODY) ** 2 / 12  # the search moves in whole cells
        self.support, self.cover = place[layout.SUPPORT], place[layout.COVER]
        # The search can only tell that someone hidden is nowhere else. Believing that in full would drag
        # them along with whoever is in front.
        belief = 1 - self.cover * max(1 - self.support / 0.4, 0)
        for axis, estimate in enumerate((self.x, self.y, self.height)):
            variance = place[layout.VARIANCES + axis] + grain
            estimate.settle(
                estimate.value + belief * (place[axis] - estimate.value),
                estimate.variance + belief * (variance - estimate.variance),
            )
        self.lead += (place[layout.LEAD] - self.lead) / 2

    def mark_seen(self, now: float) -> None:
        """Record that the person is in view."""
        self.seen, self.last_seen_at = now, self.place
        if self.origin and math.dist(self.origin, self.last_seen_at[:2]) > _WALKED * self.height.value:
            self.origin = None

    @property
    def walked_in(self) -> bool:
        """Whether this came here on foot, with the outline of a person.

        The mark that someone leaves behind has that outline but never moved, and a parked thing lacks it.
        """
        return self.origin is None and self.figure > 0

    def is_standing_person(self, now: float, tick: float) -> bool:
        """Whether this keeps still, and either walked in or is a person by a detector's word."""
        return (self.walked_in or now - self.detected < _DETECTION_SECONDS) and self.is_still(tick)

    def is_still(self, tick: float) -> bool:
        """Whether this moves at well under a walking pace."""
        return self.step() < _STANDING_SPEED * tick

    def succeed(self, former: "Track") -> None:
        """Keep what an earlier track of the same person proved."""
        if former.origin is None:
            self.origin, self.figure = None, max(self.figure, former.figure)

    def step(self) -> float:
        """The speed, in body heights a frame."""
        return math.hypot(self.x.rate, self.y.rate) / self.height.value


class Entrant(NamedTuple):
    """A new track, and those that it replaces, which each followed a part of the same body."""

    track: Track
    pieces: list[Track]


def clip_box(box: Sequence[float], size: tuple[int, int]) -> tuple[float, float, float, float]:
    """The part of a (left, top, width, height) box that lies in a frame of this (height, width)."""
    left, top = max(box[0], 0.0), max(box[1], 0.0)
    right, bottom = min(box[0] + box[2], size[1]), min(box[1] + box[3], size[0])
    return left, top, max(right - left, 0.0), max(bottom - top, 0.0)


def share_inside(box: Sequence[float], size: tuple[int, int]) -> float:
    """How much of such a box lies in the frame."""
    left, top, width, height = box
    if left >= 0 and top >= 0 and left + width <= size[1] and top + height <= size[0]:
        return 1.0
    _, _, width, height = clip_box(box, size)
    return width / box[2] * height / box[3]


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of each (left, top, width, height) box that lies in each of `others`."""
    left, top, width, height = boxes.reshape(-1, 4).T[..., None]
    other_left, other_top, other_width, other_height = others.reshape(-1, 4).T
    across = np.minimum(left + width, other_left + other_width) - np.maximum(left, other_left)
    down = np.minimum(top + height, other_top + other_height) - np.maximum(top, other_top)
    return np.maximum(across, 0) / width * (np.maximum(down, 0) / height)
