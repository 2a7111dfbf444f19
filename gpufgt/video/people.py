"""From frames to people: identities, body parts, and who is in front."""

import math
from collections.abc import Callable
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array, as_array, like
from gpufgt._checks import require_between
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._eager import eager
from gpufgt._layouts.people import Trust
from gpufgt._stored import public
from gpufgt.video import aided, unaided
from gpufgt.video.appearance import LEARNING, Appearance, learn, measure_heads, measure_widths
from gpufgt.video.arrivals import Arrivals
from gpufgt.video.background import BackgroundModel, View, check_frame, video_workload
from gpufgt.video.device_work import DeviceWork, reach_of
from gpufgt.video.ignored import IgnoredArea
from gpufgt.video.matching import Matcher
from gpufgt.video.motion import Clock, Perspective
from gpufgt.video.results import Person, Segmentation
from gpufgt.video.roster import Roster
from gpufgt.video.sightings import MOST_PEOPLE, check_detections
from gpufgt.video.stirring import Stirring
from gpufgt.video.track import Entrant, Track, clip_box, overlaps

_MOST_RATE = 1e6
_NO_BACKGROUND = "the camera moves too much for a background to be modelled, and there are no detections"


class _Help(NamedTuple):
    """What the caller supplies besides frames."""

    mask: bool
    detector: bool
    is_modelled: bool

    @property
    def trust(self) -> Trust:
        trust = (aided.TRUST if self.is_modelled else aided.TRUST_WITHOUT_MASK) if self.detector else unaided.TRUST
        return trust._replace(keep=math.inf, fill=math.inf) if self.mask else trust

    @property
    def gap_weight(self) -> float:
        """How much pixels near the spine that the mask missed count as samples of a person's colours."""
        return aided.AID.gap_weight if self.detector and not self.mask else 0.0


