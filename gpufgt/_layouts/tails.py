"""Relative accuracy and sums over balls: the tree, the scan, tilted cells and the bound on the peak.

Points are put in k-d order and cut into leaves of LEAF; only the last leaf is padded, with weightless
copies of the last point. Node `i` of a level has nodes `FANOUT * i ...` of the level below as its children,
so there are no links. Each level is padded to a multiple of FANOUT with empty boxes, from +inf to -inf.

Gaussian sums work in base two: offsets are multiplied by `unit`, which makes the kernel 2^-(sharpness x^2).
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gpufgt._arrays import Array

LEAF = 32
FANOUT_BITS = 3
FANOUT = 1 << FANOUT_BITS
LEVEL_BITS = 4
"""A node on a walk's stack is `index << LEVEL_BITS | level`, with the leaves at level 0."""
STACK = 80
"""Seven siblings wait at each of at most ten levels."""
MAX_POINTS = 2**31 - LEAF
WALKERS = 4
"""On a GPU a warp makes each walk, and a block has this many."""
MOST_PACKET_DIMENSIONS = 9
"""On a GPU, targets share walks over balls in up to this many. Beyond, a packet's state would outgrow the registers."""
SAMPLERS = (16, 8)
"""How many warps on a multiprocessor sample tilted cells at once: below three dimensions, and in three."""

LOWEST = float(np.finfo(np.float64).min)
"""Stands for the largest exponent of an empty sum. Unlike -inf, it can be taken from -inf."""
UNNOTICED = 1e-17
"""A share of a sum too small to change its float64 value."""
UNIT = math.sqrt(0.5 / math.log(2))
"""One bandwidth, in the units in which the kernel is 2^-(x^2)."""
PRUNE_PARTS = 16
"""A skipped node may use up one part in this many of the error budget that is left."""
PARTS_A_LEAF = 0.25
"""A log sum adds this to PRUNE_PARTS for each leaf that it meets: the more matter, the more lie just beyond them."""
SCALE_SPREAD = 2.0
"""Points whose scales differ by more than this factor are parted before any cut in space."""
WORST_MISS = 4.0
"""Interpolation at up to 16 Chebyshev nodes errs by less than this times the function's largest value."""
MAX_DRIFT = 2.5
"""How far the mean offset at a target may lie from its cell's, in units, for the gradient's bound to hold.

It is multiplied by the interpolated F there, by which the errors are divided."""
FARTHEST_OFFSET = 1e70
"""In bandwidths. Means take a more remote target as lying this far out, so that no product of offsets overflows."""


class TreeGeometry(NamedTuple):
    """The row after the d coordinates holds the sharpness, 1 / scale^2."""

    points: Array
    """(leaves, d + 1, LEAF)"""
    low: Array
    """(d + 1, nodes)"""
    high: Array
    """(d + 1, nodes)"""
    coincident: Array
    """(nodes,) bool: whether all of a node's points coincide, scale included."""
    starts: Array
    """(levels,) int64: where each level begins among the nodes. The last is the root."""


class Ball(NamedTuple):
    """The kernel 1 - curvature * square, where square <= limit."""

    unit: Array
    """(d,): the factors on offsets."""
    factors: Array
    """(d,): their squares."""
    limit: float
    curvature: float


POLYNOMIAL, LINEAR, EXPONENTIAL, GAUSSIAN = range(4)
"""The shapes K(r) of radial sums. Within r < 1 the first is g P(g) for g = 1 - r^2, and the second 1 - r."""
SHORT_CHORD, SHORT_TERMS, LONG_TERMS = 0.01, 6, 20
"""So many terms give a squared arc within rounding: for squared chords up to the first number, and up to 2."""
FAR_CHORD = 3.99
"""Past this square, 4 less it has lost too many digits, and the chord is measured from the antipode."""


class Radial(NamedTuple):
    """A kernel of the distance. Polynomials have their highest power first."""

    shape: int
    series: Array
    """(2, k): the polynomials P and (g P)'."""
    arcs: Array
    """Empty in flat space. For points on the unit sphere, whose distances are arcs, the polynomials of SHORT_TERMS and
    LONG_TERMS that turn a squared chord into the squared arc over the squared chord."""


class LogMasses(NamedTuple):
    """Base-two logs of non-negative weights."""

    points: Array
    """(leaves * LEAF,)"""
    nodes: Array
    """(nodes,)"""
    slopes: Array | None = None
    """(d + 1, nodes), for steep weights and no scales: each node's v, then the log of its sum of w 2^(-2 v.x).

    x is the offset from the node's low corner, in units. The node adds at most that sum times the largest
    2^(2 v.x - square) in its box, which lies at the point nearest to the target plus v."""


class TreeColumns(NamedTuple):
    """Values that the points carry."""

    points: Array
    """(k, leaves * LEAF)"""
    nodes: Array
    """(k, nodes): their weighted means, at least in the nodes whose points coincide."""


class AnchoredTargets(NamedTuple):
    """Targets, each measured from the nearest point of the sources' bounding box."""

    anchors: Array
    """(m, d)"""
    beyond: Array
    """(m, d): from the target to its anchor, in bandwidths."""
    excluded: Array | None
    """(m,): a source to leave out."""
    forms: Array | None
    """(m, f, 1 + d + k): linear functions of a source's factors, by all of which its products are multiplied."""


