"""A bounding-box tree over weighted points in any dimension, and the sums that walk it.

Everything here takes checked arrays that lie on the tree's device, and runs inside the caller's
`device.scope()`. Results are float64. With r_j = |(t - s_j) / bandwidth| / scale_j:
"""

from typing import Literal

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device


class Tree:
    """Points (n, d), n >= 1, with weights (n,) or (n, k), a float64 NumPy bandwidth (d,) and scales (n,).

    The tree keeps its own copies. Build it once and query it as often as needed.
    """

    def __init__(
        self, points: Array, weights: Array, bandwidth: np.ndarray, device: Device, scales: Array | None = None
    ) -> None:
        raise NotImplementedError

    def ball_sums(
        self,
        targets: Array,
        kernel: Literal["flat", "epanechnikov"] = "flat",
        *,
        closed: bool = True,
        shift: bool = False,
    ) -> Array:
        """sum_j w_j k(r_j) over r_j <= 1, exactly, with k = 1 (flat) or 1 - r^2 (Epanechnikov): (m,).

        With `shift` the result is (m, 1 + d): that sum, then sum_j w_j k(r_j) (s_j - t), so that a
        mean-shift step is `result[:, 1:] / result[:, :1]`. As in scikit-learn, `closed=True` keeps points
        on the sphere (`MeanShift`), and `closed=False` leaves them out (the tophat density).
        """
        raise NotImplementedError

    def log_sums(
        self,
        targets: Array,
        rtol: float,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        target_scales: Array | None = None,
    ) -> Array:
        """log sum_j w_j exp(-r_j^2 / 2) within `rtol`: (m,), or (m, 1 + d) with the gradient of the log.

        `exclude` (m,) names one source to leave out at each target. `logarithm.LogSum` is much faster
        on dense data, and uses this where it must.
        """
        raise NotImplementedError

    def gauss_sums(self, targets: Array, eps: float, *, gradient: bool = False) -> Array:
        """sum_j w_jc exp(-r_j^2 / 2) within eps * P for signed columns: (m, k), or (m, k, 1 + d)."""
        raise NotImplementedError

    def visited_share(self, targets: Array, eps: float) -> float:
        """An estimate, from a few targets, of the share of all pairs that `gauss_sums` would compute."""
        raise NotImplementedError
