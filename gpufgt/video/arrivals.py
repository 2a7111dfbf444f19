"""Noticing people whom no track explains yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpufgt._arrays import Array, to_host
from gpufgt.video.motion import WALKING_SPEED, Clock, Perspective
from gpufgt.video.track import USUAL_ASPECT, Sighting, Track

_COARSE_ROWS = 180  # the mask is thinned to at least this many rows, or columns if they are fewer
_LEAST_ROWS = 8  # of the thinned mask, for a person
_LEAST_AREA = 0.09  # in squares of the height; a whole person covers about 0.2
_SOLID_AREA = 0.14


class _Candidate(NamedTuple):
    latest: Sighting
    first: Sighting
    first_frame: int
    latest_frame: int
    evidence: float


class Arrivals:
    """Follows unexplained sightings until they have lasted long enough to be believed."""

    def __init__(self) -> None:
        self._candidates: list[_Candidate] = []

    def admit(self, sightings: Sequence[Sighting], clock: Clock, *, must_move: bool) -> list[Track]:
        """Tracks, still without appearance or identity, for the sightings that now count as people.

        `must_move` makes still things wait, since a mask also shows the places that people have left.
        """
        waiting, self._candidates, tracks = self._candidates, [], []
        for sighting in sightings:
            earlier = _continued(sighting, waiting, clock) or _Candidate(
                sighting, sighting, clock.frames, 0, 0
            )
            first, frames = earlier.first, clock.frames - earlier.first_frame
            evidence = earlier.evidence + sighting.weight
            across, down = sighting.x - first.x, sighting.y - first.y
            moved = math.hypot(across, down) > 0.12 * sighting.height or frames * clock.tick > 2
            if evidence >= max(2, 0.12 / clock.tick) and (moved or not must_move):
                velocity = (across / frames, down / frames) if frames else None
                tracks.append(Track(sighting, velocity, clock.now, clock.tick))
            else:
                self._candidates.append(
                    earlier._replace(latest=sighting, latest_frame=clock.frames, evidence=evidence)
                )
        self._candidates += [
            left for left in waiting if (clock.frames - left.latest_frame) * clock.tick < 0.07
        ]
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


def unexplained(
    mask: Array, tracks: Sequence[Track], perspective: Perspective, *, trusted: bool
) -> list[Sighting]:
    """Upright shapes in the foreground that lie outside every track. A `trusted` mask is believed at once."""
    step = max(1, min(mask.shape) // _COARSE_ROWS)
    left_over = to_host(mask[step // 2 :: step, step // 2 :: step] != 0)
    for track in tracks:
        x, y, height = track.place
        left_over[
            _cells(x / step, y / step, 0.22 * track.appearance.girth * height / step, 0.56 * height / step)
        ] = False
    if np.count_nonzero(left_over) < _LEAST_AREA * _LEAST_ROWS**2:
        return []
    bridged = left_over.copy()  # belts and collars often match the background
    bridged[1:] |= left_over[:-1]
    bridged[2:] |= left_over[:-2]
    bridged[:-1] |= left_over[1:]
    numbers = ndimage.label(bridged, np.ones((3, 3)))[0] * left_over

    sightings = []
    for number, region in enumerate(ndimage.find_objects(numbers), 1):
        if region[0].stop - region[0].start >= _LEAST_ROWS:
            found = _person_in(numbers[region] == number, region, left_over, step, perspective)
            if found and not any(_is_limb(found, track, perspective) for track in tracks):
                sightings.append(found._replace(weight=math.inf) if trusted and found.weight == 1 else found)
    return sightings


def _cells(x: float, y: float, half_width: float, half_height: float) -> tuple[slice, slice]:
    return (
        slice(max(int(y - half_height), 0), max(int(y + half_height) + 1, 0)),
        slice(max(int(x - half_width), 0), max(int(x + half_width) + 1, 0)),
    )


def _fullest_strip(shape: np.ndarray, height: float) -> tuple[float, np.ndarray]:
    """The centre of the strip, as wide as a person of `height`, that holds most of `shape`; and the strip."""
    width, counts = max(int(0.3 * height), 1), shape.sum(axis=0)
    stop = int(np.convolve(counts, np.ones(width)).argmax()) + 1
    columns = np.arange(max(stop - width, 0), min(stop, len(counts)))
    return float(counts[columns] @ (columns + 0.5) / counts[columns].sum()), shape[:, columns]


def _person_in(
    shape: np.ndarray, region: tuple[slice, slice], left_over: np.ndarray, step: int, perspective: Perspective
) -> Sighting | None:
    """The most evident person in one connected shape. Anyone else in it is found in a later frame."""
    x, strip = _fullest_strip(shape, len(shape))
    rows = np.flatnonzero(strip.any(axis=1))
    height, area = float(rows[-1] + 1 - rows[0]), np.count_nonzero(strip)
    if area < _LEAST_AREA * height**2 or height < _LEAST_ROWS or shape.shape[1] > 4 * height:
        return None
    x, feet = x + region[1].start, float(region[0].start + rows[-1] + 1)
    weight = 1.0 if area > _SOLID_AREA * height**2 else 0.7
    is_cut = feet == len(left_over) or feet == height
    if not is_cut and (expected := perspective.expect(feet * step)):
        usual, doubt = expected[0] / step, expected[1]
        ratio = math.log(height / usual)
        if ratio > 0.7 + 3 * doubt:
            return None
        if ratio > 0.15 + 2 * doubt:  # one person behind another: take the nearer
            height, weight = usual, 0.7
            x = region[1].start + _fullest_strip(shape[max(int(rows[-1] - usual), 0) :], usual)[0]
        elif ratio < -max(0.3, 4 * doubt):
            # Legs with a head above them are someone behind a sign or a table; alone they may be a child.
            head = left_over[_cells(x, feet - 0.92 * usual, 0.12 * usual, 0.08 * usual)]
            if np.count_nonzero(head) > 0.15 * head.size and area > 0.02 * usual**2:
                height, weight = usual, 0.5
            elif ratio > -0.7 and area > _SOLID_AREA * height**2:
                weight = 0.1
            else:
                return None
    columns = left_over.shape[1]
    if (region[1].start == 0 and x < 0.25 * height) or (
        region[1].stop == columns and columns - x < 0.25 * height
    ):
        weight = 0.15  # still walking in, so the shape says little about the person
    elif is_cut:
        weight = 0.4
    height *= step
    return Sighting(x * step, feet * step - height / 2, height, USUAL_ASPECT * height, weight)


def _is_limb(sighting: Sighting, track: Track, perspective: Perspective) -> bool:
    """Whether a shape beside a track is better taken for their arm, leg or bag than for someone far off."""
    x, y, height = track.place
    beside = abs(sighting.x - x) < 0.6 * height and abs(sighting.y - y) < 0.8 * height
    if not beside or sighting.height > 0.6 * height:
        return False
    expected = perspective.expect(sighting.y + sighting.height / 2)
    return expected is None or abs(math.log(sighting.height / expected[0])) > 0.2
