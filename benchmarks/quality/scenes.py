"""Tracks and labels of `PeopleSegmenter` on rendered streets, for each kind of scene in `video.scene.STREETS`.

    python benchmarks/quality/scenes.py [KIND ...] [--only WAY ...] [--held-out]

The ways: `pixels` alone; `sparse`, with noisy true boxes on one frame in five; and `empty`, the same street with no
one in it, from pixels alone. docs/scenes.md defines the scores. Tune on the default seeds, never on `--held-out`.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tracking import DISTRACTORS, PEDESTRIAN, WAYS, Score, score

from gpufgt.video import PeopleSegmenter, Segmentation
from gpufgt.video.scene import STREETS, SceneFrame, film

FIRST_HELD_OUT_SEED = 1000
LEAST_HEIGHT = 20  # pixels in the frame
LEAST_WIDTH = 1 / 3  # of the whole body's, in the frame
LEAST_FILL = 0.12  # of the box in the frame, by the person's own pixels; someone in plain view fills 0.3 to 0.6
LEAST_WHOLE = 0.9  # of the box in the frame; with less, a person is cut off
BOX_NOISE = (0.08, 0.03)  # the standard deviation of a detection's edges, in widths and heights of its box


class Truth(NamedTuple):
    """One person in one frame."""

    identity: int
    box: np.ndarray
    """Cut to the frame, as the segmenter's boxes are."""
    group: str
    """`whole`, `cut off`, or `unscored` if too little of them is seen."""


class Run(NamedTuple):
    score: Score
    counts: Counter[tuple[str, str]]
    """Of pixels, frames and identities, by group and by what is counted."""


def cut_to_frame(corners: np.ndarray, frame: SceneFrame) -> np.ndarray:
    """The box between two `corners`, `(2, 2)`."""
    low, high = corners.clip(0, frame.parts.shape[::-1])
    return np.append(low, high - low)


