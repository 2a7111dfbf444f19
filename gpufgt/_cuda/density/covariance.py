"""Moments and linear maps of (d, n) data on the GPU: kernels/density/covariance.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.copies import to_card
from gpufgt._cuda.runs import most_in_a_launch, short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch

THREADS = 256


def moments(data: Array, weights: Array | None, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dimensions, count = data.shape
    rows, columns = np.tril_indices(dimensions)
    card = current_card()
    point, full = card.seconds(float64=5, memory=24), 8 * card.multiprocessors
    # Enough blocks to fill the card, each so short that a card full of them ends in time.
    parts = max(blocks_for(full, len(rows)), blocks_for(count, most_in_a_launch(full * point)))
    parts = min(parts, blocks_for(count, 8 * THREADS))
    partial = cupy.empty((len(rows), parts, 2))
    given = to_card(data, np.float64), weights, cupy.asarray(np.ascontiguousarray(centre)), count, parts
    block = point * count / parts + THREADS * card.seconds(float32=4 * dimensions, float64=30)
    for first, blocks in short_runs(len(rows) * parts, block):
        launch(kernel("density/covariance", "covariance_moments"), blocks, THREADS, *given, first, partial)
    sums = partial.get().sum(axis=1)
    second = np.empty((dimensions, dimensions))
    second[rows, columns] = second[columns, rows] = sums[:, 1]
    return sums[rows == columns, 0], second


def binning() -> None:
    """A card would add 64 moments for each sample with float64 atomics, where its lattice sorts them first."""


def shear(data: Array, centre: np.ndarray, matrix: np.ndarray) -> Array:
    dimensions, count = data.shape
    # Users often pass the transpose of an (n, d) array, which is read in place.
    transposed = data.T.flags.c_contiguous
    strides = (dimensions, 1) if transposed else (1, count)
    given = to_card(data.T if transposed else data, np.float64), count, dimensions, *strides
    rows = cupy.empty((count, dimensions))
    linear_map = cupy.asarray(np.concatenate([centre, matrix.ravel()]))
    block = THREADS * current_card().seconds(float32=40, float64=2 * dimensions, memory=16 + 8 * dimensions)
    for first, blocks in short_runs(blocks_for(count * dimensions, THREADS), block):
        launch(kernel("density/covariance", "covariance_shear"), blocks, THREADS, *given, linear_map, first, rows)
    return rows
