"""The default bandwidth of mean shift: the mean distance to the k-th nearest neighbour."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_params

from gpufgt._arrays import Array
from gpufgt._devices import choose_device, device_of
from gpufgt._estimators import check_sample_weight, check_samples
from gpufgt.cluster.seeds import merge_duplicates

_TOTAL_COUNT = 2.0**50  # fractional weights become whole counts with this sum, so that sums are exact


@validate_params(
    {
        "quantile": [Interval(Real, 0, 1, closed="both")],
        "n_samples": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    },
    prefer_skip_nested_validation=True,
)
def estimate_bandwidth(
    X: Any,
    *,
    quantile: float = 0.3,
    n_samples: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    sample_weight: Any = None,
    device: str = "auto",
) -> np.float64:
    """The mean radius of the ball around a sample that holds `quantile` of the samples.

    A drop-in for `sklearn.cluster.estimate_bandwidth`, with the same value. On the CPU it takes time
    in proportion to n ** (2 - 1 / d), and on a GPU to n ** 2, so set `n_samples` to use a random subset
    of large data. `n_jobs` is ignored; see `set_num_threads`. Additions: `device`, and `sample_weight`,
    where whole numbers act as repeated rows.
    """
    with device_of(X).scope(X):
        points = check_samples(X)
        weights = check_sample_weight(sample_weight, points)
        if n_samples is not None:
            rows = device_of(points).xp.flatnonzero(weights)
            rows = rows[device_of(points).asarray(check_random_state(random_state).permutation(len(rows))[:n_samples])]
            points, weights = points[rows], weights[rows]
        chosen = choose_device(device, X, cpu_seconds=2e-9 * len(points) ** (2 - 1 / points.shape[1]))
        with chosen.scope(X):
            return _mean_radius(chosen.asarray(points, np.float64), chosen.asarray(weights), quantile)


def _mean_radius(points: Array, weights: Array, quantile: float) -> np.float64:
    device = device_of(points)
    xp = device.xp
    if float(weights.max()) * len(weights) > _TOTAL_COUNT or bool((weights != xp.rint(weights)).any()):
        weights = weights / weights.max()
        weights = xp.ceil(weights * (_TOTAL_COUNT / float(weights.sum())))
    points, weights, _ = merge_duplicates(points, weights)
    total = float(weights.sum())
    # Scaling by a power of two is exact, and keeps squared distances from overflowing.
    unit = 2.0 ** min(math.frexp(float(abs(points).max()))[1], 1023)
    rank = max(1, int(total * quantile))
    squares = device.loops("neighbors").ranked_squares(points / unit, weights.astype(np.int64), rank)
    return np.float64(float((xp.sqrt(squares) * weights).sum()) / total * unit)
