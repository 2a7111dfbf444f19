"""Where the picture of a camera that has moved lies on the background's history."""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.background import History
from gpufgt._layouts.camera import STALE
from gpufgt._stored import stored
from gpufgt.video.camera_maps import corners, project, translation


class _Tuning(NamedTuple):
    """When the history is moved."""

    margin: float = 0.03
    """The canvas reaches this far past the picture, for a shake, as a share of the side of a square of its area."""
    most_distortion: float = 0.6
    """Of the margin. While a picture's corners stray less from a mere shift, the history is moved by whole pixels."""


_TUNING = _Tuning()


@stored("camera canvas", "to_picture _size _unseen")
class Canvas:
    """The history keeps still while the picture moves over it, since resampling it in every frame would blur it.

    Only when the picture reaches an edge, or has turned or zoomed far, is the history moved to lie under it again.
    """

    def __init__(self, size: tuple[int, int], device: Device) -> None:
        """For a history that lies exactly under pictures of this (height, width)."""
        self.to_picture, self._size = np.eye(3), size
        self._unseen = device.xp.zeros(size, np.uint8)

    def move_to(self, device: Device) -> None:
        self._unseen = device.asarray(self._unseen)

    def move(self, step: np.ndarray, history: History, device: Device) -> History:
        """Take in the map from the last picture to the next. Returns the history, which may be a new one."""
        self.to_picture = step @ self.to_picture
        self.to_picture /= self.to_picture[2, 2]
        margin, outline = round(_TUNING.margin * math.sqrt(math.prod(self._size))), corners(self._size)
        seen = project(np.linalg.inv(self.to_picture), outline)
        shift = np.round((seen - outline).mean(axis=0))
        distortion = np.abs(seen - outline - shift).max()
        if (seen > -1).all() and (seen < self._unseen.shape[::-1]).all() and distortion < margin:
            return history
        if distortion < _TUNING.most_distortion * margin:
            to_old = translation(*(shift - margin))
        else:
            to_old = np.linalg.inv(self.to_picture) @ translation(-margin, -margin)
        return self._lay_anew(to_old, (self._size[0] + 2 * margin, self._size[1] + 2 * margin), history, device)

    def steady(self, picture: Array, history: History, newest: int, device: Device) -> Array:
        """The picture as it lies on the canvas. What it shows for the first time is taken for background."""
        return device.camera.steady(picture, self.to_picture, history, newest, self._unseen)

    def _lay_anew(self, to_old: np.ndarray, size: tuple[int, int], history: History, device: Device) -> History:
        old_width, (height, width) = self._unseen.shape[1], size

        def moved(old: Array, row: int, blank: int) -> Array:
            new = device.xp.full((height, *old.shape[1:-1], row), blank, old.dtype)
            source, out = (array.reshape(len(array), -1, array.shape[-1]) for array in (old, new))
            device.camera.resample(source, out, to_old, old_width)
            return new

        planes = {name: array for name, array in history._asdict().items() if name != "light"}
        history = history._replace(**{name: moved(array, row_stride(width), 0) for name, array in planes.items()})
        # This comes last, so that the canvas still fits the old history if memory runs out.
        self.to_picture, self._unseen = self.to_picture @ to_old, moved(self._unseen, width, STALE)
        return history


def row_stride(width: int) -> int:
    """The padded length of a row of the history."""
    return -(-width // 32) * 32
