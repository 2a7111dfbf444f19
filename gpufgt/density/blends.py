"""A kernel with no edge, written as a short sum of Gaussians with a checked bound on the difference.

On the sphere they are Gaussians of the chord, some of them about the antipode, where the kernel has a cusp.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufgt.density.profiles import Profile

FLOOR = 1e-8
"""The part of a blend's bound, over its tolerance, that is the same at every distance."""
_FAINT_LOG = -45.0
_ANTIPODAL = 2.5  # radians; at distances short of this, the cusp is too far to need terms of its own
_RIDGE = 0.03  # keeps the heights small, since the transforms' errors grow with them
_CUSP_STEP, _CHAIN_STEP = 0.2, 4.0  # between the logs of the widths on offer, and between the widths of a cusp's bound
_LINK_SHARE = 0.25  # of the tolerance, for each term of a cusp's bound
_CHECK_DENSITY, _CHECK_MARGIN = 4, 1.1


class Blend(NamedTuple):
    """|K - sum_k heights_k G_k| <= tolerance * (K + FLOOR) + sum_k slacks_k G_k, for the Gaussians G_k."""

    widths: np.ndarray
    """Standard deviations, in bandwidths. A negative one stands for a Gaussian about the antipode."""
    heights: np.ndarray
    slacks: np.ndarray
    tolerance: float


@lru_cache(maxsize=32)
def fit_blend(
    profile: Profile, tolerance: float, tip: float, spread: float, dimensions: int, turn: float | None, farthest: float
) -> Blend:
    """A blend for distances up to `farthest` bandwidths, which may err by `tip` at the very tip of a cusp.

    The points lie about `spread` bandwidths apart or more, and fill so many `dimensions`.
    The sphere's radius is 1 / `turn` bandwidths, and flat space has None. The result's tolerance is the one that
    was measured, on a finer grid than the fit saw. It can be above the one asked for.
    """
    size = min(1.0, 1 / turn) if turn else 1.0  # the narrower of the kernel and the sphere

    def cusp(slope: float, filled: float, widest: float) -> tuple[list[tuple[float, float]], np.ndarray]:
        """Terms of the bound, and widths on offer. A term narrower than the `filled` room may be higher."""
        bound, width = [], size
        while (
            height := min(_LINK_SHARE * tolerance * max(1, filled * _CHAIN_STEP / width) ** dimensions, tip)
        ) < slope * width:
            width /= _CHAIN_STEP
            bound.append((width, min(height, slope * width)))
            if height == tip:
                width = min(width, tip / slope * _CHAIN_STEP)
                break
        bound = bound or [(size, min(tolerance, slope * size))]
        return bound, np.exp(np.arange(math.log(0.3 * min(width, 0.3 * size)), math.log(widest), _CUSP_STEP))

    if profile.power == 2:
        step = 0.06 if not turn or turn < 2e-3 else min(0.6 * turn, 0.06 if turn < 0.35 else 0.1)
        bound, widths = [(1.5 * size, 0.1 * tolerance)], size * np.exp(step * np.arange(-14, 9))
    else:
        bound, widths = cusp(1.0, min(size, spread), min(9.0, 4 / turn) if turn else 9.0)
        widths = np.r_[widths, widths[widths > size] * math.exp(-_CUSP_STEP / 2)]  # the tail needs finer steps
        bound += [(2.5 * size, 0.05 * tolerance), (6 * size, 1e-3 * tolerance)]
    if turn and farthest * turn > _ANTIPODAL:
        antipode = np.array(math.pi / turn)
        slope = float(np.exp(profile.log(antipode)) * abs(profile.slope(antipode)))
        if slope > tolerance * FLOOR:
            far_bound, far_widths = cusp(slope, size, 1 / turn)
            bound, widths = bound + [(-width, height) for width, height in far_bound], np.r_[widths, -far_widths]
    slacks = np.r_[[height for _, height in bound], np.zeros(len(widths))]
    widths = np.r_[[width for width, _ in bound], widths]

    def over_bound(density: int) -> tuple[np.ndarray, np.ndarray]:
        """The Gaussians and the kernel on a grid of distances, in units of the bound there."""
        reach = min(farthest, float(profile.reach(_FAINT_LOG)))
        shares = np.r_[0, np.geomspace(1e-8, 0.1, 100 * density)]
        radii = np.r_[reach * shares, np.linspace(0, reach, 200 * density)]
        radii = np.r_[radii, np.geomspace(reach, min(farthest, 10 * reach), 20 * density)]
        if widths.min() < 0:
            radii = np.r_[radii, np.minimum(math.pi * (1 - 3 * shares) / (turn or 1.0), farthest)]
        near, far = (
            (2 / turn * np.sin(radii * turn / 2), 2 / turn * np.cos(radii * turn / 2)) if turn else (radii, radii)
        )
        gaussians = np.exp(-0.5 * (np.where(widths > 0, near[:, None], far[:, None]) / widths) ** 2)
        kernel = np.exp(profile.log(radii))
        allowed = tolerance * (kernel + FLOOR) + gaussians @ slacks
        return gaussians / allowed[:, None], kernel / allowed

    kept, heights = _fewest_terms(*over_bound(1), len(bound))
    gaussians, kernel = over_bound(_CHECK_DENSITY)
    worst = _CHECK_MARGIN * float(abs(gaussians[:, kept] @ heights - kernel).max())
    return Blend(widths[kept], heights, worst * slacks[kept], worst * tolerance)


def _fewest_terms(terms: np.ndarray, wanted: np.ndarray, fixed: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns and heights whose sum is within one of `wanted`, if any are. The first `fixed` columns always stay.

    The column that least squares needs least is dropped, again and again.
    """
    count = terms.shape[1]
    orthogonal, triangle = np.linalg.qr(np.r_[terms, _RIDGE * np.eye(count)])
    reduced, kept, best = wanted @ orthogonal[: len(wanted)], np.arange(count), None
    while True:
        rotation, small = np.linalg.qr(triangle[:, kept])
        heights = np.linalg.solve(small, reduced @ rotation)
        fits = abs(terms[:, kept] @ heights - wanted).max() < 0.9
        best = (kept, heights) if fits or best is None else best
        if not fits or len(kept) == fixed + 1:
            return best
        losses = heights**2 / (np.linalg.inv(small) ** 2).sum(axis=1)
        kept = np.delete(kept, fixed + losses[fixed:].argmin())
