"""From the command's options to a `PeopleSegmenter`, and what it is told about each frame."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufgt import video
from gpufgt._progress import on_terminal
from gpufgt.cli import report
from gpufgt.video.detections import Detections
from gpufgt.video.footage.frames import Frame
from gpufgt.video.footage.masks import PaintedMask
from gpufgt.video.results import Segmentation


class Segmenter:
    """A `PeopleSegmenter` with the command's other inputs. Their files are read first, so that mistakes show early."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self.detections = Detections(args.detections, first_frame=args.first_frame) if args.detections else None
        if args.ignore and args.ignore.parent.resolve() == args.video.resolve():
            raise ValueError(f"{args.ignore} lies among the frames, and would be taken for one; move it elsewhere")
        self._mask = PaintedMask(args.ignore) if args.ignore else None

    def start(self, first: Frame, rate: float | None) -> Segmentation:
        """Segment the first frame. `rate` is None if the frames' times are made up, and the pace must be guessed."""
        args = self._args
        if self.detections is not None:
            self.detections.check_fit(first.pixels.shape[:2])
        self._segmenter = video.PeopleSegmenter(
            ignore=self._fit_mask(first),
            detector=_load_detector(args) if args.detect else None,
            detector_rate=args.detect_rate,
            fps=rate,
            device=args.device,
        )
        self._is_timed, self._last_time, self._setback = rate is not None, -math.inf, 0.0
        return self.process(first)

    def process(self, frame: Frame) -> Segmentation:
        """Segment the next frame that was read."""
        if frame.time <= self._last_time:  # a damaged timestamp, this one or the last
            self._setback += self._last_time - frame.time + frame.duration
        self._last_time = frame.time
        return self._segmenter.process(
            frame.pixels,
            detections=None if self.detections is None else self.detections[frame.number],
            time=frame.time + self._setback if self._is_timed else None,
        )

    def _fit_mask(self, first: Frame) -> np.ndarray | None:
        if self._mask is None:
            return None
        mask, path = self._mask.fit(first.pixels.shape[:2], first.aspect), self._args.ignore
        if not mask.any():
            report(f"warning: {path} hides nothing, for it is all black or transparent")
        elif (share := mask.mean()) > 0.5:  # perhaps it marks the places to keep
            report(f"warning: {path} hides {share:.0%} of the frame; it is the white or painted part that is ignored")
        return mask


def _load_detector(args: argparse.Namespace) -> Callable[[Any], Any]:
    if on_terminal() and not args.quiet:
        report("loading the detector; a model from the hub is downloaded the first time")
    model = [args.detect] if isinstance(args.detect, str) else []
    return video.Detector(*model, device=args.device)
