"""Who is present, who has gone, and whether a newcomer is someone who has come back."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from gpufgt._stored import stored
from gpufgt.video.appearance import likenesses
from gpufgt.video.motion import Clock
from gpufgt.video.track import Entrant, Track


class Presence(NamedTuple):
    """For how long someone who is not seen is kept, and shown. Times are in seconds, and lengths in body heights."""

    supported: float = 0.3
    """With this much support, their colours are still there."""
    covered: float = 0.4
    """With this much overlap, someone else hides them."""
    patience: tuple[float, float] = 3.0, 1.5
    """Until the track is given up: if they are supported or covered, and if not."""
    grace: tuple[float, float, float] = 2.0, 1.2, 0.2
    """Until the box is withheld: if they are supported, if covered, and if neither."""
    least_grace: float = 0.1
    """No one is shown for longer than they were seen, and this much. At the frame's edge they get only this,"""
    inside: tuple[float, float, float] = 0.97, 0.7, 0.3
    """with less of their box in the frame than the first share. Below the second, none; below the third, they left."""
    vaguest: float = 0.1
    """The spread of their place beyond which no box is given."""
    least_wholeness: float = -0.75
    """A track whose wholeness falls this low is a bag, a head or a place just left, and is forgotten."""


class Doubling(NamedTuple):
    """When two tracks are on one body. Lengths are in the heights of the better one."""

    cover: float = 0.2
    """Each overlaps someone by this much,"""
    offsets: tuple[float, float] = 0.13, 0.4
    """their centres are this near, across and down,"""
    least_height: float = 0.6
    """and the worse is no child at the other's knee."""
    seconds: tuple[float, float] = 0.5, 1.5
    """After this long the worse is not shown, and after this long it is given up."""
    aided_rate: float = 0.65
    """That time runs this much slower with a detector, whose doubles are more often someone hidden."""


class Recognition(NamedTuple):
    """When a newcomer is someone known. Likeness is that of `likenesses`, and lengths are in body heights."""

    remembered: int = 64
    """The people who have gone that are kept."""
    nearby: float = -1.3
    """The least likeness for someone who reappears where they were lost,"""
    per_height: float = 0.3
    """and how it rises with the distance."""
    anywhere: float = -0.6
    """The least likeness for someone who reappears anywhere else. Many people dress alike,"""
    lead: float = 0.5
    """so it must also beat that of everyone else known by this much."""
    reach: tuple[float, float, float] = 0.4, 0.5, 1.4
    """How far is nearby: at once, more for each second unseen, and at most."""
    growth: tuple[float, float] = 0.3, 0.05
    """How far the log of the height may have changed: at once, and more for each second."""
    longest_seconds: float = 15.0
    """After this long, no place is nearby."""


PRESENCE, DOUBLING, RECOGNITION = Presence(), Doubling(), Recognition()


