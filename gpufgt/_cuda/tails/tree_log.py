"""Log-domain Gaussian sums over the tree: kernels/tails/tree_log.cu."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel
from gpufgt._cuda.tails.tree import STACK_WORDS, launch_walks, node_arguments
from gpufgt._layouts.tails import LogMasses, TreeGeometry


def log_sums(
    tree: TreeGeometry,
    masses: LogMasses,
    unit: Array,
    targets: Array,
    sharpness: Array | None,
    excluded: Array | None,
    budget: float,
    gradient: bool,
) -> Array:
    count, dimensions = targets.shape
    out = cupy.empty((count, 1 + gradient * dimensions))
    arrays = *tree[:4], *node_arguments(tree), *masses, unit
    function = kernel("tails/tree_log", "log_sums", dimensions)
    wanted = targets, sharpness, excluded, budget, gradient, out
    launch_walks(function, tree, count, STACK_WORDS + 7 + dimensions, 1 + dimensions, *arrays, *wanted)
    return out
