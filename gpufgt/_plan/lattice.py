"""The lattice through which source expansions reach target expansions, and its error.

A Gaussian is the convolution of two narrower ones, and the trapezoid rule integrates that almost exactly:

    exp(-(t - s)^2 / 2)  ~  sum over lattice points g of  half(t - g) half(s - g)

So each source box writes to the lattice around it and each target box reads from it, one axis at a time, and no
work is done for a pair of boxes. Lengths are in bandwidths, and errors are multiples of the peak `P`.
docs/accuracy.md derives the bounds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# How eps is shared out. A target meets the series twice: once for the sources and once for itself.
LATTICE_SHARE = 0.2
SERIES_SHARE = 0.22
CROSS_SHARE = 0.06
CUT_OFF_SHARE = 0.15
ROUNDING_SHARE = 0.15

FLOAT32_EPS = 5e-5
"""Work is done in float32 for this `eps` and above."""

AXES = 3
"""Expansions serve up to three dimensions. Their arrays always have three axes; unused ones have length 1."""
TILE_STEPS = (192, 48, 24)
"""A tile's side in one, two and three dimensions. In three it is `2 * MOST_PAD` where the pad needs more."""
MOST_PAD = 20


def working_dtype(eps: float) -> np.dtype:
    return np.dtype(np.float32 if eps >= FLOAT32_EPS else np.float64)


def padded_shape(lengths: Sequence[int]) -> tuple[int, int, int]:
    """(z, y, x), for lengths along the axes in use. Rows are a multiple of 8 long."""
    x, y, z = (*lengths, 1, 1)[:AXES]
    return z, y, x + -x % 8


@dataclass(frozen=True, eq=False)
class Lattice:
    """Points at `(g + 1/2) * spacing` on each axis, stored by tile.

    A tile is a cube of `steps` steps a side. Its patch holds the lattice values in the tile and `pad` points
    beyond each face. `2 * pad <= steps`, so a patch overlaps those of adjacent tiles only.
    """

    dims: int
    eps: float
    gradient: bool
    dtype: np.dtype
    spacing: float
    pad: int
    steps: int
    box_steps: tuple[int, ...]
    """The box sides on offer, in steps. Each divides `steps`."""
    patch_shape: tuple[int, int, int]
    """(z, y, x). Rows are a multiple of 8 long, and hold zeros past `steps + 2 * pad`."""
    height: float
    """half(x) = height * exp(-x^2)."""
    error: float

    @property
    def tile(self) -> tuple[int, ...]:
        """A tile's steps along each axis in use."""
        return (self.steps,) * self.dims

    def shape_over(self, steps: Sequence[int]) -> tuple[int, int, int]:
        """The shape of the lattice in and around a block of `steps`. For a tile it is that of a patch."""
        return padded_shape([count + 2 * self.pad for count in steps])

    def boxes(self, box_steps: int) -> tuple[int, int, int]:
        """Boxes along x, y and z of a tile."""
        count = self.steps // box_steps
        return count, count if self.dims > 1 else 1, count if self.dims > 2 else 1


def lattice_for(dims: int, eps: float, gradient: bool) -> Lattice:
    """The coarsest lattice that meets `eps`, which is rounded down to a quarter decade so that tables are shared."""
    return _design(dims, 10 ** (math.floor(4 * math.log10(eps) + 1e-4) / 4), gradient)


@lru_cache(maxsize=64)
def _design(dims: int, eps: float, gradient: bool) -> Lattice:
    spacings = np.arange(0.3, 1.0, 0.0025)
    pad = 1
    while not (fits := _error(dims, spacings, pad, gradient) <= LATTICE_SHARE * eps).any():
        pad += 1
    spacing = float(spacings[fits].max())
    steps = TILE_STEPS[dims - 1] if 2 * pad <= TILE_STEPS[dims - 1] else 2 * MOST_PAD
    return Lattice(
        dims=dims,
        eps=eps,
        gradient=gradient,
        dtype=working_dtype(eps),
        spacing=spacing,
        pad=pad,
        steps=steps,
        box_steps=tuple(q for q in range(1, 13 if dims < 3 else 9) if steps % q == 0),
        patch_shape=padded_shape([steps + 2 * pad] * dims),
        height=math.sqrt(spacing * math.sqrt(2 / math.pi)),
        error=float(_error(dims, np.array(spacing), pad, gradient)),
    )


def _error(dims: int, spacing: np.ndarray, pad: int, gradient: bool) -> np.ndarray:
    """Aliasing of the trapezoid rule, plus the tails of both halves beyond their nearest `2 * pad` points."""
    reach = pad * spacing
    aliasing = 2 * dims * np.exp(-0.5 * (np.pi / spacing) ** 2)
    tails = 4 * dims * np.exp(-(reach**2))
    if gradient:
        aliasing, tails = aliasing * (np.pi / spacing + 2), tails * 2 * reach
    return 1.05 * (aliasing + tails)  # The 5% covers products of these small terms.


@lru_cache(maxsize=256)
def cut_off(dims: int, error: float, gradient: bool) -> float:
    """The side of cells such that sources beyond the cells around a target add less than `error * P`.

    On each axis only one end of those cells can be that near to the target; the 5% pays for the other.
    """
    reach = 1.0
    for _ in range(6):
        reach = math.sqrt(2 * math.log(1.05 * dims * (max(reach, 2) if gradient else 1) / error))
    return reach
