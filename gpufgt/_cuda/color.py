"""Colour models on the GPU: one launch of kernels/color.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import Kernel, blocks_for, kernel, launch, multiprocessor_count

THREADS = 128
_BLOCKS_TO_FILL_A_MULTIPROCESSOR = 8


def color_kernel(dtype: np.dtype, each: int) -> Kernel:
    """The kernel for pixels of `dtype`, with `each` of them in every thread."""
    return kernel("color", "color_log_likelihoods", dtype, each)


def log_likelihoods(pixels: Array, headers: np.ndarray, samples: np.ndarray) -> tuple[Array, bool]:
    """The (models, n) float32 values at (n, 3) pixels, and whether every pixel was in range.

    Only float pixels can be out of range, so only they make the host wait.
    """
    count, models = len(pixels), len(headers)
    # Four pixels a thread take the fewest instructions; a small region needs the extra blocks more.
    fills_card = blocks_for(count, 4 * THREADS) * models >= _BLOCKS_TO_FILL_A_MULTIPROCESSOR * multiprocessor_count()
    each = 4 if fills_card else 1
    tables = cupy.asarray(np.concatenate([headers.ravel(), samples.ravel()]))
    values = cupy.empty((models, count), np.float32)
    out_of_range = cupy.zeros(1, np.int32) if pixels.dtype.kind == "f" else None
    launch(
        color_kernel(pixels.dtype, each),
        blocks_for(count, each * THREADS) * models,
        THREADS,
        pixels,
        count,
        tables[: headers.size],
        models,
        tables[headers.size :],
        values,
        out_of_range,
    )
    return values, out_of_range is None or not out_of_range.get()[0]
