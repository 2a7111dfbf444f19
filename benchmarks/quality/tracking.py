"""MOTA, IDF1 and identity switches of `PeopleSegmenter`: from pixels alone, and with a detector's boxes.

    python benchmarks/quality/tracking.py --data FOLDER [SEQUENCE ...] [--only WAY ...]

FOLDER holds one folder a sequence, each with video.*, gt.txt and det.txt in MOTChallenge's format. Boxes
match at an overlap of 0.5, over the frames that gt.txt covers. Rows flagged 0 are not scored, and in
nine-column files neither are boxes on distractors.

The first 60% of each sequence is for tuning, and the rest is held out. One run is scored whole and on each part.
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import motmetrics
import numpy as np
from scipy.optimize import linear_sum_assignment

from gpufgt.video import PeopleSegmenter
from gpufgt.video.files import Footage
from gpufgt.video.track import overlaps

PEDESTRIAN, DISTRACTORS = 1, (2, 7, 8, 12)
TUNING_SHARE = 0.6
WAYS = {"pixels": 0, "detections": 1, "sparse": 5}
"""The frames from one run of the detector to the next."""


class Score(NamedTuple):
    mota: float
    idf1: float
    switches: int
    misses: int
    false: int

    def __str__(self) -> str:
        return f"{self.mota:.3f} / {self.idf1:.3f} ({self.switches} switches, {self.misses} missed, {self.false} false)"


class Clip(NamedTuple):
    """Frames, and MOTChallenge rows that count them from 1."""

    frames: np.ndarray | Iterator[np.ndarray]
    rate: float
    truth: np.ndarray
    boxes: np.ndarray


def intersection_over_union(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    areas, other_areas = boxes[:, 2:].prod(axis=1, keepdims=True), others[:, 2:].prod(axis=1)
    shared = overlaps(boxes, others) * areas
    return shared / (areas + other_areas - shared)


def score(truth: np.ndarray, tracks: np.ndarray, numbers: Iterable[int]) -> Score:
    """Over the frames with these `numbers`. Rows are (frame, id, left, top, width, height), and the truth's flag."""
    events = motmetrics.MOTAccumulator(auto_id=True)
    for number in numbers:
        wanted, found = truth[truth[:, 0] == number], tracks[tracks[:, 0] == number]
        if truth.shape[1] == 9:
            fits = intersection_over_union(wanted[:, 2:6], found[:, 2:6])
            rows, columns = linear_sum_assignment(-np.where(fits >= 0.5, fits, 0))
            distracted = columns[(fits[rows, columns] >= 0.5) & np.isin(wanted[rows, 7], DISTRACTORS)]
            found, wanted = np.delete(found, distracted, 0), wanted[wanted[:, 7] == PEDESTRIAN]
        wanted = wanted[wanted[:, 6] == 1]
        fits = intersection_over_union(wanted[:, 2:6], found[:, 2:6])
        events.update(wanted[:, 1].astype(int), found[:, 1].astype(int), np.where(fits >= 0.5, 1 - fits, np.nan))
    names = ["mota", "idf1", "num_switches", "num_misses", "num_false_positives"]
    mota, idf1, *counts = motmetrics.metrics.create().compute(events, metrics=names).iloc[0]
    return Score(mota, idf1, *map(int, counts))


def follow(clip: Clip, stride: int, *, guess_rate: bool = False) -> np.ndarray:
    """The segmenter's rows, given the boxes of one frame in `stride`, or of none if that is 0."""
    segmenter, rows = PeopleSegmenter(fps=None if guess_rate else clip.rate), []
    for index, frame in enumerate(clip.frames):
        boxes = clip.boxes[clip.boxes[:, 0] == index + 1, 2:7] if stride and index % stride == 0 else None
        people = segmenter.process(frame, detections=boxes).people
        rows += [(index + 1, person.identity, *person.box) for person in people]
    return np.reshape(rows, (-1, 6))


def load(folder: Path, *, tuning: bool, cache: Path | None = None, boxes: Path | None = None) -> Clip:
    """A sequence's frames that have truth, or only those for tuning. They are decoded into `cache`, or into memory."""
    truth = np.loadtxt(folder / "gt.txt", delimiter=",")
    found = np.loadtxt(boxes / f"{folder.name}.txt" if boxes else folder / "det.txt", delimiter=",")
    footage, count = Footage(next(folder.glob("video.*"))), int(truth[:, 0].max())
    if cache is None:
        frames = np.stack(list(islice(footage, count)))
    else:
        if not (path := cache / f"{folder.name}.npy").exists():
            np.save(path, list(islice(footage, count)))
        frames = np.asarray(np.load(path, mmap_mode="r"))
    count = round(TUNING_SHARE * count) if tuning else count
    return Clip(frames[:count], float(footage.rate), truth[truth[:, 0] <= count], found[found[:, 0] <= count])


def backwards(clip: Clip) -> Clip:
    truth, boxes = clip.truth.copy(), clip.boxes.copy()
    for rows in (truth, boxes):
        rows[:, 0] = len(clip.frames) + 1 - rows[:, 0]
    return Clip(clip.frames[::-1], clip.rate, truth, boxes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("sequences", nargs="*", metavar="SEQUENCE", help="names to score (default: all)")
    add("--data", type=Path, help="the folder of sequences")
    add("--only", nargs="+", choices=WAYS, default=WAYS, help="`sparse` gives the boxes of one frame in five")
    add("--tuning", action="store_true", help="stop before the frames that are held out")
    add("--backwards", action="store_true", help="play the frames in reverse")
    add("--guess-rate", action="store_true", help="do not tell the segmenter the frame rate")
    add("--boxes", type=Path, metavar="FOLDER", help="take the detections from FOLDER/SEQUENCE.txt")
    add("--frames", type=Path, metavar="FOLDER", help="keep the decoded frames in FOLDER/SEQUENCE.npy")
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.data.glob("*/gt.txt")) if args.data else []
    folders = [folder for folder in folders if folder.name in args.sequences or not args.sequences]
    if not folders:
        print("Skipped: pass --data, a folder of sequences that each hold video.*, gt.txt and det.txt.")
    for folder in folders:
        clip = load(folder, tuning=args.tuning, cache=args.frames, boxes=args.boxes)
        clip, numbers = backwards(clip) if args.backwards else clip, range(1, len(clip.frames) + 1)
        split = round(TUNING_SHARE * len(numbers))
        parts = {"whole": numbers, "tuning": numbers[:split], "held out": numbers[split:]}
        for way in args.only:
            tracks = follow(clip, WAYS[way], guess_rate=args.guess_rate)
            for name, part in islice(parts.items(), 1 if args.tuning or args.backwards else 3):
                print(f"{folder.name}, {way}, {'tuning' if args.tuning else name}: {score(clip.truth, tracks, part)}")


if __name__ == "__main__":
    main()
