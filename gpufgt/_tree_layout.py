"""How the bounding-box tree lies in memory. kernels/tree.cuh repeats these constants.

Points are put in k-d order and cut into leaves of LEAF; only the last leaf is padded, with weightless
copies of the last point. Node `i` of a level has nodes `FANOUT * i ...` of the level below as its children,
so there are no links. Each level is padded to a multiple of FANOUT with empty boxes, from +inf to -inf.

Gaussian sums work in base two: offsets are multiplied by `unit`, which makes the kernel 2^-(sharpness x^2).
"""

import math
from typing import NamedTuple

from gpufgt._arrays import Array

LEAF = 32
FANOUT = 8
LEVEL_BITS = 4
"""A node on a walk's stack is `index << LEVEL_BITS | level`, with the leaves at level 0."""
STACK = 80
"""Seven siblings wait at each of at most ten levels."""
MAX_POINTS = 2**31 - LEAF

UNIT = math.sqrt(0.5 / math.log(2))
"""One bandwidth, in the units in which the kernel is 2^-(x^2)."""
PRUNE_PARTS = 16
"""A skipped node may use up one part in this many of the error budget that is left."""
SCALE_SPREAD = 2.0
"""Points whose scales differ by more than this factor are parted before any cut in space."""


class Layout(NamedTuple):
    """The geometry of a tree. The row after the d coordinates holds the sharpness, 1 / scale^2."""

    points: Array
    """(leaves, d + 1, LEAF)"""
    low: Array
    """(d + 1, nodes)"""
    high: Array
    """(d + 1, nodes)"""
    single: Array
    """(nodes,) bool: whether all of a node's points coincide, scale included."""
    starts: Array
    """(levels,) int64: where each level begins among the nodes. The last is the root."""


class LogMasses(NamedTuple):
    """Base-two logs of non-negative weights."""

    points: Array
    """(leaves * LEAF,)"""
    nodes: Array
    """(nodes,)"""