@stored("roster", "present _gone _issued")
class Roster:
    """The tracks of the people present, and of the last few who went."""

    def __init__(self) -> None:
        self.present: list[Track] = []
        self._gone: deque[Track] = deque(maxlen=RECOGNITION.remembered)
        self._issued = 0

    def follow_camera(self, motion: np.ndarray) -> None:
        """Carry everyone from the last frame's pixels to this one's."""
        for track in (*self.present, *self._gone):
            track.follow_camera(motion)

    def dismiss(self) -> None:
        """Give everyone up, since they can no longer be followed. They may be recognised later."""
        self._gone.extend(self.present)
        self.present = []

    def retire(self, clock: Clock, size: tuple[int, int], *, last_run: float | None) -> None:
        """Give up those who have left the frame, been unseen too long, or settled on another's body.

        `last_run` is when a detector last ran, if one is helping.
        """
        self._time_doubles(clock, last_run is not None)
        staying: list[Track] = []
        for track in self.present:
            is_excused = track.cover > PRESENCE.covered or track.support > PRESENCE.supported
            is_lost = clock.now - track.seen > PRESENCE.patience[0 if is_excused else 1]
            has_left = track.share_inside(size) < PRESENCE.inside[2] and track.detected != last_run
            if track.wholeness > PRESENCE.least_wholeness:
                (self._gone if has_left or is_lost or track.doubled > DOUBLING.seconds[1] else staying).append(track)
        self.present = staying

    def shown(self, clock: Clock, size: tuple[int, int]) -> list[Track]:
        """Those who are seen, or whose place can still be vouched for, from front to back."""
        shown = (track for track in self.present if _is_shown(track, clock.now - track.seen, size))
        return sorted(shown, key=lambda track: -track.nearness)

    def welcome(self, entrants: list[Entrant], clock: Clock, size: tuple[int, int]) -> None:
        """Add tracks in place of their pieces, if any, which each followed a part of the same body.

        Each takes the identity of whoever it shows again, or else of its first piece, or else a new one.
        """
        replaced = {piece for _, pieces in entrants for piece in pieces}
        known = [track for track in (*self.present, *self._gone) if track not in replaced]
        if missing := {track for track in known if track.seen != clock.now}:
            scores = likenesses([track.appearance for track, _ in entrants], [track.appearance for track in known])
        for index, (newcomer, pieces) in enumerate(entrants):
            identities = [piece.identity for piece in pieces]
            for piece in pieces:
                newcomer.succeed(piece)
            former = _recognise(newcomer, known, scores[index], missing, clock.now, size) if missing else None
            if former is not None and former.identity < min(identities, default=math.inf):
                missing.remove(former)
                replaced.add(former)
                identities.append(former.identity)
                newcomer.succeed(former)
            if not identities:
                self._issued += 1
            newcomer.identity = min(identities, default=self._issued)
        self.present = [track for track in self.present if track not in replaced] + [track for track, _ in entrants]
        for track in replaced.intersection(self._gone):
            self._gone.remove(track)

    def _time_doubles(self, clock: Clock, detected: bool) -> None:
        crowded = [track for track in self.present if track.cover > DOUBLING.cover]
        if len(crowded) < 2:
            doubles = set()
        else:
            x, y, height = np.array([track.place for track in crowded]).T
            claim = np.array([track.detected if detected else track.support for track in crowded])
            across, down = DOUBLING.offsets
            together = (np.abs(x[:, None] - x) < across * height) & (np.abs(y[:, None] - y) < down * height)
            weaker = together & (claim[:, None] < claim) & (height[:, None] > DOUBLING.least_height * height)
            doubles = {crowded[index] for index in np.flatnonzero(weaker.any(axis=1))}
        gain = clock.tick * (DOUBLING.aided_rate if detected else 1)
        for track in self.present:
            track.doubled = max(track.doubled + (gain if track in doubles else -clock.tick), 0.0)


def _is_shown(track: Track, unseen: float, size: tuple[int, int]) -> bool:
    rules = PRESENCE
    if track.doubled > DOUBLING.seconds[0]:
        return False
    if unseen == 0:
        return True
    if track.x.variance > (rules.vaguest * track.height.value) ** 2:
        return False
    grace = rules.grace[0 if track.support > rules.supported else 1 if track.cover > rules.covered else 2]
    # Someone missed at the frame's edge has most likely gone.
    if (inside := track.share_inside(size)) < rules.inside[0]:
        grace = rules.least_grace if inside > rules.inside[1] else 0.0
    return unseen < min(grace, track.seen - track.born + rules.least_grace)


def _recognise(
    newcomer: Track, known: list[Track], likeness: np.ndarray, missing: set[Track], now: float, size: tuple[int, int]
) -> Track | None:
    """Which of those `missing` a newcomer is, if any, given their `likeness` to everyone `known`."""
    compared = np.flatnonzero(likeness > -np.inf)
    scores = likeness[compared].tolist()
    runner_up = sorted(scores)[-2] if len(scores) > 1 else -math.inf
    best, best_margin = None, 0.0
    for index, score in zip(compared.tolist(), scores, strict=True):
        if (track := known[index]) not in missing:
            continue
        distance = _detour(track, newcomer, now - track.seen)
        if distance is not None and track.share_inside(size) > 1 / 2:
            margin = score - RECOGNITION.nearby - RECOGNITION.per_height * distance
        else:
            margin = min(score - RECOGNITION.anywhere, score - runner_up - RECOGNITION.lead)
        if margin > best_margin:
            best, best_margin = track, margin
    return best


def _detour(track: Track, newcomer: Track, seconds: float) -> float | None:
    """Body heights from where `track` was last seen or is expected to `newcomer`; None if out of reach."""
    x, y, height = newcomer.place
    distance = min(math.hypot(x - was[0], 2 * (y - was[1])) for was in (track.last_seen_at, track.place)) / height
    growth = abs(math.log(height / track.last_seen_at[2]))
    (first_reach, speed, farthest), (first_growth, growth_rate) = RECOGNITION.reach, RECOGNITION.growth
    in_reach = distance < min(first_reach + speed * seconds, farthest) and growth < first_growth + growth_rate * seconds
    return distance if in_reach and seconds < RECOGNITION.longest_seconds else None
