"""Who is a person, and who is still there, when there is only a foreground mask to go by."""

import math

import numpy as np

from gpufgt._layouts.people import BODY, Trust
from gpufgt.video.arrivals import Arrivals
from gpufgt.video.motion import Clock, Perspective
from gpufgt.video.shapes import Shapes
from gpufgt.video.track import Entrant, Track, clip_box

TRUST = Trust(sharpness=40.0, camouflage=0.3, ghost=0.2, keep=20.0, fill=2.0)

_LEAST_SUPPORT = 0.15  # for someone to count as seen
_LEAST_CONTRAST = 0.25  # for a shape in the mask to count as more than a shadow or a place just left
_SURE_VOTES, _MOST_VOTES = 3, 8
_FRAMES_A_VOTE = 4, 16  # before and after there are enough
# Where an outline is read, in body heights from the centre: from just above the head to the hips.
_OUTLINE_ROWS, _OUTLINE_COLUMNS = np.arange(-27.5, 6) / BODY, np.arange(-9.5, 10) / BODY


def mark_seen(tracks: list[Track], mask: np.ndarray, clock: Clock, *, trusted: bool) -> None:
    """Note who the search has just found. A `trusted` mask is the caller's own."""
    for track in tracks:
        if track.support > _LEAST_SUPPORT and (trusted or not _has_faded(track, mask)):
            track.mark_seen(clock.now)


def find_entrants(
    shown: list[Track], mask: np.ndarray, arrivals: Arrivals, perspective: Perspective, clock: Clock, *, trusted: bool
) -> list[Entrant]:
    """New tracks, still without an appearance, for the parts of `mask` that those `shown` do not explain."""
    for track in shown:
        _judge_figure(track, mask, clock)
    shapes = Shapes(mask, perspective)
    regrown = [
        Entrant(Track(whole, None, clock.now, clock.tick), pieces) for whole, pieces in shapes.outgrown(shown, clock)
    ]
    sightings = shapes.unexplained(shown + [track for track, _ in regrown], trusted=trusted)
    return regrown + [Entrant(track, []) for track in arrivals.admit(sightings, clock, must_move=not trusted)]


def is_believable(entrant: Entrant) -> bool:
    """Whether an entrant, who now has an appearance, looks like more than a shadow."""
    return bool(entrant.pieces) or entrant.track.appearance.contrast() > _LEAST_CONTRAST


def shows_perspective(track: Track) -> bool:
    """Whether this has been a whole person for long enough to learn the scene's pace and perspective from."""
    return track.wholeness > 0.4


def shows_colors(track: Track) -> bool:
    """Whether this person is alone and plain enough to take new samples from."""
    return track.cover < 0.15 and track.support > 0.25


def _judge_figure(track: Track, mask: np.ndarray, clock: Clock) -> None:
    """Now and then, vote on the outline in `mask`. Someone who has stopped may sit or bend, and is spared."""
    is_sure = track.figure >= _SURE_VOTES
    has_turn = (clock.frames + track.identity) % (_FRAMES_A_VOTE[is_sure]) == 0
    if has_turn and not (is_sure and track.is_still(clock.tick)):
        vote = 1 if _has_head_and_shoulders(mask, *track.place) else -1
        track.figure = min(max(track.figure + vote, -_MOST_VOTES), _MOST_VOTES)


def _has_faded(track: Track, mask: np.ndarray) -> bool:
    """Whether a thing that was taken for a person has become background. Its colours alone would keep it."""
    if track.walked_in or track.detected > -math.inf:
        return False
    left, top, width, height = map(int, clip_box(track.box, (mask.shape[0], mask.shape[1])))
    return not mask[top : top + height + 1, left : left + width + 1].any()


def _has_head_and_shoulders(mask: np.ndarray, x: float, y: float, height: float) -> bool:
    """Whether the top of the shape here is narrower than its trunk and stands free, unlike a case's or a car's."""
    rows, columns = (y + height * _OUTLINE_ROWS).astype(int), (x + height * _OUTLINE_COLUMNS).astype(int)
    cells = mask[np.minimum(np.maximum(rows, 0), len(mask) - 1)[:, None], columns % mask.shape[1]]
    cells &= (columns >= 0) & (columns < mask.shape[1])
    widths = cells.sum(axis=1).tolist()
    top = next((row for row, width in enumerate(widths[:12]) if width > 1), None)
    if top is None:
        return False
    head, trunk = sum(widths[top : top + 6]) / 6, sorted(widths[16:])[9]
    return head < 0.8 * trunk and not (cells[top + 2 : top + 5, 0].all() or cells[top + 2 : top + 5, -1].all())
