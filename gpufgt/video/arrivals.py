"""Noticing people whom no track explains yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpufgt._stored import stored
from gpufgt.video.motion import WALKING_SPEED, Clock
from gpufgt.video.track import Sighting, Track


class Arriving(NamedTuple):
    """When a run of sightings is a person. Lengths are in body heights."""

    weights: tuple[float, float] = 0.05, 0.25
    """What a sighting counts for, a second: at least, to which its own weight adds, and at most."""
    enough: float = 0.04
    """The sum that a shape needs."""
    most_share: float = 0.9
    """No one sighting gives more than this share of that, however slow the footage."""
    sure: float = 0.1
    """In the caller's own mask, a sighting of this weight is believed at once."""
    gap_seconds: float = 0.25
    """For how long a shape may go unseen."""
    reach: tuple[float, float] = 0.15, 2.0
    """How far it may be from its last sighting: at once, and more at this many times a walker's speed."""
    growth: float = 1.25
    """The factor by which its height may have changed."""


ARRIVING = Arriving()


@stored("candidate", "latest first first_frame latest_frame evidence")
class _Candidate(NamedTuple):
    latest: Sighting
    first: Sighting
    first_frame: int
    latest_frame: int
    evidence: float


@stored("arrivals", "_candidates")
class Arrivals:
    """Follows unexplained sightings until they have lasted long enough to be believed."""

    def __init__(self) -> None:
        self._candidates: list[_Candidate] = []

    def follow_camera(self, motion: np.ndarray) -> None:
        """Carry the candidates from the last frame's pixels to this one's."""
        self._candidates = [
            each._replace(latest=each.latest.moved(motion), first=each.first.moved(motion)) for each in self._candidates
        ]

    def admit(self, sightings: Sequence[Sighting], seconds: float, clock: Clock, *, trusted: bool) -> list[Track]:
        """Tracks, still without appearance or identity, for the sightings that now count as people.

        The sightings come best first, and stand for `seconds` of footage.
        """
        rules, tracks = ARRIVING, []
        continued, left = _continue(sightings, self._candidates, clock)
        self._candidates = [
            each for each in left if (clock.frames - each.latest_frame) * clock.tick < rules.gap_seconds
        ]
        for sighting, earlier in zip(sightings, continued, strict=True):
            first, frames = earlier.first, clock.frames - earlier.first_frame
            gain = seconds * min(rules.weights[0] + sighting.weight, rules.weights[1])
            evidence = earlier.evidence + min(gain, rules.most_share * rules.enough)
            if evidence >= rules.enough or (trusted and sighting.weight > rules.sure):
                velocity = ((sighting.x - first.x) / frames, (sighting.y - first.y) / frames) if frames else None
                tracks.append(Track(sighting, velocity, clock.now, clock.tick))
                tracks[-1].origin = first.x, first.y
            else:
                self._candidates.append(earlier._replace(latest=sighting, latest_frame=clock.frames, evidence=evidence))
        return tracks


def _continue(
    sightings: Sequence[Sighting], waiting: list[_Candidate], clock: Clock
) -> tuple[list[_Candidate], list[_Candidate]]:
    """For each sighting, the nearest of `waiting` that could have become it, or a new one; and those left over."""
    continued = [_Candidate(sighting, sighting, clock.frames, clock.frames, 0.0) for sighting in sightings]
    if not (sightings and waiting):
        return continued, waiting
    x, y, height = np.array(sightings).T[:3, :, None]
    last_x, last_y, last_height, last_frame = np.array([(*each.latest[:3], each.latest_frame) for each in waiting]).T
    reach = ARRIVING.reach[0] + ARRIVING.reach[1] * WALKING_SPEED * (clock.frames - last_frame) * clock.tick
    distances = np.hypot(x - last_x, y - last_y) / (reach * height)
    distances[np.abs(np.log(height / last_height)) > math.log(ARRIVING.growth)] = math.inf
    left = dict(enumerate(waiting))
    for index, row in enumerate(distances):
        if row[nearest := int(row.argmin())] <= 1:
            continued[index] = left.pop(nearest)
            distances[:, nearest] = math.inf
    return continued, list(left.values())
