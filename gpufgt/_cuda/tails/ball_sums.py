"""Exact sums over balls: kernels/tails/ball_sums.cu."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, current_card, kernel
from gpufgt._cuda.tails.tree import WARP, launch_walks, node_arguments
from gpufgt._layouts.tails import LEAF, MOST_PACKET_DIMENSIONS, Ball, TreeGeometry

_FEWEST_PACKETS = 4  # for each multiprocessor, or a card has more idle warps than sharing saves


def ball_sums(
    tree: TreeGeometry,
    weights: Array,
    moments: Array,
    ball: Ball,
    targets: Array,
    excluded: Array | None,
    widest: float,
    shift: bool,
) -> Array:
    count, dimensions = targets.shape
    out = cupy.empty((count, 1 + shift * dimensions))
    has_packets = dimensions <= MOST_PACKET_DIMENSIONS
    sharing = has_packets and widest >= 0 and count >= WARP * _FEWEST_PACKETS * current_card().multiprocessors
    arrays = *tree[:3], *node_arguments(tree), weights, moments, *ball
    wanted = targets, excluded, count, widest if sharing else -1.0, shift, out
    # In one step, a packet's lanes may each meet a whole leaf. Only one of its items has that work, but any may.
    walks, sums = (
        (WARP * blocks_for(count, WARP), LEAF * (2 + dimensions) // 2) if sharing else (count, 1 + 2 * dimensions)
    )
    words = 6 + (4 if has_packets else 1) * dimensions
    launch_walks(kernel("tails/ball_sums", "ball_sums", dimensions), tree, walks, words, sums, *arrays, *wanted)
    return out
