"""The part of the frame in which no one is to be found."""

from typing import Any

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._stored import stored

_PROBES = (np.arange(8) + 0.5) / 8  # where a box is tested, along each side
_MOST_IGNORED = 0.5  # the share of a box


@stored("ignored area", "mask", derived="_heeded")
class IgnoredArea:
    """A (height, width) boolean `mask`, which stays where it is in the frame whatever the camera does."""

    _heeded: tuple[Device, np.ndarray, Array] | None = None

    def __init__(self, mask: Any) -> None:
        self.mask = np.array(to_host(mask), order="C")
        if self.mask.all():
            raise ValueError("ignore covers the whole frame; it must be 0 wherever people are to be found")

    def heeded(self, image: Array, device: Device) -> Array:
        """The pixels outside this area, where `image` lies: on the host, or on `device`."""
        if self._heeded is None or self._heeded[0] != device:
            self._heeded = device, ~self.mask, device.asarray(~self.mask)
        return self._heeded[1 if isinstance(image, np.ndarray) else 2]

    def holds(self, boxes: Any) -> np.ndarray:
        """Whether most of what is in view of each (left, top, width, height) box lies in this area."""
        boxes, last = np.reshape(boxes, (-1, 4)), np.array(self.mask.shape[::-1]) - 1
        low, high = np.clip([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 0, last)[..., None]
        columns, rows = (low + (high - low) * _PROBES).astype(np.intp).transpose(1, 0, 2)
        return self.mask[rows[:, :, None], columns[:, None]].mean(axis=(1, 2)) > _MOST_IGNORED
