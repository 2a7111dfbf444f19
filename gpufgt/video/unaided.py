"""Who is a person, and who is still there, when there is only a foreground mask to go by."""

from typing import NamedTuple

import numpy as np

from gpufgt._layouts.people import Trust
from gpufgt.video.arrivals import Arrivals
from gpufgt.video.motion import Clock, Perspective
from gpufgt.video.roster import DOUBLING
from gpufgt.video.shapes import SEARCH, Findings, Shapes
from gpufgt.video.stirring import Look, Stirring
from gpufgt.video.track import Entrant, Track, overlaps

TRUST = Trust(sharpness=36.0, camouflage=0.3, ghost=0.7, keep=20.0, fill=2.0)


class Belief(NamedTuple):
    """How a track's `wholeness` follows its fit to the template. Scores are net of the height's penalty."""

    even_score: tuple[float, float] = 0.47, 0.1
    """Wholeness rises above this score and falls below it, for the share of the template that has a say. The second
    is for someone plainly seen whom the frame's top or bottom cuts off, since a close-up has another outline."""
    upkeep: tuple[float, float] = 0.1, 0.03
    """What a track must score besides, until it is proven and after. So one that explains nothing of its own fades."""
    ghostly: float = 0.8
    """What stillness costs a track that has never walked, until its wholeness is the highest."""
    outgrown: float = 0.15
    """By how much a track falls short while it is only a part of a taller shape."""
    rate: float = 12.0
    """The change of wholeness in a second, for each unit of score."""
    first: float = 0.2
    """A newcomer's wholeness."""
    most: float = 1.8
    """The highest."""
    proven: float = 0.4
    """From this wholeness on, a track shows the scene's pace and perspective. Below 0 it explains no cells,"""
    least_seen: float = -0.3
    """and below this it does not count as seen."""
    most_penalty: float = 0.15
    """Someone who has walked in and stopped may sit or bend. They lose nothing unless their height costs this much."""
    most_votes: int = 8
    """The votes on whether a track has a head that are remembered."""
    least_known: float = 0.8
    """A look votes if this share of the template has a say."""


class Measuring(NamedTuple):
    """What is taken from a good fit, and from the colours."""

    least_score: float = 0.45
    """A fit with this score draws its track's crown and feet towards its own,"""
    pull: float = 0.2
    """by this share of the way."""
    teaching: float = 0.55
    """The perspective is learned from tracks with this score, before the height's penalty."""
    support: tuple[float, float] = 0.13, 0.25
    """The colours' support from which someone is seen, and from which they are plainly seen."""
    most_cover: float = 0.25
    """Someone whom others overlap by more than this is neither drawn nor sampled."""
    least_contrast: float = 0.25
    """A newcomer with less contrast to their surroundings is a shadow."""
    least_inside: float = 0.5
    """A newcomer replaces the doubted or outgrown tracks that have this share of their box in theirs."""


BELIEF, MEASURING = Belief(), Measuring()


def mark_seen(tracks: list[Track], clock: Clock) -> None:
    """Note who the search has just found."""
    for track in tracks:
        if track.support > MEASURING.support[0] and track.wholeness > BELIEF.least_seen:
            track.mark_seen(clock.now)


def find_entrants(
    present: list[Track],
    shown: list[Track],
    stirring: Stirring,
    arrivals: Arrivals,
    perspective: Perspective,
    clock: Clock,
    *,
    trusted: bool,
) -> list[Entrant]:
    """If a look is due, judge those of `present` who are `shown`, and give new tracks for what they leave.

    The new tracks have no appearance yet. A `trusted` mask is the caller's own.
    """
    if (look := stirring.look(trusted=trusted)) is None:
        return []
    shapes = Shapes(look, [track for track in shown if track.wholeness > 0], perspective)
    stirring.find_stale(look, shapes.within_reach([track for track in shown if track.walked_in]))
    found = shapes.explain(shown)
    examples = _judge(shown, found, look, clock)
    # One track at a time, so that what the perspective remembers spans many people and places.
    examples = [examples[clock.frames % len(examples)]] if examples else []
    for _, y, height in (*examples, *found.clear):
        if not _is_cut(y, height, look):
            perspective.note_person(y + height / 2, height)
    return _with_pieces(arrivals.admit(found.sightings, look.seconds, clock, trusted=trusted), present, clock)


