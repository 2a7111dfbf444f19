"""The files that `gpufgt segment` writes."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from gpufgt.cli.segment.threads import Worker, queue_length
from gpufgt.cli.stopping import StopRequests
from gpufgt.video.files import VideoWriter
from gpufgt.video.footage.frames import Frame
from gpufgt.video.footage.yuv import BT_601, layers_of, to_nv12
from gpufgt.video.overlay import draw_on
from gpufgt.video.results import Segmentation

_OVERLAY, _TRACKS, _LABEL_FOLDERS = "overlay.mp4", "tracks.txt", ("identities", "parts")


def earlier_results(args: argparse.Namespace) -> list[Path]:
    """The files of an earlier run, which this one may delete. Raises if it may not."""
    if args.out.exists() and not args.out.is_dir():
        raise NotADirectoryError(f"--out {args.out} is a file, not a folder")
    earlier = [path for name in (_OVERLAY, _TRACKS) if (path := args.out / name).exists()]
    for folder in _LABEL_FOLDERS:
        earlier += [path for path in (args.out / folder).glob("??????*.png") if path.stem.isdigit()]
    inputs = {path.resolve() for path in (args.video, args.detections, args.ignore) if path}
    for path in earlier:
        if inputs & {path.resolve(), path.parent.resolve() if path.suffix == ".png" else None}:
            raise ValueError(f"{path} is an input and would be overwritten; choose another --out")
    if earlier and not args.overwrite:
        raise FileExistsError(f"{earlier[0]} exists; pass --overwrite, or choose another --out")
    return earlier


class Outputs:
    """The files for frames like `first`. The overlay and the labels each have a thread.

    Once `resources` is closed, every frame that was given to `write` is in every file, or an error has been raised.
    """

    def __init__(
        self, args: argparse.Namespace, first: Frame, rate: Fraction, stop: StopRequests, resources: ExitStack
    ) -> None:
        self._out, self._overlay, self._labels = args.out, None, None
        for folder in _LABEL_FOLDERS if args.labels else ("",):
            (args.out / folder).mkdir(parents=True, exist_ok=True)
        resources.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)  # its idle threads spin, on cores that have other work
        enter, size = resources.enter_context, first.pixels.shape[:2]
        self._tracks = enter(open(args.out / _TRACKS, "x", encoding="ascii"))  # noqa: SIM115
        if args.overlay:
            standard = first.planes.standard if first.planes else BT_601
            self._video = enter(VideoWriter(args.out / _OVERLAY, size, args.fps or rate, first.aspect, standard))
            self._overlay = enter(Worker(queue_length(size), stop))
            self._last_drawn = first._replace(pixels=np.zeros_like(first.pixels), number=0, time=0.0, planes=None)
        if args.labels:
            self._labels = enter(Worker(queue_length(size), stop))

    def write(self, frame: Frame, result: Segmentation) -> None:
        """Add the next frame that was read."""
        if self._labels and any(person.identity > 0xFFFF for person in result.people):
            raise ValueError(f"frame {frame.number} has an identity above 65535, the most that a PNG can hold")
        if self._overlay:
            self._overlay.submit(self._draw, frame, result)
        if self._labels:
            self._labels.submit(self._write_labels, frame.number, result)
        for person in result.people:
            box = ",".join(f"{value:.2f}" for value in person.box)
            self._tracks.write(f"{frame.number},{person.identity},{box},1,-1,-1,-1\n")
        self._tracks.flush()

    def _draw(self, frame: Frame, result: Segmentation) -> None:
        drawn = frame._replace(pixels=to_nv12(frame.pixels, self._video.standard, frame.planes), planes=None)
        draw_on(layers_of(drawn.pixels, self._video.standard), result)
        for shown in chain(_stand_ins(self._last_drawn, drawn), [drawn]):
            self._video.write(shown.pixels, shown.time, shown.duration)
        self._last_drawn = drawn

    def _write_labels(self, number: int, result: Segmentation) -> None:
        for folder, labels in zip(_LABEL_FOLDERS, (result.identities.astype(np.uint16), result.parts), strict=True):
            (self._out / folder / f"{number:06d}.png").write_bytes(cv2.imencode(".png", labels)[1].data)


def _stand_ins(last: Frame, frame: Frame) -> Iterator[Frame]:
    """`last` again for each frame lost since, so that the overlay's frames have the input's numbers too."""
    known = max(last.number, 1)  # frame 1 is at time 0, even if it was lost
    for number in range(last.number + 1, frame.number):
        step = (frame.time - last.time) / (frame.number - known)
        yield last._replace(number=number, time=last.time + (number - known) * step, duration=max(step, 0))
