"""Interpolating the Gaussian across a cell at Chebyshev's nodes, and the most by which that errs."""

import math

import numpy as np
from scipy.special import eval_hermitenorm

from gpufgt._layouts.density import ORDER
from gpufgt.transform.tails.bands import chebyshev_nodes

NODES = chebyshev_nodes(ORDER)[0]
TO_POWERS = np.linalg.inv(np.vander(NODES, increasing=True))
"""From a polynomial's values at the nodes, to its coefficients."""
LEBESGUE = 2.3
"""Interpolation at these nodes magnifies an error by at most this."""
ROUNDING = 1e-12
"""What moments and their series lose to rounding, as a share of the kernel's largest value in the cell."""
_GRID_SAFETY = 1.05  # covers the derivative between the points at which it is measured


def interpolation_error(starts: np.ndarray, ends: np.ndarray, side: float, derivative: int) -> np.ndarray:
    """For cells of this side between each start and end, in bandwidths, from Lagrange's remainder.

    The function is exp(-r ** 2 / 2) if `derivative` is `ORDER`, and its integral if it is one less.
    """
    radii = np.linspace(starts, ends, 9)
    steepest = abs(eval_hermitenorm(derivative, radii) * np.exp(-0.5 * radii**2)).max(axis=0)
    return _GRID_SAFETY * 2 * (side / 4) ** ORDER / math.factorial(ORDER) * steepest