def corners_of(box: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.reshape(box, (2, 2)).cumsum(axis=0)


def truth_of(frame: SceneFrame) -> list[Truth]:
    people = []
    for identity, whole in frame.boxes.items():
        box = cut_to_frame(corners_of(whole), frame)
        area, seen = box[2] * box[3], np.count_nonzero(frame.identities == identity)
        if box[3] < LEAST_HEIGHT or box[2] < LEAST_WIDTH * whole[2] or seen < LEAST_FILL * area:
            group = "unscored"
        else:
            group = "whole" if area >= LEAST_WHOLE * whole[2] * whole[3] else "cut off"
        people.append(Truth(identity, box, group))
    return people


def detect(frame: SceneFrame, people: list[Truth], random: np.random.Generator) -> list[np.ndarray]:
    boxes = [person.box for person in people if person.group != "unscored"]
    return [cut_to_frame(corners_of(box) + random.normal(0, box[2:] * BOX_NOISE, (2, 2)), frame) for box in boxes]


def count_labels(frame: SceneFrame, people: list[Truth], result: Segmentation) -> Counter[tuple[str, str]]:
    """Each identity that was found stands for the true person on whom most of its pixels lie, if any do."""
    counts: Counter[tuple[str, str]] = Counter()
    groups = {person.identity: person.group for person in people}
    for person in people:
        counts[person.group, "true"] += np.count_nonzero(frame.identities == person.identity)
    for found in result.people:
        labelled = result.identities == found.identity
        beneath = frame.identities[labelled]
        if not beneath.any():
            counts["invented", "labelled"] += len(beneath)
            continue
        identity = int(np.bincount(beneath[beneath > 0]).argmax())
        right = labelled & (frame.identities == identity)
        counts[groups[identity], "labelled"] += len(beneath)
        counts[groups[identity], "right"] += np.count_nonzero(right)
        counts[groups[identity], "right part"] += np.count_nonzero(result.parts[right] == frame.parts[right])
    return counts


def run(frames: Sequence[SceneFrame], fps: float, stride: int, seed: int) -> Run:
    """Segment `frames`, given boxes on one in `stride`, or on none if that is 0."""
    segmenter, random = PeopleSegmenter(fps=fps), np.random.default_rng(seed)
    counts: Counter[tuple[str, str]] = Counter()
    truth, tracks = [], []
    for index, frame in enumerate(frames):
        people = truth_of(frame)
        boxes = detect(frame, people, random) if stride and index % stride == 0 else None
        result = segmenter.process(frame.image, detections=boxes)
        for identity, box, group in people:
            truth.append((index, identity, *box, 1, DISTRACTORS[0] if group == "unscored" else PEDESTRIAN, 1))
        tracks += [(index, person.identity, *person.box) for person in result.people]
        counts += count_labels(frame, people, result)
        counts["frames", "refused"] += result.problem is not None
    counts["frames", "all"] = len(frames)
    counts["identities", "true"] = len({row[1] for row in truth})
    counts["identities", "found"] = len({row[1] for row in tracks})
    return Run(score(np.reshape(truth, (-1, 9)), np.reshape(tracks, (-1, 6)), range(len(frames))), counts)


def report(runs: list[Run]) -> str:
    """MOTA and IDF1 are means over the runs, and the other scores pool their pixels."""
    counts = sum((run.counts for run in runs), Counter[tuple[str, str]]())

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.2f}" if whole else "-"

    def labels(group: str) -> str:
        right, labelled, true = (counts[group, name] for name in ("right", "labelled", "true"))
        return " / ".join([share(right, labelled), share(right, true), share(counts[group, "right part"], right)])

    mota, idf1 = np.array([run.score[:2] for run in runs]).T
    all_labelled = sum(count for (_, name), count in counts.items() if name == "labelled")
    cells = [
        f"{mota.mean():.2f} / {idf1.mean():.2f} ({mota.min():.2f})" if counts["identities", "true"] else "-",
        f"{counts['identities', 'found']} / {counts['identities', 'true']}",
        labels("whole"),
        labels("cut off"),
        share(counts["invented", "labelled"], all_labelled),
        share(counts["frames", "refused"], counts["frames", "all"]),
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add, ways = parser.add_argument, ("pixels", "sparse", "empty")
    add("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(STREETS)} (default: all)")
    add("--only", nargs="+", choices=ways, default=ways, help="the ways to score")
    add("--held-out", action="store_true", help="use the seeds that nothing is tuned on")
    add("--seeds", type=int, default=3, help="films of each kind (default: %(default)s)")
    add("--frames", type=int, default=150, help="frames of each film (default: %(default)s)")
    add("--rows", type=int, default=270, help="the height of the 16:9 frames (default: %(default)s)")
    args = parser.parse_args()
    if unknown := set(args.kinds) - set(STREETS):
        parser.error(f"there is no kind named {min(unknown)}")
    first, size = FIRST_HELD_OUT_SEED if args.held_out else 0, (args.rows, args.rows * 16 // 9)

    print("| Kind | Way | MOTA / IDF1 (worst MOTA) | Identities, found / true ", end="")
    print("| Whole: precision / recall / parts | Cut off: the same | Invented labels | Refused frames |")
    print("|---" * 8 + "|")
    for kind in args.kinds or STREETS:
        street, runs = STREETS[kind], {way: list[Run]() for way in args.only}
        for seed in range(first, first + args.seeds):
            peopled = list(film(street, args.frames, size, seed=seed)) if set(runs) != {"empty"} else []
            for way, done in runs.items():
                if way == "empty":
                    done.append(
                        run(list(film(replace(street, people=0), args.frames, size, seed=seed)), street.fps, 0, seed)
                    )
                else:
                    done.append(run(peopled, street.fps, WAYS[way], seed))
        for way, done in runs.items():
            print(f"| {kind} | {way} | {report(done)} |", flush=True)


if __name__ == "__main__":
    main()