@public(
    "gpufgt.video",
    "_background _device _size _clock _perspective _roster _arrivals _stirring _matcher _last_detections "
    "_detector _detector_rate _ignored",
)
class PeopleSegmenter:
    """Follows upright people through a video, and labels each one's head, torso and bottom.

    Each person is three blobs with kernel densities of colour (Elgammal, Duraiswami and Davis, 2001). In
    every frame the densities are evaluated once; a search then finds the translations and heights that
    make the foreground most likely, and each pixel goes to the blob that explains it best. Someone who
    leaves gets their identity back on returning, if they are among the last 64 to go and their clothes
    tell them from the others. Someone who stands still stays for as long as they like. Time is linear in pixels
    and in people, of whom it follows up to 1,000.

    Parameters
    ----------
    background : finds the foreground of frames that come without one. By default a new `BackgroundModel`.
    detector : a function from a frame to its `detections`, such as a `Detector`. A camera that travels needs one.
    detector_rate : how often `detector` is called in each second of footage. Colours follow people in between.
    ignore : (height, width), not zero where no one is to be found or labelled, as on screens and roads.
    fps : frames a second. Without it or a `time` for each frame, the rate is guessed from how fast people walk.
    device : "auto", "cpu" or "cuda". It is settled by the first frame.
    """

    def __init__(
        self,
        *,
        background: BackgroundModel | None = None,
        detector: Callable[[Any], Any] | None = None,
        detector_rate: float = 6.0,
        ignore: Any = None,
        fps: float | None = None,
        device: str | Device = "auto",
    ) -> None:
        choose_device(device)
        if not isinstance(background, BackgroundModel | None):
            raise TypeError(f"background must be a BackgroundModel, not {type(background).__name__}")
        if detector is not None and not callable(detector):
            raise TypeError(f"detector must be a function of a frame, such as video.Detector(), not {detector!r}")
        require_between(detector_rate, "detector_rate", Real, 1 / _MOST_RATE, math.inf)
        if fps is not None:
            require_between(fps, "fps", Real, 1 / _MOST_RATE, _MOST_RATE)
        self._background, self._device = background, device
        self._detector, self._detector_rate = detector, float(detector_rate)
        self._ignored = None if ignore is None else IgnoredArea(_check_mask(ignore, "ignore"))
        self._size = (0, 0)
        self._clock, self._perspective = Clock(None if fps is None else float(fps)), Perspective()
        self._roster, self._arrivals, self._matcher = Roster(), Arrivals(), Matcher()
        self._stirring = Stirring()
        self._last_detections = -math.inf

    @eager
    def process(
        self, frame: Any, *, foreground: Any = None, detections: Any = None, time: float | None = None
    ) -> Segmentation:
        """Segment the next frame.

        Parameters
        ----------
        frame : (height, width, 3) RGB or (height, width) grey, as uint8, uint16 or floats from 0 to 1, on
            any device. All frames have one size.
        foreground : (height, width), not zero on people. It replaces the background model for this frame,
            and no pixel outside it is labelled.
        detections : rows of (left, top, width, height[, score]) in pixels; higher scores are surer. No rows
            means that the detector found no one, and None that it did not run on this frame.
        time : when the frame was taken, in seconds from any moment.
        """
        with device_of(frame).scope(frame):
            pixels = check_frame(frame)
        size = pixels.shape[0], pixels.shape[1]
        if self._clock.frames and size != self._size:
            raise ValueError(f"frame has (height, width) {size}, but the earlier frames had {self._size}")
        if self._ignored and self._ignored.mask.shape != size:
            raise ValueError(f"ignore must have the frame's (height, width) {size}, not {self._ignored.mask.shape}")
        time = self._clock.check_time(time)
        given_mask = None if foreground is None else _check_mask(foreground, "foreground", size)
        boxes = self._find_boxes(frame, detections, time, size)
        device = choose_device(self._device, frame, workload=video_workload(size))
        with device.scope(frame, foreground):
            transfers = device.people.start_transfers()
            try:
                uploaded = transfers.send(pixels)
                view = self._look(uploaded, None if given_mask is None else transfers.send(given_mask), device)
                self._size, self._device = size, device
                given = self._start_frame(view, time, given_mask is not None, boxes is not None)
                problem = None if view.is_modelled or given.detector else _NO_BACKGROUND
                if problem:
                    self._roster.dismiss()
                mask = view.mask
                if not given.detector:
                    self._stirring.request(uploaded, mask, transfers, self._clock)
                    mask = mask if given.mask else self._stirring.without_stale(mask, transfers)
                work = DeviceWork(pixels, uploaded, mask, given.trust, device, transfers)
                if self._stirring.is_looking or (boxes is not None and len(boxes)):  # someone may enter
                    work.share_mask(None if self._ignored else given_mask)
                (identities, parts), people = self._step(work, boxes, given)
                if self._ignored and people:  # clear colours are labelled outside the mask too
                    identities *= (heeded := self._ignored.heeded(parts, device))
                    parts *= heeded
            finally:
                transfers.wait()
            return Segmentation(like(identities, frame), like(parts, frame), people, problem)

    def _find_boxes(self, frame: Any, detections: Any, time: float | None, size: tuple[int, int]) -> np.ndarray | None:
        """The caller's detections, or the detector's if this is the frame nearest to its next run."""
        rested = self._clock.now + 1.5 * self._clock.next_tick(time) - self._last_detections
        if detections is None and self._detector is not None and rested * self._detector_rate >= 1:
            detections = self._detector(frame)
            if detections is None:
                raise TypeError("detector returned None; it must return rows of boxes, or no rows if it finds no one")
        if detections is None:
            return None
        boxes = check_detections(detections, size)
        return boxes[~self._ignored.holds(boxes[:, :4])] if self._ignored else boxes

    def _look(self, pixels: Array, given_mask: Array | None, device: Device) -> View:
        if given_mask is None:
            self._background = self._background or BackgroundModel(device=device)
            now, tick = self._clock.now, self._clock.tick
            self._background._hold(
                [reach_of(track) for track in self._roster.present if track.is_standing_person(now, tick)]
            )
            view = self._background._observe(pixels, device)
        else:
            view = View(given_mask, None, True)
        return view._replace(mask=view.mask & self._ignored.heeded(view.mask, device)) if self._ignored else view

    def _start_frame(self, view: View, time: float | None, has_mask: bool, has_detections: bool) -> _Help:
        self._clock.advance(time)
        if view.motion is not None:
            self._roster.follow_camera(view.motion)
            self._arrivals.follow_camera(view.motion)
            self._perspective.follow_camera(view.motion, self._size[1] / 2)
            self._matcher.follow_camera(view.motion)
        if has_detections:
            self._last_detections = self._clock.now
        is_recent = self._clock.now - self._last_detections < aided.AID.seconds
        return _Help(has_mask, is_recent or self._detector is not None, view.is_modelled)

    def _step(
        self, work: DeviceWork, detections: np.ndarray | None, given: _Help
    ) -> tuple[tuple[Array, Array], tuple[Person, ...]]:
        clock, roster = self._clock, self._roster
        for track in roster.present:
            track.predict(clock, None if given.detector else self._perspective)

        entrants: list[Entrant] = []
        if detections is not None:
            found = self._matcher.match(detections, roster.present, work, clock, self._perspective, self._size)
            entrants = [Entrant(track, []) for track in found]
        else:
            work.arrange(roster.present)
            if given.detector:
                aided.mark_seen(roster.present, self._last_detections, clock)
            else:
                unaided.mark_seen(roster.present, clock)
        self._study_pace(given)
        roster.retire(clock, self._size, last_run=self._last_detections if given.detector else None)
        shown = roster.shown(clock, self._size)
        if not given.detector:
            entrants = unaided.find_entrants(
                roster.present, shown, self._stirring, self._arrivals, self._perspective, clock, trusted=given.mask
            )

        # Those already here are captured before anyone enters, so that the two need not wait for each other.
        shown = self._heeded(shown)
        people, due = _describe(shown, self._size), self._due(shown, given)
        captured = work.capture(due, shown) if due else None
        if self._welcome(entrants[: MOST_PEOPLE - len(roster.present)], work, given):
            shown = self._heeded(roster.shown(clock, self._size))
            people = _describe(shown, self._size)
        labels = work.deliver(shown)
        if captured:
            self._resample(due, *captured, given)
        return labels, people

    def _heeded(self, tracks: list[Track]) -> list[Track]:
        """Those who are not in the ignored area. Anyone who walks through it is followed, but not reported."""
        if not self._ignored:
            return tracks
        return list(compress(tracks, ~self._ignored.holds([track.box for track in tracks])))

    def _study_pace(self, given: _Help) -> None:
        """Learn the pace from those who are plainly seen."""
        clock = self._clock
        for track in self._roster.present:
            if track.seen == clock.now and (aided.shows_pace if given.detector else unaided.shows_pace)(track):
                clock.note_step(track.step())

    def _welcome(self, entrants: list[Entrant], work: DeviceWork, given: _Help) -> bool:
        """Let in those who look like more than a shadow. Returns whether there were any."""
        if not entrants:
            return False
        tracks = [track for track, _ in entrants]
        for track in tracks:
            track.appearance = Appearance()
            if given.detector:
                track.detected = self._clock.now
        learn([track.appearance for track in tracks], *work.glimpse(tracks), given.gap_weight)
        welcomed = [entrant for entrant in entrants if given.mask or given.detector or unaided.is_believable(entrant)]
        if welcomed:
            self._roster.welcome(welcomed, self._clock, self._size)
            work.add([track for track, _ in welcomed])
        return bool(welcomed)

    def _resample(self, tracks: list[Track], colors: np.ndarray, marks: np.ndarray, given: _Help) -> None:
        """Learn each person's colours from their window, and their width too unless boxes give it."""
        appearances = [track.appearance for track in tracks]
        learn(appearances, colors, marks, given.gap_weight)
        heads = [0.0] * len(tracks) if given.detector else measure_heads(marks)
        if not given.detector:
            for track, width in zip(tracks, measure_widths(appearances, marks), strict=True):
                track.aspect += LEARNING.width_rate * (width - track.aspect)
        for track, head in zip(tracks, heads, strict=True):
            track.sampled = self._clock.now
            track.measure_by_head(self._size[0], head)

    def _due(self, shown: list[Track], given: _Help) -> list[Track]:
        """Whose colours to recapture: of those who are alone, or who were detected with no one in front."""
        now, shows_colors = self._clock.now, aided.shows_colors if given.detector else unaided.shows_colors
        return [track for track in shown if track.seen == now and track.is_due(now) and shows_colors(track)]


