"""Spreading on a 3-D grid and gathering from it: kernels/gridding.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel
from gpufgt._cuda.tree import launch_warps
from gpufgt._layouts.tree import Grid


def spread(grid: Grid, points: Array, weights: Array) -> Array:
    """The sum of the points' Gaussians at every node."""
    nodes = cupy.zeros(grid.shape)
    launch_warps(kernel("gridding", "grid_spread"), len(points), *grid, points, weights, len(points), nodes)
    return nodes


def gather(grid: Grid, nodes: Array, points: Array) -> Array:
    """The sum of the nodes' Gaussians at every point; NaN where its window leaves the grid."""
    out = cupy.full(len(points), np.nan)
    launch_warps(kernel("gridding", "grid_gather"), len(points), *grid, points, len(points), nodes, out)
    return out
