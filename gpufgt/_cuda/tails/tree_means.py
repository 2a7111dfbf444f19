"""Kernel-weighted means over the tree: kernels/tails/tree_means.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel
from gpufgt._cuda.tails.tree import STACK_WORDS, launch_walks, node_arguments
from gpufgt._layouts.tails import AnchoredTargets, LogMasses, TreeColumns, TreeGeometry

_FEW_PRODUCTS, _MANY_PRODUCTS = 2, 16  # that a warp keeps in its registers; further ones take further walks


def weighted_means(
    tree: TreeGeometry,
    masses: LogMasses,
    columns: TreeColumns,
    density: Array,
    targets: AnchoredTargets,
    products: np.ndarray,
    budget: float,
) -> Array:
    (count, dimensions), (column_count, padded) = targets.anchors.shape, columns.points.shape
    out = cupy.empty((count, 1 + len(products)))
    held = _FEW_PRODUCTS if len(products) <= _FEW_PRODUCTS else _MANY_PRODUCTS
    forms = 0 if targets.forms is None else targets.forms.shape[1]
    arrays = *tree[:4], *node_arguments(tree), masses.points, masses.nodes, *columns, column_count, padded, density
    wanted = *targets, forms, count, cupy.asarray(products), len(products), budget, out
    function = kernel("tails/tree_means", "weighted_means", dimensions, held)
    walks, work = count * max(1, blocks_for(len(products), held)), held + forms * (1 + dimensions + column_count)
    launch_walks(function, tree, walks, STACK_WORDS + 6 + held, work, *arrays, *wanted)
    return out
