"""Who is present, who has gone, and whether a newcomer is someone who has come back."""

import math
from collections import deque

import numpy as np

from gpufgt._stored import stored
from gpufgt.video.motion import Clock
from gpufgt.video.track import Track

_REMEMBERED = 64  # people who have gone
_COVERED = 0.4  # the overlap with others that explains why someone is not seen
_PATIENCE_COVERED, _PATIENCE_OPEN = 3.0, 1.5  # seconds unseen before a track is given up
_PATIENCE_DOUBLED = 1.5
_VAGUEST = 0.1  # the spread of a hidden person's place, in body heights, beyond which no box is given
# The least likeness for someone who reappears where they were lost, and for someone who does anywhere.
# Many people dress alike, so the second must also stand out from everyone else known.
_LIKENESS_NEARBY, _LIKENESS_ANYWHERE, _LIKENESS_LEAD = -1.3, -0.6, 0.5


@stored("roster", "present _gone _issued")
class Roster:
    """The tracks of the people present, and of the last few who went."""

    def __init__(self) -> None:
        self.present: list[Track] = []
        self._gone: deque[Track] = deque(maxlen=_REMEMBERED)
        self._issued = 0

    def follow_camera(self, motion: np.ndarray) -> None:
        """Carry everyone from the last frame's pixels to this one's."""
        for track in (*self.present, *self._gone):
            track.follow_camera(motion)

    def dismiss(self) -> None:
        """Give everyone up, since they can no longer be followed. They may be recognised later."""
        self._gone.extend(self.present)
        self.present = []

    def retire(self, clock: Clock, size: tuple[int, int], *, detected: bool) -> None:
        """Give up those who have left the frame, been unseen too long, or settled on another's body."""
        self._time_doubles(clock, detected)
        staying: list[Track] = []
        for track in self.present:
            unseen = clock.now - track.seen
            excused = track.cover > _COVERED or track.support > 0.3
            left = track.share_inside(size) < 0.3 and not (detected and unseen == 0)
            lost = unseen > (_PATIENCE_COVERED if excused else _PATIENCE_OPEN)
            if track.wholeness > -0.75:  # a bag or a head is not worth remembering
                (self._gone if left or lost or track.doubled > _PATIENCE_DOUBLED else staying).append(track)
        self.present = staying

    def shown(self, clock: Clock, size: tuple[int, int]) -> list[Track]:
        """Those who are seen, or whose place can still be vouched for, from front to back."""

        def is_shown(track: Track) -> bool:
            unseen = clock.now - track.seen
            if track.doubled > _PATIENCE_DOUBLED / 3:
                return False
            if unseen == 0:
                return True
            if track.x.variance > (_VAGUEST * track.height.value) ** 2:
                return False
            grace = 2.0 if track.support > 0.3 else 1.2 if track.cover > _COVERED else 0.2
            inside = track.share_inside(size)
            if inside < 0.97:  # someone missed at the frame's edge has most likely gone
                grace = 0.1 if inside > 0.7 else 0.0
            return unseen < min(grace, track.seen - track.born + 0.1)

        return sorted(filter(is_shown, self.present), key=lambda track: -track.nearness)

    def welcome(self, newcomer: Track, pieces: list[Track], clock: Clock, size: tuple[int, int]) -> None:
        """Add a track in place of `pieces`, if any, which each followed a part of the same body.

        It takes the identity of whoever it shows again, or else of the first piece, or else a new one.
        """
        self.present = [track for track in self.present if track not in pieces]
        identities = [piece.identity for piece in pieces]
        for piece in pieces:
            newcomer.succeed(piece)
        former = self._recognise(newcomer, clock, size)
        if former is not None and former.identity < min(identities, default=math.inf):
            (self.present if former in self.present else self._gone).remove(former)
            identities.append(former.identity)
            newcomer.succeed(former)
        if not identities:
            self._issued += 1
        newcomer.identity = min(identities, default=self._issued)
        self.present.append(newcomer)

    def _recognise(self, newcomer: Track, clock: Clock, size: tuple[int, int]) -> Track | None:
        known = [*self.present, *self._gone]
        if all(track.seen == clock.now for track in known):
            return None
        likeness = newcomer.appearance.likeness([track.appearance for track in known])
        runner_up = np.sort(likeness)[-2] if len(known) > 1 else -math.inf
        best, best_margin = None, 0.0
        for track, score in zip(known, likeness.tolist(), strict=True):
            if track.seen == clock.now:
                continue
            distance = _detour(track, newcomer, clock.now - track.seen)
            if distance is not None and track.share_inside(size) > 0.5:
                margin = score - _LIKENESS_NEARBY - 0.3 * distance
            else:
                margin = min(score - _LIKENESS_ANYWHERE, score - runner_up - _LIKENESS_LEAD)
            if margin > best_margin:
                best, best_margin = track, margin
        return best

    def _time_doubles(self, clock: Clock, detected: bool) -> None:
        crowded = [track for track in self.present if track.cover > 0.2]
        if len(crowded) < 2:
            doubles = []
        else:
            x, y, height = np.array([track.place for track in crowded]).T
            claim = np.array([track.seen if detected else track.support for track in crowded])
            together = (np.abs(x[:, None] - x) < 0.13 * height) & (np.abs(y[:, None] - y) < 0.4 * height)
            weaker = together & (claim[:, None] < claim) & (height[:, None] > 0.6 * height)
            doubles = [crowded[index] for index in np.flatnonzero(weaker.any(axis=1))]
        for track in self.present:
            track.doubled = max(track.doubled + (clock.tick if track in doubles else -clock.tick), 0.0)


def _detour(track: Track, newcomer: Track, seconds: float) -> float | None:
    """Body heights from where `track` was last seen or is expected to `newcomer`; None if out of reach."""
    x, y, height = newcomer.place
    distance = min(math.hypot(x - was[0], 2 * (y - was[1])) for was in (track.last_seen_at, track.place)) / height
    growth = abs(math.log(height / track.last_seen_at[2]))
    in_reach = seconds < 15 and distance < 0.4 + 0.5 * min(seconds, 2) and growth < 0.3 + 0.05 * seconds
    return distance if in_reach else None
