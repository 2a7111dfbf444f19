"""MOTA, IDF1 and identity switches of `PeopleSegmenter`, from pixels alone and with detections.

    python benchmarks/quality/tracking.py --data FOLDER [--only pixels|detections] [SEQUENCE ...]

FOLDER holds one folder a sequence, each with video.*, gt.txt and det.txt in MOTChallenge's format. Boxes
match at an overlap of 0.5, over the frames that gt.txt covers. Rows flagged 0 are not scored, and in
nine-column files neither are boxes on distractors.
"""

import argparse
from itertools import islice
from pathlib import Path

import motmetrics
import numpy as np
from scipy.optimize import linear_sum_assignment

from gpufgt.video import PeopleSegmenter
from gpufgt.video.detections import Detections
from gpufgt.video.files import Footage
from gpufgt.video.track import overlaps

PEDESTRIAN, DISTRACTORS = 1, (2, 7, 8, 12)


def intersection_over_union(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    areas, other_areas = boxes[:, 2:].prod(axis=1, keepdims=True), others[:, 2:].prod(axis=1)
    shared = overlaps(boxes, others) * areas
    return shared / (areas + other_areas - shared)


def score(folder: Path, detections: Detections | None) -> str:
    truth = np.loadtxt(folder / "gt.txt", delimiter=",")
    segmenter, events = PeopleSegmenter(), motmetrics.MOTAccumulator(auto_id=True)
    frames = islice(Footage(next(folder.glob("video.*"))), int(truth[:, 0].max()))
    for number, frame in enumerate(frames, 1):
        people = segmenter.process(frame, detections=detections[number] if detections else None).people
        if number < truth[:, 0].min():
            continue
        wanted = truth[truth[:, 0] == number]
        found = np.reshape([(person.identity, *person.box) for person in people], (-1, 5))
        if truth.shape[1] == 9:
            fits = intersection_over_union(wanted[:, 2:6], found[:, 1:])
            rows, columns = linear_sum_assignment(-np.where(fits >= 0.5, fits, 0))
            distracted = columns[(fits[rows, columns] >= 0.5) & np.isin(wanted[rows, 7], DISTRACTORS)]
            found, wanted = np.delete(found, distracted, 0), wanted[wanted[:, 7] == PEDESTRIAN]
        wanted = wanted[wanted[:, 6] == 1]
        fits = intersection_over_union(wanted[:, 2:6], found[:, 1:])
        events.update(wanted[:, 1].astype(int), found[:, 0].astype(int), np.where(fits >= 0.5, 1 - fits, np.nan))
    row = motmetrics.metrics.create().compute(events, metrics=["mota", "idf1", "num_switches"]).iloc[0]
    return f"MOTA {row.mota:.3f}, IDF1 {row.idf1:.3f}, {row.num_switches:.0f} switches"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of sequences")
    parser.add_argument("--only", choices=("pixels", "detections"), help="score one of the two ways")
    parser.add_argument("sequences", nargs="*", metavar="SEQUENCE", help="names to score (default: all)")
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.data.glob("*/gt.txt")) if args.data else []
    folders = [folder for folder in folders if folder.name in args.sequences or not args.sequences]
    if not folders:
        print("Skipped: pass --data, a folder of sequences that each hold video.*, gt.txt and det.txt.")
    for folder in folders:
        if args.only != "detections":
            print(f"{folder.name}, pixels alone: {score(folder, None)}")
        if args.only != "pixels":
            print(f"{folder.name}, detections: {score(folder, Detections(folder / 'det.txt'))}")


if __name__ == "__main__":
    main()
