"""Who is still there, and whose colours can be trusted, between and at the runs of a detector."""

from typing import NamedTuple

from gpufgt._layouts.people import Trust
from gpufgt.video.motion import Clock
from gpufgt.video.track import Track

TRUST = Trust(sharpness=14.0, camouflage=0.7, ghost=1.0, keep=3.0, fill=0.5)
"""People bring a detector where masks are poor, as in crowds, so with one the colours count for more."""
TRUST_WITHOUT_MASK = TRUST._replace(sharpness=20.0, camouflage=2.0)
"""Where no background is modelled, colours must gain as much as a mask would."""


class Aid(NamedTuple):
    """How far a detector's word reaches."""

    seconds: float = 2.0
    """For this long after a detector has run, only it brings in new people."""
    fresh_seconds: float = 0.25
    """For this long, someone whom it found counts as seen whatever the colours say."""
    least_support: float = 0.15
    """After that, and until its next run, they need this much support."""
    settled_seconds: float = 0.4
    """The age from which a track's speed is good enough to guess the frame rate by."""
    least_visibility: float = 0.75
    """Colours are sampled from those who have at least this share of their box clear."""
    gap_weight: float = 0.3
    """What a pixel near the spine counts for as such a sample, if the mask missed it."""


AID = Aid()


def mark_seen(tracks: list[Track], last_run: float, clock: Clock) -> None:
    """Note who the search has just found. Colours alone do not bring back someone whom the detector missed."""
    is_fresh = clock.now - last_run < AID.fresh_seconds
    for track in tracks:
        if track.detected == last_run and (is_fresh or track.support > AID.least_support):
            track.mark_seen(clock.now)


def shows_pace(track: Track) -> bool:
    """Whether this has been followed for long enough to learn the scene's pace from."""
    return track.seen - track.born > AID.settled_seconds


def shows_colors(track: Track) -> bool:
    """Whether this person was detected when last seen, with no one in front. Between runs, a track may drift."""
    return track.detected == track.seen and track.visibility > AID.least_visibility
