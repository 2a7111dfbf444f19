"""What a moving camera costs `PeopleSegmenter`, from pixels alone: a fixed camera's footage is moved in many ways.

    python benchmarks/quality/camera.py --data FOLDER/SEQUENCE [KIND ...]

The sequence is laid out as for tracking.py. The boxes that are found are moved back, and scored beside those from the
steady footage. In both, only people whose middle the moving camera sees are counted. For a pan, the steady footage
shows the empty street outside the window, or it would know people before they come into view.
"""

import argparse
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from scipy import ndimage
from tracking import Clip, follow, load, score

from gpufgt.video.camera_maps import moved_boxes, project, translation

SHAKE = 9  # pixels


class Kind(NamedTuple):
    smoothness: float = 1.5
    """Frames over which the shake is smoothed."""
    shake: float = SHAKE
    is_whole: bool = False
    """Whether shifts are rounded to whole pixels."""
    roll: float = 0.0
    """The most degrees by which the shake turns the picture, and per cent by which it zooms."""
    border: int = cv2.BORDER_REPLICATE
    crop: int = 0
    """Pixels cut from each side."""
    pan: float = 0.0
    """Pixels a frame, to and fro, of a window three quarters as wide as the footage."""
    bump: float = 0.0
    """Pixels by which the camera jumps, once."""
    crf: int | None = None
    """H.264's measure of loss, if the result is encoded."""


KINDS = {
    "smooth shake": Kind(),
    "random shake": Kind(smoothness=0),
    "whole pixels, wrapped": Kind(smoothness=0, is_whole=True, border=cv2.BORDER_WRAP),
    "black border": Kind(border=cv2.BORDER_CONSTANT),
    "reflected border": Kind(smoothness=0, border=cv2.BORDER_REFLECT),
    "cropped": Kind(smoothness=4, crop=SHAKE),
    "roll and zoom": Kind(roll=1),
    "H.264": Kind(smoothness=0, crf=23),
    "H.264, roll and zoom": Kind(roll=1, crf=28),
    "slow pan": Kind(shake=0, pan=0.5),
    "shaky pan": Kind(shake=3, pan=2),
    "bump": Kind(shake=0, bump=30),
}


def camera_path(kind: Kind, count: int, height: int, width: int) -> tuple[list[np.ndarray], tuple[int, int]]:
    """The map from each steady frame to the moved one, and the (width, height) of those."""
    noise, numbers = np.random.default_rng(0).uniform(-1, 1, (count, 4)), np.arange(count)
    noise = ndimage.gaussian_filter1d(noise, kind.smoothness, axis=0) if kind.smoothness else noise
    noise /= np.abs(noise).max(axis=0)
    shifts, room = kind.shake * noise[:, :2] - kind.crop, width // 4
    shifts[:, 0] += kind.bump * (numbers > count // 3) + np.abs(kind.pan * numbers % (2 * room) - room) - room
    maps = []
    for shift, (turn, zoom) in zip(shifts.round() if kind.is_whole else shifts, kind.roll * noise[:, 2:], strict=True):
        turned = cv2.getRotationMatrix2D((width / 2, height / 2), turn, 1 + zoom / 100)
        maps.append(translation(*shift) @ np.vstack([turned, (0, 0, 1)]))
    return maps, (width - 2 * kind.crop - (room if kind.pan else 0), height - 2 * kind.crop)


def encoded(frames: Iterator[np.ndarray], size: tuple[int, int], crf: int) -> Iterator[np.ndarray]:
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as container:
        stream = container.add_stream("libx264", 25, options={"crf": str(crf), "preset": "veryfast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue()), "r") as container:
        yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def seen_through(frames: np.ndarray, maps: list[np.ndarray], size: tuple[int, int]) -> Iterator[np.ndarray]:
    """The steady frames, with their median wherever the moving camera does not look."""
    empty, window = np.median(frames[:: len(frames) // 15 + 1], axis=0).astype(np.uint8), np.ones(size[::-1], np.uint8)
    for frame, matrix in zip(frames, maps, strict=True):
        is_seen = cv2.warpAffine(window, matrix[:2], frame.shape[1::-1], flags=cv2.WARP_INVERSE_MAP)
        yield np.where(is_seen[..., None], frame, empty)


def compare(clip: Clip, steady: np.ndarray, kind: Kind) -> str:
    maps, size = camera_path(kind, *np.shape(clip.frames)[:3])
    moved = (
        cv2.warpAffine(frame, matrix[:2], size, borderMode=kind.border)
        for frame, matrix in zip(clip.frames, maps, strict=True)
    )
    tracks = follow(clip._replace(frames=moved if kind.crf is None else encoded(moved, size, kind.crf)), 0)
    if kind.pan:
        steady = follow(clip._replace(frames=seen_through(np.asarray(clip.frames), maps, size)), 0)
    for row in tracks:
        back = np.linalg.inv(maps[int(row[0]) - 1])
        ((left, top, right, bottom),) = moved_boxes(back, [(*row[2:4], *(row[2:4] + row[4:6]))])
        row[2:6] = left, top, right - left, bottom - top

    def in_view(rows: np.ndarray) -> np.ndarray:
        middles = np.reshape([project(maps[int(row[0]) - 1], row[2:4] + row[4:6] / 2) for row in rows], (-1, 2))
        return rows[((middles > 0) & (middles < size)).all(axis=1)]

    scores = (score(in_view(clip.truth), in_view(rows), range(1, len(maps) + 1)) for rows in (tracks, steady))
    return " | ".join(f"{each.mota:.3f} / {each.idf1:.3f}" for each in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND", help=f"any of: {'; '.join(KINDS)} (default: all)")
    add("--data", type=Path, required=True, help="the folder of one sequence")
    add("--tuning", action="store_true", help="stop before the frames that are held out")
    add("--frames", type=Path, metavar="FOLDER", help="keep the decoded frames in FOLDER/SEQUENCE.npy")
    args = parser.parse_args()
    if unknown := set(args.kinds) - set(KINDS):
        parser.error(f"there is no kind named {min(unknown)}")
    clip = load(args.data, tuning=args.tuning, cache=args.frames)
    steady = follow(clip, 0)
    print("| Camera | MOTA / IDF1 | Steady |\n|---|---|---|")
    for name in args.kinds or KINDS:
        print(f"| {name} | {compare(clip, steady, KINDS[name])} |", flush=True)


if __name__ == "__main__":
    main()
