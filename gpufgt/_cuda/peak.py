"""The weight in each box of a grid: kernels/peak.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch

_THREADS = 256
_MOST_COPIES = 16


def box_masses(points: Array, weights: Array, density: np.ndarray, bits: int) -> Array:
    """2^bits sums of weights, in which each box of side 1 / density lies whole."""
    blocks = blocks_for(len(points), _THREADS)
    copies = min(blocks, _MOST_COPIES)
    masses = cupy.zeros((copies, 1 << bits))
    arguments = points, weights, len(points), len(density), cupy.asarray(density), bits, copies, masses
    launch(kernel("peak", "box_masses"), blocks, _THREADS, *arguments)
    return masses.sum(axis=0)
