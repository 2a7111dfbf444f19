"""Where mean shift starts: on a grid of bins, or at the distinct points."""

import warnings
from typing import Any

import numpy as np

from gpufgt._arrays import Array, like
from gpufgt._checks import check_bandwidth
from gpufgt._devices import choose_device, device_of
from gpufgt._estimators import check_samples


def get_bin_seeds(X: Any, bin_size: Any, min_bin_freq: int = 1, *, device: str = "auto") -> Any:
    """The centres of the grid cells of side `bin_size` that hold at least `min_bin_freq` samples.

    A drop-in for `sklearn.cluster.get_bin_seeds`: the same grid and order, but in float64. X itself comes
    back if `bin_size` is zero or, with a warning, if no two samples share a cell. Additions: `device`,
    and a `bin_size` for each axis.
    """
    if np.ndim(bin_size) == 0 and bin_size == 0:
        return X
    chosen = choose_device(device, X)
    with chosen.scope(X):
        points = chosen.asarray(check_samples(X), np.float64)
        seeds, _ = bin_seeds(points, check_bandwidth(bin_size, points.shape[1]), min_bin_freq)
        return X if seeds is points else like(seeds, X)


def bin_seeds(points: Array, sides: np.ndarray, min_count: int) -> tuple[Array, Array]:
    """The centres of the cells with enough points, and the row of the first point in each."""
    device = device_of(points)
    xp = device.xp
    firsts, groups = group(points, sides)
    if min_count > 1:
        # Without weights CuPy gives every block its own copy of the counts: gigabytes, for many cells.
        firsts = firsts[xp.bincount(groups, xp.ones(len(groups))) >= min_count]
    if len(firsts) == len(points):
        size = f"{sides[0]:f}" if np.ptp(sides) == 0 else sides
        warnings.warn(f"Binning data failed with provided bin_size={size}, using data points as seeds.", stacklevel=3)
        return points, firsts
    return xp.rint(points[firsts] / xp.asarray(sides)) * xp.asarray(sides), firsts


def group(points: Array, sides: np.ndarray) -> tuple[Array, Array]:
    """Group float64 points by `rint(point / sides)`; a side of zero groups equal values only.

    Returns the first row of each group, in increasing order, and the number of each point's group.
    """
    return device_of(points).loops("groups").Cells(sides, len(points)).add(points)


def merge_duplicates(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The distinct points, their summed weights, and which of them each point is."""
    xp = device_of(points).xp
    firsts, groups = group(points, np.zeros(points.shape[1]))
    if len(firsts) == len(points):
        return points, weights, groups
    return xp.take(points, firsts, axis=0), xp.bincount(groups, weights), groups
