"""Products for which nothing is kept."""

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._points import Points
from gpufgt.transform.far_flung import FarFlung
from gpufgt.transform.prepared import Prepared

_FLOAT64 = np.dtype(np.float64)


class FreshSums:
    """A whole transform for each product, where nothing worth keeping fits."""

    nbytes = 0

    def __init__(self, sources: Points, targets: Points, bandwidth: np.ndarray, eps: float, device: Device) -> None:
        self._sources, self._targets, self._device = sources.to(device), targets.to(device), device
        self._settings = (None, bandwidth, eps, "auto", False)

    def multiply(self, vectors: Array) -> Array:
        sources, targets, call = self._sources, self._targets, (None, _FLOAT64, False, self._device)
        sums = Prepared(sources.values, vectors, *self._settings)
        if sources.long or targets.long:
            return FarFlung(sources, sums).values(targets, *call)
        return sums.values(targets.values, *call)
