"""The terms of a log sum, as each of its routes takes them."""

from dataclasses import dataclass

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy

LOOSEST_RTOL = 0.1


@dataclass(eq=False)
class Terms:
    """Checked float64 arrays on `device`, as `LogSum` describes them."""

    sources: Array
    weights: Array
    bandwidth: np.ndarray
    device: Device
    scales: Array | None
    logs: bool

    @lazy
    def log_weights(self) -> Array:
        with np.errstate(divide="ignore"):
            return self.weights if self.logs else self.device.xp.log(self.weights)
