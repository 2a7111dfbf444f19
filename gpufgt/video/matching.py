"""Correcting tracks by a detector's boxes, and believing the boxes that are left over."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from gpufgt._layouts.people import BODY, REACH_HEIGHT, REACH_X, REACH_Y
from gpufgt._stored import stored
from gpufgt.video.device_work import DeviceWork
from gpufgt.video.motion import WALKING_SPEED, Clock, Perspective, zoom_of
from gpufgt.video.pairing import PAIRING, assign, bodies_of, choose_pairs, find_pairs, shortlist
from gpufgt.video.sightings import Boxes
from gpufgt.video.track import USUAL_ASPECT, Sighting, Track, overlaps

_SEARCH_REACH = (np.array([REACH_X, REACH_Y, REACH_HEIGHT]) + 1) / BODY
_SCORES_KEPT = 500


class Matching(NamedTuple):
    """What is done with boxes, once they are paired. A score's rank is the share of recent ones below it."""

    weak_rank: float = 0.15
    """A box below this rank is weak."""
    aspect_rate: float = 3.0
    """The rate, a second, at which a track's shape follows that of its boxes."""
    aspect_pull: float = 0.15
    """Boxes swell with each stride and with bags, so their shape is drawn towards the usual by up to this share."""
    second_box: float = 0.35
    """A box brings in no one if this share of it is taken: if it is weak, by someone just detected; in any case,"""
    lately: float = 0.3
    """by people seen within these seconds,"""
    alike: float = 0.3
    """the logs of whose heights are this near to its own."""
    sure_rank: float = 0.5
    """From this rank on, which is lower when runs are rare, a box that is left over becomes a person at once."""
    proof_seconds: float = 0.1
    """Any other must be found for this long, and twice at least."""
    weak_weight: float = 0.35
    """What the time of a weak box counts for."""
    gap_seconds: float = 0.07
    """For this long it may be missed meanwhile."""
    reach: tuple[float, float] = 0.15, 2 * WALKING_SPEED
    """How far it may move between two runs, in its heights: at once, and more for each second."""


MATCHING = Matching()


