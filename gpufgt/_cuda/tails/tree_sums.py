"""Cut-off Gaussian sums over the tree: kernels/tails/tree_sums.cu."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel
from gpufgt._cuda.tails.tree import launch_walks, node_arguments
from gpufgt._layouts.tails import TreeGeometry

_COLUMNS_A_WARP = 4


def gauss_sums(
    tree: TreeGeometry,
    weights: Array,
    unit: Array,
    targets: Array,
    sharpness: Array | None,
    limit: float,
    eps: float,
    gradient: bool,
) -> Array:
    (count, dimensions), (columns, padded) = targets.shape, weights.shape
    out = cupy.empty((count, columns, 1 + gradient * dimensions))
    together = 1 if gradient or columns == 1 else _COLUMNS_A_WARP
    arrays = *tree[:3], *node_arguments(tree), weights, padded, columns, unit
    function = kernel("tails/tree_sums", "gauss_sums", dimensions, together, gradient)
    walks, sums = count * blocks_for(columns, together), together * out.shape[2]
    launch_walks(function, tree, walks, 3 + 2 * sums, sums, *arrays, targets, sharpness, count, limit, out)
    return out
