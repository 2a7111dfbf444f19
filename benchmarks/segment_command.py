"""Frames a second of the whole of `gpufgt segment`, start-up included, beside a loop of OpenCV's.

The peer reads, finds the foreground with the KNN subtractor, tints it, boxes its blobs and writes. It follows no one
and labels no parts, and its video is MPEG-4, since OpenCV's wheels have no H.264 encoder. Every run is a new process.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.first_call import run
from gpufgt.video.files import Footage

_OURS = """
import os, sys
from gpufgt.cli import main
sys.stdout = open(os.devnull, "w")
sys.exit(main())
"""
_PEER = """
import sys
import cv2
import numpy as np

path, out, draws = sys.argv[1], sys.argv[2], sys.argv[3] == "overlay"
video, knn = cv2.VideoCapture(path), cv2.createBackgroundSubtractorKNN()
width, height = int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
if draws:
    codec, rate = cv2.VideoWriter_fourcc(*"mp4v"), video.get(cv2.CAP_PROP_FPS)
    writer = cv2.VideoWriter(f"{out}/overlay.mp4", codec, rate, (width, height))
    paint = np.full((height, width, 3), (0, 128, 255), np.uint8)
number, frame, tinted = 0, None, None
with open(f"{out}/tracks.txt", "w") as tracks:
    while video.grab():
        number, (_, frame) = number + 1, video.retrieve(frame)
        mask = cv2.medianBlur(cv2.compare(knn.apply(frame), 255, cv2.CMP_EQ), 5)  # less than 255 is shadow
        outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        boxes = [box for box in map(cv2.boundingRect, outlines) if box[3] > 0.04 * height]
        tracks.writelines(f"{number},-1,{x},{y},{w},{h}\\n" for x, y, w, h in boxes)
        if draws:
            tinted = cv2.addWeighted(frame, 0.25, paint, 0.75, 0, tinted)
            cv2.copyTo(tinted, mask, frame)
            for box in boxes:
                cv2.rectangle(frame, box, (0, 128, 255), 2)
            writer.write(frame)
if draws:
    writer.release()
"""


def time_one(args: argparse.Namespace, frames: int, options: list[str], is_peer: bool) -> float:
    """The seconds of a run whose files are whole."""
    draws, cache = "--no-overlay" not in options, os.environ.get("NUMBA_CACHE_DIR", "")
    with tempfile.TemporaryDirectory() as out:
        words = ["segment", args.video, "--out", out, "--quiet", *options]
        words += ["--detections", args.detections] if args.detections else []
        words = [args.video, out, "overlay" if draws else "none"] if is_peer else words
        seconds = run(_PEER if is_peer else _OURS, cache, *words, cpu_time=args.cpu_time)
        assert Path(out, "tracks.txt").read_text(), "no one was found"
        assert not draws or Footage(Path(out, "overlay.mp4")).length == frames
        assert "--labels" not in options or len(list(Path(out).glob("*/*.png"))) == 2 * frames
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", help="a file with people before a fixed camera")
    parser.add_argument("detections", nargs="?")
    parser.add_argument("--repeats", type=int, default=3, help="the best counts, since the first may have to compile")
    parser.add_argument("--cpu-time", action="store_true", help="add up the cores' time, for a busy machine")
    args = parser.parse_args()
    frames = sum(1 for _ in Footage(args.video))

    def rate(options: list[str], is_peer: bool = False) -> float:
        return frames / min(time_one(args, frames, options, is_peer) for _ in range(args.repeats))

    print(f"{frames} frames; frames to a second of {'one core' if args.cpu_time else 'the clock'}")
    for options in ([], ["--no-overlay"]):
        ours, peer = rate(options), rate(options, is_peer=True)
        print(f"{ours:6.1f}  OpenCV {peer:6.1f}  {ours / peer:5.2f}x  gpufgt segment", *options, flush=True)
    print(f"{rate(['--labels']):6.1f}{'':25}gpufgt segment --labels")


if __name__ == "__main__":
    main()
