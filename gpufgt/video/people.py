"""From frames to people: identities, body parts, and who is in front."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array, as_array, like
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._layouts.people import Trust
from gpufgt.video.appearance import Appearance
from gpufgt.video.arrivals import Arrivals
from gpufgt.video.background import BackgroundModel, check_frame
from gpufgt.video.matching import MOST_PEOPLE, Matcher, check_detections
from gpufgt.video.motion import WALKING_SPEED, Clock, Perspective
from gpufgt.video.results import Person, Segmentation
from gpufgt.video.roster import Roster
from gpufgt.video.shapes import Shapes
from gpufgt.video.track import Track, clip_box, overlaps
from gpufgt.video.windows import Windows

# People bring a detector where masks are poor, as in crowds, so with one the colours count for more.
_FROM_PIXELS = Trust(sharpness=40.0, camouflage=0.3, ghost=0.2, keep=20.0, fill=2.0)
_WITH_DETECTOR = Trust(sharpness=10.0, camouflage=0.7, ghost=1.0, keep=3.0, fill=0.5)
_LEAST_SUPPORT = 0.15  # for someone to count as seen
_LEAST_CONTRAST = 0.25  # for a shape in the mask to count as more than a shadow or a place just left
_SAMPLING_SECONDS = 0.6
_DETECTOR_SECONDS = 2.0  # for this long after a detector has spoken, only it brings in new people
_CPU_SECONDS_A_PIXEL = 1e-6  # over a few hundred frames: the first frame decides for a whole video

_Entrant = tuple[Track, list[Track]]
"""A new track, and the tracks that it replaces."""


class _Help(NamedTuple):
    """What the caller supplies besides frames."""

    mask: bool
    detector: bool

    @property
    def trust(self) -> Trust:
        trust = _WITH_DETECTOR if self.detector else _FROM_PIXELS
        return trust._replace(keep=math.inf, fill=math.inf) if self.mask else trust

    @property
    def gap_weight(self) -> float:
        """How much pixels near the spine that the mask missed count as samples of a person's colours."""
        return 0.3 if self.detector and not self.mask else 0.0


