"""Covariances and blocks of pairs. Data is (d, n), as in SciPy."""

from typing import Protocol

import numpy as np

from gpufgt._arrays import Array

ORDER = 8
"""The moments that a cell of samples keeps along each axis."""


class Loops(Protocol):
    """The CPU's are plain NumPy, so that small estimates compile nothing."""

    def moments(self, data: Array, weights: Array | None, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """sum w (x - centre) as (d,), and sum w (x - centre) (x - centre)^T as (d, d), on the host. None is w = 1."""

    def shear(self, data: Array, centre: np.ndarray, matrix: np.ndarray) -> Array:
        """matrix @ (x - centre) for each point, as float64 rows (n, d). The matrix is lower triangular."""

    def pairs_in_a_block(self) -> int:
        """How many pairs to sum at once as plain array arithmetic."""
