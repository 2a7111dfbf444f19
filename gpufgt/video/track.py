"""One person, followed from frame to frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpufgt._layouts import people as layout
from gpufgt._stored import stored
from gpufgt.video.appearance import Appearance
from gpufgt.video.motion import WALKING_SPEED, Clock, Estimate, Perspective, move_point, zoom_of
from gpufgt.video.parts import SEPARATORS

USUAL_ASPECT = 0.36
"""The width of a walking person's box, in body heights."""


class Walking(NamedTuple):
    """How people move, and how they are followed. Lengths are in body heights, and triples are for x, y and height."""

    first_spread: tuple[float, float, float] = 0.06, 0.05, 0.08
    """The error of the place at which someone is first sighted."""
    first_speeds: tuple[float, float, float] = 1.0, 0.3, 0.04
    """The spread of a newcomer's speeds, as shares of a walker's."""
    known_speed: float = 0.6
    """What is left of those spreads when the newcomer has been seen to move."""
    jitter: tuple[float, float, float] = 0.05, 0.025, 0.04
    """How far the place wanders in a second, besides what its speed explains."""
    young_jitter: float = 3.0
    """The height wanders this many times as far until the colours have been sampled `young_looks` times."""
    young_looks: int = 4
    acceleration: tuple[float, float, float] = 0.5, 0.175, 0.05
    """How far each speed drifts in a second."""
    friction: tuple[float, float, float] = 0.15, 0.5, 1.0
    """The rate at which each speed dies away, a second."""
    perspective_rate: float = 2.0
    """The measurements a second that the height by perspective is worth."""
    clear_support: float = 0.4
    """The support from which the search is believed in full for someone whom others overlap."""
    lead_reach: float = 0.2
    """How far the colours in an overlap can move the feet, when people are put in order of depth."""
    half_width: tuple[float, float] = 0.22, 0.6
    """The foreground is a person's this far from the spine, or this share of their box's width if that is more."""
    sampling: tuple[float, float] = 0.6, 1 / 3
    """The seconds between two samplings of the colours, or this share of a newcomer's age."""
    still: float = 0.25
    """Someone slower than this share of a walker's speed stands."""
    walked: float = 0.3
    """Someone this far from where they were first sighted has walked."""
    vouched_seconds: float = 3.0
    """For this long after a detection, a still track is surely a person."""


WALKING = Walking()
_BOX_HEIGHT = 1.04  # the blobs stop just short of hair and toes, and a box does not
_LEAST_HEIGHT = 4.0  # pixels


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
        step = WALKING_SPEED * tick * height * (1 if velocity is None else WALKING.known_speed)
        across, down = velocity or (0.0, 0.0)
        starts = zip(sighting[:3], WALKING.first_spread, (across, down / 2, 0.0), WALKING.first_speeds, strict=True)
        self.x, self.y, self.height = (
            Estimate(value, spread * height, rate, share * step) for value, spread, rate, share in starts
        )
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
        """How well this has lately fitted a person's outline in the foreground; negative if it has not."""

    @property
    def place(self) -> tuple[float, float, float]:
        """The centre and the height."""
        return self.x.value, self.y.value, self.height.value

    @property
    def box(self) -> tuple[float, float, float, float]:
        """`(left, top, width, height)`."""
        x, y, height = self.place
        return x - self.aspect * height / 2, y - _BOX_HEIGHT * height / 2, self.aspect * height, _BOX_HEIGHT * height

    @property
    def nearness(self) -> float:
        """Larger for people nearer the camera: the row of the feet, moved by who shows where they overlap."""
        return self.y.value + self.height.value * (0.5 + WALKING.lead_reach * self.lead)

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

    def predict(self, clock: Clock, perspective: Perspective | None) -> None:
        """Advance a frame. Noise scales with the person's height, and people move more across than down."""
        height, tick = self.height.value, clock.tick
        if clock.stretch != 1:
            for estimate in (self.x, self.y, self.height):
                estimate.stretch(clock.stretch)
        jitter, drift, friction = WALKING.jitter, WALKING.acceleration, WALKING.friction
        spread, youth = height * tick**0.5, WALKING.young_jitter if self.appearance.looks < WALKING.young_looks else 1
        self.x.predict(jitter[0] * spread, drift[0] * spread * tick, friction[0] * tick)
        self.y.predict(jitter[1] * spread, drift[1] * spread * tick, friction[1] * tick)
        self.height.predict(youth * jitter[2] * spread, drift[2] * spread * tick, friction[2] * tick)
        if perspective and (expected := perspective.expect(self.y.value + height / 2)):
            self.height.observe(expected[0], (expected[0] * expected[1]) ** 2 / (WALKING.perspective_rate * tick))
        self.height.value = max(self.height.value, _LEAST_HEIGHT)

    def settle(self, place: list[float]) -> None:
        """Adopt what the search found."""
        grain = (self.height.value / layout.BODY) ** 2 / 12  # the search moves in whole cells
        self.support, self.cover = place[layout.SUPPORT], place[layout.COVER]
        # The search can only tell that someone hidden is nowhere else. Believing that in full would drag
        # them along with whoever is in front.
        belief = 1 - self.cover * max(1 - self.support / WALKING.clear_support, 0)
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
        if self.origin and math.dist(self.origin, self.last_seen_at[:2]) > WALKING.walked * self.height.value:
            self.origin = None

    @property
    def walked_in(self) -> bool:
        """Whether this came here on foot, with the outline of a person.

        The mark that someone leaves behind has that outline but never moved, and a parked thing lacks it.
        """
        return self.origin is None and self.figure > 0

    def is_standing_person(self, now: float, tick: float) -> bool:
        """Whether this keeps still, and either walked in or is a person by a detector's word."""
        return (self.walked_in or now - self.detected < WALKING.vouched_seconds) and self.is_still(tick)

    def measure_by_head(self, rows: int, head_width: float) -> None:
        """If the feet lie below a frame of so many rows, take the height that the head's size implies.

        The size is the neck's place, or the `head_width` in a mask if that says more. A body's width would not do: it
        is a third less from the side.
        """
        (_, y, height), look = self.place, self.appearance
        if (top := y - height / 2) > 0 and top + _BOX_HEIGHT * height > rows:
            factor = max(look.neck / SEPARATORS[0], head_width, (rows - top) / height)
            self.y.value, self.height.value = top + factor * height / 2, factor * height
            self.aspect, look.neck = self.aspect / factor, look.neck / factor

    def is_due(self, now: float) -> bool:
        """Whether it is time to sample the colours again."""
        longest, share_of_age = WALKING.sampling
        return now - self.sampled > min(longest, share_of_age * (now - self.born))

    def is_still(self, tick: float) -> bool:
        """Whether this moves at well under a walking pace."""
        return self.step() < WALKING.still * WALKING_SPEED * tick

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
