"""The series that a box keeps: which terms, their translation to and from the lattice, and their error.

These are the Hermite and Taylor series of Greengard and Strain (1991), economised: with `u` running from -1 to 1
across the box, moments are sums of `w * T_a(u)` over Chebyshev polynomials rather than powers. That needs fewer
terms for the same worst case, and stays well conditioned in float32.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES, CROSS_SHARE, SERIES_SHARE, Lattice

BLOCK = (4, 2, 1)
"""Terms are kept or dropped in blocks of this many orders along x, y and z, which is what the loops unroll."""
BLOCK_TERMS = 8
MAX_ORDER = 48
_NODES = 64
_QUIET_PRODUCTS = 1 << 18
"""OpenBLAS takes up to so many multiply-adds on one thread, and a 32nd as many with a vector."""


@dataclass(frozen=True, eq=False)
class Series:
    """The expansion of a box of `box_steps` lattice steps a side."""

    lattice: Lattice
    box_steps: int
    blocks: np.ndarray
    """int32 (count, 3): each block's lowest orders (a, b, c), sorted by c, b, a. Its term `4 * j + i` has orders
    (a + i, b + j, c)."""
    orders: tuple[int, int, int]
    """How many orders the blocks use along x, y and z."""
    depths: np.ndarray
    """int32 (orders[2],): how many orders along y are used at each order along z."""
    widths: tuple[int, int, int]
    """How many lattice points a box touches along x, y and z. Box i starts at patch index `i * box_steps`."""
    matrices: np.ndarray
    """(1 + dims, 3, max(orders), row), rows padded with zeros to a multiple of 8: on each axis, the Chebyshev
    coefficients of `half(x - g)` for those lattice points g. Entry `1 + k` is differentiated along axis k."""
    masses: np.ndarray
    """(count,): the most that each block can add to a result, as a multiple of `P`."""
    error: float
    """What the dropped terms cost on one side, with half of the error that two sides make together."""

    @lazy
    def boxes(self) -> tuple[int, int, int]:
        """Boxes along x, y and z of a tile."""
        return self.lattice.boxes(self.box_steps)

    @lazy
    def terms(self) -> int:
        return len(self.blocks) * BLOCK_TERMS

    @lazy
    def plane_blocks(self) -> int:
        """How many blocks have order zero along z. They come first."""
        return int((self.blocks[:, 2] == 0).sum())


@lru_cache(maxsize=64)
def series_on_offer(lattice: Lattice) -> tuple[Series, ...]:
    """One series for each box side that can meet the lattice's `eps`, smallest boxes first."""
    designs = (_design(lattice, box_steps) for box_steps in lattice.box_steps)
    return tuple(series for series in designs if series is not None)


