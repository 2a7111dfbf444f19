"""Checks on following the camera."""

import numpy as np

import gpufgt
from gpufgt.cli.cases.case import Case
from gpufgt.cli.cases.pictures import mislabelled


def _film(size: tuple[int, int], block: int, corners: list[tuple[int, int]]) -> Case:
    """A window at these (left, top) `corners` on a wall of coloured blocks. From the second, a red box is before it."""
    height, width = size
    bricks = np.random.default_rng(0).integers(60, 160, (height // block + 8, width // block + 8, 3), np.uint8)
    wall = bricks.repeat(block, axis=0).repeat(block, axis=1)
    frames = np.array([wall[top : top + height, left : left + width] for left, top in corners])
    truth = np.zeros(frames.shape[:3], bool)
    truth[1:, height // 3 : 2 * height // 3, width // 2 : width // 2 + width // 8] = True
    frames[truth] = 250, 20, 20

    def compute(device: str) -> np.ndarray:
        model = gpufgt.video.BackgroundModel(device=device)
        return np.array([model.apply(frame) for frame in frames])

    return Case(compute, mislabelled(truth), 0.05, "truth", cpu_limit=1e-3)


def shaken() -> Case:
    return _film((64, 96), 5, [(4, 4), (6, 3), (3, 5), (5, 6), (8, 4)])


def large() -> Case:
    """Just large enough to be modelled at half of its size."""
    return _film((901, 1223), 15, [(0, 0), (0, 0)])