class TiltedCells(NamedTuple):
    """Boxes around equal runs of targets in k-d order."""

    numbers: Array
    """(c,) int64: which run each cell holds."""
    centres: Array
    """(c, d)"""
    halves: Array
    """(c, d): half-widths, in units."""
    tilts: Array
    """(c, 1 + d): log2 of the sum at the centre, then the mean offset of the sources under it, in units.
    NaN in place of the log refuses the cell."""
    leaves: int
    """How many leaves of targets make a run."""


class Interpolation(NamedTuple):
    """How cells are sampled, and how much error they may have."""

    nodes: np.ndarray
    """(order,): Chebyshev nodes on [-1, 1]. The order is a multiple of 4."""
    scaling: np.ndarray
    """(order,): 1 / prod_j (node - node_j), for the Lagrange basis."""
    columns: int
    """1, or 1 + d with the gradient."""
    slack: float
    """Growth in base two for each unit from the mean, which covers the gradient's extra factor."""
    in_float32: bool
    rounding: float
    """The relative error that rounding can add to one source's interpolant."""
    budget: float


class RoutePrices(NamedTuple):
    """Nanoseconds of a whole device, for points of some dimension."""

    scan_pair: float
    """Finding that a pair does not matter."""
    scan_idle_targets: int
    """Reading the sources costs as much as this many targets."""
    walked_pair: float
    """A pair that a walk of the tree meets, when the targets are many."""
    level_call: float
    level_point: float
    """One point in one round of the cuts that build a tree."""


class Loops(Protocol):
    """Arrays are float64 unless they hold rows or places. A `square` is sharpness times a squared offset in units."""

    def route_prices(self, dimensions: int) -> RoutePrices:
        """What the routes of a log sum cost here. Only the ratios count."""

    def box_masses(self, points: Array, weights: Array, density: np.ndarray, bits: int) -> Array:
        """2^bits sums of weights, in which each box of side 1 / density lies whole."""

    def kd_order(self, points: Array, unit: Array, scales: Array | None, finest: int) -> Array:
        """The rows of `points` in an order where each aligned run of `finest * 2**k` is a cell of a k-d tree."""

    def gather_leaves(self, points: Array, scales: Array | None, order: Array) -> tuple[Array, Array, Array]:
        """The leaves (leaves, d + 1, LEAF) of `points[order]`, and their corners, (d + 1, leaves) each."""

    def ball_sums(
        self,
        tree: TreeGeometry,
        weights: Array,
        moments: Array,
        ball: Ball,
        targets: Array,
        excluded: Array | None,
        widest: float,
        shift: bool,
    ) -> Array:
        """Sums of w times the kernel, and of that times offset: (m, 1 [+ d]).

        An aligned run of LEAF targets may share a walk if the diagonal of its box, in units, is at most `widest`.
        """

    def radial_sums(
        self,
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
        """The natural log of the sum of w K(sqrt(square) / radius), and its gradient: (m, 1 [+ d]).

        `factors` multiply squared offsets, and a compact kernel ends at the square `limit`. `masses` are the nodes'
        weights. All that is skipped stays below `budget` times the sum.
        """

    def gauss_sums(
        self,
        tree: TreeGeometry,
        weights: Array,
        unit: Array,
        targets: Array,
        sharpness: Array | None,
        limit: float,
        eps: float,
        gradient: bool,
    ) -> Array:
        """Sums of w 2^-square in the leaves within `limit`, and of that times sharpness and offset: (m, k, 1 [+ d])."""

    def log_sums(
        self,
        tree: TreeGeometry,
        masses: LogMasses,
        unit: Array,
        targets: Array,
        sharpness: Array | None,
        excluded: Array | None,
        budget: float,
        gradient: bool,
    ) -> Array:
        """log2 of the sum of w 2^-square, then the mean of sharpness times offset under it: (m, 1 [+ d]).

        All that is skipped stays below `budget` times the sum. `excluded` holds places in the tree's order.
        """

    def weighted_means(
        self,
        tree: TreeGeometry,
        masses: LogMasses,
        columns: TreeColumns,
        density: Array,
        targets: AnchoredTargets,
        products: np.ndarray,
        budget: float,
    ) -> Array:
        """log2 of the anchored sum, then the mean under it of each product of two factors: (m, 1 + len(products)).

        A source's factors are 1, its offsets from the target times `density`, which is 1 / bandwidth, and its columns.
        `products`, int64 (p, 2), numbers them. What is skipped, times 2 + offset^2, stays below `budget` times the sum.
        """

    def scan_slices(
        self,
        sources: Array,
        log_weights: Array,
        scales: Array | None,
        unit: Array,
        targets: Array,
        target_scales: Array | None,
        excluded: Array | None,
        budget: float,
        gradient: bool,
    ) -> Array:
        """`log_sums` with no tree, for each slice of the sources: (slices, m, 1 [+ d]). Weights are natural logs."""

    def sample_cells(
        self, tree: TreeGeometry, masses: LogMasses, unit: Array, cells: TiltedCells, rule: Interpolation
    ) -> tuple[Array, Array]:
        """Which cells meet the error budget, and their (cells, columns, order^d) values at the nodes."""

    def interpolate_cells(
        self,
        leaves: Array,
        order: Array,
        unit: Array,
        cells: TiltedCells,
        rule: Interpolation,
        accepted: Array,
        values: Array,
        out: Array,
    ) -> None:
        """Write log2 of the sum, and the mean offset, to the rows of `out` that lie in accepted cells."""
