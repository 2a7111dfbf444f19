"""Sums of any kernel of the distance: kernels/tails/radial_sums.cu."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel as compiled
from gpufgt._cuda.tails.tree import STACK_WORDS, launch_walks, node_arguments
from gpufgt._layouts.tails import Radial, TreeGeometry

_ARC_SUMS = 8  # an arc and its slope cost as much as adding to this many sums


def radial_sums(
    tree: TreeGeometry,
    weights: Array,
    masses: Array,
    kernel: Radial,
    factors: Array,
    radius: float,
    limit: float,
    targets: Array,
    excluded: Array | None,
    budget: float,
    gradient: bool,
) -> Array:
    count, dimensions = targets.shape
    out, on_sphere = cupy.empty((count, 1 + gradient * dimensions)), len(kernel.arcs) > 0
    shape = kernel.shape, kernel.series, kernel.series.shape[1], kernel.arcs if on_sphere else None
    arrays = *tree[:3], *node_arguments(tree), weights, masses, *shape, factors, radius, limit
    function, sums = compiled("tails/radial_sums", "radial_sums", dimensions), 3 + dimensions + _ARC_SUMS * on_sphere
    wanted = targets, excluded, budget, gradient, out
    launch_walks(function, tree, count, STACK_WORDS + 4 + dimensions, sums, *arrays, *wanted)
    return out