@stored("matcher", "_scores _waiting _last_run")
class Matcher:
    """Matches detections to tracks by place and colour. Scores count only by rank, so any scale will do."""

    def __init__(self) -> None:
        self._scores: deque[float] = deque(maxlen=_SCORES_KEPT)
        self._waiting = np.empty((0, 5))
        """For each box that is not believed yet: x, y, height, when it was last seen, and its seconds of evidence."""
        self._last_run = -math.inf

    def follow_camera(self, motion: np.ndarray) -> None:
        """Carry the boxes that wait from the last frame's pixels to this one's."""
        waiting = self._waiting
        centres = waiting[:, :2] @ motion[:, :2].T + motion[:, 2]
        self._waiting = np.column_stack([centres, zoom_of(motion) * waiting[:, 2], waiting[:, 3:]])

    def match(
        self,
        detections: np.ndarray,
        tracks: list[Track],
        work: DeviceWork,
        clock: Clock,
        perspective: Perspective,
        size: tuple[int, int],
    ) -> list[Track]:
        """Arrange the tracks, then correct those that were detected. Returns new tracks, without an appearance."""
        rules, rows, scores = MATCHING, detections[:, :4], detections[:, 4]
        self._scores.extend(scores.tolist())
        ranks = (np.sort(self._scores).searchsorted(scores, "right") - 0.5) / max(len(self._scores), 1)
        boxes = Boxes(rows, ranks < rules.weak_rank, size)

        # Colours are compared for every pair that the search could bring together, so one wait serves both.
        near = find_pairs(tracks, boxes, _SEARCH_REACH)
        tried = boxes.complete(near.boxes, near.is_upper, bodies_of(tracks)[near.people])
        means = np.zeros((len(tracks), len(rows), 3), np.float32)
        means[near.people, near.boxes] = work.arrange(tracks, (near.people, tried[:, :3]))

        people, found, is_upper, *_ = choose_pairs(tracks, boxes, near, means)
        matched = [tracks[person] for person in people]
        are_whole = ~(boxes.cuts[found].any(axis=1) | is_upper)
        _correct(matched, boxes, found, is_upper, are_whole, clock.now)
        for _, top, _, height in rows[found[are_whole & ~boxes.is_weak[found]]].tolist():
            perspective.note_person(top + height, height)

        # Detectors often put a second, weaker box on someone whom they have found already.
        is_alone = overlaps(rows, np.array([track.box for track in matched])).max(axis=1, initial=0) < rules.second_box
        free = ~boxes.is_weak | is_alone
        free[found] = False
        free[free] = ~_are_groups(rows[free], [track for track in tracks if clock.now - track.seen < rules.lately])

        rest, self._last_run = clock.now - self._last_run, clock.now
        is_sure = (ranks >= rules.sure_rank * min(rules.proof_seconds / rest, 1)) & is_alone
        at_once = (~boxes.is_weak & is_sure) | ((ranks >= rules.weak_rank) & (clock.frames == 1))
        evidence = np.minimum(rest * np.where(boxes.is_weak, rules.weak_weight, 1), rules.proof_seconds / 2)
        evidence[at_once] = rules.proof_seconds
        bodies = boxes.strangers(free, perspective)
        for body in np.flatnonzero(~boxes.cuts[free].any(axis=1)):
            bodies[body, 3] = bodies[body, 2] * _usual(bodies[body, 3] / bodies[body, 2])
        return self._admit(bodies, evidence[free], clock)

    def _admit(self, bodies: np.ndarray, evidence: np.ndarray, clock: Clock) -> list[Track]:
        """Tracks for those of the boxes left over that have now been found for long enough."""
        rules, waiting, velocities = MATCHING, self._waiting, {}
        seconds = clock.now - waiting[:, 3]
        offsets = bodies[:, None, :3] - waiting[:, :3]
        reach = (rules.reach[0] + rules.reach[1] * seconds) * bodies[:, 2:3]
        nearness = np.maximum(1 - np.hypot(offsets[..., 0], offsets[..., 1]) / reach, 0)
        stays = seconds < rules.gap_seconds
        near = (nearness > 0) & (np.abs(offsets[..., 2]) < PAIRING.height_gate * bodies[:, 2:3])
        for body, earlier in zip(*assign(nearness * shortlist(near, bodies[:, :3], waiting[:, :3])), strict=True):
            evidence[body] += waiting[earlier, 4]
            velocities[body] = tuple((offsets[body, earlier, :2] * clock.tick / seconds[earlier]).tolist())
            stays[earlier] = False
        proven = evidence >= rules.proof_seconds
        rows = np.column_stack([bodies[:, :3], np.full(len(bodies), clock.now), evidence])
        self._waiting = np.concatenate([waiting[stays], rows[~proven]])
        return [
            Track(Sighting(x, y, height, width), velocities.get(index), clock.now, clock.tick)
            for index, (x, y, height, width) in enumerate(bodies.tolist())
            if proven[index]
        ]


def _usual(aspect: float) -> float:
    return aspect * min(max((USUAL_ASPECT / aspect) ** 0.5, 1 - MATCHING.aspect_pull), 1 + MATCHING.aspect_pull)


def _correct(
    tracks: list[Track], boxes: Boxes, found: np.ndarray, is_upper: np.ndarray, are_whole: np.ndarray, now: float
) -> None:
    """Take in each track's box."""
    bodies, cuts = boxes.complete(found, is_upper, bodies_of(tracks)), boxes.cuts[found]
    open_ends = (cuts[:, 3] | is_upper).astype(int) - cuts[:, 1]
    columns = (column.tolist() for column in (bodies, boxes.noise[found], open_ends, are_whole))
    for track, (x, y, height, width), variances, open_end, is_whole in zip(tracks, *columns, strict=True):
        if open_end:  # The body grows at the end that is out of view. Filtering that would move the other end too.
            track.y.value += open_end * (height - track.height.value) / 2
            track.height.value = height
        for axis, value, variance in zip((track.x, track.y, track.height), (x, y, height), variances, strict=True):
            axis.observe(value, variance)
        if is_whole:
            rest = now - max(track.detected, track.born)
            rate = rest * max(MATCHING.aspect_rate, 1 / (now - track.born + rest)) * (1 - track.cover)
            track.aspect += min(rate, 1 / 2) * (_usual(width / height) - track.aspect)
        track.mark_seen(now)
        track.detected = now


def _are_groups(rows: np.ndarray, tracks: list[Track]) -> np.ndarray:
    """Whether people of about its size already fill each box. Detectors draw one round two people who overlap."""
    known = np.array([track.box for track in tracks]).reshape(-1, 4)
    is_alike = np.abs(np.log(known[:, 3]) - np.log(rows[:, 3:])) < MATCHING.alike
    return (overlaps(rows, known) * is_alike).sum(axis=1) >= MATCHING.second_box