def is_believable(entrant: Entrant) -> bool:
    """Whether an entrant, who now has an appearance, looks like more than a shadow."""
    return bool(entrant.pieces) or entrant.track.appearance.contrast() > MEASURING.least_contrast


def shows_pace(track: Track) -> bool:
    """Whether this has been a whole person for long enough to learn the scene's pace from."""
    return track.wholeness > BELIEF.proven


def shows_colors(track: Track) -> bool:
    """Whether this person is alone and plain enough to take new samples from."""
    return track.cover < MEASURING.most_cover and _is_plain(track)


def _is_plain(track: Track) -> bool:
    return track.support > MEASURING.support[1]


def _is_cut(y: float, height: float, look: Look) -> bool:
    return not height / 2 < y < len(look.mask) * look.step - height / 2


def _judge(tracks: list[Track], found: Findings, look: Look, clock: Clock) -> list[tuple[float, float, float]]:
    """Believe more in the tracks that fit and less in the others. Returns the places that show the perspective."""
    examples, fields = [], (field.tolist() for field in (*found.fits, found.penalties, found.wholes))
    for track, (x, y, height), score, known, stillness, has_head, penalty, is_part in zip(tracks, *fields, strict=True):
        if is_part and _is_plain(track):  # or else it is someone hidden behind that shape
            track.wholeness -= look.seconds * BELIEF.rate * BELIEF.outgrown
            continue
        score, is_still = score - penalty, track.is_still(clock.tick)
        is_cut = _is_cut(y, height, look)
        margin = score - BELIEF.even_score[is_cut and _is_plain(track)] * known - BELIEF.upkeep[shows_pace(track)]
        if track.origin is not None and track.wholeness < BELIEF.most:
            margin -= BELIEF.ghostly * max(stillness, 0)
        is_resting = is_still and track.walked_in and _is_plain(track) and penalty < BELIEF.most_penalty
        if margin > 0 or not is_resting:
            track.wholeness = min(track.wholeness + look.seconds * BELIEF.rate * margin, BELIEF.most)
        if known > BELIEF.least_known and not is_still:
            track.figure = min(max(track.figure + (1 if has_head else -1), -BELIEF.most_votes), BELIEF.most_votes)
        # The template takes a head and shoulders for a whole body, so it measures no one whose feet are out of view.
        has_feet = y + height / 2 < len(look.mask) * look.step
        if has_feet and score > MEASURING.least_score and track.cover < MEASURING.most_cover:
            track.y.value += MEASURING.pull * (y - track.y.value)
            track.height.value += MEASURING.pull * (height - track.height.value)
        if score + penalty > MEASURING.teaching and shows_pace(track) and not is_still:
            examples.append((x, y, height))
    return examples


def _with_pieces(newcomers: list[Track], present: list[Track], clock: Clock) -> list[Entrant]:
    """Each newcomer, with the tracks that followed only a part of them or had lost them. No track is given to two.

    Two tracks on one body would each find the colours explained by the other, so a newcomer does not join one.
    """
    entrants = {index: Entrant(track, []) for index, track in enumerate(newcomers)}
    for track in newcomers:
        track.wholeness = BELIEF.first
    if not (newcomers and present):
        return list(entrants.values())
    shares = overlaps(*(np.array([track.box for track in tracks]) for tracks in (present, newcomers)))
    for track, index, share in zip(present, shares.argmax(axis=1).tolist(), shares.max(axis=1).tolist(), strict=True):
        if share < MEASURING.least_inside or index not in entrants:
            continue
        (x, _, height), (own_x, _, own_height) = newcomers[index].place, track.place
        is_part = own_height < SEARCH.whole * height
        is_twin = not is_part and abs(x - own_x) < DOUBLING.offsets[0] * height
        if track.wholeness <= 0 or (is_part and _is_plain(track)) or (is_twin and track.seen != clock.now):
            entrants[index].pieces.append(track)
        elif is_twin:
            del entrants[index]
    return list(entrants.values())