def _design(lattice: Lattice, box_steps: int) -> Series | None:
    dims, half_side = lattice.dims, box_steps * lattice.spacing / 2
    points = (np.arange(box_steps + 2 * lattice.pad) - lattice.pad + 0.5) * lattice.spacing - half_side
    angles = np.pi * (np.arange(_NODES) + 0.5) / _NODES
    # Whole multiples of the angle are reduced exactly, or high orders drown in the cosine's rounding.
    turns = np.outer(np.arange(MAX_ORDER), 2 * np.arange(_NODES) + 1) % (4 * _NODES)
    project = np.cos(turns * (np.pi / (2 * _NODES))) * (2 / _NODES)
    project[0] /= 2
    offsets = half_side * np.cos(angles)[:, None] - points
    halves = lattice.height * np.exp(-(offsets**2))
    value, slope = project @ halves, project @ (-2 * offsets * halves)

    whole, half = _term_bounds(lattice, half_side, points, value, slope)
    ranked = np.argsort(as_lower_set(whole), axis=None, kind="stable")
    dropped, dropped_half = (np.cumsum(bounds.ravel()[ranked]) for bounds in (whole, half))
    allowed = (dropped <= SERIES_SHARE * lattice.eps) & (dropped_half**2 <= CROSS_SHARE * lattice.eps)
    drops = int(allowed.sum())
    # Among equal ranks the lower orders sort first, so close the kept set downwards again.
    kept = np.ones(whole.size)
    kept[ranked[:drops]] = 0
    blocks = np.argwhere(as_lower_set(kept.reshape(whole.shape)))[:, ::-1] * BLOCK
    orders = blocks.max(axis=0) + BLOCK
    if orders.max() >= MAX_ORDER - 4:
        return None

    matrices = np.zeros((1 + dims, AXES, orders.max(), -(-len(points) // 8) * 8), lattice.dtype)
    matrices[:, dims:, 0, 0] = 1
    matrices[:, :dims, :, : len(points)] = value[: orders.max()]
    for axis in range(dims):
        matrices[1 + axis, axis, :, : len(points)] = slope[: orders.max()]
    return Series(
        lattice=lattice,
        box_steps=box_steps,
        blocks=np.ascontiguousarray(blocks, np.int32),
        orders=tuple(orders.tolist()),
        depths=np.array([blocks[blocks[:, 2] == c, 1].max() + BLOCK[1] for c in range(orders[2])], np.int32),
        widths=(len(points), len(points) if dims > 1 else 1, len(points) if dims > 2 else 1),
        matrices=matrices,
        masses=whole[tuple((blocks // BLOCK).T[::-1])],
        error=float(dropped[drops - 1] + dropped_half[drops - 1] ** 2 / 2),
    )


def _term_bounds(
    lattice: Lattice, half_side: float, points: np.ndarray, value: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each block, indexed (c, b, a): the most that it can add to a result, and to the lattice."""
    distance = np.arange(-2 * half_side - 8, 2 * half_side + 8, 0.125)
    places = np.cos(np.linspace(0, np.pi, 2 + 2 * math.ceil(6 * half_side)))
    # A source at `places * half_side`, seen from `distance`; every |T_a| is at most 1 there.
    gaps = (distance[:, None] + half_side * places)[..., None] - points
    reader = lattice.height * np.exp(-(gaps**2))
    fields = abs(reader @ value.T).max(axis=1)
    whole = [dominating_mass(fields, distance, 0.5)]
    # On the lattice itself a term is a function of g alone, dominated by halves set at the lattice points.
    half = [_lattice_mass(value, points, half_side, lattice)]
    if lattice.gradient:
        slopes = np.maximum(abs(reader @ slope.T), abs((2 * gaps * reader) @ value.T)).max(axis=1)
        whole.append(dominating_mass(slopes, distance, 0.5))
        half.append(_lattice_mass(slope, points, half_side, lattice))
    return _by_block(whole, lattice.dims), _by_block(half, lattice.dims)


def _lattice_mass(table: np.ndarray, points: np.ndarray, half_side: float, lattice: Lattice) -> np.ndarray:
    distance = np.arange(points[0] - half_side, points[-1] + half_side + 0.125, 0.125)
    in_reach = abs(distance[:, None] - points) <= half_side + 0.125
    envelope = (in_reach[:, :, None] * abs(table.T)).max(axis=1) / lattice.height
    return dominating_mass(envelope, distance, 1.0)


def dominating_mass(envelopes: np.ndarray, distance: np.ndarray, sharpness: float) -> np.ndarray:
    """For each column, the mass of a measure whose blur by `exp(-sharpness * r^2)` lies above the column.

    An error that such a blur covers for one source sums, over any sources, to at most that mass times P. Any
    measure will do once scaled to cover; a few multiplicative updates bring it near the lightest.
    """
    blur = np.exp(-np.minimum(sharpness * (distance[:, None] - distance) ** 2, 200))
    envelopes = envelopes + 1e-40
    measure = envelopes.copy()
    for _ in range(12):
        measure *= envelopes / small_product(blur, measure)
    # The 2% covers what lies between the grid points.
    return 1.02 * measure.sum(axis=0) * (envelopes / small_product(blur, measure)).max(axis=0)


def small_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, in strips that leave BLAS's threads asleep. On a busy machine waking them takes far longer."""
    rows = max(_QUIET_PRODUCTS // right.size // (32 if right.shape[1] == 1 else 1), 1)
    return np.concatenate([left[start : start + rows] @ right for start in range(0, len(left), rows)])


def _by_block(masses: list[np.ndarray], dims: int) -> np.ndarray:
    """Multiply the axes' masses. With a gradient, take the worst choice of the axis that is differentiated."""
    # Below this a mass is the rounding noise of its table, which ROUNDING_SHARE pays for.
    masses = [np.where(mass > 3e-15 * mass[0], mass, 0) for mass in masses]
    products = []
    for marked in range(dims) if len(masses) > 1 else (None,):
        factors = [masses[axis == marked].reshape(-1, BLOCK[axis]).sum(axis=1) for axis in range(dims)]
        products.append(reduce(np.multiply.outer, factors[::-1]))
        if marked is not None:
            factors[marked] = masses[0].reshape(-1, BLOCK[marked]).sum(axis=1)
            products.append(reduce(np.multiply.outer, factors[::-1]))
    return np.max(products, axis=0)[(None,) * (AXES - dims)]


def as_lower_set(rank: np.ndarray) -> np.ndarray:
    """Raise each entry to the largest at or beyond it on every axis, so that thresholds leave no holes."""
    for axis in range(AXES):
        rank = np.flip(np.maximum.accumulate(np.flip(rank, axis), axis), axis)
    return rank
