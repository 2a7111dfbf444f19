"""Probabilistic Rand index of `mean_shift_segment` against segmentations that people drew.

    python benchmarks/quality/regions.py --data FOLDER

FOLDER holds photos NAME.jpg, each with label images NAME_seg0.png, NAME_seg1.png and so on, as in BSDS500.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import rand_score

from gpufgt.image import mean_shift_segment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of photos and label images")
    parser.add_argument("--coarseness", type=float, default=1.0)
    args = parser.parse_args()
    photos = sorted(args.data.glob("*.jpg")) if args.data else []
    if not photos:
        print("Skipped: pass --data, a folder that holds NAME.jpg and NAME_seg*.png.")
        return
    scores = []
    for path in photos:
        labels = mean_shift_segment(np.asarray(Image.open(path)), coarseness=args.coarseness)
        truths = [np.asarray(Image.open(each)) for each in args.data.glob(f"{path.stem}_seg*.png")]
        if not truths:
            parser.error(f"{path} has no label images")
        scores.append(np.mean([rand_score(truth.ravel(), labels.ravel()) for truth in truths]))
        print(f"{path.stem:>10}  {scores[-1]:.3f}  {labels.max() + 1:4} regions")
    print(f"{'mean':>10}  {np.mean(scores):.3f}")


if __name__ == "__main__":
    main()
