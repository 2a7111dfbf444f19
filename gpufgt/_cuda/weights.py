"""One pass over the weights, which can take in the points as well."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch, multiprocessor_count

_THREADS = 256
_SIGN = np.uint64(1 << 63)


def extremes(weights: Array) -> np.ndarray:
    """float64 (2, k): each column's least and greatest weight. An entry is not finite if a weight is not."""
    return survey([weights], [0])[0]


def survey(arrays: list[Array], sizes: list[int]) -> list[np.ndarray]:
    """For each of up to three arrays (n, k): its `extremes`, followed by a sample of so many of its rows.

    It takes one launch and one wait. No array may be empty.
    """
    shapes, total = [], 0
    for array, size in zip(arrays, sizes, strict=True):
        shapes.append((*array.shape, size, total))
        total += (2 + size) * array.shape[1]
    found = cupy.zeros(total, np.uint64)
    blocks = min(blocks_for(max(array.size for array in arrays), 8 * _THREADS), 4 * multiprocessor_count())
    grid = max(blocks, blocks_for(max(array.shape[1] for array in arrays), _THREADS)), len(arrays)
    three = (arrays * 3)[:3]
    function = kernel("weights", "survey", *(array.dtype for array in three))
    launch(function, grid, _THREADS, *three, (shapes * 3)[:3], found)

    bits, results = found.get(), []
    for _, columns, size, start in shapes:
        ranks = bits[start : start + 2 * columns]
        ranks[:] = np.where(ranks >= _SIGN, ranks ^ _SIGN, ~ranks)
        ranks[:columns] ^= _SIGN
        results.append(bits[start : start + (2 + size) * columns].view(np.float64).reshape(-1, columns))
    return results
