"""Pixel accuracy of `segment_person`, and the fit of its weights.

    python benchmarks/quality/body_parts.py --data FOLDER [--fit] [--shrink 4]

FOLDER holds images/ and labels/. A label is 0 for background, 1 head, 2 torso, 3 bottom, and 255 for pixels
inside the silhouette that are not scored.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression

from gpufgt.video import parts, person_photo
from gpufgt.video.silhouette import pool_silhouette

Pairs = list[tuple[np.ndarray, np.ndarray]]


def load(folder: Path, shrink: int) -> Pairs:
    pairs = []
    for path in sorted((folder / "images").iterdir()):
        photo = Image.open(path).convert("RGB").reduce(shrink)
        truth = Image.open(folder / "labels" / f"{path.stem}.png").resize(photo.size, Image.Resampling.NEAREST)
        pairs.append((np.asarray(photo), np.asarray(truth)))
    return pairs


def accuracy(pairs: Pairs) -> float:
    right = sum(np.sum((person_photo.segment_person(photo, t > 0) == t) & (t > 0)) for photo, t in pairs)
    return right / sum(np.sum((truth > 0) & (truth <= parts.BOTTOM)) for _, truth in pairs)


def best_separators(truth: np.ndarray) -> np.ndarray:
    body = truth[person_photo.bounding_box(truth > 0)]
    return np.divide(parts.find_separators(np.array([(body == k).sum(axis=1) for k in (1, 2, 3)])), len(body))


def fit(pairs: Pairs) -> np.ndarray:
    """Two logistic regressions on the cues, with each cell weighted by its scored pixels.

    Every fourth silhouette is also given in one flat colour, so that position alone still gives an answer.
    """
    flat = [(np.full_like(photo, photo[truth == parts.TORSO].mean(axis=0)), truth) for photo, truth in pairs[::4]]
    cues, heights, counts = [], [], []
    for photo, truth in pairs + flat:
        box = person_photo.bounding_box(truth > 0)
        body, labels = pool_silhouette(photo[box], truth[box] > 0), truth[box][truth[box] > 0]
        owners = body.numbers.ravel()[body.owners]
        cues.append(person_photo.cues(body))
        heights.append(body.height)
        counts.append(np.column_stack([np.bincount(owners, labels == k) for k in (1, 2, 3)]))
    cues, heights, counts = (np.concatenate(arrays) for arrays in (cues, heights, counts))
    weights = np.zeros_like(person_photo.WEIGHTS)
    possible = (heights < person_photo.LOWEST_HEAD, heights > person_photo.HIGHEST_BOTTOM)
    for column, (part, rows) in enumerate(zip((parts.HEAD, parts.BOTTOM), possible, strict=True)):
        used = person_photo.WEIGHTS[:, column] != 0
        inputs, inside = cues[rows][:, used], counts[rows, part - 1]
        model = LogisticRegression(fit_intercept=False, solver="newton-cholesky").fit(
            np.vstack([inputs, inputs]),
            np.repeat([1, 0], len(inputs)),
            np.concatenate([inside, counts[rows].sum(axis=1) - inside]),
        )
        weights[used, column] = model.coef_[0]
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of photos and labels")
    parser.add_argument("--shrink", type=int, default=1, help="make the photos this many times smaller")
    parser.add_argument("--fit", action="store_true", help="refit, and score each half with the other's weights")
    args = parser.parse_args()
    if args.data is None or not (args.data / "labels").is_dir():
        print("Skipped: pass --data, a folder that holds images/ and labels/.")
        return
    pairs = load(args.data, args.shrink)
    print(f"Pixel accuracy on {len(pairs)} photos: {accuracy(pairs):.4f}")
    if args.fit:
        separators = np.array([best_separators(truth) for _, truth in pairs])
        print("Separators:", separators.mean(axis=0).round(3), "+-", separators.std(axis=0).round(3))
        print("Their 5th and 95th percentiles:", np.percentile(separators, [5, 95], axis=0).T.round(3).tolist())
        print("Weights:", fit(pairs).round(2).tolist())
        for half in (0, 1):
            person_photo.WEIGHTS = fit(pairs[1 - half :: 2])
            print(f"Held-out half {half + 1}: {accuracy(pairs[half::2]):.4f}")


if __name__ == "__main__":
    main()
