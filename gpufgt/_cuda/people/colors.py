"""People's colour densities in their windows: kernels/people/colors.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel, launch
from gpufgt._layouts.people import CELLS_A_THREAD, COLOR_THREADS, COLUMNS, DENSITIES, ROWS


def evaluate_windows(colors: Array, samples: Array) -> Array:
    likelihoods = cupy.empty((len(colors), DENSITIES, ROWS, COLUMNS), np.float32)
    grid = ROWS * COLUMNS // (COLOR_THREADS * CELLS_A_THREAD), DENSITIES, len(colors)
    launch(kernel("people/colors", "people_evaluate"), grid, COLOR_THREADS, colors, samples, likelihoods)
    return likelihoods
