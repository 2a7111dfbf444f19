"""Homographies between pixel centres: (3, 3) matrices that act on columns of (x, y, 1)."""

from collections.abc import Sequence

import numpy as np


def project(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where rows of (x, y) go."""
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return moved[..., :2] / moved[..., 2:]


def translation(right: float, down: float) -> np.ndarray:
    return np.array([[1, 0, right], [0, 1, down], [0, 0, 1]], float)


def enlargement(factor: float) -> np.ndarray:
    """From an image that was shrunk by `factor` to the image as it was."""
    middle = (factor - 1) / 2
    return np.array([[factor, 0, middle], [0, factor, middle], [0, 0, 1]])


def enlarged(matrix: np.ndarray, factor: int) -> np.ndarray:
    """A map between two images that were shrunk by `factor`, as one between the images as they were."""
    return enlargement(factor) @ matrix @ enlargement(1 / factor)


def corners(size: tuple[int, ...]) -> np.ndarray:
    """Of an image of this (height, width): the upper ones and then the lower, each from the left."""
    right, bottom = size[1] - 1, size[0] - 1
    return np.array([(0, 0), (right, 0), (0, bottom), (right, bottom)], float)


def nearest_affine(matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The (2, 3) affine map that strays least from a homography over an image of this (height, width)."""
    # The mean of a cubic over a rectangle is its mean at these four points, those of Gauss's quadrature.
    outer = corners(size)
    points = outer[3] / 2 + (outer - outer[3] / 2) / np.sqrt(3)
    return np.linalg.lstsq(np.column_stack([points, np.ones(4)]), project(matrix, points), rcond=None)[0].T


def moved_boxes(matrix: np.ndarray, boxes: Sequence[Sequence[float]]) -> list[list[float]]:
    """The (left, top, right, bottom) boxes that hold such boxes once they have moved."""
    moved = project(matrix, np.reshape(boxes, (-1, 4))[:, [(0, 1), (2, 1), (0, 3), (2, 3)]])
    return np.hstack([moved.min(axis=1), moved.max(axis=1)]).tolist()
