"""Noticing people whom no track explains yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpufgt._stored import stored
from gpufgt.video.motion import WALKING_SPEED, Clock
from gpufgt.video.track import Sighting, Track

_GAP_SECONDS = 0.07  # for which a candidate may go unseen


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

    def admit(self, sightings: Sequence[Sighting], clock: Clock, *, must_move: bool) -> list[Track]:
        """Tracks, still without appearance or identity, for the sightings that now count as people.

        `must_move` makes still things wait, since a mask also shows the places that people have left.
        """
        waiting, self._candidates, tracks = self._candidates, [], []
        for sighting in sightings:
            earlier = _continued(sighting, waiting, clock) or _Candidate(sighting, sighting, clock.frames, 0, 0)
            first, frames = earlier.first, clock.frames - earlier.first_frame
            evidence = earlier.evidence + sighting.weight
            across, down = sighting.x - first.x, sighting.y - first.y
            moved = math.hypot(across, down) > 0.12 * sighting.height or frames * clock.tick > 2
            if evidence >= max(2, 0.12 / clock.tick) and (moved or not must_move):
                velocity = (across / frames, down / frames) if frames else None
                tracks.append(Track(sighting, velocity, clock.now, clock.tick))
                tracks[-1].origin = first.x, first.y
            else:
                self._candidates.append(earlier._replace(latest=sighting, latest_frame=clock.frames, evidence=evidence))
        self._candidates += [left for left in waiting if (clock.frames - left.latest_frame) * clock.tick < _GAP_SECONDS]
        return tracks


def _continued(sighting: Sighting, waiting: list[_Candidate], clock: Clock) -> _Candidate | None:
    """Take from `waiting` the nearest candidate that could have become `sighting`."""

    def distance(candidate: _Candidate) -> float:
        latest, seconds = candidate.latest, (clock.frames - candidate.latest_frame) * clock.tick
        if not 0.8 < latest.height / sighting.height < 1.25:
            return math.inf
        reach = (0.15 + 2 * WALKING_SPEED * seconds) * sighting.height
        return math.hypot(latest.x - sighting.x, latest.y - sighting.y) / reach

    nearest = min(waiting, key=distance, default=None)
    if nearest is None or distance(nearest) > 1:
        return None
    waiting.remove(nearest)
    return nearest
