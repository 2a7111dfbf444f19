"""`gpufgt segment`: from a video to each person's head, torso and bottom."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from gpufgt import video
from gpufgt.cli import INTERRUPTED
from gpufgt.video.detections import Detections
from gpufgt.video.overlay import draw_overlay
from gpufgt.video.results import Segmentation

DAMAGED = 3
"""The exit status when the footage ends early and the frames before the damage were written."""

_LABEL_FOLDERS = ("identities", "parts")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("video", type=Path, metavar="VIDEO", help="a video file, or a folder of frames, from a fixed camera")
    add("--out", type=Path, required=True, metavar="DIR", help="where overlay.mp4 and tracks.txt go")
    add("--detections", type=Path, metavar="FILE", help="rows of frame,id,left,top,width,height[,score]")
    add("--first-frame", type=int, default=1, metavar="N", help="FILE's number for the first frame (default 1)")
    add("--labels", action="store_true", help="also write label PNGs, in DIR/identities and DIR/parts")
    add("--overwrite", action="store_true", help="replace earlier results in DIR")
    add("--fps", type=_frame_rate, help="the overlay's frame rate (default: the video's, or 25 for a folder)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where to work (default auto)")
    add("--quiet", action="store_true", help="show no progress bar")


def run(args: argparse.Namespace) -> int:
    """Segment the footage and return the exit status."""
    # Imported here so that --help works without the `video` extra.
    from gpufgt.video.files import DamagedFootageError, Footage, VideoWriter

    footage = Footage(args.video)
    detections = Detections(args.detections, first_frame=args.first_frame) if args.detections else None
    earlier = _earlier_results(args)
    segmenter = video.PeopleSegmenter(device=args.device)
    results = (
        (frame, segmenter.process(frame, detections=None if detections is None else detections[number]))
        for number, frame in enumerate(footage, 1)
    )
    first = next(results)  # earlier results go only once this run is known to work
    for path in earlier:
        path.unlink()
    for folder in _LABEL_FOLDERS if args.labels else ("",):
        (args.out / folder).mkdir(parents=True, exist_ok=True)

    done, people, status = 0, set[int](), 0
    with (
        _stop_requests() as stop,
        VideoWriter(args.out / "overlay.mp4", first[0].shape[:2], args.fps or footage.rate) as overlay,
        open(args.out / "tracks.txt", "x", encoding="ascii") as tracks,
        tqdm(total=footage.length, unit="frame", disable=args.quiet, leave=False) as progress,
    ):
        try:
            for done, (frame, result) in enumerate(chain([first], results), 1):
                overlay.write(draw_overlay(frame, result))
                tracks.write(_track_rows(done, result))
                tracks.flush()
                if args.labels:
                    _write_labels(args.out, done, result)
                people.update(person.identity for person in result.people)
                progress.update()
                if stop.is_set():
                    status, trouble = INTERRUPTED, "interrupted"
                    break
        except DamagedFootageError as error:
            status, trouble = DAMAGED, str(error)

    if status:
        print(f"gpufgt: {trouble}; the results in {args.out} cover the first {done} frames", file=sys.stderr)
        return status
    if detections is not None and detections.last_frame > done:
        print(
            f"gpufgt: warning: {args.detections} runs to frame {detections.last_frame}, but the video has only {done}",
            file=sys.stderr,
        )
    print(f"{done} frames, {len(people)} {'person' if len(people) == 1 else 'people'}; results in {args.out}")
    return 0


def _frame_rate(text: str) -> float:
    if not 0.01 <= float(text) <= 1000:
        raise argparse.ArgumentTypeError(f"{text} is not between 0.01 and 1000")
    return float(text)


def _earlier_results(args: argparse.Namespace) -> list[Path]:
    """The files of an earlier run, which this one may delete. Raises if it may not."""
    if args.out.exists() and not args.out.is_dir():
        raise NotADirectoryError(f"--out {args.out} is a file, not a folder")
    earlier = [path for name in ("overlay.mp4", "tracks.txt") if (path := args.out / name).exists()]
    for folder in _LABEL_FOLDERS:
        earlier += [path for path in (args.out / folder).glob("??????*.png") if path.stem.isdigit()]
    inputs = {path.resolve() for path in (args.video, args.detections) if path}
    for path in earlier:
        if inputs & {path.resolve(), path.parent.resolve() if path.suffix == ".png" else None}:
            raise ValueError(f"{path} is an input and would be overwritten; choose another --out")
    if earlier and not args.overwrite:
        raise FileExistsError(f"{earlier[0]} exists; pass --overwrite, or choose another --out")
    return earlier


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that every output ends on the same whole frame."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _track_rows(number: int, result: Segmentation) -> str:
    return "".join(
        f"{number},{person.identity},{','.join(f'{value:.2f}' for value in person.box)},1,-1,-1,-1\n"
        for person in result.people
    )


def _write_labels(out: Path, number: int, result: Segmentation) -> None:
    if any(person.identity > 0xFFFF for person in result.people):
        raise ValueError(f"frame {number} has an identity above 65535, the most that a PNG can hold")
    for folder, labels in zip(_LABEL_FOLDERS, (result.identities.astype(np.uint16), result.parts), strict=True):
        Image.fromarray(labels).save(out / folder / f"{number:06d}.png", compress_level=1)
