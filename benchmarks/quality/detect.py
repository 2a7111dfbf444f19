"""Write `Detector`'s boxes on one frame in five of each sequence, for tracking.py to score.

python benchmarks/quality/detect.py --data FOLDER --out BOXES [SEQUENCE ...]
python benchmarks/quality/tracking.py --data FOLDER --boxes BOXES --only sparse [SEQUENCE ...]
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np

from gpufgt.video import Detector
from gpufgt.video.files import Footage
from gpufgt.video.pretrained import DEFAULT_MODEL

STRIDE = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("sequences", nargs="*", metavar="SEQUENCE", help="names to run (default: all)")
    add("--data", type=Path, required=True, help="the folder of sequences, each with video.* and gt.txt")
    add("--out", type=Path, required=True, help="the folder for SEQUENCE.txt")
    add("--model", default=DEFAULT_MODEL)
    add("--threshold", type=float)
    add("--size", type=int)
    args = parser.parse_args()
    detector = Detector(args.model, threshold=args.threshold, size=args.size)
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.sequences or sorted(path.parent.name for path in args.data.glob("*/gt.txt")):
        count = int(np.loadtxt(args.data / name / "gt.txt", delimiter=",")[:, 0].max())
        frames = islice(enumerate(Footage(next((args.data / name).glob("video.*"))), 1), 0, count, STRIDE)
        rows = [(number, -1, *row) for number, frame in frames for row in detector(frame)]
        np.savetxt(args.out / f"{name}.txt", np.reshape(rows, (-1, 7)), "%d,%d,%.1f,%.1f,%.1f,%.1f,%.6f")


if __name__ == "__main__":
    main()
