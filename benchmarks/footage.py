"""1080p frames for the benchmarks: from the file that GPUFGT_VIDEO names, or else rendered."""

import itertools
import os

import cv2
import numpy as np
from sklearn.datasets import load_sample_image

from gpufgt.video.files import Footage

SIZE = (1920, 1080)


def full_hd_frames(count: int) -> list[np.ndarray]:
    if path := os.environ.get("GPUFGT_VIDEO"):
        return [cv2.resize(frame, SIZE) for frame in itertools.islice(Footage(path), count)]
    print("GPUFGT_VIDEO is not set: skipping real footage, and moving a cut-out over a noisy photo.")
    rng = np.random.default_rng(0)
    scenery, mover = cv2.resize(load_sample_image("china.jpg"), SIZE), load_sample_image("flower.jpg")
    frames = []
    for index in range(count):
        frame, left = scenery.copy(), 20 * index % 1280
        frame[500 : 500 + mover.shape[0], left : left + mover.shape[1]] = mover
        frames.append(cv2.add(frame, rng.integers(0, 3, frame.shape, np.uint8)))
    return frames
