"""The copies of one frame of video. They are queued through pinned memory, so that many share one wait."""

from collections.abc import Sequence
from itertools import accumulate

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array
from gpufgt._cuda.copies import to_card

_BAND_BYTES = 1 << 21
_PAGEABLE_BYTES = 1 << 16  # The driver takes this much pageable memory without a wait.


class Transfers:
    def __init__(self) -> None:
        self._in_flight: list[np.ndarray] = []

    def send(self, image: Array) -> Array:
        if isinstance(image, cupy.ndarray):
            return to_card(image, None)
        staged, copy = self._pinned_like(image), cupy.empty(image.shape, image.dtype)
        # One band crosses the bus while the host stages the next.
        stream, rows = cupy.cuda.get_current_stream(), max(_BAND_BYTES * len(image) // image.nbytes, 1)
        for top in range(0, len(image), rows):
            band = slice(top, top + rows)
            staged[band] = image[band]
            copy[band].set(staged[band], stream)
        return copy

    def send_together(self, *arrays: np.ndarray) -> Sequence[Array]:
        joined = np.concatenate([array.view(np.int32) for array in arrays], None)
        if joined.nbytes > _PAGEABLE_BYTES:
            packed = cupy.asarray(joined)  # It pins a copy first.
        else:
            packed = cupy.empty(len(joined), np.int32)
            packed.set(joined, cupy.cuda.get_current_stream())
        starts = accumulate((array.nbytes for array in arrays), initial=0)
        return [cupy.ndarray(array.shape, array.dtype, packed.data + next(starts)) for array in arrays]

    def request(self, array: Array) -> np.ndarray:
        return array.get(out=self._pinned_like(array), blocking=False)

    def keep(self, requested: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        return requested.astype(dtype)

    def wait(self) -> None:
        if self._in_flight:
            cupy.cuda.get_current_stream().synchronize()
            self._in_flight.clear()

    def _pinned_like(self, array: Array) -> np.ndarray:
        """Memory from CuPy's pinned pool, which must not go back there while the card may be using it."""
        self._in_flight.append(cupyx.empty_pinned(array.shape, array.dtype))
        return self._in_flight[-1]


start_transfers = Transfers
