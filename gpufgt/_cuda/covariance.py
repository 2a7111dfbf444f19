"""Moments and linear maps of (d, n) data on the GPU: kernels/covariance.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._cuda.runtime import blocks_for, kernel, launch, multiprocessor_count

THREADS = 256


def moments(data: Array, weights: Array, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """sum w (x - centre) as (d,), and sum w (x - centre) (x - centre)^T as (d, d), on the host."""
    dimensions, count = data.shape
    rows, columns = np.tril_indices(dimensions)
    parts = min(blocks_for(count, 8 * THREADS), blocks_for(8 * multiprocessor_count(), len(rows)))
    partial = cupy.empty((len(rows), parts, 2))
    launch(
        kernel("covariance", "covariance_moments"),
        len(rows) * parts,
        THREADS,
        cupy.asarray(data, np.float64, order="C"),
        weights,
        cupy.asarray(np.ascontiguousarray(centre)),
        count,
        parts,
        partial,
    )
    sums = partial.get().sum(axis=1)
    second = np.empty((dimensions, dimensions))
    second[rows, columns] = second[columns, rows] = sums[:, 1]
    return sums[rows == columns, 0], second


def multiply(data: Array, centre: np.ndarray, matrix: np.ndarray) -> Array:
    """matrix @ (x - centre) for each point, as float64 rows (n, d). The matrix is lower triangular."""
    dimensions, count = data.shape
    # Users often pass the transpose of an (n, d) array, which is read in place.
    transposed = data.T.flags.c_contiguous
    data = data.T if transposed else data
    if namespace(data) is np:
        data = np.ascontiguousarray(data, np.float64)
    rows = cupy.empty((count, dimensions))
    launch(
        kernel("covariance", "covariance_multiply"),
        blocks_for(count * dimensions, THREADS),
        THREADS,
        cupy.asarray(data, np.float64, order="C"),
        count,
        dimensions,
        *((dimensions, 1) if transposed else (1, count)),
        cupy.asarray(np.concatenate([centre, matrix.ravel()])),
        rows,
    )
    return rows
