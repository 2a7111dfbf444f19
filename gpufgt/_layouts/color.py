"""How colour models are laid out for the loops of both devices.

Each model has a row of `headers` and a run of rows of `samples`, all float64. With a colour's position

    t = (coordinates - centre) * scale

and a sample's row (s_0, s_1, s_2, log2 weight), its log-likelihood is

    offset + ln(2) * log2(sum of 2 ** (log2 weight - |t - s| ** 2)).

A space of two channels has a scale of zero on the third. Colours whose largest exponent is below FLOAT32_FLOOR
are redone in float64.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from gpufgt._arrays import Array

# The columns of a header. CENTRE and SCALE take three each.
CENTRE, SCALE, OFFSET, FLOAT32_FLOOR, CONVERSION, START, STOP = 0, 3, 6, 7, 8, 9, 10
HEADER_SIZE = 11

# A centre is a multiple of this, which makes its product with a sum of 8-bit levels exact in float32.
CENTRE_STEP = 2.0**-13

# The values of CONVERSION.
RGB, RGS, LAB = 0, 1, 2

# Linear sRGB to CIE XYZ, each row divided by the D65 white point.
RGB_TO_XYZ = TO_X, TO_Y, TO_Z = (
    (0.412453 / 0.95047, 0.357580 / 0.95047, 0.180423 / 0.95047),
    (0.212671, 0.715160, 0.072169),
    (0.019334 / 1.08883, 0.119193 / 1.08883, 0.950227 / 1.08883),
)

# Filtering and resizing leave float pixels this far outside 0..1 by rounding alone.
FLOAT_SLACK = 1e-6
NOTHING = -1e30  # an exponent below every real one, and finite, so differences are too
THREADS = 128  # of one block on a GPU


class Loops(Protocol):
    MOST_DIRECT_PAIRS: float
    """Past this many pairs of a pixel and a sample, a model of many samples is cheaper through the transform."""

    def log_likelihoods(self, pixels: Array, headers: np.ndarray, samples: np.ndarray) -> tuple[Array, bool]:
        """The (models, n) float32 values at (n, 3) pixels, and whether every pixel was in range."""

    def distinct_colours(self, pixels: Array) -> tuple[Array, Array]:
        """The colours of (n, 3) `pixels`, without repeats where those are cheap to find, and each pixel's place."""

    def spread(self, values: Array, places: Array) -> Array:
        """`values[:, places]`."""

    def run_jobs(self, job: Callable[[int], None], count: int) -> object:
        """Call `job` with each number below `count`, side by side if that is quicker."""
