"""One rendered picture and its truth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Box = tuple[float, float, float, float]


class Pictures(NamedTuple):
    """The three fields that a `SceneFrame` unpacks to."""

    image: np.ndarray
    """RGB, uint8, `(height, width, 3)`."""
    identities: np.ndarray
    """`(height, width)`: 0 for background, and `k + 1` where walker `k` is seen."""
    parts: np.ndarray
    """`(height, width)`: 0 background, 1 head, 2 torso, 3 bottom."""


class SceneFrame(Pictures):
    """One picture and its truth. It unpacks as `image, identities, parts`; the rest is read by name."""

    boxes: Mapping[int, Box]
    """By identity, `(left, top, width, height)` of each whole body that reaches into the frame, even if hidden."""
    rays: np.ndarray | None
    """From `film`: the 3 x 3 matrix that turns a point `(x, y, 1)` of the frame into its direction in the street."""

    def __new__(
        cls,
        image: np.ndarray,
        identities: np.ndarray,
        parts: np.ndarray,
        boxes: Mapping[int, Box] | None = None,
        rays: np.ndarray | None = None,
    ) -> "SceneFrame":
        frame = super().__new__(cls, image, identities, parts)
        frame.boxes, frame.rays = boxes or {}, rays
        return frame

    def _replace(self, **changes: Any) -> "SceneFrame":  # type: ignore[override]
        return SceneFrame(**(self._asdict() | vars(self) | changes))


def blank_canvas(backdrop: np.ndarray) -> SceneFrame:
    """A frame to paint on, with no one in it yet. Its image is a float copy of `backdrop`."""
    size = backdrop.shape[:2]
    return SceneFrame(backdrop.copy(), np.zeros(size, np.int32), np.zeros(size, np.uint8))


def develop(image: np.ndarray) -> np.ndarray:
    return image.clip(0, 255).round().astype(np.uint8)
