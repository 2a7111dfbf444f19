"""Success AUC of `MeanShiftTracker`: the mean share of frames whose overlap passes 0, 0.05, ... 1.

    python benchmarks/quality/single_object.py --data FOLDER

Each folder in FOLDER holds a video.* and either OTB's groundtruth_rect.txt, or MOTChallenge's gt.txt. In the
second case every person is followed alone, from the first frame in which they stand clear of the others
and of the frame's sides, for as long as they stay in the picture. Nothing is ever restarted.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from gpufgt.video import MeanShiftTracker
from gpufgt.video.files import Footage

Track = dict[int, np.ndarray]
"""The true (left, top, width, height) in each frame, counted from 0."""
LEAST_FRAMES = 25


def overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    far = np.minimum(box[..., :2] + box[..., 2:], others[..., :2] + others[..., 2:])
    shared = (far - np.maximum(box[..., :2], others[..., :2])).clip(0).prod(axis=-1)
    return shared / (box[..., 2:].prod(axis=-1) + others[..., 2:].prod(axis=-1) - shared)


def read_object(path: Path) -> list[Track]:
    boxes = np.array(path.read_text().replace(",", " ").split(), float).reshape(-1, 4)
    return [dict(enumerate(boxes - [1, 1, 0, 0]))]


def read_people(path: Path, width: int) -> list[Track]:
    rows = np.loadtxt(path, delimiter=",")
    rows = rows[rows[:, 6] == 1]
    frames, people, boxes = rows[:, 0].astype(int) - 1, rows[:, 1], rows[:, 2:6] - [1, 1, 0, 0]
    visible = rows[:, 8] > 0.8 if rows.shape[1] == 9 else np.ones(len(rows), bool)  # MOT16 states this
    tracks = []
    for person in np.unique(people):
        track: Track = {}
        for row in sorted(np.flatnonzero(people == person), key=frames.__getitem__):
            box, others = boxes[row], boxes[(frames == frames[row]) & (people != person)]
            if track and not (frames[row] - 1 in track and 0 < box[0] + box[2] / 2 < width):
                break
            if track or (visible[row] and 0 < box[0] < width - box[2] and (overlap(box, others) < 0.1).all()):
                track[frames[row]] = box
        if len(track) >= LEAST_FRAMES:
            tracks.append(track)
    return tracks


def score(footage: Footage, tracks: list[Track]) -> tuple[float, float]:
    """The mean success AUC over the tracks, and the mean seconds of an update."""
    trackers: dict[int, MeanShiftTracker] = {}
    overlaps: list[list[float]] = [[] for _ in tracks]
    seconds = []
    for index, frame in zip(range(max(map(max, tracks)) + 1), footage, strict=False):
        for number, track in enumerate(tracks):
            if index not in track:
                continue
            if number in trackers:
                start = time.perf_counter()
                trackers[number].update(frame)
                seconds.append(time.perf_counter() - start)
            else:
                MeanShiftTracker(frame, track[index]).update(frame)  # keeps compiling out of the timings
                trackers[number] = MeanShiftTracker(frame, track[index])
            overlaps[number].append(float(overlap(track[index], np.array(trackers[number].box))))
    levels = np.linspace(0, 1, 21)[:, None]
    return float(np.mean([(each > levels).mean() for each in overlaps])), float(np.mean(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of sequences")
    data = parser.parse_args().data
    videos = sorted(data.glob("*/video.*")) if data else []
    if not videos:
        print("Skipped: pass --data, a folder of folders that each hold video.* and its ground truth.")
        return
    scores = []
    for video in videos:
        footage, truth = Footage(video), video.with_name("groundtruth_rect.txt")
        width = next(iter(footage)).shape[1]
        tracks = read_object(truth) if truth.exists() else read_people(video.with_name("gt.txt"), width)
        success, seconds = score(footage, tracks)
        scores.append(success)
        print(f"{video.parent.name:>16}  {success:.3f}  {len(tracks):3} tracks  {1e3 * seconds:.2f} ms a frame")
    print(f"{'mean':>16}  {np.mean(scores):.3f}")


if __name__ == "__main__":
    main()