def _check_mask(value: Any, name: str, size: tuple[int, int] | None = None) -> Array:
    with device_of(value).scope(value):
        mask = as_array(value, name)
        if size is not None and mask.shape != size:
            raise ValueError(f"{name} must have the frame's (height, width) {size}, not {mask.shape}")
        if mask.ndim != 2:
            raise ValueError(f"{name} must be (height, width), not {mask.shape}")
        if mask.dtype.kind == "f" and bool(((mask != 0) & (mask != 1) & (mask != 255)).any()):
            raise ValueError(f"a float {name} must hold only 0 and 1; threshold it first, as in `mask > 0.5`")
        return mask if mask.dtype == bool else mask != 0


def _describe(shown: list[Track], size: tuple[int, int]) -> tuple[Person, ...]:
    """The public record of each track, given from front to back. Also sets their visibility."""
    boxes = [track.box for track in shown]
    array, depths = np.array(boxes), np.arange(len(shown))
    visibilities = (1 - overlaps(array, array) * (depths[:, None] > depths)).prod(axis=1).tolist()
    people = []
    for depth, (track, box, visibility) in enumerate(zip(shown, boxes, visibilities, strict=True)):
        track.visibility = visibility = min(max(visibility, 0.0), 1.0)
        y, height, look = track.y.value, track.height.value, track.appearance
        separators = y + (look.neck - 0.5) * height, y + (look.waist - 0.5) * height
        people.append(Person(track.identity, clip_box(box, size), separators, depth, visibility))
    return tuple(sorted(people, key=lambda person: person.identity))