class PeopleSegmenter:
    """Follows upright people before a fixed camera, and labels each one's head, torso and bottom.

    Each person is three blobs with kernel densities of colour (Elgammal, Duraiswami and Davis, 2001). In
    every frame the densities are evaluated once; a search then finds the translations and heights that
    make the foreground most likely, and each pixel goes to the blob that explains it best. Someone who
    leaves gets their identity back on returning, if they are among the last 64 to go and their clothes
    tell them from the others. Time is linear in pixels and in people, of whom it follows up to 1,000.

    Parameters
    ----------
    background : finds the foreground of frames that come without one. By default a new `BackgroundModel`.
    device : "auto", "cpu" or "cuda". It is settled by the first frame.
    """

    def __init__(self, *, background: BackgroundModel | None = None, device: str | Device = "auto") -> None:
        choose_device(device)
        if not isinstance(background, BackgroundModel | None):
            raise TypeError(f"background must be a BackgroundModel, not {type(background).__name__}")
        self._background, self._device = background, device
        self._size = (0, 0)
        self._clock, self._perspective = Clock(), Perspective()
        self._roster, self._arrivals, self._matcher = Roster(), Arrivals(), Matcher()
        self._last_detections = -math.inf

    def process(self, frame: Any, *, foreground: Any = None, detections: Any = None) -> Segmentation:
        """Segment the next frame.

        Parameters
        ----------
        frame : (height, width, 3) RGB or (height, width) grey, as uint8, uint16 or floats from 0 to 1, on
            any device. All frames have one size.
        foreground : (height, width), not zero on people. It replaces the background model for this frame,
            and no pixel outside it is labelled.
        detections : rows of (left, top, width, height[, score]) in pixels; higher scores are surer. No rows
            means that the detector found no one, and None that it did not run on this frame.
        """
        with device_of(frame).scope(frame):
            pixels = check_frame(frame)
        size = pixels.shape[0], pixels.shape[1]
        if self._clock.frames and size != self._size:
            raise ValueError(f"frame has (height, width) {size}, but the earlier frames had {self._size}")
        boxes = None if detections is None else check_detections(detections, size)
        device = choose_device(self._device, frame, cpu_seconds=math.prod(size) * _CPU_SECONDS_A_PIXEL)
        with device.scope(frame, foreground):
            pixels = device.asarray(pixels)
            if foreground is None:
                self._background = self._background or BackgroundModel(device=device)
                mask = device.asarray(self._background.apply(pixels))
            else:
                mask = device.asarray(_check_foreground(foreground, size))
            self._size, self._device = size, device
            self._clock.advance()
            if boxes is not None:
                self._last_detections = self._clock.now
            given = _Help(foreground is not None, self._clock.now - self._last_detections < _DETECTOR_SECONDS)
            windows = Windows(pixels, mask.view(np.uint8), given.trust, device)
            (identities, parts), people = self._step(windows, boxes, given)
            return Segmentation(like(identities, frame), like(parts, frame), people)

    def _step(
        self, windows: Windows, detections: np.ndarray | None, given: _Help
    ) -> tuple[tuple[Array, Array], tuple[Person, ...]]:
        clock, roster = self._clock, self._roster
        for track in roster.present:
            track.predict(clock.tick, self._perspective)
        windows.add(roster.present)
        windows.arrange()

        entrants: list[_Entrant] = []
        if detections is None:
            for track in roster.present:
                if track.support > _LEAST_SUPPORT:
                    track.mark_seen(clock.now)
        else:
            sightings = self._matcher.match(detections, roster.present, windows, clock)
            entrants = [(track, []) for track in self._arrivals.admit(sightings, clock, must_move=False)]
        self._study_scene(given)
        roster.retire(clock, self._size, detected=detections is not None)
        if not given.detector:
            entrants = self._entrants_in(windows.mask, given)
        self._welcome(entrants[: MOST_PEOPLE - len(roster.present)], windows, given)

        shown = roster.shown(clock, self._size)
        labels, people = windows.label(shown), _describe(shown, self._size)
        self._adapt(shown, windows, labels, given)
        return labels, people

    def _study_scene(self, given: _Help) -> None:
        """Learn the pace and the perspective from those who are plainly seen."""
        clock = self._clock
        for track in self._roster.present:
            if track.seen == clock.now and (clock.now - track.born if given.detector else track.wholeness) > 0.4:
                clock.note_step(track.step())
                walking = track.step() > 0.4 * WALKING_SPEED * clock.tick
                if walking and track.cover < 0.05 and track.support > 0.35 and track.share_inside(self._size) > 0.99:
                    self._perspective.note_person(track.y.value + track.height.value / 2, track.height.value)

    def _entrants_in(self, mask: Array, given: _Help) -> list[_Entrant]:
        clock = self._clock
        shapes, shown = Shapes(mask, self._perspective), self._roster.shown(clock, self._size)
        regrown = [
            (Track(whole, None, clock.now, clock.tick), pieces) for whole, pieces in shapes.outgrown(shown, clock)
        ]
        sightings = shapes.unexplained(shown + [track for track, _ in regrown], trusted=given.mask)
        return regrown + [(track, []) for track in self._arrivals.admit(sightings, clock, must_move=not given.mask)]

    def _welcome(self, entrants: list[_Entrant], windows: Windows, given: _Help) -> None:
        if not entrants:
            return
        welcomed, captured = [], windows.capture([track for track, _ in entrants])
        for (track, pieces), colors, marks in zip(entrants, *captured, strict=True):
            track.appearance = Appearance(colors, marks, given.gap_weight, windows.device)
            if pieces or given.mask or given.detector or track.appearance.contrast() > _LEAST_CONTRAST:
                self._roster.welcome(track, pieces, self._clock, self._size)
                welcomed.append(track)
        windows.add(welcomed)

    def _adapt(self, shown: list[Track], windows: Windows, labels: tuple[Array, Array], given: _Help) -> None:
        """Recapture the colours of those who are alone, or who were detected with no one in front."""
        now = self._clock.now
        due = [
            track
            for track in shown
            if track.seen == now
            and now - track.sampled > min(_SAMPLING_SECONDS, (now - track.born) / 3)
            and (track.visibility > 0.75 if given.detector else track.cover < 0.15 and track.support > 0.25)
        ]
        if not due:
            return
        for track, colors, marks in zip(due, *windows.capture(due, labels), strict=True):
            track.appearance.adapt(colors, marks, given.gap_weight)
            track.sampled = now
            if not given.detector:
                track.aspect += 0.2 * (track.appearance.measure_width(marks) - track.aspect)


def _check_foreground(foreground: Any, size: tuple[int, int]) -> Array:
    mask = as_array(foreground, "foreground")
    if mask.shape != size:
        raise ValueError(f"foreground must have the frame's (height, width) {size}, not {mask.shape}")
    if mask.dtype.kind == "f" and bool(((mask != 0) & (mask != 1) & (mask != 255)).any()):
        raise ValueError("a float foreground must hold only 0 and 1; threshold it first, as in `mask > 0.5`")
    return mask if mask.dtype == bool else mask != 0


def _describe(shown: list[Track], size: tuple[int, int]) -> tuple[Person, ...]:
    """The public record of each track, given from front to back. Also sets their visibility."""
    boxes = np.array([track.box for track in shown])
    visibilities = (1 - np.tril(overlaps(boxes, boxes), -1)).prod(axis=1).clip(0, 1).tolist()
    people = []
    for depth, (track, visibility) in enumerate(zip(shown, visibilities, strict=True)):
        track.visibility = visibility
        _, y, height = track.place
        neck, waist = (y + (share - 0.5) * height for share in (track.appearance.neck, track.appearance.waist))
        people.append(Person(track.identity, clip_box(track.box, size), (neck, waist), depth, visibility))
    return tuple(sorted(people, key=lambda person: person.identity))
